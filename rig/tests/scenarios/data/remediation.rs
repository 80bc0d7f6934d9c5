//! An uninstall that no deletion of a HelmRelease began is refused the data, and the app comes back on it.

use std::slice::from_ref;

use super::*;

#[test]
fn an_uninstall_that_nobody_asked_for_spares_the_data() -> Result<()> {
    together(cases![a_remediation, a_renamed_chart, a_failed_install_over_an_orphan, a_post_delete_hook])
}

/// Flux's uninstall has ended on a refusal.
async fn refused(db: &Release) -> Result<()> {
    let has_failed =
        |it: &Value| items(&it["status"]["conditions"]).iter().any(|it| it["reason"] == "UninstallFailed");
    db.until("to fail its uninstall", has_failed).await.map(drop)
}

async fn a_remediation(site: &Site<'_>) -> Result<()> {
    let (data, remediation) = (
        site.claim("data"),
        json!({"spec": {"upgrade": {"remediation": {"retries": 1, "strategy": "uninstall"}}}}),
    );
    let good = site.release("db", from_ref(&data), remediation.clone());
    let bad = site.release("db", &[data.clone(), flaw(&site.ns)], remediation);
    site.deploy(from_ref(&good)).await?;
    let (disk, db) = (site.data(&data).await?, site.rig.find(&good).await?);
    site.git.commit(from_ref(&bad)).await?;
    site.warned(&good, "DataSaved", &entry(&data)).await?;
    // It is repaired once, fails in the same way, and then waits for the user.
    let repairs = || site.sidecar().steps(&db).iter().filter(|step| *step == "repair").count();
    wait_until("a second refusal", async || {
        let newest = db.records().await?.pop().unwrap_or_default();
        Ok(repairs() > 0
            && newest["metadata"]["labels"]["status"] == "uninstalling"
            && condition(&db.read().await?, "Ready")["reason"] == "StateError")
    })
    .await?;
    site.caught_up().await?;
    assert_eq!(repairs(), 1);
    assert_has(site.cli("why db").await?.stdout, &format!("{MAY_DESTROY}: {}", entry(&data)));

    site.deploy(from_ref(&good)).await?;
    assert_intact(&disk).await?;
    site.git.commit(from_ref(&bad)).await?;
    refused(&db).await?;
    site.git.commit(&[may_destroy(&bad, &[&data])]).await?;
    disk.destroyed().await?;
    site.deploy(from_ref(&good)).await
}

async fn a_renamed_chart(site: &Site<'_>) -> Result<()> {
    let (data, in_git) = (site.claim("data"), site.rig.chart_in("chart"));
    let source = |folder: &str| {
        let spec = merged(
            site.rig.chart_in(folder)["spec"]["chart"].take(),
            &json!({"spec": {"interval": "1h", "sourceRef": {"namespace": null}}}),
        );
        merged(object("source.toolkit.fluxcd.io/v1", "HelmChart", "flux-system", &site.ns), &spec)
    };
    let db = site.release(
        "db",
        from_ref(&data),
        json!({"metadata": in_git["metadata"], "spec": {"chartRef": {"name": site.ns}}}),
    );
    site.deploy(&[source("chart"), db.clone()]).await?;
    let (disk, release) = (site.data(&data).await?, site.rig.find(&db).await?);
    // The stand-in does not watch its source.
    let point_at = async |folder: &str, db: &Value| {
        site.git.commit(&[source(folder), db.clone()]).await?;
        release.request_reconcile().await
    };
    for _ in 0..2 {
        point_at("renamed", &db).await?;
        refused(&release).await?;
        assert_intact(&disk).await?;
        point_at("chart", &db).await?;
        release.ready().await?;
        assert_intact(&disk).await?;
        site.caught_up().await?;
    }
    point_at("renamed", &may_destroy(&db, &[&data])).await?;
    disk.destroyed().await?;
    release.until("to be reinstalled", |it| it["status"]["history"][0]["chartName"] == "renamed").await?;
    release.ready().await.map(drop)
}

async fn a_failed_install_over_an_orphan(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let old = site.release("old", from_ref(&data), json!({}));
    site.deploy(from_ref(&old)).await?;
    let disk = site.data(&data).await?;
    site.deploy(&[merged(old.clone(), &suspension(json!({DELETION_POLICY: "orphan", SUSPENDED_BY: "git"})))])
        .await?;
    site.git.commit(&[]).await?;
    disappears(site.rig, &old).await?;

    let remediation = json!({"spec": {"install": {"remediation": {"retries": 1}}}});
    let failing = site.release("new", &[data.clone(), flaw(&site.ns)], remediation.clone());
    site.git.commit(from_ref(&failing)).await?;
    site.warned(&failing, "DataSaved", &entry(&data)).await?;
    assert_has(site.annotation(&data, PROTECTED).await?, &entry(&old));
    site.deploy(&[site.release("new", from_ref(&data), remediation)]).await?;
    wait_until("the mark to change hands", async || {
        Ok(text(&site.annotation(&data, PROTECTED).await?).ends_with(&entry(&failing)))
    })
    .await?;
    assert_intact(&disk).await
}

async fn a_post_delete_hook(site: &Site<'_>) -> Result<()> {
    let (data, job) = (site.claim("data-db-0"), hooked(&hook_job(&site.ns, "clean-up"), "post-delete"));
    let db = site.release(
        "db",
        &[stateful_set(&site.ns, "db", "Retain").as_slice(), from_ref(&job)].concat(),
        json!({}),
    );
    // No Pod runs, so this does what the hook's would.
    let prune = async || {
        site.git.commit(&[]).await?;
        let uid = wait_for("the hook", async || site.rig.api.uid_of(&job).await).await?;
        let reply = site
            .rig
            .api
            .as_user(&format!("system:serviceaccount:{}:hook", site.ns))
            .delete(&path_of(&data))
            .await?;
        complete_job(site.rig, &job).await?;
        disappears(site.rig, &db).await?;
        site.rig
            .api
            .send(
                "DELETE",
                &path_of(&job),
                JSON,
                &json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}}),
            )
            .await?;
        anyhow::Ok(reply.code < 400)
    };
    site.deploy(from_ref(&db)).await?;
    let disk = site.data(&data).await?;
    assert!(!prune().await?);
    site.deploy(from_ref(&db)).await?;
    assert_intact(&disk).await?;
    site.deploy(&[approved(&db)]).await?;
    site.marked(&data, PROTECTED, false).await?;
    assert!(prune().await?);
    disk.destroyed().await
}
