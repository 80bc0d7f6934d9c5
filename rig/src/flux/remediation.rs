//! What the stand-in does when an install or an upgrade has failed.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::actions::{Helm, Next};
use super::retries::{failures, is_exhausted, retries};
use super::status::set_conditions;
use super::upgrades::{Wanted, last_good, timeout};
use crate::api::text;
use crate::process::output;

impl Helm {
    /// `action` is the one that failed.
    pub(super) async fn remediate(&self, release: &mut Value, wanted: &Wanted, action: &str) -> Result<Next> {
        let remediation = release["spec"][action]["remediation"].clone();
        if action == "install" && remediation.is_null() {
            return Ok(Next::Retry);
        }
        release["status"][format!("{action}Failures")] = json!(failures(release, action) + 1);
        let remediates_last = remediation["remediateLastFailure"]
            .as_bool()
            .unwrap_or(action == "upgrade" && retries(release, action) > 0);
        if is_exhausted(release, action) && !remediates_last {
            // It stays as it failed.
        } else if action == "install" || remediation["strategy"] == "uninstall" {
            if !self.uninstall_live(release, wanted, "Remediated").await? || action == "upgrade" {
                return Ok(Next::Retry);
            }
        } else if let Some(good) = last_good(release) {
            self.roll_back(release, wanted, &good).await?;
        } else {
            set_conditions(release, &["Stalled"], "True", "MissingRollbackTarget", "Failed to remediate");
            return Ok(Next::Rest);
        }
        if !is_exhausted(release, action) {
            return Ok(Next::Retry);
        }
        let message = format!("Failed to {action} after {} attempt(s)", failures(release, action));
        set_conditions(release, &["Stalled"], "True", "RetriesExceeded", &message);
        Ok(Next::Rest)
    }

    /// Of a release that is not being deleted. False when it fails, which the condition of this `kind` then says.
    pub(super) async fn uninstall_live(
        &self,
        release: &mut Value,
        wanted: &Wanted,
        kind: &str,
    ) -> Result<bool> {
        let Err(error) = self.uninstall(release).await else { return Ok(true) };
        set_conditions(
            release,
            &["Ready", kind],
            "False",
            "UninstallFailed",
            &format!("Helm uninstall failed: {error:#}"),
        );
        if self.newest(release, wanted).await?["info"]["status"] == "uninstalling" {
            release["status"]["history"][0]["status"] = json!("uninstalling");
        }
        Ok(false)
    }

    async fn roll_back(&self, release: &mut Value, wanted: &Wanted, good: &Value) -> Result<()> {
        let mut helm = self.helm(release).await?.context("its ServiceAccount is missing")?;
        helm.args(["rollback", &wanted.name, &good["version"].to_string(), "--namespace", &wanted.storage]);
        helm.args((release["spec"]["rollback"]["cleanupOnFail"] == true).then_some("--cleanup-on-fail"));
        let result = output(helm.args(["--timeout", timeout(release, "rollback")])).await?;
        let revision = self.newest(release, wanted).await?;
        wanted.remember(release, &revision, text(&good["configDigest"]))?;
        let (status, reason, message) = match result.code {
            0 => ("True", "RollbackSucceeded", "Helm rollback succeeded".to_owned()),
            _ => ("False", "RollbackFailed", format!("Helm rollback failed: {}", result.stderr.trim())),
        };
        set_conditions(release, &["Remediated"], status, reason, &message);
        set_conditions(release, &["Ready"], "False", reason, &message);
        Ok(())
    }
}
