//! A Kustomization is refused whole when its prune would be refused for good.

use std::slice::from_ref;

use rig::git::Git;

use crate::prunes::*;
use crate::support::*;

async fn blocked(git: &Git<'_>, rig: &Rig, expected: bool) -> Result<()> {
    let path = path_of(&git.kustomization);
    wait_until(&format!("{path} to be blocked: {expected}"), async || {
        Ok(rig.api.read(&path).await?["metadata"]["annotations"][BLOCKED_BY].is_string() == expected)
    })
    .await
}

#[test]
fn it_is_refused_at_any_depth_unless_it_prunes_nothing_or_is_approved() -> Result<()> {
    scenario(async |rig| {
        let (stage, parent) = (Stage::on_defaults(rig).await?, rig.git().await?);
        let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
        let child = &stage.git.kustomization;
        parent.commit(from_ref(child)).await?;
        stage.caught_up().await?;
        assert_has(try_deleting(rig, child).await?.refused()?, &format!("{}/db", rig.namespace));
        try_deleting(rig, &parent.kustomization).await?.refused()?;

        let prunes = json!({"spec": {"suspend": false, "prune": true, "deletionPolicy": null}});
        for (spec, passes) in [
            (json!({"suspend": true}), true),
            (json!({"deletionPolicy": "Orphan"}), true),
            (json!({"prune": false}), true),
            (json!({"prune": false, "deletionPolicy": "Delete"}), false),
            (json!({}), false),
        ] {
            rig.api.patch(&path_of(child), merged(prunes.clone(), &json!({"spec": spec}))).await?.ok()?;
            // What spares the child's releases spares them from its parent too.
            blocked(&parent, rig, !passes).await?;
            assert_eq!(try_deleting(rig, child).await?.code < 300, passes, "{spec}");
        }
        parent.commit(&[approved(child)]).await?;
        try_deleting(rig, child).await?.ok()?;
        tokio::try_join!(blocked(&stage.git, rig, false), blocked(&parent, rig, false))?;
        parent.commit(from_ref(child)).await?;
        tokio::try_join!(blocked(&stage.git, rig, true), blocked(&parent, rig, true))?;
        try_deleting(rig, child).await?.refused()?;
        assert_intact(&disk).await?;

        stage.git.commit(&[approved(&db.manifest)]).await?;
        tokio::try_join!(blocked(&stage.git, rig, false), blocked(&parent, rig, false))?;
        parent.commit(&[]).await?;
        tokio::try_join!(db.uninstalled(), disappears(rig, child), disk.destroyed()).map(drop)
    })
}

#[test]
fn a_rename_unblocks_itself() -> Result<()> {
    scenario(async |rig| {
        let (stage, parent, new) = (Stage::on_defaults(rig).await?, rig.git().await?, rig.git().await?);
        let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
        let old = &stage.git.kustomization;
        parent.commit(from_ref(old)).await?;
        parent.refused(from_ref(&new.kustomization)).await?;

        new.install(&db.manifest).await?;
        disappears(rig, old).await?;
        tokio::try_join!(parent.ready(), db.ready(), blocked(&new, rig, true))?;
        assert_intact(&disk).await
    })
}

#[test]
fn the_namespace_controller_passes_and_the_release_is_still_refused() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let (db, witness) =
            (rig.manifest("db", confirm()), object("v1", "ConfigMap", &rig.namespace, "last"));
        stage.git.commit(&[db.clone(), witness.clone()]).await?;
        let disk = rig.find(&db).await?.installed().await?.write(ROWS).await?;
        blocked(&stage.git, rig, true).await?;

        let home = approved(&own_namespace(rig, "-git"));
        rig.api.apply(&home).await?;
        rig.api.delete(&path_of(&home)).await?.ok()?;
        disappears(rig, &witness).await?;
        assert!(rig.api.uid_of(&db).await?.is_some());
        assert_intact(&disk).await
    })
}
