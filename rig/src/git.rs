//! A Git repository, and the Kustomization that applies and prunes it.

use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use serde_json::{Value, json};

use crate::api::{merged, object, path_of, text};
use crate::flux::{self, Applier, GitServer};
use crate::process::{lock, serial};
use crate::release::{Release, condition};
use crate::scenario::Rig;
use crate::wait::wait_for;

pub struct Git<'a> {
    rig: &'a Rig,
    pub kustomization: Value,
    backend: Backend<'a>,
    commits: Mutex<Vec<Vec<Value>>>,
}

enum Backend<'a> {
    Real(&'a GitServer),
    StandIn(Applier),
}

impl Rig {
    pub async fn git(&self) -> Result<Git<'_>> {
        self.git_with(json!({})).await
    }

    /// `patch` is merged into the Kustomization. A failed reconcile is tried again only on request.
    pub async fn git_with(&self, patch: Value) -> Result<Git<'_>> {
        let git = self.unapplied_git(patch).await?;
        self.api.apply(&git.kustomization).await?;
        Ok(git)
    }

    /// A repository that holds `objects`, and whose Kustomization is for another repository to hold.
    pub async fn child_git(&self, patch: Value, objects: &[Value]) -> Result<Git<'_>> {
        let git = self.unapplied_git(patch).await?;
        git.publish(objects).await?;
        Ok(git)
    }

    async fn unapplied_git(&self, patch: Value) -> Result<Git<'_>> {
        let (namespace, name) = (self.add_namespace("-git").await?, format!("git{}", serial()));
        let served_by = if self.cluster.real_git.is_some() { flux::REAL } else { flux::STAND_IN };
        let defaults = json!({
            "metadata": {"labels": merged(self.labels(), &json!({flux::LABEL: served_by}))},
            "spec": {"interval": "1h", "retryInterval": "1h", "prune": true, "sourceRef": {"kind": "GitRepository", "name": name}},
        });
        let named = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &namespace, &name);
        let kustomization = merged(merged(named, &defaults), &patch);
        let is_real = kustomization["metadata"]["labels"][flux::LABEL] == flux::REAL;
        let backend = match self.cluster.real_git.as_ref().filter(|_| is_real) {
            Some(real) => Backend::Real(&real.server),
            None => Backend::StandIn(Applier::start(&self.api, &kustomization)),
        };
        Ok(Git { rig: self, kustomization, backend, commits: Mutex::default() })
    }
}

impl Git<'_> {
    /// Makes these objects all that the repository holds. Returns the Ready condition once Flux has tried it.
    pub async fn push(&self, objects: &[Value]) -> Result<Value> {
        let revision = self.publish(objects).await?;
        self.reconciled(|it| it["status"]["lastAttemptedRevision"] == revision).await
    }

    /// The same without waiting for Flux. Returns the revision.
    pub async fn publish(&self, objects: &[Value]) -> Result<String> {
        lock(&self.commits).push(objects.to_vec());
        Ok(match &self.backend {
            Backend::Real(real) => {
                let [namespace, name] =
                    ["namespace", "name"].map(|field| text(&self.kustomization["metadata"][field]));
                let folder = real.root.join(name);
                let documents: String = objects.iter().map(|object| format!("---\n{object}\n")).collect();
                std::fs::create_dir_all(&folder)?;
                std::fs::write(folder.join("objects.yaml"), documents)?;
                std::fs::write(folder.join("kustomization.yaml"), "resources: [objects.yaml]\n")?;
                let revision = real.commit(name).await?;
                self.rig.api.apply(&merged(real.repository(namespace, name), &request())).await?;
                revision
            }
            Backend::StandIn(applier) => {
                let revision = format!("main@{}", serial());
                applier.add_revision(&revision, objects);
                revision
            }
        })
    }

    /// Commits what the repository held before its last commit, and fails unless Flux applies it.
    pub async fn revert(&self) -> Result<()> {
        let before = lock(&self.commits).iter().rev().nth(1).cloned();
        self.commit(&before.context("there is nothing to revert to")?).await
    }

    /// Fails unless Flux applies and prunes all of it.
    pub async fn commit(&self, objects: &[Value]) -> Result<()> {
        let ready = self.push(objects).await?;
        ensure!(ready["status"] == "True", "the commit failed: {ready}");
        Ok(())
    }

    /// Fails unless Flux is refused, and returns what it says.
    pub async fn refused(&self, objects: &[Value]) -> Result<String> {
        let ready = self.push(objects).await?;
        ensure!(ready["status"] == "False", "the commit went through: {ready}");
        Ok(text(&ready["message"]).to_owned())
    }

    /// Commits one HelmRelease, alone, and waits until it is installed.
    pub async fn install(&self, manifest: &Value) -> Result<Release> {
        self.commit(std::slice::from_ref(manifest)).await?;
        self.rig.find(manifest).await?.installed().await
    }

    /// As when the retry interval has passed.
    pub async fn retry(&self) -> Result<Value> {
        self.rig.api.patch(&path_of(&self.kustomization), request()).await?.ok()?;
        // The sidecar may ask too, so it is the newest request that counts.
        self.reconciled(|it| {
            it["status"]["lastHandledReconcileAt"] == it["metadata"]["annotations"][keys::REQUESTED_AT]
        })
        .await
    }

    /// Waits for it to turn Ready, with no request from the rig.
    pub async fn ready(&self) -> Result<()> {
        self.reconciled(|it| condition(it, "Ready")["status"] == "True").await.map(drop)
    }

    async fn reconciled(&self, is_done: impl Fn(&Value) -> bool) -> Result<Value> {
        wait_for("Flux to reconcile the Kustomization", async || {
            let kustomization = self.rig.api.read(&path_of(&self.kustomization)).await?;
            let ready = condition(&kustomization, "Ready");
            ensure!(is_done(&kustomization) && ready["status"] != "Unknown", "it says {ready}");
            Ok(Some(ready.clone()))
        })
        .await
    }
}

fn request() -> Value {
    json!({"metadata": {"annotations": {keys::REQUESTED_AT: serial().to_string()}}})
}
