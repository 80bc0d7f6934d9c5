//! The stand-in's installs and upgrades, and what it does when an upgrade fails. Unlike Flux, it tries a
//! failed install again without limit.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use helmrelease::keys;
use serde_json::{Value, json};

use super::actions::{BOTH, Helm, Next, release_name, values_digest};
use super::status::{drop_conditions, inventory_entry, set_conditions};
use crate::api::{condition, items, merged, path_of, text, yaml_documents};
use crate::process::{output, scratch_file};
use crate::{records, tools};

/// The Helm release that a spec asks for.
struct Wanted {
    name: String,
    storage: String,
    target: String,
    chart: PathBuf,
    chart_name: Value,
}

impl Wanted {
    fn of(release: &Value) -> Result<Self> {
        let spec = &release["spec"];
        let namespace =
            |field: &str| spec[field].as_str().unwrap_or(text(&release["metadata"]["namespace"])).to_owned();
        let chart = tools::fixtures().join(spec["chart"]["spec"]["chart"].as_str().unwrap_or("chart"));
        let about: Value = yaml_serde::from_slice(&std::fs::read(chart.join("Chart.yaml"))?)?;
        Ok(Self {
            name: release_name(release),
            storage: namespace("storageNamespace"),
            target: namespace("targetNamespace"),
            chart,
            chart_name: about["name"].clone(),
        })
    }

    fn replaces_what_is_in(&self, release: &Value) -> bool {
        let (installed, stored_in) =
            (&release["status"]["history"][0], &release["status"]["storageNamespace"]);
        let is_other_chart = installed["chartName"] != self.chart_name
            && release["spec"]["upgrade"]["chartNameChangeStrategy"] != "InPlaceUpdate";
        let has_moved = installed["name"] != self.name
            || installed["namespace"] != self.target
            || *stored_in != self.storage;
        installed.is_object() && stored_in.is_string() && (has_moved || is_other_chart)
    }

    /// Puts a revision at the head of the history, before the last good one.
    fn remember(&self, release: &mut Value, revision: &Value, digest: &str) -> Result<()> {
        let mut newest = records::history(&self.name, &self.target, &revision["version"], digest)[0].take();
        (newest["chartName"], newest["status"]) =
            (self.chart_name.clone(), revision["info"]["status"].clone());
        let mut good = last_good(release);
        if let Some(good) = good.as_mut().filter(|_| newest["status"] == "deployed") {
            good["status"] = json!("superseded");
        }
        release["status"]["history"] = [newest].into_iter().chain(good).collect();
        let objects = yaml_documents(text(&revision["manifest"]))?;
        let entries: Value = objects.iter().filter(|it| it["kind"] != "List").map(inventory_entry).collect();
        release["status"]["inventory"] = json!({"entries": entries});
        Ok(())
    }
}

fn last_good(release: &Value) -> Option<Value> {
    items(&release["status"]["history"]).iter().find(|entry| entry["status"] != "failed").cloned()
}

fn timeout<'a>(release: &'a Value, action: &str) -> &'a str {
    let spec = &release["spec"];
    spec[action]["timeout"].as_str().or(spec["timeout"].as_str()).unwrap_or("5m")
}

fn retries(release: &Value) -> i64 {
    release["spec"]["upgrade"]["remediation"]["retries"].as_i64().unwrap_or(0)
}

fn failures(release: &Value) -> i64 {
    release["status"]["upgradeFailures"].as_i64().unwrap_or(0)
}

fn is_exhausted(release: &Value) -> bool {
    (0..failures(release)).contains(&retries(release))
}

/// A new generation, or a request to reset, clears the failures.
fn note_attempt(release: &mut Value, wanted: &Wanted) {
    let (metadata, digest) = (release["metadata"].clone(), values_digest(release));
    let (status, reset) = (&mut release["status"], &metadata["annotations"][keys::RESET_AT]);
    let is_reset = reset.is_string()
        && *reset == metadata["annotations"][keys::REQUESTED_AT]
        && *reset != status["lastHandledResetAt"];
    if is_reset || status["lastAttemptedGeneration"] != metadata["generation"] {
        status["upgradeFailures"] = Value::Null;
    }
    if is_reset {
        status["lastHandledResetAt"] = reset.clone();
    }
    status["storageNamespace"] = json!(wanted.storage);
    status["lastAttemptedGeneration"] = metadata["generation"].clone();
    status["lastAttemptedConfigDigest"] = json!(digest);
}

fn succeed(release: &mut Value, verb: &str) {
    drop_conditions(release, &["Remediated", "Stalled"]);
    let message = format!("Helm {} succeeded", verb.to_lowercase());
    set_conditions(release, BOTH, "True", &format!("{verb}Succeeded"), &message);
}

impl Helm {
    /// `stored` follows what is written before Helm starts.
    pub(super) async fn release(&self, release: &mut Value, stored: &mut Value) -> Result<Next> {
        let wanted = Wanted::of(release)?;
        if wanted.replaces_what_is_in(release) {
            self.uninstall(release).await?;
        }
        let mut helm =
            self.helm(release).await?.context("its kubeconfig Secret or ServiceAccount is missing")?;
        note_attempt(release, &wanted);
        let (known, digest) = (release["status"]["history"][0].clone(), values_digest(release));
        let before = self.newest(release, &wanted).await?;
        let is_there = before.is_object() && before["info"]["status"] != "uninstalled";
        if is_there && before["version"] != known["version"] {
            // Someone else wrote it, so it is taken over by an upgrade.
            release["status"]["history"] = Value::Null;
        } else if before["info"]["status"] == "deployed"
            && known["configDigest"] == digest
            && known["chartName"] == wanted.chart_name
        {
            if condition(release, "Released")["reason"] == "UpgradeFailed" {
                succeed(release, "Upgrade");
            }
            return Ok(Next::Rest);
        } else if is_there && is_exhausted(release) {
            return Ok(Next::Rest);
        }
        let failed_to_install =
            known["status"] == "failed" && release["status"]["lastAttemptedReleaseAction"] == "install";
        let (action, verb) =
            if is_there && !failed_to_install { ("upgrade", "Upgrade") } else { ("install", "Install") };
        self.announce(release, stored, action).await?;

        let metadata = &release["metadata"];
        let origin = json!({keys::ORIGIN_NAME_LABEL: metadata["name"], keys::ORIGIN_NAMESPACE_LABEL: metadata["namespace"]});
        let values = merged(
            release["spec"]["values"].clone(),
            &json!({"global": {"originLabels": origin}, "originLabels": origin, "targetNamespace": wanted.target}),
        );
        helm.args(["upgrade", "--install", &wanted.name, "--namespace", &wanted.storage]);
        helm.args([
            "--output=json",
            "--take-ownership",
            "--force-conflicts",
            "--timeout",
            timeout(release, action),
        ]);
        helm.arg(&wanted.chart).arg("--values").arg(scratch_file("values.json", values.to_string())?);
        let result = output(&mut helm).await?;
        if result.code == 0 {
            wanted.remember(release, &result.json()?, &digest)?;
            succeed(release, verb);
            return Ok(Next::Rest);
        }
        let message = format!(
            "Helm {action} failed for release {}/{}: {}",
            wanted.target,
            wanted.name,
            result.stderr.trim()
        );
        set_conditions(release, BOTH, "False", &format!("{verb}Failed"), &message);
        // Only a failure that left a revision counts.
        let after = self.newest(release, &wanted).await?;
        if after["version"] == before["version"] || after.is_null() {
            return Ok(Next::Retry);
        }
        wanted.remember(release, &after, &digest)?;
        if action == "install" { Ok(Next::Retry) } else { self.remediate(release, &wanted).await }
    }

    /// Helm's newest revision, or null. In another cluster, it is taken to be what the status says.
    async fn newest(&self, release: &Value, wanted: &Wanted) -> Result<Value> {
        if !release["spec"]["kubeConfig"].is_null() {
            let known = release["status"]["history"].get(0);
            return Ok(json!(
                known.map(|it| json!({"version": it["version"], "info": {"status": it["status"]}}))
            ));
        }
        let Some(secret) = records::newest(&self.api, &wanted.storage, &wanted.name).await? else {
            return Ok(Value::Null);
        };
        // The labels still tell of a revision that a scenario has broken.
        let labels = &secret["metadata"]["labels"];
        let version: Option<u64> = text(&labels["version"]).parse().ok();
        let manifest = records::decode(&secret).unwrap_or_default()["manifest"].clone();
        Ok(json!({"version": version, "info": {"status": labels["status"]}, "manifest": manifest}))
    }

    /// All that the status says for as long as Helm runs, and a hook can make that long.
    async fn announce(&self, release: &mut Value, stored: &mut Value, action: &str) -> Result<()> {
        drop_conditions(release, &["Remediated", "Stalled"]);
        set_conditions(release, &["Ready"], "Unknown", "Progressing", &format!("Running '{action}' action"));
        release["status"]["lastAttemptedReleaseAction"] = json!(action);
        let path = format!("{}/status?fieldManager=helm-controller", path_of(release));
        self.api.patch(&path, json!({"status": release["status"]})).await?.ok()?;
        stored["status"] = release["status"].clone();
        Ok(())
    }

    async fn remediate(&self, release: &mut Value, wanted: &Wanted) -> Result<Next> {
        release["status"]["upgradeFailures"] = json!(failures(release) + 1);
        let remediation = &release["spec"]["upgrade"]["remediation"];
        let remediates_last = remediation["remediateLastFailure"].as_bool().unwrap_or(retries(release) > 0);
        if !is_exhausted(release) || remediates_last {
            if remediation["strategy"] == "uninstall" {
                bail!("the stand-in remediates only by a rollback");
            }
            let Some(good) = last_good(release) else {
                set_conditions(release, &["Stalled"], "True", "MissingRollbackTarget", "Failed to remediate");
                return Ok(Next::Rest);
            };
            self.roll_back(release, wanted, &good).await?;
        }
        if !is_exhausted(release) {
            return Ok(Next::Retry);
        }
        let message = format!("Failed to upgrade after {} attempt(s)", failures(release));
        set_conditions(release, &["Stalled"], "True", "RetriesExceeded", &message);
        Ok(Next::Rest)
    }

    async fn roll_back(&self, release: &mut Value, wanted: &Wanted, good: &Value) -> Result<()> {
        let mut helm = self.helm(release).await?.context("its ServiceAccount is missing")?;
        helm.args(["rollback", &wanted.name, &good["version"].to_string(), "--namespace", &wanted.storage]);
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
