//! 1,000 and then 10,000 releases in one namespace, each fenced, and with 20 kB of values and a bound claim.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use helmrelease::keys;
use rig::api::{Api, collection, items, merged, path_of, text};
use rig::cluster::Cluster;
use rig::guard::Guard;
use rig::policy_server::ADMISSION;
use rig::process::{Daemon, command, free_port};
use rig::proxy::Call;
use rig::release::has_finalizer;
use rig::sidecar::Sidecar;
use rig::volumes::RETAIN;
use rig::wait::{wait_until, wait_up_to};
use rig::{Rig, flux, isolated, records, tools};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{add_account, add_claim, claim, everything_on, no_marks, timed};

const LONG: Duration = Duration::from_secs(900);
/// One in this many records has no HelmRelease.
const LEAK_EVERY: usize = 10;
/// The releases share these, and each depends on the first of its ten.
const ACCOUNTS: usize = 100;

pub fn run() -> Result<()> {
    isolated(Cluster::without_volumes(), async |rig| {
        let guard = rig
            .guard(merged(no_marks(), &json!({"sidecar": {"drainTimeoutSeconds": LONG.as_secs()}})))
            .await?;
        add_accounts(rig).await?;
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
        heaps(rig).await
    })
}

pub fn with_everything_on() -> Result<()> {
    isolated(Cluster::without_volumes(), async |rig| {
        add_accounts(rig).await?;
        grow(rig, 0..10_000).await?;
        protection(rig, 10_000).await
    })
}

async fn add_accounts(rig: &Rig) -> Result<()> {
    for index in 0..ACCOUNTS {
        add_account(rig, &format!("deployer{index}")).await?;
    }
    Ok(())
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
        let first = index - index % 10;
        let depends_on = Vec::from_iter((index != first).then(|| json!({"name": format!("r{first}")})));
        let links = json!({"spec": {"serviceAccountName": format!("deployer{}", index % ACCOUNTS), "dependsOn": depends_on}});
        rig.create(&name, merged(links, &patch)).await?.pretend_installed().await?;
        let data = add_claim(rig, &name).await?;
        rig.api.create(&records::seeded_with(&rig.namespace, &rig.namespace, &name, &[data])?).await?.ok()?;
        if index.is_multiple_of(LEAK_EVERY) {
            rig.api
                .create(&records::seeded(&rig.namespace, &rig.namespace, &format!("leak{index}"))?)
                .await?
                .ok()?;
        }
        Ok(())
    };
    futures::stream::iter(range).map(Ok).try_for_each_concurrent(8, add).await
}

async fn at_rest(guard: &Guard<'_>, sidecar: &Sidecar) -> Result<()> {
    sleep(Duration::from_secs(5)).await;
    let (before, tests) = (sidecar.proxy.calls(|_| true).len(), sidecar.proxy.self_test_calls());
    sleep(Duration::from_secs(46)).await;
    let calls = sidecar.proxy.calls(|_| true).split_off(before);
    let others = calls.iter().filter(|call| !call.is_lease() && !call.is_watch()).count();
    let tests = sidecar.proxy.self_test_calls() - tests;
    println!(
        "at rest for 46 s: {tests} requests to test admission, and {others} others but watches and the Lease"
    );
    println!("from its start to rest, the sidecar peaked at {:.1} MiB", sidecar.daemon.memory("VmHWM")?);
    sidecar.daemon.kill().await?;
    guard.rig.api.delete(&path_of(&guard.lease().await?)).await.map(drop)
}

/// With everything on: the first reading of every release, a new install, a restart, and rest.
async fn protection(rig: &Rig, size: usize) -> Result<()> {
    let guard =
        rig.guard(merged(everything_on()?, &json!({"undo": {"enabled": true, "minAge": "1s"}}))).await?;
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
        "{size}, everything on: read in {:.0?}, with {} requests for Secrets",
        first.await?,
        launch.proxy.calls(reads).len()
    );
    sidecar.reports("fences", size as u64).await?;
    let marks = || {
        launch
            .proxy
            .calls(|call| {
                call.code == 200 && call.body["metadata"]["annotations"][keys::PROTECTED].is_string()
            })
            .len()
    };
    wait_up_to(LONG, "every mark", async || {
        sleep(Duration::from_secs(2)).await;
        Ok((marks() >= size).then_some(()))
    })
    .await?;

    let finalizers = || {
        launch.proxy.calls(|call| {
            call.code == 200
                && call.path.contains("claims/")
                && call.body["metadata"]["finalizers"].is_array()
        })
    };
    wait_up_to(LONG, "every finalizer", async || Ok((finalizers().len() >= size).then_some(()))).await?;

    let (elsewhere, mut times) = (rig.add_namespace("-new").await?, Vec::new());
    for index in 0..9 {
        let data =
            merged(claim(&elsewhere, &format!("new{index}")), &json!({"spec": {"storageClassName": RETAIN}}));
        let patch = json!({"metadata": {"namespace": elsewhere}, "spec": {"values": {"volume": false, "objects": [data]}}});
        let new = rig.install_with(&format!("new{index}"), patch).await?;
        new.write("").await?;
        let is_marked = async || {
            Ok(rig.api.read(&path_of(&data)).await?["metadata"]["annotations"][keys::PROTECTED].is_string())
        };
        times.push(
            timed(async { wait_until("its mark", is_marked).await.and(new.marked(keys::HOLDS, true).await) })
                .await?,
        );
    }
    println!(
        "{size}, everything on: from Ready and bound to both marks took at most {:.0?}",
        times.iter().max().context("no install")?
    );
    println!("{size}, everything on: a deleted claim was let go within {:.0?}", slowest_to_go(rig).await?);
    println!("{size}, everything on: the sidecar peaked at {:.1} MiB", sidecar.daemon.memory("VmHWM")?);

    sidecar.daemon.signal("TERM").await?;
    sidecar.exits().await?;
    let before = launch.proxy.calls(reads).len();
    let sidecar = launch.spawn().await?;
    sidecar.leads().await?;
    at_rest(&guard, &sidecar).await?;
    println!(
        "{size}, everything on: {} requests for Secrets after a restart, where each list and each watch makes one",
        launch.proxy.calls(reads).len() - before
    );
    kept_volumes(rig, size).await
}

/// One of `protection.exemptUsers`.
fn storage_controller(rig: &Rig) -> Api {
    rig.api.as_user("system:serviceaccount:longhorn-system:longhorn-service-account")
}

async fn slowest_to_go(rig: &Rig) -> Result<Duration> {
    let mut slowest = Duration::ZERO;
    for index in 0..20 {
        let path = path_of(&claim(&rig.namespace, &format!("r{index}")));
        let go = async {
            storage_controller(rig).delete(&path).await?.ok()?;
            wait_until("the finalizer", async || {
                Ok(!rig.api.get(&path).await?.is_some_and(|it| has_finalizer(&it, keys::UNDO)))
            })
            .await
        };
        slowest = slowest.max(timed(go).await?);
    }
    Ok(slowest)
}

/// With no sidecar, `unmark` keeps them.
async fn kept_volumes(rig: &Rig, size: usize) -> Result<()> {
    let delete = async |index: usize| {
        storage_controller(rig).delete(&path_of(&claim(&rig.namespace, &format!("r{index}")))).await.map(drop)
    };
    futures::stream::iter(0..size).map(Ok).try_for_each_concurrent(8, delete).await?;
    rig.cli("unmark --marks=undo").await?.ok()?;
    wait_up_to(LONG, "the binder", async || {
        sleep(Duration::from_secs(10)).await;
        Ok((rig.cli("volumes -A").await?.stdout.matches(" kept ").count() == size).then_some(()))
    })
    .await?;
    println!(
        "{size} kept: volumes -A took {:.1?}",
        timed(async { rig.cli("volumes -A").await?.ok() }).await?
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

/// The chart's admission rules with a sidecar, and then those without one, which have parameters.
async fn heaps(rig: &Rig) -> Result<()> {
    let (none, mut installed) = (heap(rig).await?, Vec::new());
    for has_sidecar in [true, false] {
        let only_rules = json!({"policy": {"enabled": false}, "sidecar": {"enabled": has_sidecar}});
        let guard = rig.guard(merged(everything_on()?, &only_rules)).await?;
        // A parameter's cache takes a while to fill.
        sleep(Duration::from_secs(if has_sidecar { 5 } else { 40 })).await;
        let with = heap(rig).await?;
        println!(
            "API server heap, sidecar {has_sidecar}: {with:.0} MiB against {none:.0} MiB, {:.2}x",
            with / none
        );
        installed.extend(guard.objects.into_iter().filter(|it| it["apiVersion"] == ADMISSION));
    }
    for object in &installed {
        rig.api.delete(&path_of(object)).await?;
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
