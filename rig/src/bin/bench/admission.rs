//! What the guard adds to an ordinary write, and to a deletion.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use rig::api::merged;
use rig::cluster::Cluster;
use rig::release::Release;
use rig::wait::PATIENCE;
use rig::{Rig, isolated};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{compare, everything_on, timed, values};

/// Two control planes, so that the one without the chart has none of its conditions to evaluate.
pub fn writes() -> Result<()> {
    isolated(Cluster::start(), async |charted| {
        let bare = Rig::new(Cluster::start().await?).await?;
        // The first comparison has nothing on either side, and shows how far two control planes differ by chance.
        compare_writes(&bare, charted, "nothing").await?;
        let guard = charted.guard(json!({})).await?;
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

/// Against an unsuspended release with no guard. The policy alone is measured too, to show each part's share.
pub fn deletion() -> Result<()> {
    isolated(Cluster::start(), async |plain| {
        for with_sidecar in [false, true] {
            let guarded = Rig::new(plain.cluster.clone()).await?;
            let guard = guarded.guard(json!({})).await?;
            let launch = guard.prepare_sidecar().await?.direct();
            let _sidecar = if with_sidecar { Some(launch.spawn().await?) } else { None };
            let label = if with_sidecar { "policy and sidecar" } else { "policy alone" };
            compare(&format!("DELETE to gone, suspended, {label}"), 61, async |with_guard, round| {
                let rig = if with_guard { &guarded } else { plain };
                let release = rig.install(&format!("r{round}-{with_sidecar}")).await?;
                if with_guard {
                    release.suspend_as("bench").await?;
                    release.handled().await?;
                }
                if with_guard && with_sidecar {
                    release.fenced().await?;
                }
                time_deletion(&release).await
            })
            .await?;
        }
        Ok(())
    })
}

async fn time_deletion(release: &Release) -> Result<Duration> {
    // After an install, helm-controller polls its cache for up to a second before it takes more work.
    sleep(Duration::from_millis(1100)).await;
    let time = timed(
        timeout(PATIENCE, async {
            release.delete().await?;
            while release.get().await?.is_some() {
                sleep(Duration::from_millis(5)).await;
            }
            Ok(())
        })
        .map(|result| result?),
    )
    .await?;
    release.uninstalled().await?;
    Ok(time)
}
