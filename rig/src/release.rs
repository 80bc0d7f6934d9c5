//! One HelmRelease of the fixture chart, and what the cluster really holds of it.

use anyhow::{Context, Result};
use helmrelease::keys;
use serde_json::{Value, json};

pub use crate::api::condition;
use crate::api::{Api, Reply, items, object, path_of, text};
use crate::volumes::Disk;
use crate::wait::{wait_for, wait_until};
use crate::{flux, records};

#[derive(Clone)]
pub struct Release {
    pub api: Api,
    pub path: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// As it was created.
    pub manifest: Value,
    /// Where it installs: this cluster, or a tenant.
    pub target: Api,
    /// Helm's name for it, as Flux reported it.
    pub helm_name: String,
}

pub fn has_finalizer(object: &Value, name: &str) -> bool {
    items(&object["metadata"]["finalizers"]).contains(&json!(name))
}

/// A merge patch that suspends with these annotations.
pub fn suspension(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}, "spec": {"suspend": true}})
}

impl Release {
    pub async fn create(api: &Api, manifest: Value) -> Result<Self> {
        let created = api.create(&manifest).await?.ok()?;
        Ok(Self::of(api, manifest, &created))
    }

    pub fn of(api: &Api, manifest: Value, stored: &Value) -> Self {
        let field = |name: &str| text(&stored["metadata"][name]).to_owned();
        Self {
            api: api.clone(),
            path: path_of(&manifest),
            namespace: field("namespace"),
            name: field("name"),
            uid: field("uid"),
            target: api.clone(),
            helm_name: field("name"),
            manifest,
        }
    }

    /// Waits until Flux has installed it.
    pub async fn installed(mut self) -> Result<Self> {
        let ready = self.ready().await?;
        self.helm_name = text(&ready["status"]["history"][0]["name"]).to_owned();
        Ok(self)
    }

    /// Gives it the status of an installed release, with no Flux at work.
    pub async fn pretend_installed(&self) -> Result<()> {
        let ready = |kind: &str| {
            json!({"type": kind, "status": "True", "reason": "InstallSucceeded", "observedGeneration": 1,
                   "message": format!("Helm install succeeded for release {}/{}.v1 with chart app@1.0.0", self.namespace, self.name),
                   "lastTransitionTime": "2020-01-01T00:00:00Z"})
        };
        self.patch_status(json!({
            "observedGeneration": 1, "lastAttemptedGeneration": 1, "storageNamespace": self.namespace,
            "history": records::history(&self.name, &self.namespace, &json!(1), &flux::values_digest(&self.manifest)),
            "conditions": [ready("Ready"), ready("Released")],
        }))
        .await
    }

    pub async fn get(&self) -> Result<Option<Value>> {
        Ok(self.api.get(&self.path).await?.filter(|object| object["metadata"]["uid"] == self.uid))
    }

    pub async fn read(&self) -> Result<Value> {
        self.get().await?.with_context(|| format!("{} is gone", self.name))
    }

    pub async fn annotation(&self, key: &str) -> Result<Value> {
        Ok(self.read().await?["metadata"]["annotations"][key].take())
    }

    pub async fn is_suspended(&self) -> Result<bool> {
        Ok(self.read().await?["spec"]["suspend"] == true)
    }

    pub async fn is_fenced(&self) -> Result<bool> {
        Ok(has_finalizer(&self.read().await?, keys::FENCE))
    }

    pub async fn patch(&self, patch: Value) -> Result<Reply> {
        self.api.patch(&self.path, patch).await
    }

    pub async fn change(&self, patch: Value) -> Result<()> {
        self.patch(patch).await?.ok().map(drop)
    }

    pub async fn patch_status(&self, status: Value) -> Result<()> {
        self.api.patch(&format!("{}/status", self.path), json!({"status": status})).await?.ok().map(drop)
    }

    pub async fn suspend_as(&self, owner: &str) -> Result<()> {
        self.change(suspension(json!({keys::SUSPENDED_BY: owner}))).await
    }

    pub async fn orphan(&self) -> Result<()> {
        self.change(suspension(json!({keys::SUSPENDED_BY: "admin", keys::DELETION_POLICY: "orphan"}))).await
    }

    pub async fn resume(&self) -> Result<()> {
        self.change(json!({"spec": {"suspend": false}})).await
    }

    pub async fn label(&self, key: &str, value: &str) -> Result<()> {
        self.change(json!({"metadata": {"labels": {key: value}}})).await
    }

    pub async fn request_reconcile(&self) -> Result<()> {
        self.change(
            json!({"metadata": {"annotations": {keys::REQUESTED_AT: jiff::Timestamp::now().to_string()}}}),
        )
        .await
    }

    pub async fn delete(&self) -> Result<()> {
        self.api.delete(&self.path).await?.ok().map(drop)
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for(&format!("{} {what}", self.name), async || {
            let found = self.read().await?;
            anyhow::ensure!(holds(&found), "it says {}", condition(&found, "Ready"));
            Ok(Some(found))
        })
        .await
    }

    pub async fn ready(&self) -> Result<Value> {
        self.until("to be ready", |object| {
            condition(object, "Ready")["status"] == "True" && is_handled(object)
        })
        .await
    }

    /// Flux has made its last write for this generation.
    pub async fn handled(&self) -> Result<Value> {
        self.until("to be handled by Flux", is_handled).await
    }

    /// Flux has tried this generation, and failed.
    pub async fn failed(&self) -> Result<Value> {
        self.until("to fail", |object| {
            condition(object, "Ready")["status"] == "False"
                && object["status"]["lastAttemptedGeneration"] == object["metadata"]["generation"]
        })
        .await
    }

    /// Waits for an annotation to be there or not, and returns it.
    pub async fn marked(&self, key: &str, is_there: bool) -> Result<String> {
        let what = format!("to have {key}: {is_there}");
        let marked =
            self.until(&what, |object| object["metadata"]["annotations"][key].is_string() == is_there);
        Ok(text(&marked.await?["metadata"]["annotations"][key]).to_owned())
    }

    pub async fn fenced(&self) -> Result<Value> {
        self.until("to be fenced", |object| has_finalizer(object, keys::FENCE)).await
    }

    pub async fn uninstall_failed(&self) -> Result<Value> {
        self.until("to fail its uninstall", |object| {
            condition(object, "Ready")["reason"] == "UninstallFailed"
        })
        .await
    }

    pub async fn gone(&self) -> Result<()> {
        wait_until(&format!("{} to be gone", self.name), async || Ok(self.get().await?.is_none())).await
    }

    pub fn storage_namespace(&self) -> &str {
        self.manifest["spec"]["storageNamespace"].as_str().unwrap_or(&self.namespace)
    }

    pub async fn records(&self) -> Result<Vec<Value>> {
        records::all(&self.target, self.storage_namespace(), &self.helm_name).await
    }

    pub fn target_namespace(&self) -> &str {
        self.manifest["spec"]["targetNamespace"].as_str().unwrap_or(&self.namespace)
    }

    /// Writes a file on the volume of a claim in its target namespace.
    pub async fn write_to(&self, claim: &str, contents: &str) -> Result<Disk> {
        Disk::of(&self.target, self.target_namespace(), claim).await?.write(contents)
    }

    /// Writes a file on the volume of the fixture chart's own claim.
    pub async fn write(&self, contents: &str) -> Result<Disk> {
        self.write_to(&self.helm_name, contents).await
    }

    /// The uid of the chart's PersistentVolumeClaim, unless that is gone or going.
    pub async fn volume(&self) -> Result<Option<String>> {
        self.target
            .uid_of(&object("v1", "PersistentVolumeClaim", self.target_namespace(), &self.helm_name))
            .await
    }

    /// The kinds of the chart's objects that still exist, and `record` for a live Helm record.
    pub async fn leftovers(&self) -> Result<Vec<&'static str>> {
        let namespace = self.target_namespace();
        let global = format!("{namespace}.{}", self.helm_name);
        let mut left = Vec::new();
        for (switch, api_version, kind, namespace, name) in [
            ("configMap", "v1", "ConfigMap", namespace, &self.helm_name),
            ("volume", "v1", "PersistentVolumeClaim", namespace, &self.helm_name),
            ("clusterRole", "rbac.authorization.k8s.io/v1", "ClusterRole", "", &global),
            ("webhook", "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "", &global),
        ] {
            let is_off = self.manifest["spec"]["values"][switch] == false;
            if !is_off && self.remains(&path_of(&object(api_version, kind, namespace, name))).await? {
                left.push(kind);
            }
        }
        let newest = self.records().await?.pop();
        left.extend(
            newest.filter(|record| record["metadata"]["labels"]["status"] != "uninstalled").map(|_| "record"),
        );
        Ok(left)
    }

    /// Helm may be done while an object is still terminating, so such a one is waited for.
    async fn remains(&self, path: &str) -> Result<bool> {
        wait_for(&format!("{path} to stay or go"), async || {
            Ok(match self.target.get(path).await? {
                Some(object) => object["metadata"]["deletionTimestamp"].is_null().then_some(true),
                None => Some(false),
            })
        })
        .await
    }

    pub async fn leftovers_after_deletion(&self) -> Result<Vec<&'static str>> {
        self.gone().await?;
        self.leftovers().await
    }

    /// Waits for the deletion, and fails unless nothing is left.
    pub async fn uninstalled(&self) -> Result<()> {
        let left = self.leftovers_after_deletion().await?;
        anyhow::ensure!(left.is_empty(), "{} left {left:?}", self.name);
        Ok(())
    }

    /// Waits for the deletion, and fails unless its objects and its record are left.
    pub async fn kept(&self) -> Result<()> {
        let left = self.leftovers_after_deletion().await?;
        anyhow::ensure!(
            left.contains(&"ConfigMap") && left.contains(&"record"),
            "{} left only {left:?}",
            self.name
        );
        Ok(())
    }
}

fn is_handled(object: &Value) -> bool {
    object["status"]["observedGeneration"] == object["metadata"]["generation"]
}
