//! Undo, on the real binder and provisioner. Each has a cluster of its own, since undo acts on every claim there.

mod commands;
mod crashes;
mod doubt;
mod stories;

use rig::guard::Guard;
use rig::sidecar::Sidecar;

use crate::support::*;

fn on(undo: Value) -> Value {
    json!({"undo": merged(json!({"enabled": true, "minAge": "1ms"}), &undo)})
}

/// For what is not about marks or the policy.
fn alone(undo: Value) -> Value {
    all([
        on(undo),
        no_policy(json!({})),
        json!({"protection": {"enabled": false}, "sidecar": {"selector": ""}}),
    ])
}

fn with(values: Value, body: impl AsyncFnOnce(&Rig, &Guard<'_>, &Sidecar) -> Result<()>) -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (guard, sidecar) = running(rig, values).await?;
        body(rig, &guard, &sidecar).await
    })
}

fn volume_path(disk: &Disk) -> String {
    path_of(&object("v1", "PersistentVolume", "", &disk.volume))
}

async fn until(rig: &Rig, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
    wait_for(&format!("{path} {what}"), async || Ok(Some(rig.api.read(path).await?).filter(&holds))).await
}

async fn armed(rig: &Rig, claim: &Value) -> Result<Value> {
    until(rig, &path_of(claim), "to have the finalizer", |it| has_finalizer(it, UNDO)).await
}

/// A claim that undo is ready for, with its own name in a file.
async fn made(rig: &Rig, claim: &Value) -> Result<Disk> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&claim["metadata"][field]));
    rig.api.create(claim).await?.ok()?;
    armed(rig, claim).await?;
    rig.write_to(namespace, name, name).await
}

async fn kept(rig: &Rig, disk: &Disk) -> Result<Value> {
    let is_kept = |it: &Value| {
        it["metadata"]["labels"][UNDO] == it["metadata"]["uid"] && it["status"]["phase"] == "Released"
    };
    until(rig, &volume_path(disk), "to be kept", is_kept).await
}

async fn made_and_deleted(rig: &Rig, claim: &Value) -> Result<Disk> {
    let disk = made(rig, claim).await?;
    rig.api.delete(&path_of(claim)).await?.ok()?;
    kept(rig, &disk).await.map(|_| disk)
}

/// The claim has that volume, with its file, and both are as they were before.
async fn assert_restored(rig: &Rig, claim: &Value, disk: &Disk, contents: &str) -> Result<()> {
    let is_settled = |it: &Value| it["metadata"]["labels"].is_null() && it["status"]["phase"] == "Bound";
    let volume = until(rig, &volume_path(disk), "to be as it was", is_settled).await?;
    let claim = rig.api.read(&path_of(claim)).await?;
    assert_eq!(
        json!([claim["spec"]["volumeName"], volume["spec"]["persistentVolumeReclaimPolicy"]]),
        json!([disk.volume, "Delete"])
    );
    assert!(has_finalizer(&claim, UNDO) && volume["metadata"]["annotations"][UNDO_NOTE].is_null());
    assert_eq!(disk.read().await?, contents);
    Ok(())
}

fn is_an_expiry(call: &Call) -> bool {
    call.body["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && call.body["metadata"]["labels"].is_null()
}
