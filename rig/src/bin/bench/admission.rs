//! What the guard adds to an ordinary write, and to a deletion.

use std::time::Duration;

use anyhow::Result;
use rig::cluster::Cluster;
use rig::{Rig, isolated};
use serde_json::json;

use crate::{compare, timed, values};

/// Two control planes, so that the one without the chart has none of its conditions to evaluate.
pub fn writes() -> Result<()> {
    isolated(Cluster::start(), async |charted| {
        let bare = Rig::new(Cluster::start().await?).await?;
        let guard = charted
            .guard(json!({"namespaceHold": {"enabled": true}, "namespaceRefusal": {"enabled": true}}))
            .await?;
        for kilobytes in [1, 20] {
            let (name, spec) =
                (format!("r{kilobytes}"), json!({"spec": {"values": values(kilobytes * 1000)}}));
            let releases = [bare.seed(&name, spec.clone()).await?, charted.seed(&name, spec).await?];
            compare(
                &format!("an ordinary write at {kilobytes} kB, against no chart"),
                600,
                async |with_guard, round| {
                    timed(
                        releases[usize::from(with_guard)]
                            .change(json!({"spec": {"values": {"round": round}}})),
                    )
                    .await
                },
            )
            .await?;
        }
        println!("webhook calls: {}", guard.policy_server()?.calls(&charted.api).await?);
        Ok(())
    })
}

pub fn deletion() -> Result<()> {
    isolated(Cluster::start(), async |guarded| {
        let plain = Rig::new(guarded.cluster.clone()).await?;
        let guard = guarded.guard(json!({})).await?;
        let sidecar = guard.prepare_sidecar().await?.direct().spawn().await?;
        sidecar.leads().await?;
        compare(
            "DELETE to gone, suspended with the guard against unsuspended without",
            31,
            async |with_guard, round| {
                let release = if with_guard { guarded } else { &plain }.install(&format!("r{round}")).await?;
                if with_guard {
                    release.suspend_as("bench").await?;
                    release.fenced().await?;
                    release.handled().await?;
                }
                // After an install, helm-controller polls its cache for up to a second before it takes more work.
                tokio::time::sleep(Duration::from_millis(1200)).await;
                let time = timed(async {
                    release.delete().await?;
                    tokio::time::timeout(rig::wait::PATIENCE, async {
                        while release.get().await?.is_some() {
                            tokio::time::sleep(Duration::from_millis(10)).await;
                        }
                        Ok(())
                    })
                    .await?
                })
                .await?;
                release.uninstalled().await?;
                Ok(time)
            },
        )
        .await
    })
}
