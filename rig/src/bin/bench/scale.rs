//! 1,000 and then 10,000 releases in one namespace, each fenced and with 20 kB of values.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use helmrelease::keys;
use rig::api::{collection, items, object, path_of, text};
use rig::cluster::Cluster;
use rig::guard::{Guard, preset};
use rig::process::{Daemon, command, free_port};
use rig::proxy::Call;
use rig::sidecar::Sidecar;
use rig::wait::{wait_until, wait_up_to};
use rig::{Rig, flux, isolated, records, tools};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{median, timed};

const LONG: Duration = Duration::from_secs(900);
/// One in this many records has no HelmRelease.
const LEAK_EVERY: usize = 10;
const SECRETS_PER_NAMESPACE: usize = 10;

pub fn run() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(json!({"sidecar": {"drainTimeoutSeconds": LONG.as_secs()}})).await?;
        let mut have = 0;
        for size in [1000, 10_000] {
            grow(rig, have..size).await?;
            if have == 0 {
                at_rest(&guard, &guard.sidecar().await?).await?;
            }
            have = size;
            let audit = timed(async {
                let report = rig.cli("audit -o json").await?.json()?;
                ensure!(items(&report["findings"]).len() == size / LEAK_EVERY && report["managed"] == size);
                Ok(())
            });
            println!("{size}: audit took {:.1?}", audit.await?);
            sidecar(&guard, size).await?;
            peer(rig, size).await?;
        }
        hold(rig).await?;
        protection(rig, have).await
    })
}

async fn grow(rig: &Rig, range: Range<usize>) -> Result<()> {
    // Few keys: the sidecar skips values whatever their shape, and the API server is slow on many.
    let values: Value = (0..20).map(|key| (format!("key{key}"), "x".repeat(1000))).collect();
    let patch = json!({
        "metadata": {"labels": {keys::FENCE_LABEL: "true", flux::LABEL: flux::STOPPED}, "finalizers": [keys::FLUX_FINALIZER, keys::FENCE]},
        "spec": {"values": values},
    });
    let add = async |index: usize| {
        let name = format!("r{index}");
        rig.create(&name, patch.clone()).await?.pretend_installed().await?;
        for name in [Some(name), index.is_multiple_of(LEAK_EVERY).then(|| format!("leak{index}"))]
            .into_iter()
            .flatten()
        {
            rig.api.create(&records::seeded(&rig.namespace, &rig.namespace, &name)?).await?.ok()?;
        }
        Ok(())
    };
    futures::stream::iter(range).map(Ok).try_for_each_concurrent(8, add).await
}

async fn at_rest(guard: &Guard<'_>, sidecar: &Sidecar) -> Result<()> {
    sleep(Duration::from_secs(5)).await;
    let before = sidecar.proxy.calls(|_| true).len();
    sleep(Duration::from_secs(20)).await;
    let calls = sidecar.proxy.calls(|_| true).split_off(before);
    let others = calls.iter().filter(|call| !call.is_lease() && !call.is_watch()).count();
    println!("at rest for 20 s: {} requests, {others} of them neither a watch nor the Lease", calls.len());
    sidecar.daemon.kill().await?;
    guard.rig.api.delete(&path_of(&guard.lease().await?)).await.map(drop)
}

/// With the recommended preset: the first reading of every release, a new install, a restart, and rest.
async fn protection(rig: &Rig, size: usize) -> Result<()> {
    let guard = rig.guard(preset("recommended")?).await?;
    let reads = |call: &Call| call.path.contains("/secrets") && call.code == 200;
    let launch = guard.prepare_sidecar().await?;
    let sidecar = launch.spawn().await?;
    let summaries = async || {
        let maps = rig.api.list(&collection("v1", "ConfigMap", &guard.namespace)).await?;
        anyhow::Ok(
            maps.iter().filter_map(|map| map["data"].as_object()).map(|data| data.len()).sum::<usize>(),
        )
    };
    let first = timed(wait_up_to(LONG, "every summary", async || {
        sleep(Duration::from_secs(2)).await;
        Ok((summaries().await? >= size).then_some(()))
    }));
    println!(
        "{size}, protected: read in {:.0?}, with {} revisions fetched",
        first.await?,
        launch.proxy.calls(reads).len()
    );
    sidecar.reports("fences", size as u64).await?;

    let (elsewhere, mut times) = (rig.add_namespace("-new").await?, Vec::new());
    for index in 0..9 {
        let new =
            rig.install_with(&format!("new{index}"), json!({"metadata": {"namespace": elsewhere}})).await?;
        times.push(timed(new.marked(keys::HOLDS, true)).await?);
    }
    println!(
        "{size}, protected: Ready to marked took at most {:.0?}",
        times.iter().max().context("no install")?
    );
    println!("{size}, protected: the sidecar peaked at {:.1} MiB", sidecar.daemon.memory("VmHWM")?);

    sidecar.daemon.signal("TERM").await?;
    sidecar.exits().await?;
    let before = launch.proxy.calls(reads).len();
    let sidecar = launch.spawn().await?;
    sidecar.leads().await?;
    at_rest(&guard, &sidecar).await?;
    println!(
        "{size}, protected: {} revisions fetched after a restart",
        launch.proxy.calls(reads).len() - before
    );
    Ok(())
}

async fn sidecar(guard: &Guard<'_>, size: usize) -> Result<()> {
    let sidecar = guard.prepare_sidecar().await?.direct().spawn().await?;
    sidecar.reports("fences", size as u64).await?;
    let running = sidecar.daemon.memory("VmHWM")?;
    let mut peak = running;
    let drain = timed(async {
        sidecar.scale_to_zero().await?;
        wait_up_to(LONG, "the drain", async || {
            peak = sidecar.daemon.memory("VmHWM").unwrap_or(peak);
            Ok(sidecar.daemon.exit_status())
        })
        .await
    })
    .await?;
    ensure!(sidecar.logs("drained").await?["fences"] == size);
    println!(
        "{size}: the sidecar peaked at {running:.1} MiB, and {peak:.1} MiB with its drain, which took {drain:.1?}"
    );
    Ok(())
}

/// Cozystack's flux-plunger, when FLUX_PLUNGER names it.
async fn peer(rig: &Rig, size: usize) -> Result<()> {
    let Some(program) = tools::named_by("FLUX_PLUNGER")? else {
        println!("{size}: flux-plunger was not measured, as FLUX_PLUNGER is not set");
        return Ok(());
    };
    let mut plunger = command(program);
    plunger.args([
        "--metrics-bind-address=0",
        &format!("--health-probe-bind-address=127.0.0.1:{}", free_port()?),
    ]);
    plunger.env("KUBECONFIG", &rig.cluster.plane.kubeconfig);
    let plunger = Daemon::spawn("flux-plunger", plunger)?;
    plunger.serving(async || plunger.logged().contains("Starting workers")).await?;
    println!("{size}: flux-plunger peaked at {:.1} MiB", plunger.memory("VmHWM")?);
    Ok(())
}

/// With every release in a namespace that the hold lists, which is its worst case, and with none.
async fn hold(rig: &Rig) -> Result<()> {
    for (index, (label, listed)) in [
        ("no hold", None),
        ("the hold", Some(json!([]))),
        ("the hold, listing their namespace", Some(json!([rig.namespace]))),
    ]
    .into_iter()
    .enumerate()
    {
        if let Some(listed) = listed {
            let hold = json!({"enabled": true, "releaseNamespaces": listed});
            rig.guard(json!({"policy": {"enabled": false}, "namespaceHold": hold})).await?;
        }
        let namespace = rig.add_namespace(&format!("-{index}")).await?;
        let mut by_name = Vec::new();
        for index in 0..2 * SECRETS_PER_NAMESPACE {
            let name = format!("s{index}");
            rig.api.create(&object("v1", "Secret", &namespace, &name)).await?.ok()?;
            if index % 2 == 0 {
                by_name.push(
                    timed(rig.api.delete(&format!("{}/{name}", collection("v1", "Secret", &namespace))))
                        .await?,
                );
            }
        }
        let path = path_of(&object("v1", "Namespace", "", &namespace));
        let deletion = timed(async {
            rig.api.delete(&path).await?.ok()?;
            wait_until("the namespace to go", async || Ok(rig.api.get(&path).await?.is_none())).await
        });
        println!(
            "{label}: a namespace of {SECRETS_PER_NAMESPACE} Secrets went in {:.1?}, a Secret by name in {:.1?}, API server heap {:.0} MiB",
            deletion.await?,
            median(by_name),
            heap(rig).await?
        );
    }
    Ok(())
}

/// Live heap, just after a collection.
async fn heap(rig: &Rig) -> Result<f64> {
    rig.api.read("/debug/pprof/heap?gc=1").await?;
    let metrics = rig.api.read("/metrics").await?;
    let line = text(&metrics).lines().find_map(|line| line.strip_prefix("go_memstats_heap_alloc_bytes "));
    Ok(line.context("no heap metric")?.parse::<f64>()? / f64::from(1 << 20))
}
