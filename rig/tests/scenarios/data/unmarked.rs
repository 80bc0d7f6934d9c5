//! Data gets its mark however it came to be there, and keeps it.

use std::slice::from_ref;

use super::*;

#[test]
fn data_is_marked_however_it_came() -> Result<()> {
    together(cases![
        an_install_that_failed,
        an_install_whose_test_failed,
        what_a_failed_upgrade_added,
        a_sets_claim_that_was_made_by_hand,
        a_left_behind_claim_from_a_backup,
        an_orphans_claim_from_a_backup,
    ])
}

async fn is_guarded_after(site: &Site<'_>, failing: &Value, data: &Value) -> Result<()> {
    site.git.commit(from_ref(failing)).await?;
    site.rig.find(failing).await?.failed().await?;
    let disk = site.data(data).await?;
    site.still_guards(data, &disk).await?;
    // The next upgrade that succeeds drops it.
    site.deploy(&[site.release("db", &[], json!({}))]).await?;
    site.still_guards(data, &disk).await
}

async fn an_install_that_failed(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let failing = site.release("db", &[data.clone(), flaw(&site.ns)], json!({}));
    site.git.commit(from_ref(&failing)).await?;
    let disk = site.data(&data).await?;
    site.still_guards(&data, &disk).await
}

async fn an_install_whose_test_failed(site: &Site<'_>) -> Result<()> {
    let (data, test) = (site.claim("data"), hooked(&flaw(&site.ns), "test"));
    let failing = site.release("db", &[data.clone(), test], json!({"spec": {"test": {"enable": true}}}));
    is_guarded_after(site, &failing, &data).await
}

async fn what_a_failed_upgrade_added(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(&[site.release("db", &[], json!({}))]).await?;
    is_guarded_after(site, &site.release("db", &[data.clone(), flaw(&site.ns)], json!({})), &data).await
}

/// As for a restore from a snapshot. The StatefulSet's controller goes by the name alone.
async fn a_sets_claim_that_was_made_by_hand(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data-db-0");
    site.rig.api.apply(&data).await?;
    site.deploy(&stateful_set(&site.ns, "db", "Delete")).await?;
    let disk = site.data(&data).await?;
    site.deploy(&[]).await?;
    site.still_guards(&data, &disk).await
}

/// Loses the claim, and makes it again from its metadata, as a backup tool does.
async fn is_guarded_after_a_restore(site: &Site<'_>, data: &Value) -> Result<()> {
    let stored = site.rig.api.read(&path_of(data)).await?["metadata"].take();
    let exempt = site.rig.api.as_user("system:serviceaccount:longhorn-system:longhorn-service-account");
    exempt.delete(&path_of(data)).await?.ok()?;
    disappears(site.rig, data).await?;
    let mut annotations = stored["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !key.contains("kubernetes.io/"));
    let copied = json!({"metadata": {"labels": stored["labels"], "annotations": annotations}});
    let [copy, clone] = [data.clone(), site.claim("clone")].map(|claim| merged(claim, &copied));
    try_join_all([&copy, &clone].map(|claim| site.rig.api.create(claim))).await?;

    let disk = site.fill(data).await?;
    wait_until("the copy to be guarded", async || site.is_refused(data).await).await?;
    site.still_guards(data, &disk).await?;
    anyhow::ensure!(!site.is_refused(&clone).await?, "another object's mark counts");
    Ok(())
}

async fn a_left_behind_claim_from_a_backup(site: &Site<'_>) -> Result<()> {
    let (_, data, _) = site.with_a_claim_left_behind().await?;
    is_guarded_after_a_restore(site, &data).await
}

async fn an_orphans_claim_from_a_backup(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.with_an_orphans_claim(&data).await?;
    is_guarded_after_a_restore(site, &data).await
}

#[test]
fn removing_the_guard_finishes_no_deletion_that_it_is_refusing() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (guard, sidecar) = running(rig, json!({"sidecar": {"selector": ""}})).await?;
        let (ns, git) = (&rig.namespace, rig.git().await?);
        let (plain, wanted, db) = (claim(ns, "plain"), claim(ns, "wanted"), rig.manifest("db", json!({})));
        git.commit(&[plain.clone(), wanted.clone(), db.clone()]).await?;
        let (db, by_hand) = (rig.find(&db).await?.installed().await?, rig.install("by-hand").await?);
        let disks =
            [rig.write_to(ns, "plain", ROWS).await?, db.write(ROWS).await?, by_hand.write(ROWS).await?];
        try_join_all([&db, &by_hand].map(|release| release.marked(HOLDS, true))).await?;
        sidecar.caught_up(rig).await?;
        git.refused(from_ref(&wanted)).await?;
        sidecar.daemon.kill().await?;
        rig.api.delete(&path_of(&guard.lease().await?)).await?;
        // Its mark is gone, as after a replacement of the whole object, so only its claim is refused.
        by_hand.change(json!({"metadata": {"annotations": {HOLDS: null}}})).await?;
        by_hand.delete().await?;
        by_hand.uninstall_failed().await?;

        let swept = guard.prepare_sweep(&[]).await?.run().await?.ok()?;
        assert_eq!(git.retry().await?["status"], "True");
        by_hand.request_reconcile().await.ok();
        by_hand.gone().await?;
        try_join_all(disks.iter().map(assert_intact)).await?;
        db.ready().await?;
        for object in ["PersistentVolumeClaim {}/plain", "HelmRelease {}/db", "HelmRelease {}/by-hand"] {
            assert_has(&swept, &format!("Spared: {}", object.replace("{}", ns)));
        }
        // What Git still had is pruned as plain Flux would.
        git.commit(&[]).await?;
        disappears(rig, &wanted).await
    })
}

#[test]
fn the_guards_own_namespace_is_refused_and_its_loss_is_named() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (guard, sidecar) = running(rig, json!({})).await?;
        let namespace = object("v1", "Namespace", "", &guard.namespace);
        assert_has(try_deleting(rig, &namespace).await?.refused()?, "Uninstall the guard first");
        sidecar.daemon.kill().await?;
        destroy(rig, &namespace).await?;
        disappears(rig, &namespace).await?;
        let check = rig.cli("check").await?;
        assert_has(&check.stdout, &format!("are gone from namespace {}", guard.namespace));
        assert!(check.code == 1 && !check.stdout.contains("not installed"), "{check:?}");
        Ok(())
    })
}
