//! Real volumes. The controller manager gives each claim a folder, and removes it by the reclaim policy.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::api::{Api, merged, object, path_of, text};
use crate::process::remove_at_the_end;
use crate::wait::{wait_for, wait_until};

/// The default StorageClass, whose policy is Delete.
pub const STANDARD: &str = "standard";
/// A StorageClass whose policy is Retain.
pub const RETAIN: &str = "retain";

/// The provisioner has no setting for this, so every rig on the machine shares it.
const FOLDERS: &str = "/tmp/hostpath_pv";
const FILE: &str = "data";

fn class(name: &str) -> Value {
    object("storage.k8s.io/v1", "StorageClass", "", name)
}

/// Makes the classes. For as long as the result is held, each new folder is listed for removal.
pub(crate) async fn provide(api: &Api) -> Result<JoinSet<()>> {
    for (name, policy) in [(STANDARD, "Delete"), (RETAIN, "Retain")] {
        let body = json!({
            "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": (name == STANDARD).to_string()}},
            "provisioner": "kubernetes.io/host-path",
            "reclaimPolicy": policy,
        });
        api.apply(&merged(class(name), &body)).await?;
    }
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "PersistentVolume"));
    let volumes = kube::Api::<DynamicObject>::all_with(api.client.clone(), &resource);
    let mut volumes =
        watcher(volumes, watcher::Config::default()).default_backoff().touched_objects().boxed();
    let mut task = JoinSet::new();
    task.spawn(async move {
        while let Some(volume) = volumes.next().await {
            if let Some(folder) = volume.ok().and_then(|volume| folder_of(&volume.data)) {
                remove_at_the_end(&folder).expect("a list of folders");
            }
        }
    });
    Ok(task)
}

/// From now on, a claim that names no class stays Pending.
pub(crate) async fn stop_providing(api: &Api) -> Result<()> {
    api.delete(&path_of(&class(STANDARD))).await?.ok().map(drop)
}

fn folder_of(volume: &Value) -> Option<PathBuf> {
    let folder = Path::new(volume["spec"]["hostPath"]["path"].as_str()?);
    (folder.parent() == Some(Path::new(FOLDERS)) && folder.file_name().is_some()).then(|| folder.to_owned())
}

/// One volume, with a file on it.
#[derive(Clone)]
pub struct Disk {
    api: Api,
    /// The PersistentVolume's name.
    pub volume: String,
    file: PathBuf,
}

impl Disk {
    /// The volume that a claim has, once it is bound.
    pub async fn of(api: &Api, namespace: &str, claim: &str) -> Result<Self> {
        let path = path_of(&object("v1", "PersistentVolumeClaim", namespace, claim));
        let volume = wait_for(&format!("{path} to be bound"), async || {
            let claim = api.read(&path).await?;
            Ok((claim["status"]["phase"] == "Bound").then(|| text(&claim["spec"]["volumeName"]).to_owned()))
        })
        .await?;
        let stored = api.read(&path_of(&object("v1", "PersistentVolume", "", &volume))).await?;
        let file = folder_of(&stored).context("the rig did not provision it")?.join(FILE);
        Ok(Self { api: api.clone(), volume, file })
    }

    pub fn write(self, contents: &str) -> Result<Self> {
        std::fs::write(&self.file, contents)?;
        Ok(self)
    }

    /// The folder goes a moment after the claim, so a volume that is about to go counts as lost.
    pub async fn is_lost(&self) -> Result<bool> {
        let path = path_of(&object("v1", "PersistentVolume", "", &self.volume));
        let Some(volume) = self.api.get(&path).await? else { return Ok(!self.file.exists()) };
        let (spec, bound) = (&volume["spec"], &volume["spec"]["claimRef"]);
        let claim = object("v1", "PersistentVolumeClaim", text(&bound["namespace"]), text(&bound["name"]));
        let is_doomed = spec["persistentVolumeReclaimPolicy"] == "Delete"
            && bound["uid"].is_string()
            && self.api.uid_of(&claim).await?.as_deref() != bound["uid"].as_str();
        Ok(is_doomed || !self.file.exists())
    }

    /// What was written. It fails if the volume is lost.
    pub async fn read(&self) -> Result<String> {
        ensure!(!self.is_lost().await?, "the data on volume {} is lost", self.volume);
        Ok(std::fs::read_to_string(&self.file)?)
    }

    /// Waits until the provisioner has removed the file.
    pub async fn destroyed(&self) -> Result<()> {
        wait_until(&format!("volume {} to be destroyed", self.volume), async || Ok(!self.file.exists())).await
    }
}
