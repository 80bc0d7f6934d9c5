//! What the stand-in does to a release, with the real Helm CLI. It shares no code with the sidecar,
//! so that a mistake in one does not hide the same mistake in the other.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::{Engine, engine::general_purpose::STANDARD};
use helmrelease::keys;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::status::set_conditions;
use crate::api::{Api, items, object, path_of, text};
use crate::control_plane::ControlPlane;
use crate::process::{command, output, scratch_file};

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    Rest,
    Again,
    Retry,
}

pub struct Helm {
    pub api: Api,
    kubeconfig: PathBuf,
    workers: Semaphore,
}

pub fn values_digest(release: &Value) -> String {
    format!("sha256:{:x}", Sha256::digest(release["spec"]["values"].to_string()))
}

pub fn release_name(release: &Value) -> String {
    let (spec, name) = (&release["spec"], text(&release["metadata"]["name"]));
    let composed =
        spec["targetNamespace"].as_str().map_or(name.to_owned(), |target| format!("{target}-{name}"));
    let name = spec["releaseName"].as_str().map_or(composed, String::from);
    if name.len() <= 53 {
        name
    } else {
        format!("{}-{:.12}", &name[..40], format!("{:x}", Sha256::digest(&name)))
    }
}

pub const BOTH: &[&str] = &["Ready", "Released"];

impl Helm {
    pub fn new(plane: &ControlPlane) -> Self {
        Self { api: plane.api.clone(), kubeconfig: plane.kubeconfig.clone(), workers: Semaphore::new(24) }
    }

    /// Changes `release` into what the three writes should store.
    pub async fn reconcile(&self, release: &mut Value, stored: &mut Value) -> Next {
        let _worker = self.workers.acquire().await;
        let mut finalizers = items(&release["metadata"]["finalizers"]).to_vec();
        let has_finalizer = finalizers.contains(&json!(keys::FLUX_FINALIZER));
        let suspended = release["spec"]["suspend"] == true;
        if !release["metadata"]["deletionTimestamp"].is_null() {
            if !suspended && let Err(error) = self.uninstall(release).await {
                set_conditions(
                    release,
                    BOTH,
                    "False",
                    "UninstallFailed",
                    &format!("Helm uninstall failed: {error:#}"),
                );
                if release["metadata"]["labels"][super::LABEL] != super::LEGACY {
                    return Next::Retry;
                }
                forget(release);
            }
            if has_finalizer {
                finalizers.retain(|name| name != keys::FLUX_FINALIZER);
                release["metadata"]["finalizers"] =
                    if finalizers.is_empty() { Value::Null } else { json!(finalizers) };
            }
            return Next::Rest;
        }
        if !has_finalizer {
            finalizers.push(json!(keys::FLUX_FINALIZER));
            release["metadata"]["finalizers"] = json!(finalizers);
            return Next::Again;
        }
        if suspended {
            return Next::Rest;
        }
        self.release(release, stored).await.unwrap_or_else(|error| {
            let reason =
                if release["status"]["history"].is_null() { "InstallFailed" } else { "UpgradeFailed" };
            set_conditions(release, BOTH, "False", reason, &format!("{error:#}"));
            Next::Retry
        })
    }

    pub(super) async fn uninstall(&self, release: &mut Value) -> Result<()> {
        let Some(storage) = release["status"]["storageNamespace"].as_str().map(String::from) else {
            return Ok(());
        };
        let Some(mut helm) = self.helm(release).await? else { return Ok(()) };
        if let Some(name) = release["status"]["history"][0]["name"].as_str() {
            let options = &release["spec"]["uninstall"];
            helm.args([
                "uninstall",
                name,
                "--namespace",
                &storage,
                "--timeout",
                options["timeout"].as_str().unwrap_or("5m"),
            ]);
            helm.args((options["disableWait"] != true).then_some("--wait"));
            helm.args((options["disableHooks"] == true).then_some("--no-hooks"));
            helm.args(options["deletionPropagation"].as_str().map(|policy| format!("--cascade={policy}")));
            helm.args((options["keepHistory"] == true).then_some("--keep-history"));
            let result = output(&mut helm).await?;
            let message = if result.stderr.contains("release: not found") {
                "Release was not found, assuming it is uninstalled"
            } else if result.stderr.contains("is already deleted") {
                "Release was already uninstalled"
            } else if result.code == 0 {
                release["status"]["inventory"] = Value::Null;
                "Helm uninstall succeeded"
            } else {
                bail!("{}", result.stderr.trim());
            };
            set_conditions(release, BOTH, "False", "UninstallSucceeded", message);
        }
        forget(release);
        Ok(())
    }

    /// `None` when the kubeconfig or the impersonated ServiceAccount is missing.
    pub(super) async fn helm(&self, release: &Value) -> Result<Option<Command>> {
        let (spec, namespace) = (&release["spec"], text(&release["metadata"]["namespace"]));
        let mut helm = command("helm");
        if let Some(name) = spec["kubeConfig"]["secretRef"]["name"].as_str() {
            let Some(secret) = self.api.get(&path_of(&object("v1", "Secret", namespace, name))).await? else {
                return Ok(None);
            };
            let kubeconfig = STANDARD.decode(text(&secret["data"]["value"]))?;
            // Helm would fall back to a default address.
            serde_json::from_slice::<kube::config::Kubeconfig>(&kubeconfig)
                .ok()
                .context("the kubeconfig is not valid")?;
            helm.env("KUBECONFIG", scratch_file("kubeconfig", kubeconfig)?);
            return Ok(Some(helm));
        }
        if let Some(name) = spec["kubeConfig"]["configMapRef"]["name"].as_str() {
            return match self.api.get(&path_of(&object("v1", "ConfigMap", namespace, name))).await? {
                Some(_) => bail!("the stand-in has no workload identity"),
                None => Ok(None),
            };
        }
        helm.env("KUBECONFIG", &self.kubeconfig);
        if let Some(name) = spec["serviceAccountName"].as_str() {
            if self.api.get(&path_of(&object("v1", "ServiceAccount", namespace, name))).await?.is_none() {
                return Ok(None);
            }
            helm.arg(format!("--kube-as-user=system:serviceaccount:{namespace}:{name}"));
        } else {
            helm.args([
                "--kube-as-user=system:serviceaccount:flux-system:helm-controller",
                "--kube-as-group=system:masters",
            ]);
        }
        Ok(Some(helm))
    }
}

fn forget(release: &mut Value) {
    release["status"]["history"] = Value::Null;
    release["status"]["storageNamespace"] = Value::Null;
}
