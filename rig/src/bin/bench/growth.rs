//! The sidecar's CPU for ten times the claims in one Kustomization, and for a ring of ten times the Kustomizations.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use helmrelease::keys;
use rig::api::{collection, merged, object, path_of};
use rig::cluster::Cluster;
use rig::wait::wait_up_to;
use rig::{Rig, isolated};
use serde_json::{Value, json};

use crate::claim;

const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io/v1";
const LONG: Duration = Duration::from_secs(900);

pub fn run() -> Result<()> {
    compare("claims in one Kustomization", 100, claims)?;
    compare("Kustomizations in a ring", 20, ring)
}

/// Each size has a cluster of its own, and the sidecar runs while the objects come.
fn compare(what: &str, few: usize, make: impl AsyncFn(&Rig, usize) -> Result<()>) -> Result<()> {
    let cpu = |count: usize| {
        let used = Cell::new(Duration::ZERO);
        isolated(Cluster::without_volumes(), async |rig| {
            let guard = rig.guard(json!({"sidecar": {"selector": ""}})).await?;
            let sidecar = guard.sidecar().await?;
            sidecar.caught_up(rig).await?;
            let before = sidecar.daemon.cpu_time()?;
            make(rig, count).await?;
            sidecar.caught_up(rig).await?;
            used.set(sidecar.daemon.cpu_time()? - before);
            Ok(())
        })
        .map(|()| used.get())
    };
    let (small, large) = (cpu(few)?, cpu(10 * few)?);
    println!(
        "{few} and {} {what}: {small:.2?} and {large:.2?}, {:.1}x",
        10 * few,
        large.div_duration_f64(small)
    );
    Ok(())
}

async fn claims(rig: &Rig, count: usize) -> Result<()> {
    let names = Vec::from_iter((0..count).map(|index| format!("c{index}")));
    stream::iter(&names).map(Ok).try_for_each_concurrent(8, |name| add_claim(rig, name, "k0")).await?;
    add_kustomization(rig, "k0", "none", names.iter().map(|name| claim_id(rig, name)).collect()).await?;
    all_have(rig, "v1", "PersistentVolumeClaim", keys::PROTECTED).await
}

/// Each applies the next and a claim of its own. Only labels that were forged can close such a ring.
async fn ring(rig: &Rig, count: usize) -> Result<()> {
    for index in 0..count {
        let [before, own, next] = [index + count - 1, index, index + 1].map(|at| format!("k{}", at % count));
        add_claim(rig, &own, &own).await?;
        let next = format!("{}_{next}_kustomize.toolkit.fluxcd.io_Kustomization", rig.namespace);
        add_kustomization(rig, &own, &before, vec![claim_id(rig, &own), next]).await?;
    }
    all_have(rig, "v1", "PersistentVolumeClaim", keys::PROTECTED).await?;
    all_have(rig, KUSTOMIZE, "Kustomization", keys::BLOCKED_BY).await
}

fn claim_id(rig: &Rig, name: &str) -> String {
    format!("{}_{name}__PersistentVolumeClaim", rig.namespace)
}

fn applied_by(rig: &Rig, name: &str) -> Value {
    json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": name, "kustomize.toolkit.fluxcd.io/namespace": rig.namespace}}})
}

/// The binder does the rest.
async fn add_claim(rig: &Rig, name: &str, applier: &str) -> Result<()> {
    let claim = merged(claim(&rig.namespace, name), &applied_by(rig, applier));
    let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "nfs": {"server": "nas.invalid", "path": "/"}}});
    rig.api.create(&merged(object("v1", "PersistentVolume", "", name), &spec)).await?.ok()?;
    rig.api.create(&merged(claim, &json!({"spec": {"volumeName": name}}))).await?.ok().map(drop)
}

async fn add_kustomization(rig: &Rig, name: &str, applier: &str, ids: Vec<String>) -> Result<()> {
    let spec = json!({"spec": {"interval": "1h", "prune": true, "sourceRef": {"kind": "GitRepository", "name": "none"}}});
    let kustomization = merged(
        merged(object(KUSTOMIZE, "Kustomization", &rig.namespace, name), &spec),
        &applied_by(rig, applier),
    );
    rig.api.create(&kustomization).await?.ok()?;
    let entries = Vec::from_iter(ids.iter().map(|id| json!({"id": id, "v": "v1"})));
    let status = json!({"status": {"inventory": {"entries": entries}}});
    rig.api.patch(&format!("{}/status", path_of(&kustomization)), status).await?.ok().map(drop)
}

async fn all_have(rig: &Rig, api_version: &str, kind: &str, mark: &str) -> Result<()> {
    let path = collection(api_version, kind, &rig.namespace);
    let are_marked = async || {
        let all = rig.api.list_metadata(&path).await?;
        Ok(all.iter().all(|object| object["metadata"]["annotations"][mark].is_string()).then_some(()))
    };
    wait_up_to(LONG, &format!("each {kind} to be marked"), are_marked).await
}
