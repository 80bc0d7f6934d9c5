//! A Namespace is refused for all the data that would go with it.

use std::slice::from_ref;

use crate::prunes::*;
use crate::support::*;

/// An approved release, pruned, stuck on its hook, and then let go as an orphan. Git keeps its Namespace.
async fn orphaned_midway(stage: &Stage<'_>) -> Result<(Value, Release, Disk)> {
    let (rig, namespace) = (stage.rig, own_namespace(stage.rig, ""));
    let manifest = approved(&rig.manifest("db", failing_hook(rig, "hook")));
    stage.git.commit(&[namespace.clone(), manifest.clone()]).await?;
    let db = rig.find(&manifest).await?.installed().await?;
    let disk = db.write(ROWS).await?;
    db.marked(HOLDS, true).await?;
    stage.git.commit(from_ref(&namespace)).await?;
    db.uninstall_failed().await?;
    rig.cli("orphan db").await?.ok()?;
    db.kept().await?;
    stage.caught_up().await?;
    Ok((namespace, db, disk))
}

#[test]
fn an_orphan_made_during_its_uninstall_blocks_its_namespace() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (namespace, _, disk) = orphaned_midway(&stage).await?;
        assert_has(stage.bad_merge(&[], &[&namespace], &disk).await?, &format!("{}/db", rig.namespace));

        stage.git.commit(&[approved(&namespace)]).await?;
        stage.git.commit(&[]).await?;
        disk.destroyed().await
    })
}

#[test]
fn a_namesake_that_fails_to_render_does_not_finish_an_orphans_uninstall() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (namespace, _, disk) = orphaned_midway(&stage).await?;
        let spec = json!({"spec": {"values": {"broken": true}, "uninstall": {"disableHooks": true}}});
        let manifest = rig.manifest("db", spec);
        stage.git.commit(&[namespace.clone(), manifest.clone()]).await?;
        let again = rig.find(&manifest).await?;
        again.failed().await?;
        stage.caught_up().await?;
        let refusal = stage.bad_merge(from_ref(&namespace), &[&manifest], &disk).await?;

        let orphan = annotated(&suspended(&manifest, true), advised(&refusal)[1..].iter().copied().collect());
        stage.git.commit(&[namespace.clone(), orphan]).await?;
        stage.git.commit(&[namespace]).await?;
        again.gone().await?;
        assert_intact(&disk).await
    })
}

/// A release whose only data is the claim that its StatefulSet retains.
async fn retaining(stage: &Stage<'_>, patch: Value) -> Result<(Release, Disk, String)> {
    let (rig, set) = (stage.rig, stateful_set(&stage.rig.namespace, "db", "Retain"));
    let db = rig.install_with("db", all([stateless(), with_objects(json!(set)), patch])).await?;
    let disk = db.write_to("data-db-0", ROWS).await?;
    stage.caught_up().await?;
    Ok((db, disk, format!("PersistentVolumeClaim {}/data-db-0", rig.namespace)))
}

#[test]
fn teardown_previews_the_namespace_and_stops_before_a_refusal() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (db, disk, claim) = retaining(&stage, json!({})).await?;
        let output = rig.cli("teardown --yes --delete-namespace").await?;
        assert!(!output.stdout.contains("destroys no data"), "{output:?}");
        assert_has(&output.stdout, &claim);
        assert_eq!(output.code, 2, "{output:?}");
        assert!(rig.api.uid_of(&db.manifest).await?.is_some(), "it was deleted before the refusal");
        db.ready().await?;
        assert_intact(&disk).await
    })
}

#[test]
fn a_record_calls_a_claim_destroyed_once_its_namespace_has_taken_it() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (db, disk, claim) = retaining(&stage, approval()).await?;
        // The record is written first, when the claim is still only left.
        rig.cli("teardown --yes").await?.ok()?;
        assert_has(&stage.record(&db).await?["left"], &claim);
        rig.api.apply(&approved(&own_namespace(rig, ""))).await?;
        assert_has(rig.cli("teardown --yes --delete-namespace").await?.ok()?, "is being deleted");
        disk.destroyed().await?;
        wait_until("the record to be amended", async || {
            let record = stage.record(&db).await?;
            anyhow::ensure!(!record["left"].to_string().contains(&claim), "it is still listed as left");
            Ok(record["destroyed"].to_string().contains(&claim))
        })
        .await
    })
}

#[test]
fn a_confirm_release_blocks_a_target_namespace_that_has_only_its_custom_resources() -> Result<()> {
    scenario(async |rig| {
        let (stage, target) = (Stage::recommended(rig).await?, own_namespace(rig, "-target"));
        let name = text(&target["metadata"]["name"]);
        rig.api.apply(&thing_crd(rig)).await?;
        apply_custom(rig, &thing(rig, &rig.namespace, "unrelated")).await?;
        let orders = thing(rig, name, "orders");
        let values = json!({"configMap": false, "volume": false, "clusterRole": false, "objects": [orders]});
        let manifest = rig.manifest("db", json!({"spec": {"targetNamespace": name, "values": values}}));
        let objects = [target.clone(), annotated(&manifest, json!({DELETION_POLICY: "confirm"}))];
        stage.git.commit(&objects).await?;
        let db = rig.find(&manifest).await?.installed().await?;
        stage.caught_up().await?;

        let refusal = stage.git.refused(&[]).await?;
        assert!(rig.api.uid_of(&target).await?.is_some(), "the Namespace went, with the release's objects");
        assert_has(refusal, &format!("Namespace/{name}"));
        stage.git.commit(&objects).await?;
        db.ready().await?;
        rig.api.read(&path_of(&orders)).await.map(drop)
    })
}
