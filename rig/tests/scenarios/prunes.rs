//! What the scenarios of credentials and order share: a prune that must end clean.

use rig::git::Git;
use rig::guard::{Guard, preset};
use rig::sidecar::Sidecar;

use crate::support::*;

/// The recommended preset with the namespace hold, as the chart has it by default.
pub fn everything_on() -> Result<Value> {
    Ok(merged(preset("recommended")?, &json!({"namespaceHold": {"enabled": true}})))
}

pub fn depending_on(needed: &Value) -> Value {
    let metadata = &needed["metadata"];
    json!({"spec": {"dependsOn": [{"namespace": metadata["namespace"], "name": metadata["name"]}]}})
}

/// Waits for an object to have `in-use`, or not.
pub async fn in_use(rig: &Rig, object: &Value, expected: bool) -> Result<()> {
    wait_until(&format!("{} to be in use: {expected}", path_of(object)), async || {
        Ok(has_finalizer(&rig.api.read(&path_of(object)).await?, IN_USE) == expected)
    })
    .await
}

/// Waits for a Namespace to have `held`, or not.
pub async fn held(rig: &Rig, name: &str, expected: bool) -> Result<()> {
    let path = path_of(&object("v1", "Namespace", "", name));
    wait_until(&format!("{name} to be held: {expected}"), async || {
        Ok(rig.api.read(&path).await?["metadata"]["labels"][HELD_LABEL].is_string() == expected)
    })
    .await
}

pub async fn installed(rig: &Rig, manifests: &[&Value]) -> Result<Vec<Release>> {
    let find = async |manifest: &&Value| {
        appears(rig, manifest).await?;
        rig.find(manifest).await?.installed().await
    };
    try_join_all(manifests.iter().map(find)).await
}

/// Flux looks at these releases only once `meanwhile` is over: the worst case of every race.
pub async fn with_flux_late<T>(
    releases: &[Release],
    meanwhile: impl Future<Output = Result<T>>,
) -> Result<T> {
    try_join_all(releases.iter().map(|release| release.label(flux::LABEL, flux::STOPPED))).await?;
    let result = meanwhile.await?;
    for release in releases {
        release.label(flux::LABEL, text(&release.manifest["metadata"]["labels"][flux::LABEL])).await?;
    }
    Ok(result)
}

pub async fn deleted(rig: &Rig, object: &Value) -> Result<()> {
    wait_until(&format!("{} to be deleted", path_of(object)), async || {
        Ok(rig.api.uid_of(object).await?.is_none())
    })
    .await
}

pub struct Stage<'a> {
    pub rig: &'a Rig,
    pub guard: Guard<'a>,
    pub sidecar: Sidecar,
    /// Its retry interval is an hour.
    pub git: Git<'a>,
}

impl<'a> Stage<'a> {
    pub async fn set(rig: &'a Rig) -> Result<Self> {
        Self::set_with(rig, json!({})).await
    }

    pub async fn set_with(rig: &'a Rig, values: Value) -> Result<Self> {
        let guard = rig.guard(merged(everything_on()?, &values)).await?;
        let sidecar = guard.prepare_sidecar().await?.spawn().await?;
        sidecar.leads().await?;
        Ok(Self { rig, guard, sidecar, git: rig.git().await? })
    }

    /// These deleted credentials are still held once `witness`, which nobody is pruning, has been revoked.
    pub async fn outlasts_the_grace(&self, credentials: &[Value], witness: &Value) -> Result<()> {
        self.rig.api.delete(&path_of(witness)).await?.ok()?;
        disappears(self.rig, witness).await?;
        self.sidecar.proxy.sees_renewals(1).await?;
        for object in credentials {
            let held = self.rig.api.get(&path_of(object)).await?.unwrap_or_default();
            assert!(has_finalizer(&held, IN_USE), "{} was let go", path_of(object));
        }
        Ok(())
    }

    /// Everything is uninstalled and gone, with no alarm and no mark left, and Flux is content.
    pub async fn ends_clean(&self, releases: &[Release], objects: &[Value]) -> Result<()> {
        for release in releases {
            release.uninstalled().await?;
            assert_eq!(self.sidecar.outcome(release).await?, "uninstalled", "{}", release.name);
        }
        try_join_all(objects.iter().map(|object| disappears(self.rig, object))).await?;
        if self.rig.api.uid_of(&self.git.kustomization).await?.is_some() {
            self.git.ready().await?;
        }
        held(self.rig, &self.rig.namespace, false).await?;
        blocked_by(self.rig, &own_namespace(self.rig, ""), "").await?;
        assert_eq!(self.guard.records().await?, [Value::Null; 0]);
        assert_eq!(self.sidecar.logged("needs attention"), [Value::Null; 0]);
        Ok(())
    }
}
