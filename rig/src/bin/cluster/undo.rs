//! PostgreSQL's rows come back by the manual's steps, under running Pods, and an expiry frees the storage.

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use rig::api::{merged, object, text};
use rig::release::has_finalizer;
use rig::tools::block_after;
use rig::wait::PATIENCE;
use serde_json::{Value, json};

use crate::database::{self, claim};
use crate::lifecycle::Platform;
use crate::site::{Site, step};

const KEEP: &str = "90s";

pub async fn run(site: &Site) -> Result<()> {
    step("With undo on, the database is uninstalled by mistake, and comes back empty");
    let platform = Platform::current(site).await?;
    let guard = merged(
        platform.guard.clone(),
        &json!({"spec": {"values": {"undo": {"enabled": true, "minAge": "1s", "keep": KEEP}}}}),
    );
    platform.commit(site, Some(&guard)).await?;
    site.ready(&guard).await?;
    let before =
        site.until(&claim("data"), "to have the finalizer", |it| has_finalizer(it, keys::UNDO)).await?;
    database::decommission(site).await?;
    database::reinstall(site).await?;
    let empty = site.until(&claim("data"), "to be bound", |it| it["status"]["phase"] == "Bound").await?;
    ensure!(empty["spec"]["volumeName"] != before["spec"]["volumeName"]);
    let empty = object("v1", "PersistentVolume", "", text(&empty["spec"]["volumeName"]));
    let stored = site.until(&empty, "to be there", |_| true).await?;

    step("Restoring by the manual");
    site.run(
        &block_after("docs/deleted.md", "## I deleted it: what now?")?
            .replace("restore data", "restore data --yes"),
    )
    .await?;
    site.run("kubectl -n apps wait pods -l app=db --for=condition=Ready --timeout=120s").await?;
    database::has_its_rows(site).await?;
    site.check_says(PATIENCE, 0, "0 guarded, 0 recoverable, 1 both").await?;

    step("The empty volume expires");
    ensure!(is_on_the_node(site, &stored).await? != Some(false), "it has gone early");
    site.gone(&empty).await?;
    ensure!(is_on_the_node(site, &stored).await? != Some(true), "its folder is still there");
    database::has_its_rows(site).await
}

/// `None` for a volume that is no folder of a node.
async fn is_on_the_node(site: &Site, volume: &Value) -> Result<Option<bool>> {
    let Some(path) = ["hostPath", "local"].iter().find_map(|source| volume["spec"][source]["path"].as_str())
    else {
        return Ok(None);
    };
    let (parent, folder) = path.rsplit_once('/').context("no parent")?;
    let container = json!({"name": "look", "image": database::IMAGE, "command": ["ls", "/all"], "volumeMounts": [{"name": "all", "mountPath": "/all"}]});
    let spec = json!({"spec": {"restartPolicy": "Never", "containers": [container], "volumes": [{"name": "all", "hostPath": {"path": parent}}]}});
    let pod = merged(object("v1", "Pod", "apps", "look"), &spec);
    site.api.create(&pod).await?.ok()?;
    site.until(&pod, "to end", |it| it["status"]["phase"] == "Succeeded").await?;
    Ok(Some(
        site.run("kubectl -n apps logs look && kubectl -n apps delete pod look")
            .await?
            .lines()
            .any(|line| line == folder),
    ))
}
