//! The stand-in's installs, upgrades and Helm tests. Unlike Flux, it tries a failed install with no remediation again
//! without limit.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use serde_json::{Value, json};

use super::actions::{BOTH, Helm, Next, release_name, values_digest};
use super::retries::is_exhausted;
use super::status::{drop_conditions, inventory_entry, set_conditions};
use crate::api::{Api, condition, items, merged, object, path_of, text, yaml_documents};
use crate::process::{output, scratch_file};
use crate::{records, tools};

/// The Helm release that a spec asks for.
pub(super) struct Wanted {
    pub name: String,
    pub storage: String,
    target: String,
    chart: PathBuf,
    chart_name: Value,
    values: Value,
}

impl Wanted {
    async fn of(release: &Value, api: &Api) -> Result<Self> {
        let (spec, own) = (&release["spec"], text(&release["metadata"]["namespace"]));
        let namespace = |field: &str| spec[field].as_str().unwrap_or(own).to_owned();
        // The fixture chart needs no HelmChart.
        let source = match spec["chartRef"]["name"].as_str().filter(|name| *name != "app") {
            Some(name) => {
                let place = spec["chartRef"]["namespace"].as_str().unwrap_or(own);
                api.read(&path_of(&object("source.toolkit.fluxcd.io/v1", "HelmChart", place, name))).await?
            }
            None => spec["chart"].clone(),
        };
        let chart = tools::fixtures().join(source["spec"]["chart"].as_str().unwrap_or("chart"));
        let about: Value = yaml_serde::from_slice(&std::fs::read(chart.join("Chart.yaml"))?)?;
        let mut values = spec["values"].clone();
        for from in items(&spec["valuesFrom"]).iter().rev() {
            match api.get(&path_of(&object("v1", "ConfigMap", own, text(&from["name"])))).await? {
                Some(found) => {
                    values = merged(yaml_serde::from_str(text(&found["data"]["values.yaml"]))?, &values)
                }
                None => ensure!(from["optional"] == true, "its values are missing"),
            }
        }
        Ok(Self {
            name: release_name(release),
            storage: namespace("storageNamespace"),
            target: namespace("targetNamespace"),
            chart,
            chart_name: about["name"].clone(),
            values,
        })
    }

    fn digest(&self) -> String {
        values_digest(&json!({"spec": {"values": self.values}}))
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
    pub fn remember(&self, release: &mut Value, revision: &Value, digest: &str) -> Result<()> {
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

pub(super) fn last_good(release: &Value) -> Option<Value> {
    items(&release["status"]["history"]).iter().find(|entry| entry["status"] != "failed").cloned()
}

pub(super) fn timeout<'a>(release: &'a Value, action: &str) -> &'a str {
    let spec = &release["spec"];
    spec[action]["timeout"].as_str().or(spec["timeout"].as_str()).unwrap_or("5m")
}

/// A new generation, or a request to reset, clears the failures.
fn note_attempt(release: &mut Value, wanted: &Wanted) {
    let (metadata, digest) = (release["metadata"].clone(), wanted.digest());
    let (status, reset) = (&mut release["status"], &metadata["annotations"][keys::RESET_AT]);
    let is_reset = reset.is_string()
        && *reset == metadata["annotations"][keys::REQUESTED_AT]
        && *reset != status["lastHandledResetAt"];
    if is_reset
        || status["lastAttemptedGeneration"] != metadata["generation"]
        || status["lastAttemptedConfigDigest"] != digest
    {
        (status["installFailures"], status["upgradeFailures"]) = (Value::Null, Value::Null);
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
        let wanted = Wanted::of(release, &self.api).await?;
        if wanted.replaces_what_is_in(release) && !self.uninstall_live(release, &wanted, "Released").await? {
            return Ok(Next::Retry);
        }
        let mut helm =
            self.helm(release).await?.context("its kubeconfig Secret or ServiceAccount is missing")?;
        note_attempt(release, &wanted);
        let (known, digest) = (release["status"]["history"][0].clone(), wanted.digest());
        let before = self.newest(release, &wanted).await?;
        let is_there = before.is_object() && before["info"]["status"] != "uninstalled";
        if known["status"] == "uninstalling" && before["info"]["status"] == "uninstalling" {
            let message = "Could not determine release state: unable to determine state for release with status 'uninstalling'";
            set_conditions(release, &["Ready"], "False", "StateError", message);
            return Ok(Next::Retry);
        } else if is_there && (before["version"] != known["version"] || known["status"] == "uninstalling") {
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
        } else if is_exhausted(release, "install") || (is_there && is_exhausted(release, "upgrade")) {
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
            wanted.values.clone(),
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
        let options = &release["spec"][action];
        helm.args((options["disableHooks"] == true).then_some("--no-hooks"));
        helm.args((options["cleanupOnFail"] == true).then_some("--cleanup-on-fail"));
        helm.arg(&wanted.chart).arg("--values").arg(scratch_file("values.json", values.to_string())?);
        let result = output(&mut helm).await?;
        if result.code == 0 {
            wanted.remember(release, &result.json()?, &digest)?;
            if !self.passes_its_tests(release, stored, &wanted).await? {
                set_conditions(release, &["Ready"], "False", "TestFailed", "Helm test failed");
                return self.remediate(release, &wanted, action).await;
            }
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
        self.remediate(release, &wanted, action).await
    }

    async fn passes_its_tests(
        &self,
        release: &mut Value,
        stored: &mut Value,
        wanted: &Wanted,
    ) -> Result<bool> {
        if release["spec"]["test"]["enable"] != true {
            return Ok(true);
        }
        let action = text(&release["status"]["lastAttemptedReleaseAction"]).to_owned();
        self.announce(release, stored, &action).await?;
        let mut helm = self.helm(release).await?.context("its ServiceAccount is missing")?;
        helm.args([
            "test",
            &wanted.name,
            "--namespace",
            &wanted.storage,
            "--timeout",
            timeout(release, "test"),
        ]);
        let has_passed = output(&mut helm).await?.code == 0;
        release["status"]["history"][0]["testHooks"] =
            json!({"all": {"phase": if has_passed { "Succeeded" } else { "Failed" }}});
        Ok(has_passed || release["spec"]["test"]["ignoreFailures"] == true)
    }

    /// Helm's newest revision, or null. In another cluster, it is taken to be what the status says.
    pub(super) async fn newest(&self, release: &Value, wanted: &Wanted) -> Result<Value> {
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
}
