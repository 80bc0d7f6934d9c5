//! On the chart's default values, nothing destroys data that plain Flux would have kept.

use std::slice::from_ref;

use crate::prunes::*;
use crate::support::*;

async fn prune_while_paused(rig: &Rig, pause: Value) -> Result<()> {
    let stage = Stage::on_defaults(rig).await?;
    let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
    db.change(suspension(pause)).await?;
    db.fenced().await?;
    assert_has(stage.bad_merge(&[], &[&db.manifest], &disk).await?, "PersistentVolumeClaim");
    stage.git.commit(from_ref(&db.manifest)).await?;
    db.resume().await?;
    stage.revert(&db.manifest, &disk).await
}

#[test]
fn a_prune_spares_a_release_that_its_owner_paused() -> Result<()> {
    scenario(async |rig| prune_while_paused(rig, json!({SUSPENDED_BY: "ann"})).await)
}

#[test]
fn a_prune_spares_a_release_that_a_ui_paused() -> Result<()> {
    scenario(async |rig| prune_while_paused(rig, json!({"metadata.weave.works/suspended-by": "ann"})).await)
}

/// A release with a volume and a templated CRD, in a Namespace that Git applies too.
struct Operator {
    namespace: Value,
    release: Release,
    disk: Disk,
    /// Someone else's object of that CRD, in another namespace.
    thing: Value,
}

impl Operator {
    async fn install(rig: &Rig, git: &rig::git::Git<'_>, patch: Value) -> Result<Self> {
        let namespace = own_namespace(rig, "-operator");
        let manifest =
            rig.manifest("operator", all([within(&namespace), with_objects(json!([thing_crd(rig)])), patch]));
        git.commit(&[namespace.clone(), manifest.clone()]).await?;
        let release = rig.find(&manifest).await?.installed().await?;
        let thing = thing(rig, &rig.namespace, "orders");
        apply_custom(rig, &thing).await?;
        Ok(Self { namespace, disk: release.write(ROWS).await?, release, thing })
    }

    async fn assert_its_objects_stay(&self, rig: &Rig) -> Result<()> {
        not_terminating(rig, &self.namespace).await?;
        assert!(rig.api.uid_of(&thing_crd(rig)).await?.is_some(), "the CRD went, with every object of it");
        rig.api.read(&path_of(&self.thing)).await.map(drop)
    }

    /// Git drops both it and its Namespace, and then has them back.
    async fn outlives_a_prune(&self, stage: &Stage<'_>) -> Result<()> {
        stage.caught_up().await?;
        let ready = stage.git.push(&[]).await?;
        self.assert_its_objects_stay(stage.rig).await?;
        assert_has(&ready["message"], &format!("Namespace/{}", self.release.namespace));
        stage.git.commit(&[self.namespace.clone(), self.release.manifest.clone()]).await?;
        self.release.resume().await?;
        self.release.ready().await?;
        assert_intact(&self.disk).await
    }
}

#[test]
fn the_namespace_of_a_confirm_release_is_refused() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        Operator::install(rig, &stage.git, confirm()).await?.outlives_a_prune(&stage).await
    })
}

#[test]
fn with_protection_off_a_confirm_still_blocks_its_namespace() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on(rig, json!({"protection": {"enabled": false}})).await?;
        let operator = Operator::install(rig, &stage.git, confirm()).await?;
        operator.outlives_a_prune(&stage).await?;
        assert_eq!(operator.release.annotation(HOLDS).await?, Value::Null);

        let unguarded = annotated(&operator.release.manifest, json!({DELETION_POLICY: null}));
        stage.git.commit(&[operator.namespace.clone(), unguarded]).await?;
        blocked_by(rig, &operator.namespace, "").await
    })
}

#[test]
fn the_namespace_of_a_paused_release_is_refused() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let operator = Operator::install(rig, &stage.git, json!({})).await?;
        operator.release.suspend_as("ann").await?;
        operator.release.fenced().await?;
        operator.outlives_a_prune(&stage).await
    })
}

#[test]
fn a_terminating_namespace_settles_no_doubt_about_data_outside_it() -> Result<()> {
    scenario(async |rig| {
        let operator = Operator::install(rig, &rig.git().await?, json!({})).await?;
        // Before the guard came, so that nobody owns it.
        operator.release.change(suspension(json!({}))).await?;
        let stage = Stage::on_defaults(rig).await?;
        operator.release.fenced().await?;
        stage.caught_up().await?;

        rig.api.apply(&approved(&operator.namespace)).await?;
        rig.api.delete(&path_of(&operator.namespace)).await?.ok()?;
        operator.assert_its_objects_stay(rig).await?;
        assert_has(&stage.guard.record(&operator.release).await?["reason"], "kept it");
        Ok(())
    })
}

#[test]
fn a_resume_after_a_refused_prune_approves_nothing() -> Result<()> {
    scenario(async |rig| {
        let git = rig.git().await?;
        let db = git.install(&rig.manifest("db", json!({}))).await?;
        let disk = db.write(ROWS).await?;
        db.change(suspension(json!({}))).await?;
        let stage = Stage { git, ..Stage::on_defaults(rig).await? };
        stage.caught_up().await?;
        stage.bad_merge(&[], &[&db.manifest], &disk).await?;

        rig.cli("resume db --force").await?.ok()?;
        stage.bad_merge(&[], &[&db.manifest], &disk).await?;
        stage.revert(&db.manifest, &disk).await
    })
}

/// The volume comes while no sidecar runs, so no mark refuses the prune.
#[test]
fn an_uninstall_that_flux_skipped_is_not_rearmed_without_an_approval() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let (account, _) = service_account(rig, "deployer").await?;
        let manifest = rig.manifest("db", all([impersonating("deployer"), always_fenced()]));
        stage.git.install(&merged(manifest.clone(), &stateless())).await?.fenced().await?;
        stage.crash().await?;
        let db = stage.git.install(&manifest).await?;
        let disk = db.write(ROWS).await?;

        rig.api.delete(&path_of(&account)).await?.ok()?;
        stage.git.commit(&[]).await?;
        db.until("to be let go by Flux", |db| !has_finalizer(db, FLUX_FINALIZER)).await?;
        rig.api.apply(&account).await?;
        let _next = stage.guard.sidecar().await?;
        db.gone().await?;
        assert_intact(&disk).await?;
        let record = stage.record(&db).await?;
        assert!(record["outcome"] == "leaked" && !record.to_string().contains("helm uninstall"), "{record}");
        stage.revert(&manifest, &disk).await
    })
}

#[test]
fn a_paused_release_that_no_sidecar_has_seen_is_not_lifted_blindly() -> Result<()> {
    scenario(async |rig| {
        let (guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
        let db = git.install(&rig.manifest("db", json!({}))).await?;
        let disk = db.write(ROWS).await?;
        db.suspend_as("ann").await?;
        git.commit(&[]).await?;
        wait_until("Flux to deal with the deletion", async || {
            let is_handled = |db: Value| db["status"]["observedGeneration"] == db["metadata"]["generation"];
            Ok(db.get().await?.is_none_or(is_handled))
        })
        .await?;

        let _sidecar = guard.sidecar().await?;
        db.gone().await?;
        assert_intact(&disk).await?;
        assert_has(&guard.record(&db).await?["reason"], "kept it");
        git.install(&db.manifest).await?;
        assert_intact(&disk).await
    })
}

#[test]
fn a_paused_release_is_uninstalled_if_it_has_no_data_or_is_approved() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        for is_fenced in [true, false] {
            let manifests = [rig.manifest("web", stateless()), approved(&rig.manifest("db", json!({})))];
            stage.git.commit(&manifests).await?;
            let releases = installed(rig, &[&manifests[0], &manifests[1]]).await?;
            let disk = releases[1].write(ROWS).await?;
            stage.caught_up().await?;

            // Deleted right after the pause, it has no fence yet.
            let gate = stage.sidecar.proxy.delay(move |call| !is_fenced && call.is_write());
            rig.cli("suspend web db --reason repair").await?.ok()?;
            for release in &releases {
                release.until("to be fenced, if at all", |it| has_finalizer(it, FENCE) == is_fenced).await?;
            }
            stage.git.commit(&[]).await?;
            gate.open();
            try_join_all(releases.iter().map(Release::uninstalled)).await?;
            disk.destroyed().await?;
        }
        assert_eq!(stage.guard.records().await?, [Value::Null; 0]);
        Ok(())
    })
}

/// With no guard, so that nothing records that the pause was meant to keep it.
#[test]
fn audit_offers_an_uninstall_only_where_it_destroys_no_data() -> Result<()> {
    scenario(async |rig| {
        let (git, manifests) =
            (rig.git().await?, [rig.manifest("db", json!({})), rig.manifest("web", stateless())]);
        git.commit(&manifests).await?;
        let releases = installed(rig, &[&manifests[0], &manifests[1]]).await?;
        let disk = releases[0].write(ROWS).await?;
        git.commit(&manifests.clone().map(|it| suspended(&it, true))).await?;
        git.commit(&[]).await?;
        try_join_all(releases.iter().map(Release::kept)).await?;

        let said = rig.cli("audit").await?.stdout;
        for command in commands(&said) {
            run(rig, command).await?;
        }
        assert_intact(&disk).await?;
        assert_has(&said, "PersistentVolumeClaim");
        releases[1].uninstalled().await?;
        git.install(&manifests[0]).await?;
        assert_intact(&disk).await
    })
}

#[test]
fn audit_offers_no_deletion_of_what_an_operator_labelled_like_its_release() -> Result<()> {
    scenario(async |rig| {
        let git = rig.git().await?;
        let queue = git.install(&rig.manifest("queue", stateless())).await?;
        let own = rig.api.read(&path_of(&object("v1", "ConfigMap", &rig.namespace, "queue"))).await?;
        let copied = json!({"metadata": {"labels": own["metadata"]["labels"]}});
        let made = [claim(&rig.namespace, "data"), object("v1", "ConfigMap", &rig.namespace, "members")];
        for object in &made {
            rig.api.apply(&merged(object.clone(), &copied)).await?;
        }
        let disk = queue.write_to("data", ROWS).await?;
        git.commit(&[]).await?;
        queue.uninstalled().await?;

        let said = rig.cli("audit --objects").await?.stdout;
        for command in commands(&said) {
            run(rig, command).await?;
        }
        assert_intact(&disk).await?;
        rig.api.read(&path_of(&made[1])).await?;
        assert_has(said, &format!("PersistentVolumeClaim {}/data", rig.namespace));
        Ok(())
    })
}
