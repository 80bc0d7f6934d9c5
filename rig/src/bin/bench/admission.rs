//! What the guard adds to an ordinary write, and to a deletion.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use helmrelease::keys;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};
use rig::api::{merged, text};
use rig::cluster::Cluster;
use rig::release::{Release, condition, has_finalizer};
use rig::wait::PATIENCE;
use rig::{Rig, isolated};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{compare, everything_on, median, no_marks, timed, values};

/// Two control planes, so that the one without the chart has none of its conditions to evaluate.
pub fn writes() -> Result<()> {
    isolated(Cluster::without_volumes(), async |charted| {
        let bare = Rig::new(Cluster::without_volumes().await?).await?;
        // The first comparison has nothing on either side, and shows how far two control planes differ by chance.
        compare_writes(&bare, charted, "nothing").await?;
        let guard = charted.guard(no_marks()).await?;
        compare_writes(&bare, charted, "policies").await?;
        charted.guard(merged(everything_on()?, &json!({"policy": {"enabled": false}}))).await?;
        compare_writes(&bare, charted, "chart").await?;
        println!("webhook calls: {}", guard.policy_server()?.calls(&charted.api).await?);
        Ok(())
    })
}

async fn compare_writes(other: &Rig, charted: &Rig, installed: &str) -> Result<()> {
    for kilobytes in [1, 20] {
        let (name, spec) =
            (format!("{installed}{kilobytes}"), json!({"spec": {"values": values(kilobytes * 1000)}}));
        let releases = [other.seed(&name, spec.clone()).await?, charted.seed(&name, spec).await?];
        compare(
            &format!("an ordinary write at {kilobytes} kB with {installed}, against no chart"),
            600,
            async |with_guard, round| {
                timed(releases[usize::from(with_guard)].change(json!({"spec": {"values": {"round": round}}})))
                    .await
            },
        )
        .await?;
    }
    Ok(())
}

const DELETIONS: usize = 41;
const PHASES: [&str; 4] = ["unsuspended and deleting", "uninstalled", "Flux's finalizer gone", "gone"];

/// Against an unsuspended release with no guard. The policy alone is measured too, to show each part's share.
pub fn deletion() -> Result<()> {
    isolated(Cluster::without_volumes(), async |first| {
        for with_sidecar in [false, true] {
            let (plain, guarded) =
                (Rig::new(first.cluster.clone()).await?, Rig::new(first.cluster.clone()).await?);
            let guard = guarded.guard(json!({"sidecar": {"enabled": with_sidecar}})).await?;
            let _sidecar = if with_sidecar {
                Some(guard.prepare_sidecar().await?.direct().spawn().await?)
            } else {
                None
            };
            let approval = json!({"metadata": {"annotations": {keys::DELETION_POLICY: "uninstall"}}});
            let prepare = async |round: usize| {
                let name = format!("r{round}");
                let pair =
                    [plain.install(&name).await?, guarded.install_with(&name, approval.clone()).await?];
                pair[1].suspend_as("bench").await?;
                pair[1].handled().await?;
                if with_sidecar {
                    pair[1].fenced().await?;
                }
                anyhow::Ok(pair)
            };
            let pairs: Vec<[Release; 2]> =
                futures::stream::iter(0..DELETIONS).map(prepare).buffered(12).try_collect().await?;
            // After an install, helm-controller polls its cache for up to a second before it takes more work.
            sleep(Duration::from_secs(3)).await;
            let (label, mut profiles) =
                (if with_sidecar { "policy and sidecar" } else { "policy alone" }, [Vec::new(), Vec::new()]);
            compare(&format!("DELETE to gone, suspended, {label}"), DELETIONS, async |with_guard, round| {
                let profile =
                    timeout(PATIENCE, profile_deletion(&pairs[round][usize::from(with_guard)])).await??;
                profiles[usize::from(with_guard)].push(profile);
                Ok(profile[PHASES.len() - 1])
            })
            .await?;
            for (index, phase) in PHASES.iter().enumerate() {
                let [plain, guarded] =
                    profiles.each_ref().map(|all| median(all.iter().map(|it| it[index]).collect()));
                println!("  {phase} after {guarded:.0?} against {plain:.0?}");
            }
        }
        Ok(())
    })
}

/// When a watch first shows each of the phases, from the DELETE.
async fn profile_deletion(release: &Release) -> Result<[Duration; PHASES.len()]> {
    // The last deletion's Events and record are out of the way by then.
    sleep(Duration::from_millis(200)).await;
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(keys::GROUP, "v2", keys::KIND));
    let api = kube::Api::<DynamicObject>::namespaced_with(
        release.api.client.clone(),
        &release.namespace,
        &resource,
    );
    let only = WatchParams::default().fields(&format!("metadata.name={}", release.name));
    let mut events =
        api.watch(&only, text(&release.read().await?["metadata"]["resourceVersion"])).await?.boxed();
    // The watch has taken the connection, and opening another is no part of a deletion.
    for _ in 0..3 {
        release.read().await?;
    }
    let (started, mut times) = (Instant::now(), [None; PHASES.len()]);
    release.delete().await?;
    while times.contains(&None) {
        let reached = match events.try_next().await?.context("the watch ended")? {
            WatchEvent::Modified(object) => {
                let object = json!(object);
                let is_uninstalled = condition(&object, "Released")["reason"] == "UninstallSucceeded";
                [
                    object["spec"]["suspend"] != true,
                    is_uninstalled,
                    !has_finalizer(&object, keys::FLUX_FINALIZER),
                    false,
                ]
            }
            event => [matches!(event, WatchEvent::Deleted(_)); PHASES.len()],
        };
        for (time, _) in times.iter_mut().zip(reached).filter(|(_, is_reached)| *is_reached) {
            time.get_or_insert(started.elapsed());
        }
    }
    release.uninstalled().await?;
    Ok(times.map(Option::unwrap_or_default))
}
