//! Edits that make Flux uninstall a live release, to install it under another identity.

use std::slice::from_ref;

use crate::prunes::Stage;
use crate::support::*;

#[test]
fn each_change_of_identity_is_refused_until_it_is_approved() -> Result<()> {
    scenario(async |rig| {
        let _stage = Stage::on_defaults(rig).await?;
        let other = rig.add_namespace("-other").await?;
        let case = async |(name, edit): (&str, Value)| {
            let git = rig.git().await?;
            let db = git.install(&rig.manifest(name, rig.chart_in("chart"))).await?;
            let volume = volume_of(&db).await?;
            db.marked(HOLDS, true).await?;
            let edited = merged(db.manifest.clone(), &edit);
            let refusal = git.refused(from_ref(&edited)).await?;
            assert_has(&refusal, "would destroy its data (1 PersistentVolumeClaim)");
            git.install(&db.manifest).await?;
            assert_eq!(db.volume().await?, volume, "{name}");

            let approval: Value = advised(&refusal).into_iter().collect();
            git.commit(&[annotated(&db.manifest, approval.clone())]).await?;
            git.refused(from_ref(&edited)).await?;
            git.install(&annotated(&edited, approval.clone())).await?;
            wait_until("the reinstall", async || Ok(db.volume().await? != volume)).await?;
            // It approved one change, and not the way back.
            git.refused(&[annotated(&db.manifest, approval)]).await.map(drop)
        };
        let edits = [
            ("name", json!({"spec": {"releaseName": "renamed"}})),
            ("target", json!({"spec": {"targetNamespace": rig.namespace}})),
            ("storage", json!({"spec": {"storageNamespace": other}})),
            ("chart", rig.chart_in("operator")),
        ];
        try_join_all(edits.map(case)).await.map(drop)
    })
}

#[test]
fn edits_that_keep_the_identity_pass_and_a_withdrawn_approval_stops_the_resume() -> Result<()> {
    scenario(async |rig| {
        let _stage = Stage::on_defaults(rig).await?;
        let db = rig.install("db").await?;
        let volume = volume_of(&db).await?;
        db.marked(HOLDS, true).await?;
        let spelt_out =
            json!({"releaseName": "db", "targetNamespace": rig.namespace, "storageNamespace": rig.namespace});
        db.change(json!({"spec": spelt_out})).await?;
        db.ready().await?;

        db.suspend_as("ann").await?;
        let rename = json!({"spec": {"releaseName": "other"}});
        run(rig, commands(&db.patch(rename.clone()).await?.refused()?)[0]).await?;
        db.change(rename).await?;
        db.change(json!({"metadata": {"annotations": {REINSTALL: null}}})).await?;
        db.patch(json!({"spec": {"suspend": false}})).await?.refused()?;
        db.change(json!({"spec": {"suspend": false, "releaseName": "db"}})).await?;
        db.ready().await?;
        assert_eq!(db.volume().await?, volume);
        Ok(())
    })
}
