//! Records and the log hold only what is true, and nothing that a tenant could abuse.

use crate::prunes::*;
use crate::support::*;

#[test]
fn an_owners_name_cannot_act_on_whoever_reads_the_log() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let owner = "ann\u{9b}2J\u{202e}";
        rig.seed("db", suspension(json!({SUSPENDED_BY: owner, SUSPEND_UNTIL: "2020-01-01"}))).await?;
        assert_has(&stage.sidecar.logs("needs attention").await?["note"], "ann");
        assert!(!stage.sidecar.daemon.logged().contains(['\u{9b}', '\u{202e}']), "the log has them raw");
        Ok(())
    })
}

#[test]
fn a_record_beside_a_tenants_lease_is_not_trusted() -> Result<()> {
    scenario(async |rig| {
        let _stage = Stage::on_defaults(rig).await?;
        let ours = json!({"metadata": {"labels": {"app.kubernetes.io/name": "helmrelease-guard"}}});
        let lease = object("coordination.k8s.io/v1", "Lease", &rig.namespace, "helmrelease-guard");
        let forged = merged(
            serde_json::from_str(include_str!("../../../../test_data/record-v1.json"))?,
            &json!({"release": {"namespace": rig.namespace}, "cleanup": "echo forged"}),
        );
        let record = merged(
            object("v1", "ConfigMap", &rig.namespace, &format!("outcome-{}", text(&forged["uid"]))),
            &json!({"metadata": {"labels": {OUTCOME_LABEL: "leaked"}}, "data": {"record.json": forged.to_string()}}),
        );
        rig.api.apply(&merged(lease, &ours)).await?;
        rig.api.apply(&record).await?;

        let said = rig.cli("why db").await?;
        assert!(!said.stdout.contains("forged"), "{said:?}");
        assert_has(said.stderr, "there is no HelmRelease");
        assert!(!rig.cli("outcomes -o json").await?.ok()?.contains("forged"));
        // It would be shown, if that namespace were the guard's.
        assert_has(rig.cli(&format!("why db --guard-namespace {}", rig.namespace)).await?.ok()?, "forged");
        Ok(())
    })
}

#[test]
fn a_record_does_not_repeat_an_error_that_quotes_values() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let db = stage.git.install(&rig.manifest("db", stateless())).await?;
        let invalid = json!({"metadata": {"labels": {"password": format!("{}!", rig::PRIVATE)}}});
        let settings = merged(object("v1", "ConfigMap", &rig.namespace, "settings"), &invalid);
        stage.git.commit(&[merged(db.manifest.clone(), &with_objects(json!([settings])))]).await?;
        assert!(condition(&db.failed().await?, "Ready").to_string().contains(rig::PRIVATE));
        db.orphan().await?;
        stage.git.commit(&[]).await?;

        let record = stage.guard.record(&db).await?;
        assert!(!record.to_string().contains(rig::PRIVATE), "the record quotes values");
        assert_eq!(record["fluxError"], "UpgradeFailed");
        Ok(())
    })
}

#[test]
fn an_object_with_a_space_in_its_name_is_in_previews_and_records() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let role = object(RBAC, "Role", &rig.namespace, "read only");
        let kept = annotated(&role, json!({"helm.sh/resource-policy": "keep"}));
        let web = rig.manifest("web", all([stateless(), with_objects(json!([kept]))]));
        let (web, name) = (stage.git.install(&web).await?, format!("Role {}/read only", rig.namespace));
        stage.caught_up().await?;
        let preview = rig.cli("preview web -o json").await?.json()?;
        assert_eq!(listed(&preview["releases"][0]["leaves"]), [name.as_str()]);
        stage.git.commit(&[]).await?;
        assert_has(&stage.record(&web).await?["left"], &name);
        Ok(())
    })
}

#[test]
fn a_record_names_no_helm_chart_that_has_gone() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let (db, _) = stage.database(&approved(&rig.manifest("db", rig.chart_in("chart")))).await?;
        let name = format!("{}-db", rig.namespace);
        // The real Flux says so itself. The stand-in makes no HelmChart.
        db.patch_status(json!({"helmChart": format!("flux-system/{name}")})).await?;
        stage.git.commit(&[]).await?;
        let record = stage.record(&db).await?;
        disappears(rig, &object("source.toolkit.fluxcd.io/v1", "HelmChart", "flux-system", &name)).await?;
        assert_eq!((&record["outcome"], &record["mayRemain"]), (&json!("uninstalled"), &json!([])));
        Ok(())
    })
}
