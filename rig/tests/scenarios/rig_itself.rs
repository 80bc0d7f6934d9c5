//! What other scenarios take on trust: the volumes, and that the stand-ins do as Flux does. With the real
//! controllers, the same tests hold Flux to it.

use crate::support::*;

#[test]
fn an_uninstall_destroys_a_volume_unless_its_class_retains_it() -> Result<()> {
    scenario(async |rig| {
        let class = json!({"spec": {"storageClassName": rig::volumes::RETAIN}});
        let retained = merged(claim(&rig.namespace, "retained"), &class);
        let db = rig.install_with("db", with_objects(json!([retained]))).await?;
        let (plain, retained): (Disk, Disk) =
            (db.write("rows").await?, db.write_to("retained", "more").await?);
        assert_eq!(plain.read().await?, "rows");

        db.delete().await?;
        db.uninstalled().await?;
        assert!(plain.read().await.is_err());
        plain.destroyed().await?;
        assert_eq!(retained.read().await?, "more");
        Ok(())
    })
}

#[test]
fn a_child_kustomization_goes_with_its_parents_commit_and_comes_back_with_a_revert() -> Result<()> {
    scenario(async |rig| {
        let note = object("v1", "ConfigMap", &rig.namespace, "note");
        let (parent, child) =
            (rig.git().await?, rig.child_git(json!({}), std::slice::from_ref(&note)).await?);
        parent.commit(std::slice::from_ref(&child.kustomization)).await?;
        appears(rig, &note).await?;
        child.ready().await?;
        parent.commit(&[]).await?;
        tokio::try_join!(disappears(rig, &note), disappears(rig, &child.kustomization))?;
        parent.revert().await?;
        appears(rig, &note).await?;
        let status = rig.api.read(&path_of(&parent.kustomization)).await?["status"].take();
        assert_eq!(status["lastAppliedRevision"], status["lastAttemptedRevision"]);
        assert_eq!(status["history"][0]["lastReconciledStatus"], "ReconciliationSucceeded");
        assert_eq!(status["history"][0]["totalReconciliations"], 2);
        Ok(())
    })
}

#[test]
fn a_failed_upgrade_is_rolled_back_until_its_retries_end_and_again_after_a_reset() -> Result<()> {
    scenario(async |rig| {
        let remediating = json!({"spec": {"upgrade": {"remediation": {"retries": 1}}}});
        let web = rig.install_with("web", all([stateless(), remediating])).await?;
        let stalled_at = async |version: u64| {
            let is_there = |it: &Value| it["status"]["history"][0]["version"] == version;
            web.until("to stall", |it| is_there(it) && condition(it, "Stalled")["status"] == "True").await
        };
        web.change(with_objects(json!([object("v1", "ConfigMap", &rig.namespace, "Not Valid")]))).await?;
        let stalled = stalled_at(5).await?;
        let reasons =
            ["Ready", "Released", "Remediated", "Stalled"].map(|it| text(&condition(&stalled, it)["reason"]));
        assert_eq!(reasons, ["RollbackSucceeded", "UpgradeFailed", "RollbackSucceeded", "RetriesExceeded"]);
        assert_eq!(stalled["status"]["upgradeFailures"], 2);
        web.change(json!({"metadata": {"annotations": {REQUESTED_AT: "now", RESET_AT: "now"}}})).await?;
        stalled_at(9).await?;
        web.change(with_objects(Value::Null)).await?;
        web.ready().await.map(drop)
    })
}

#[test]
fn an_adoption_that_hangs_has_no_history_until_it_ends_and_is_then_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let chart = rig::tools::fixture_chart();
        run(rig, &format!("helm install db '{}' -n {}", chart.display(), rig.namespace)).await?;
        let job = annotated(&hook_job(&rig.namespace, "hook"), json!({"helm.sh/hook": "pre-upgrade"}));
        let db = rig.create("db", with_objects(json!([job]))).await?;
        appears(rig, &job).await?;
        let hanging = db.read().await?;
        assert_eq!(condition(&hanging, "Ready")["status"], "Unknown");
        assert_eq!(hanging["status"]["storageNamespace"], rig.namespace);
        assert!(hanging["status"]["history"].is_null());
        db.delete().await?;
        complete_job(rig, &job).await?;
        db.uninstalled().await
    })
}

#[test]
fn a_sidecar_that_has_caught_up_has_written_its_marks() -> Result<()> {
    scenario(async |rig| {
        let db = rig.install("db").await?;
        let (_guard, sidecar) = running(rig, json!({})).await?;
        sidecar.caught_up(rig).await?;
        assert!(db.annotation(HOLDS).await?.is_string());
        Ok(())
    })
}
