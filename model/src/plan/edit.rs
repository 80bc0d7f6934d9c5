//! The write to the HelmRelease that a step stands for.

use helmrelease::keys;
use helmrelease::write::Write;
use serde_json::{Value, json};

use super::Step;
use crate::helm::{Header, Revision};
use crate::release::Release;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Edit {
    /// `None` removes the annotation.
    pub annotations: Vec<(String, Option<String>)>,
    pub finalizers: Option<Vec<String>>,
    pub suspend: Option<bool>,
    pub disable_hooks: bool,
}

impl Edit {
    /// `None` for a step that writes elsewhere, or nothing.
    pub fn of(step: &Step, release: &Release, owner_annotations: &[String]) -> Option<Self> {
        let edit = Self::default();
        Some(match step {
            Step::Wait(_) | Step::Rearm(..) | Step::Repair(_) => return None,
            Step::Fence => Self {
                finalizers: Some([release.finalizers.as_slice(), &[keys::FENCE.to_owned()]].concat()),
                ..edit
            },
            Step::Unfence | Step::Conclude(_) => {
                Self { finalizers: Some(without(release, &[keys::FENCE])), ..edit }
            }
            Step::ClearRecord => Self::making(Write::end_suspension(release, owner_annotations), release),
            Step::Note(progress) => edit.set(keys::PROGRESS, &progress.to_json()),
            Step::Request { progress, token, reset } => {
                let edit = edit.set(keys::PROGRESS, &progress.to_json()).set(keys::REQUESTED_AT, token);
                if *reset { edit.set(keys::RESET_AT, token) } else { edit }
            }
            // It goes with its namespace, whose deletion was the confirmation.
            Step::Resume if release.is_protected() => {
                Self { suspend: Some(false), ..edit.set(keys::DELETION_POLICY, "uninstall") }
            }
            Step::Resume => Self { suspend: Some(false), ..edit },
            Step::DisableHooks => Self { disable_hooks: true, ..edit },
            Step::Abandon(_) => Self::making(Write::keep(release), release),
        })
    }

    pub fn making(write: Write, release: &Release) -> Self {
        let finalizers =
            (!write.drops_finalizers.is_empty()).then(|| without(release, write.drops_finalizers));
        Self { annotations: write.annotations, finalizers, suspend: write.suspend, disable_hooks: false }
    }

    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.annotations.push((key.to_owned(), Some(value.to_owned())));
        self
    }

    /// A merge patch that applies only to the very version that was read. Later annotations win.
    pub fn patch(&self, release: &Release) -> Value {
        self.patch_of(&release.uid, &release.resource_version)
    }

    /// The same for any kind.
    pub fn patch_of(&self, uid: &str, resource_version: &str) -> Value {
        let mut patch = preconditions(uid, resource_version);
        for (key, value) in &self.annotations {
            patch["metadata"]["annotations"][key] = json!(value);
        }
        if let Some(finalizers) = &self.finalizers {
            patch["metadata"]["finalizers"] = json!(finalizers);
        }
        if let Some(suspend) = self.suspend {
            patch["spec"]["suspend"] = json!(suspend);
        }
        if self.disable_hooks {
            patch["spec"]["uninstall"]["disableHooks"] = json!(true);
        }
        patch
    }

    /// The status that makes Flux remember a Helm release.
    pub fn rearm_patch(release: &Release, record: &Revision, header: &Header) -> Value {
        // Flux requires digests, and for an uninstall only checks that the first one changes.
        let digest = format!("sha256:{}", "0".repeat(64));
        let time = |time: Option<jiff::Timestamp>| format!("{:.0}", time.unwrap_or_default());
        let mut patch = preconditions(&release.uid, &release.resource_version);
        patch["status"] = json!({
            "storageNamespace": record.storage.namespace,
            "history": [{
                "name": record.storage.name,
                "namespace": header.target_namespace,
                "version": record.number,
                "status": record.status,
                "chartName": header.chart_name,
                "chartVersion": header.chart_version,
                "firstDeployed": time(header.first_deployed),
                "lastDeployed": time(header.last_deployed),
                "digest": digest,
                "configDigest": digest,
            }],
        });
        patch
    }
}

fn without(release: &Release, gone: &[&str]) -> Vec<String> {
    release.finalizers.iter().filter(|name| !gone.contains(&name.as_str())).cloned().collect()
}

fn preconditions(uid: &str, resource_version: &str) -> Value {
    json!({"metadata": {"uid": uid, "resourceVersion": resource_version}})
}
