//! False alarms on other people's charts: each goes through its versions, with the guard and without.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use rig::api::{collection, condition, merged, text};
use rig::cluster::Cluster;
use rig::git::Git;
use rig::{Rig, isolated, tools};
use serde_json::{Value, json};

pub fn run() -> Result<()> {
    let Some(folder) = tools::named_by("RIG_UPGRADES")? else {
        println!("not measured, as RIG_UPGRADES is not set");
        return Ok(());
    };
    isolated(Cluster::start(), async |first| {
        ensure!(first.cluster.real_git.is_some(), "RIG_UPGRADES needs Flux's three real controllers");
        for chart in subfolders(&folder)? {
            let (plain, guarded) =
                (Rig::new(first.cluster.clone()).await?, Rig::new(first.cluster.clone()).await?);
            compare(&plain, &guarded, &folder.join(&chart), &chart).await.context(chart)?;
        }
        Ok(())
    })
}

/// In the order of the numbers in their names.
fn subfolders(folder: &Path) -> Result<Vec<String>> {
    let entries = std::fs::read_dir(folder)?.flatten().filter(|it| it.path().is_dir());
    let mut names: Vec<String> = entries.map(|it| it.file_name().to_string_lossy().into_owned()).collect();
    names.sort_by_key(|name| {
        (name.split('.').map(|it| it.parse().ok()).collect::<Vec<Option<u64>>>(), name.clone())
    });
    Ok(names)
}

async fn compare(plain: &Rig, guarded: &Rig, folder: &Path, chart: &str) -> Result<()> {
    let values: Value = yaml_serde::from_slice(&std::fs::read(folder.join("values.yaml"))?)?;
    let guard = guarded.guard(json!({})).await?;
    let (sidecar, plain_git, guarded_git) =
        (guard.sidecar().await?, plain.git().await?, guarded.git().await?);
    for version in subfolders(folder)? {
        let (source, before) = (format!("upgrades/{chart}/{version}"), claims(plain).await?);
        let (without, with) = tokio::try_join!(
            deploy(plain, &plain_git, &source, &values),
            deploy(guarded, &guarded_git, &source, &values)
        )?;
        sidecar.caught_up(guarded).await?;
        let (after, kept) = (claims(plain).await?, claims(guarded).await?);
        let count = |key: &str| kept.values().filter(|it| it[key].is_string()).count();
        println!(
            "{chart} {version}: {with}. Of {} claims, {} are marked and {} left behind. Plain Flux deleted {}",
            kept.len(),
            count(keys::PROTECTED),
            count(keys::LEFT_BEHIND),
            before.keys().filter(|uid| !after.contains_key(*uid)).count()
        );
        ensure!(with == without, "{version}: plain Flux ends {without}");
    }
    Ok(())
}

/// The reason that Flux ends with.
async fn deploy(rig: &Rig, git: &Git<'_>, source: &str, values: &Value) -> Result<String> {
    // Both sides share the cluster, and a chart names its ClusterRoles after its release.
    let mut manifest =
        rig.manifest(&rig.namespace, merged(rig.chart_in(source), &json!({"spec": {"timeout": "1m"}})));
    manifest["spec"]["values"] = values.clone();
    git.commit(std::slice::from_ref(&manifest)).await?;
    let has_ended = |it: &Value| {
        let ready = condition(it, "Ready");
        ready["observedGeneration"] == it["metadata"]["generation"]
            && ["Succeeded", "Failed"].iter().any(|end| text(&ready["reason"]).ends_with(end))
            && text(&ready["message"]).contains(source.rsplit('/').next().unwrap_or_default())
    };
    let ended = rig.find(&manifest).await?.until("to succeed or fail", has_ended).await?;
    Ok(text(&condition(&ended, "Ready")["reason"]).to_owned())
}

/// By uid: the annotations of each that is not being deleted.
async fn claims(rig: &Rig) -> Result<BTreeMap<String, Value>> {
    let all = rig.api.list(&collection("v1", "PersistentVolumeClaim", &rig.namespace)).await?;
    let staying = all.iter().map(|it| &it["metadata"]).filter(|it| it["deletionTimestamp"].is_null());
    Ok(staying.map(|it| (text(&it["uid"]).to_owned(), it["annotations"].clone())).collect())
}
