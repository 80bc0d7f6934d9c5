//! `diff`, `preview`, `check`, `status`, `why`, the planner and admission give one answer.

use std::slice::from_ref;

use rig::process::scratch_file;
use rig::render::{render, yaml};

use super::*;

#[test]
fn every_part_gives_the_same_answer() -> Result<()> {
    together(cases![
        a_password_whose_claim_is_named,
        a_namespace_that_says_confirm,
        a_paused_release_whose_claim_is_named,
        a_resource_policy_that_is_not_keep,
        an_operators_claim,
        a_claim_that_a_scale_down_deletes,
    ])
}

impl Site<'_> {
    /// Whether `diff` lets the change pass.
    async fn passes_diff(&self, before: &[Value], after: &[Value]) -> Result<bool> {
        let mut files = Vec::new();
        for objects in [before, after] {
            let mut rendered = render(&self.git.kustomization, objects).await?;
            rendered.extend(self.rig.api.get(&path_of(&self.git.kustomization)).await?);
            files.push(scratch_file("tree.yaml", yaml(&rendered)?)?.display().to_string());
        }
        let said = self.rig.shell(&format!("helmrelease-guard diff {}", files.join(" "))).await?;
        anyhow::ensure!(said.code < 2, "{said:?}");
        Ok(said.code == 0)
    }

    /// What `check`, `status` and `why` say of a claim.
    async fn words_for(&self, claim: &Value) -> Result<[String; 3]> {
        let of_it = |rows: &Value| items(rows).iter().find(|row| row["name"] == name_of(claim)).cloned();
        let checked = of_it(&self.cli("check -o json").await?.json()?["coverage"]).context("no row")?;
        let listed = of_it(&self.cli("status -o json").await?.json()?["data"]).unwrap_or_default();
        let why = self.cli(&format!("why pvc/{}", name_of(claim))).await?.stdout;
        Ok([checked.to_string(), listed.to_string(), why])
    }
}

async fn a_password_whose_claim_is_named(site: &Site<'_>) -> Result<()> {
    let ([mut set, account], data) = (stateful_set(&site.ns, "db", "Retain"), site.claim("data-db-0"));
    set["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "password"}}]);
    let db = site.release("db", &[set, account, object("v1", "Secret", &site.ns, "password")], json!({}));
    let other = object("v1", "ConfigMap", &site.ns, "other");
    let before = [db.clone(), other.clone()];
    site.deploy(&before).await?;
    site.data(&data).await?;
    site.marked(&db, HOLDS, true).await?;
    assert!(!site.passes_diff(&before, from_ref(&other)).await?);

    site.approve_on_the_kustomization(&[&data]).await?;
    assert!(site.passes_diff(&before, from_ref(&other)).await?);
    site.git.push(&[other]).await?;
    disappears(site.rig, &db).await
}

async fn a_namespace_that_says_confirm(site: &Site<'_>) -> Result<()> {
    let (namespace, other) = (merged(site.namespace("team"), &confirm()), site.claim("other"));
    let data = approved(&claim(name_of(&namespace), "data"));
    let before = [namespace.clone(), data.clone(), other.clone()];
    site.deploy(&before).await?;
    site.fill(&data).await?;
    site.caught_up().await?;
    assert!(site.is_refused(&namespace).await?);
    assert!(!site.passes_diff(&before, &[other]).await?);
    Ok(())
}

async fn a_paused_release_whose_claim_is_named(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let db = site.release("db", from_ref(&data), json!({}));
    site.deploy(from_ref(&db)).await?;
    let (disk, release) = (site.data(&data).await?, site.rig.find(&db).await?);
    site.git.commit(&[merged(db.clone(), &suspension(json!({SUSPENDED_BY: "ann"})))]).await?;
    release.fenced().await?;
    site.approve_on_the_kustomization(&[&data]).await?;
    release.marked(HOLDS, false).await?;
    let preview = site.cli("preview db --fail-on unapproved -o json").await?;
    assert_eq!((preview.code, text(&preview.json()?["releases"][0]["action"])), (0, "uninstall"));

    site.git.commit(&[]).await?;
    assert_eq!(site.sidecar().outcome(&release).await?, "uninstalled");
    disk.destroyed().await
}

/// Any value spares an object in an uninstall, and only `keep` in an upgrade.
async fn a_resource_policy_that_is_not_keep(site: &Site<'_>) -> Result<()> {
    let with = |policy: &str| {
        let data = annotated(&site.claim("data"), json!({"helm.sh/resource-policy": policy}));
        [site.release("db", &[data], json!({}))]
    };
    let without = [site.release("db", &[], json!({}))];
    assert!(site.passes_diff(&with("keep"), &without).await?);
    assert!(!site.passes_diff(&with("retain"), &without).await?);

    site.deploy(&with("retain")).await?;
    let disk = site.data(&site.claim("data")).await?;
    site.deploy(&without).await?;
    site.still_guards(&site.claim("data"), &disk).await
}

async fn an_operators_claim(site: &Site<'_>) -> Result<()> {
    let (pg, made) = (site.database("pg"), site.claim("pg-1"));
    site.deploy(from_ref(&pg)).await?;
    site.marked(&pg, PROTECTED, true).await?;
    site.operate(&pg, "pg-1").await?;
    assert!(!site.is_refused(&made).await?);
    let [checked, _, why] = site.words_for(&made).await?;
    assert_has(&checked, r#""coverage":"neither""#);
    for said in [checked, why] {
        assert_has(said, "but deleting the claim itself is not");
    }
    Ok(())
}

async fn a_claim_that_a_scale_down_deletes(site: &Site<'_>) -> Result<()> {
    let ([set, account], data) = (stateful_set(&site.ns, "db", "Retain"), site.claim("data-db-0"));
    let policy = json!({"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}});
    site.deploy(&[merged(set, &policy), account]).await?;
    site.data(&data).await?;
    for said in site.words_for(&data).await? {
        assert_has(&said, &format!("A scale-down of StatefulSet {}/db deletes it", site.ns));
        assert!(!said.contains("\"protected\"") && !said.contains("is protected."), "{said}");
    }
    Ok(())
}
