//! How `preview --kustomization`, `audit --objects` and `check` grow, from 100 releases and claims to 1,000.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt};
use helmrelease::keys;
use rig::api::{collection, items, merged, object, path_of};
use rig::cluster::Cluster;
use rig::process::{Daemon, command, scratch_file};
use rig::proxy::Proxy;
use rig::wait::{wait_for, wait_until};
use rig::{Rig, isolated, tools};
use serde_json::{Value, json};

use crate::{timed, values};

pub fn run() -> Result<()> {
    isolated(Cluster::without_volumes(), async |rig| {
        let named = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &rig.namespace, "apps");
        let spec = json!({"spec": {"interval": "1h", "prune": true, "sourceRef": {"kind": "GitRepository", "name": "none"}}});
        rig.api.apply(&merged(named.clone(), &spec)).await?;
        let applied = json!({"kustomize.toolkit.fluxcd.io/name": "apps", "kustomize.toolkit.fluxcd.io/namespace": rig.namespace});
        let add = async |index: usize| {
            rig.seed(
                &format!("r{index}"),
                json!({"metadata": {"labels": applied}, "spec": {"values": values(1000)}}),
            )
            .await?;
            crate::add_claim(rig, &format!("r{index}")).await?;
            let origin = json!({keys::ORIGIN_NAMESPACE_LABEL: rig.namespace, keys::ORIGIN_NAME_LABEL: format!("gone{index}")});
            let leftover = object("v1", "ConfigMap", &rig.namespace, &format!("gone{index}"));
            rig.api.create(&merged(leftover, &json!({"metadata": {"labels": origin}}))).await?.ok().map(drop)
        };
        for range in [0..100, 100..1000] {
            let size = range.end;
            futures::stream::iter(range).map(Ok).try_for_each_concurrent(8, add).await?;
            let entry = |index: usize| json!({"id": format!("{}_r{index}_{}_{}", rig.namespace, keys::GROUP, keys::KIND), "v": "v2"});
            let status =
                json!({"status": {"inventory": {"entries": (0..size).map(entry).collect::<Value>()}}});
            rig.api.patch(&format!("{}/status", path_of(&named)), status).await?.ok()?;
            measure(
                rig,
                &["preview", "--kustomization", &format!("{}/apps", rig.namespace)],
                "releases",
                size,
            )
            .await?;
            measure(rig, &["audit", "--all-namespaces", "--objects"], "objects", size).await?;
            let claims = collection("v1", "PersistentVolumeClaim", &rig.namespace);
            wait_until("the binder", async || {
                Ok(rig.api.list(&claims).await?.iter().all(|it| it["status"]["phase"] == "Bound"))
            })
            .await?;
            measure(rig, &["check"], "coverage", size).await?;
        }
        Ok(())
    })
}

/// The report must have `size` entries under `key`.
async fn measure(rig: &Rig, arguments: &[&str], key: &str, size: usize) -> Result<()> {
    let proxy = Proxy::start(rig.api.clone()).await?;
    let mut binary = command(tools::guard_binary()?);
    binary
        .args(arguments)
        .arg("--output=json")
        .env("KUBECONFIG", scratch_file("kubeconfig", proxy.kubeconfig().to_string())?);
    let (daemon, mut peak) = (Daemon::spawn("report", binary)?, 0.0);
    let time = timed(wait_for("the report", async || {
        peak = daemon.memory("VmHWM").unwrap_or(peak);
        Ok(daemon.exit_status())
    }))
    .await?;
    // A note on standard error comes first.
    let logged = daemon.logged();
    let report = logged.trim_start_matches(|it: char| it != '{');
    ensure!(items(&serde_json::from_str::<Value>(report)?[key]).len() == size);
    println!(
        "{size}: {} took {time:.1?}, {} requests and {peak:.0} MiB",
        arguments[0],
        proxy.calls(|_| true).len()
    );
    Ok(())
}
