//! A Kustomization is refused the data that it would delete, and goes on once the user has chosen.

use std::slice::from_ref;

use super::*;

#[test]
fn a_prune_is_refused_the_data() -> Result<()> {
    together(cases![
        a_plain_claim,
        a_claim_that_is_kept,
        a_database_with_its_namespace,
        a_claim_that_moves,
        a_forced_claim,
        a_namespace_with_a_claim_made_by_hand,
        the_namespace_of_other_kustomizations,
        a_plain_stateful_set,
        an_unlisted_owner,
        a_generated_password,
    ])
}

#[test]
fn all_of_it_holds_with_no_policy_module() -> Result<()> {
    run_cases(
        cases![a_plain_claim, a_generated_password],
        json!({"policy": {"enabled": false}}),
        Sidecars::One,
    )
}

impl Site<'_> {
    /// As a commit to the repository that holds the Kustomization would.
    pub async fn approve_on_the_kustomization(&self, objects: &[&Value]) -> Result<()> {
        self.rig
            .api
            .patch(&path_of(&self.git.kustomization), may_destroy(&json!({}), objects))
            .await?
            .ok()
            .map(drop)
    }
}

/// Git has `all`, and then nothing. That is refused and reverted, and then refused and `approved`.
async fn survives(site: &Site<'_>, all: &[Value], approved: &Value, disk: &Disk) -> Result<()> {
    site.caught_up().await?;
    assert_has(site.git.refused(&[]).await?, &entry(approved));
    assert_intact(disk).await?;
    site.deploy(all).await?;
    assert_intact(disk).await?;
    site.git.refused(&[]).await?;
    site.approve_on_the_kustomization(&[approved]).await?;
    site.git.ready().await?;
    disappears(site.rig, approved).await
}

async fn a_plain_claim(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    site.git.refused(&[]).await?;
    site.warned(&site.git.kustomization, "DataSaved", &entry(&data)).await?;
    site.deploy(from_ref(&data)).await?;
    survives(site, from_ref(&data), &data, &disk).await?;
    disk.destroyed().await
}

async fn a_claim_that_is_kept(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    assert_has(site.git.refused(&[]).await?, &format!("{MAY_DESTROY}: {}", entry(&data)));
    site.do_as_why_says("pvc/data", "pruned").await?;
    site.git.ready().await?;
    site.marked(&site.git.kustomization, BLOCKED_BY, false).await?;
    assert!(site.is_refused(&data).await?);
    assert_intact(&disk).await
}

async fn a_database_with_its_namespace(site: &Site<'_>) -> Result<()> {
    let namespace = site.namespace("db");
    let all = [merged(site.database("pg"), &within(&namespace)), namespace.clone()];
    site.deploy(&all).await?;
    site.marked(&all[0], PROTECTED, true).await?;
    let disk = site.operate(&all[0], "pg-1").await?;
    survives(site, &all, &namespace, &disk).await?;
    disk.destroyed().await
}

async fn a_claim_that_moves(site: &Site<'_>) -> Result<()> {
    let (data, other) = (site.claim("data"), site.rig.git().await?);
    site.deploy(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    site.git.refused(&[]).await?;
    other.commit(from_ref(&data)).await?;
    site.git.ready().await?;
    wait_until("the mark to change hands", async || {
        Ok(text(&site.annotation(&data, PROTECTED).await?).ends_with(&entry(&other.kustomization)))
    })
    .await?;
    site.marked(&site.git.kustomization, BLOCKED_BY, false).await?;
    assert_intact(&disk).await
}

async fn a_forced_claim(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let changed = merged(data.clone(), &json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    site.rig.api.patch(&path_of(&site.git.kustomization), json!({"spec": {"force": true}})).await?.ok()?;
    site.deploy(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    site.git.refused(from_ref(&changed)).await?;
    site.git.revert().await?;
    assert_intact(&disk).await?;
    site.git.refused(from_ref(&changed)).await?;
    site.approve_on_the_kustomization(&[&data]).await?;
    site.git.ready().await?;
    disk.destroyed().await?;
    site.marked(&changed, PROTECTED, true).await.map(drop)
}

/// The source renders nothing.
async fn a_namespace_with_a_claim_made_by_hand(site: &Site<'_>) -> Result<()> {
    let namespace = site.namespace("team");
    site.deploy(from_ref(&namespace)).await?;
    let data = claim(name_of(&namespace), "by-hand");
    site.rig.api.apply(&data).await?;
    let disk = site.fill(&data).await?;
    site.marked(&namespace, PROTECTED, true).await?;
    assert!(!site.is_refused(&data).await?, "Flux has not applied it");
    survives(site, from_ref(&namespace), &namespace, &disk).await?;
    disk.destroyed().await
}

async fn the_namespace_of_other_kustomizations(site: &Site<'_>) -> Result<()> {
    let (namespace, data) = (site.namespace("team"), site.claim("data"));
    site.deploy(from_ref(&namespace)).await?;
    let team = site.rig.git_with(within(&namespace)).await?;
    team.commit(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    assert_has(site.marked(&namespace, BLOCKED_BY, true).await?, name_of(&team.kustomization));
    survives(site, from_ref(&namespace), &namespace, &disk).await?;
    disk.destroyed().await
}

/// The set itself goes, since it must not run on.
async fn a_plain_stateful_set(site: &Site<'_>) -> Result<()> {
    let (set, data) = (stateful_set(&site.ns, "db", "Delete"), site.claim("data-db-0"));
    site.deploy(&set).await?;
    let disk = site.data(&data).await?;
    for (commit, is_left) in [(&[] as &[Value], true), (&set, false), (&[], true)] {
        site.deploy(commit).await?;
        site.marked(&data, LEFT_BEHIND, is_left).await?;
        assert_intact(&disk).await?;
    }
    let writes = || site.sidecar().proxy.calls(|call| call.is_write() && call.path == path_of(&data)).len();
    site.caught_up().await?;
    let before = writes();
    // The mark stays while Flux is at work on something else.
    let slow = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "Progressing", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}});
    site.rig.api.patch(&format!("{}/status", path_of(&site.git.kustomization)), slow).await?.ok()?;
    site.caught_up().await?;
    site.git.retry().await?;
    assert_eq!(writes(), before);
    site.approve_on_the_kustomization(&[&data]).await?;
    disk.destroyed().await
}

async fn an_unlisted_owner(site: &Site<'_>) -> Result<()> {
    let group = format!("{}.example.com", site.ns);
    site.rig.api.apply(&crd_of(&group, "Thing")).await?;
    let thing = object(&format!("{group}/v1"), "Thing", &site.ns, "orders");
    apply_custom(site.rig, &merged(thing.clone(), &json!({"metadata": {"name": "probe"}}))).await?;
    let db = site.release("db", from_ref(&thing), json!({}));
    site.deploy(from_ref(&db)).await?;
    let disk = site.operate(&thing, "orders").await?;
    site.marked(&db, HOLDS, true).await?;
    survives(site, from_ref(&db), &db, &disk).await?;
    disk.destroyed().await
}

async fn a_generated_password(site: &Site<'_>) -> Result<()> {
    let ([mut set, account], password) =
        (stateful_set(&site.ns, "db", "Retain"), object("v1", "Secret", &site.ns, "password"));
    set["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "password"}}]);
    let db = site.release("db", &[set, account, password.clone()], json!({}));
    site.deploy(from_ref(&db)).await?;
    let (disk, uid) = (site.data(&site.claim("data-db-0")).await?, site.rig.api.uid_of(&password).await?);
    site.marked(&db, HOLDS, true).await?;
    site.git.refused(&[]).await?;
    assert_eq!(site.rig.api.uid_of(&password).await?, uid);
    site.deploy(from_ref(&db)).await?;
    survives(site, from_ref(&db), &db, &disk).await
}
