//! The namespace hold, the credential hold, and a start among many releases that are not Ready.

use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use helmrelease::keys;
use rig::api::{object, path_of, text};
use rig::cluster::Cluster;
use rig::proxy::Call;
use rig::release::{has_finalizer, suspension};
use rig::wait::wait_until;
use rig::{Rig, flux, isolated};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{add_account, everything_on, median, timed};

const NAMESPACES: usize = 30;
const SLOW_UNINSTALL: Duration = Duration::from_secs(25);

pub fn run() -> Result<()> {
    isolated(Cluster::without_volumes(), async |plain| {
        let rig = &Rig::new(plain.cluster.clone()).await?;
        let guard = rig.guard(everything_on()?).await?;
        let _sidecar = guard.prepare_sidecar().await?.direct().spawn().await?;
        for round in 0..3 {
            let (without, with) = (many_namespaces(plain, round).await?, many_namespaces(rig, round).await?);
            let ratio = with.div_duration_f64(without);
            println!(
                "{NAMESPACES} namespaces at once: {with:.1?} against {without:.1?}, {ratio:.2}x (medians)"
            );
        }
        println!("a held namespace went {:.1?} after its last release", held_namespace(rig).await?);
        println!("revoking a binding took at most {:.1?}", revocation(rig).await?);
        Ok(())
    })?;
    isolated(Cluster::without_volumes(), start_up)
}

async fn delete_and_wait(rig: &Rig, object: &Value) -> Result<()> {
    rig.api.delete(&path_of(object)).await?.ok()?;
    wait_for_its_end(rig, object).await
}

async fn wait_for_its_end(rig: &Rig, object: &Value) -> Result<()> {
    wait_until("a deletion", async || Ok(rig.api.get(&path_of(object)).await?.is_none())).await
}

fn stateless_in(namespace: &str) -> Value {
    json!({"metadata": {"namespace": namespace}, "spec": {"values": {"volume": false}}})
}

/// Each has one release.
async fn many_namespaces(rig: &Rig, round: usize) -> Result<Duration> {
    let mut namespaces = Vec::new();
    for index in 0..NAMESPACES {
        namespaces.push(rig.add_namespace(&format!("-{round}-{index}")).await?);
    }
    try_join_all(namespaces.iter().map(|name| rig.install_with("app", stateless_in(name)))).await?;
    sleep(Duration::from_secs(3)).await;
    let delete =
        async |name: &String| timed(delete_and_wait(rig, &object("v1", "Namespace", "", name))).await;
    try_join_all(namespaces.iter().map(delete)).await.map(median)
}

async fn held_namespace(rig: &Rig) -> Result<Duration> {
    let name = rig.add_namespace("-held").await?;
    let (release, namespace) =
        (rig.install_with("app", stateless_in(&name)).await?, object("v1", "Namespace", "", &name));
    release.label(flux::LABEL, flux::STOPPED).await?;
    rig.api.delete(&path_of(&namespace)).await?.ok()?;
    sleep(SLOW_UNINSTALL).await;
    release.label(flux::LABEL, text(&release.manifest["metadata"]["labels"][flux::LABEL])).await?;
    release.gone().await?;
    let time = timed(wait_for_its_end(rig, &namespace)).await?;
    release.uninstalled().await.map(|()| time)
}

async fn revocation(rig: &Rig) -> Result<Duration> {
    let revoke = async |index: u64| {
        let name = format!("deployer{index}");
        let binding = add_account(rig, &name).await?;
        rig.seed(&name, json!({"spec": {"serviceAccountName": name}})).await?;
        wait_until("the hold", async || {
            Ok(has_finalizer(&rig.api.read(&path_of(&binding)).await?, keys::IN_USE))
        })
        .await?;
        // Deletion times are in whole seconds, so these start at each tenth of one.
        sleep(Duration::from_millis(100 * index)).await;
        timed(delete_and_wait(rig, &binding)).await
    };
    Ok(try_join_all((0..10).map(revoke)).await?.into_iter().max().unwrap_or_default())
}

/// From the process's start, for a suspended release that is listed after all the others.
async fn start_up(rig: &Rig) -> Result<()> {
    let failed = json!({"conditions": [{
        "type": "Ready", "status": "False", "reason": "UpgradeFailed", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z",
    }]});
    let elsewhere = rig.add_namespace("-elsewhere").await?;
    for size in [750, 1500] {
        let add = async |index: usize| {
            rig.seed(&format!("r{index}"), json!({})).await?.patch_status(failed.clone()).await
        };
        futures::stream::iter(size - 750..size).map(Ok).try_for_each_concurrent(8, add).await?;
        let paused =
            rig.seed(&format!("paused{size}"), json!({"metadata": {"namespace": elsewhere}})).await?;
        paused.change(suspension(json!({keys::SUSPENDED_BY: "bench"}))).await?;
        let guard = rig.guard(everything_on()?).await?;
        let (launch, mut sidecar) = (guard.prepare_sidecar().await?, None);
        let fence = timed(async {
            sidecar = Some(launch.spawn().await?);
            paused.fenced().await
        })
        .await?;
        let is_one = |call: &Call| call.path.contains("/secrets/");
        launch.proxy.sees(size, is_one).await?;
        sleep(Duration::from_secs(10)).await;
        let listings = launch.proxy.calls(|call| {
            call.path.ends_with(&format!("/{}/secrets", rig.namespace)) && call.query.ends_with("continue=")
        });
        println!(
            "{size} not Ready: a fence took {fence:.1?}. Secrets were listed {} times, and {} were asked for by name",
            listings.len(),
            launch.proxy.calls(is_one).len()
        );
    }
    Ok(())
}
