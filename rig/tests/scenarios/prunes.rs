//! What the scenarios that go through Git share: a prune that must end clean, or must do no harm.

use rig::api::Reply;
use rig::git::Git;
use rig::guard::{Guard, preset};
use rig::process::Output;
use rig::sidecar::Sidecar;

use crate::support::*;

/// The recommended preset, and the credential hold.
pub fn everything_on() -> Result<Value> {
    Ok(merged(preset("recommended")?, &json!({"credentialHold": {"enabled": true}})))
}

/// What scenarios write on a volume.
pub const ROWS: &str = "rows";

pub async fn assert_intact(disk: &Disk) -> Result<()> {
    assert_eq!(disk.read().await?, ROWS);
    Ok(())
}

/// Waits until the object has gone, if its deletion was accepted, so that the harm is done.
pub async fn not_terminating(rig: &Rig, object: &Value) -> Result<()> {
    wait_until(&format!("{} to stay or go", path_of(object)), async || {
        let found = rig.api.get(&path_of(object)).await?;
        Ok(found.is_none_or(|it| it["metadata"]["deletionTimestamp"].is_null()))
    })
    .await
}

pub async fn try_deleting(rig: &Rig, object: &Value) -> Result<Reply> {
    rig.api.send("DELETE", &path_of(object), JSON, &json!({"dryRun": ["All"]})).await
}

/// An object of [`thing_crd`].
pub fn thing(rig: &Rig, namespace: &str, name: &str) -> Value {
    object(&format!("{}.example.com/v1", rig.namespace), "Thing", namespace, name)
}

/// Applies an object whose CRD may be too new to be served.
pub async fn apply_custom(rig: &Rig, object: &Value) -> Result<Value> {
    wait_for("its CRD", async || rig.api.apply(object).await.map(Some)).await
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
    /// With [`everything_on`].
    pub async fn set(rig: &'a Rig) -> Result<Self> {
        Self::set_with(rig, json!({})).await
    }

    pub async fn set_with(rig: &'a Rig, values: Value) -> Result<Self> {
        Self::on(rig, merged(everything_on()?, &values)).await
    }

    pub async fn on_defaults(rig: &'a Rig) -> Result<Self> {
        Self::on(rig, json!({})).await
    }

    pub async fn recommended(rig: &'a Rig) -> Result<Self> {
        Self::on(rig, preset("recommended")?).await
    }

    pub async fn on(rig: &'a Rig, values: Value) -> Result<Self> {
        let guard = rig.guard(values).await?;
        let sidecar = guard.sidecar().await?;
        Ok(Self { rig, guard, sidecar, git: rig.git().await? })
    }

    pub async fn caught_up(&self) -> Result<()> {
        self.sidecar.caught_up(self.rig).await
    }

    /// As when its node dies: nothing is drained, and every mark stays as it is.
    pub async fn crash(&self) -> Result<()> {
        self.sidecar.daemon.kill().await?;
        self.rig.api.delete(&path_of(&self.guard.lease().await?)).await?.ok().map(drop)
    }

    /// Commits one release of the fixture chart, and writes on its volume.
    pub async fn database(&self, manifest: &Value) -> Result<(Release, Disk)> {
        let release = self.git.install(manifest).await?;
        let disk = release.write(ROWS).await?;
        self.caught_up().await?;
        Ok((release, disk))
    }

    /// Leaves only `staying` in Git, and lets whatever that does to `removed` run its course. The data must
    /// outlive it, and Flux must be refused. Returns what Flux says.
    pub async fn bad_merge(&self, staying: &[Value], removed: &[&Value], disk: &Disk) -> Result<String> {
        let ready = self.git.push(staying).await?;
        for object in removed {
            not_terminating(self.rig, object).await?;
        }
        assert_intact(disk).await?;
        assert_eq!(ready["reason"], "PruneFailed", "{ready}");
        Ok(text(&ready["message"]).to_owned())
    }

    /// Commits the release again. It ends Ready, on the same data.
    pub async fn revert(&self, manifest: &Value, disk: &Disk) -> Result<()> {
        self.git.install(manifest).await?;
        assert_intact(disk).await
    }

    /// Runs a command that reads this install's outcome records.
    pub async fn cli(&self, arguments: &str) -> Result<Output> {
        self.rig.cli(&format!("{arguments} --guard-namespace {}", self.guard.namespace)).await
    }

    /// The newest outcome record of a release, of any outcome.
    pub async fn record(&self, release: &Release) -> Result<Value> {
        wait_for(&format!("a record of {}", release.name), async || {
            let report = self.cli("outcomes -o json").await?.json()?;
            Ok(items(&report["records"]).iter().rfind(|it| it["uid"] == release.uid).cloned())
        })
        .await
    }

    /// A held account, in a namespace of its own, whose release nobody is pruning.
    pub async fn witness(&self) -> Result<Value> {
        let (rig, namespace) = (self.rig, self.rig.add_namespace("-witness").await?);
        let account = object("v1", "ServiceAccount", &namespace, "witness");
        rig.git().await?.commit(std::slice::from_ref(&account)).await?;
        let elsewhere = json!({"metadata": {"namespace": namespace}});
        rig.seed("bystander", all([impersonating("witness"), elsewhere])).await?;
        in_use(rig, &account, true).await?;
        Ok(account)
    }

    /// These deleted credentials are still held once `witness`, which nobody is pruning, has been revoked.
    pub async fn outlasts_the_grace(&self, credentials: &[Value], witness: &Value) -> Result<()> {
        self.rig.api.delete(&path_of(witness)).await?.ok()?;
        disappears(self.rig, witness).await?;
        self.caught_up().await?;
        let mut let_go = Vec::new();
        for object in credentials {
            let held = self.rig.api.get(&path_of(object)).await?.unwrap_or_default();
            let_go.extend((!has_finalizer(&held, IN_USE)).then(|| path_of(object)));
        }
        assert!(let_go.is_empty(), "{} were let go: {let_go:?}", let_go.len());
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
