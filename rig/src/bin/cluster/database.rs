//! A real PostgreSQL with rows in it, and the accidents that it must survive.

use anyhow::{Result, ensure};
use helmrelease::keys;
use rig::api::{merged, object, text};
use rig::wait::PATIENCE;
use serde_json::{Value, json};

use crate::site::{Site, annotated, release, step};

pub const IMAGE: &str = "docker.io/library/postgres:15-bookworm";
const ROWS: &str = "1000";

pub fn manifest() -> Value {
    let source = json!({"kind": "GitRepository", "name": "site", "namespace": "flux-system"});
    let spec =
        json!({"spec": {"interval": "1h", "chart": {"spec": {"chart": "./postgres", "sourceRef": source}}}});
    merged(release("apps", "db"), &spec)
}

fn namespace() -> Value {
    object("v1", "Namespace", "", "apps")
}

pub fn claim(name: &str) -> Value {
    object("v1", "PersistentVolumeClaim", "apps", name)
}

async fn sql(site: &Site, query: &str) -> Result<String> {
    let psql =
        format!("kubectl -n apps exec deployment/db -c postgres -- psql -h /tmp -U postgres -Atc '{query}'");
    Ok(site.run(&psql).await?.trim().to_owned())
}

pub async fn has_its_rows(site: &Site) -> Result<()> {
    site.ready(&manifest()).await?;
    let count = sql(site, "select count(*) from orders").await?;
    ensure!(count == ROWS, "it has {count} rows");
    Ok(())
}

pub async fn reinstall(site: &Site) -> Result<()> {
    site.commit("apps", &[namespace(), manifest()]).await?;
    site.ready(&manifest()).await.map(drop)
}

async fn create(site: &Site) -> Result<()> {
    reinstall(site).await?;
    sql(site, &format!("create table orders as select generate_series(1, {ROWS}) as id")).await?;
    has_its_rows(site).await
}

pub async fn install(site: &Site) -> Result<()> {
    step("Installing PostgreSQL, with no guard");
    create(site).await?;
    let said = site.check_says(PATIENCE, 1, "The guard is not installed").await?;
    ensure!(said.contains("NEITHER") && said.contains("PersistentVolumeClaim/apps/data"), "{said}");
    Ok(())
}

pub async fn is_guarded(site: &Site) -> Result<()> {
    site.until(&manifest(), "to be marked", |it| it["metadata"]["annotations"][keys::HOLDS].is_string())
        .await?;
    site.check_says(PATIENCE, 0, "Data: 1 guarded, 0 recoverable, 0 both, 0 neither").await.map(drop)
}

pub async fn accidents(site: &Site) -> Result<()> {
    step("A bad merge removes the database and its Namespace, and is reverted");
    site.until(&namespace(), "to be blocked", |it| {
        it["metadata"]["annotations"][keys::BLOCKED_BY].is_string()
    })
    .await?;
    let ready = site.merge("apps", &[]).await?;
    ensure!(ready["status"] == "False" && text(&ready["message"]).contains("apps/db"), "{ready}");
    site.commit("apps", &[namespace(), manifest()]).await?;
    has_its_rows(site).await?;

    step("An upgrade renames the claim, and is reverted");
    site.commit(
        "apps",
        &[namespace(), merged(manifest(), &json!({"spec": {"values": {"claim": "renamed"}}}))],
    )
    .await?;
    site.ready(&manifest()).await?;
    ensure!(sql(site, "select count(*) from pg_tables where tablename = $$orders$$").await? == "0");
    let is_left = |it: &Value| it["metadata"]["annotations"][keys::LEFT_BEHIND].is_string();
    site.until(&claim("data"), "to be left behind", is_left).await?;
    site.commit("apps", &[namespace(), manifest()]).await?;
    has_its_rows(site).await?;
    site.until(&claim("renamed"), "to be left behind in turn", is_left).await?;
    let said = site.run("helmrelease-guard -n apps why pvc/renamed").await?;
    site.run(said.lines().find_map(|line| line.strip_prefix("  ")).unwrap_or("false")).await?;
    site.gone(&claim("renamed")).await?;

    step("An approved decommission");
    let volume = site.until(&claim("data"), "to be there", |_| true).await?;
    decommission(site).await?;
    site.gone(&object("v1", "PersistentVolume", "", text(&volume["spec"]["volumeName"]))).await?;
    create(site).await?;
    is_guarded(site).await
}

pub async fn decommission(site: &Site) -> Result<()> {
    site.commit("apps", &[namespace(), annotated(&manifest(), keys::DELETION_POLICY, "uninstall")]).await?;
    site.commit("apps", &[namespace()]).await?;
    site.gone(&manifest()).await?;
    let dump = site.run("kubectl -n apps logs job/db-dump && kubectl -n apps delete job db-dump").await?;
    ensure!(dump.lines().any(|line| line == ROWS), "the delete hook dumped no rows");
    Ok(())
}
