//! `suspend --all` beside the flux CLI's, on 1,000 releases.

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use rig::api::collection;
use rig::cluster::Cluster;
use rig::guard::preset;
use rig::{isolated, tools};
use serde_json::json;

use crate::{compare, timed, values};

const RELEASES: usize = 1000;

pub fn run() -> Result<()> {
    let flux = tools::named_by("FLUX")?.context("FLUX must name the flux CLI")?;
    isolated(Cluster::without_volumes(), async |rig| {
        let add = async |index: usize| {
            rig.seed(&format!("r{index}"), json!({"spec": {"values": values(1000)}})).await.map(drop)
        };
        futures::stream::iter(0..RELEASES).map(Ok).try_for_each_concurrent(8, add).await?;
        // It lets the flux CLI through, so the policy judges both sides' writes.
        let (_guard, ns) = (rig.guard(preset("recommended")?).await?, &rig.namespace);
        compare("suspend --all, against flux suspend --all", 3, async |is_ours, _| {
            let line = match is_ours {
                true => format!("helmrelease-guard -n {ns} suspend --all --reason bench"),
                false => format!("'{}' -n {ns} suspend helmrelease --all", flux.display()),
            };
            let time = timed(async { rig.shell(&line).await?.ok() }).await?;
            let all = rig.api.list(&collection("helm.toolkit.fluxcd.io/v2", "HelmRelease", ns)).await?;
            ensure!(all.iter().filter(|it| it["spec"]["suspend"] == true).count() == RELEASES);
            rig.cli("resume --all --no-wait").await?.ok()?;
            Ok(time)
        })
        .await
    })
}
