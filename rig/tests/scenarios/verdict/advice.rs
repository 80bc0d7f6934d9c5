//! What a refusal, `why` and `status` say is safe to follow.

use crate::prunes::*;
use crate::support::*;

/// `old`, and the `new` that has taken its Helm release over.
async fn renamed(stage: &Stage<'_>) -> Result<(Release, Release, Disk)> {
    let named = |name: &str| stage.rig.manifest(name, json!({"spec": {"releaseName": "db"}}));
    let (old, disk) = stage.database(&named("old")).await?;
    stage.git.commit(&[named("old"), named("new")]).await?;
    let new = stage.rig.find(&named("new")).await?.installed().await?;
    stage.caught_up().await?;
    Ok((old, new, disk))
}

/// Follows the advice, and finishes the rename in Git.
async fn follow(stage: &Stage<'_>, advice: &str, old: &Release, new: &Release, disk: &Disk) -> Result<()> {
    run(stage.rig, commands(advice).first().context("no advice")?).await?;
    stage.caught_up().await?;
    stage.git.install(&new.manifest).await?;
    old.gone().await?;
    assert_intact(disk).await?;
    assert!(advice.contains("orphan") && !advice.contains("=uninstall"), "{advice}");
    assert_has(advice, &format!("{}/new", new.namespace));
    assert_eq!(stage.record(old).await?["outcome"], "orphaned");
    Ok(())
}

#[test]
fn the_refusal_of_a_release_with_a_successor_offers_the_orphan() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (old, new, disk) = renamed(&stage).await?;
        let refusal = rig.api.delete(&old.path).await?.refused()?;
        follow(&stage, &refusal, &old, &new, &disk).await
    })
}

#[test]
fn why_offers_the_orphan_for_a_release_with_a_successor() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (old, new, disk) = renamed(&stage).await?;
        follow(&stage, &rig.cli("why old").await?.ok()?, &old, &new, &disk).await
    })
}

#[test]
fn an_approval_covers_a_successors_data_only_if_the_successor_has_it_too() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (old, new, disk) = renamed(&stage).await?;
        stage.git.commit(&[approved(&old.manifest), new.manifest.clone()]).await?;
        stage.caught_up().await?;
        let refusal = stage.bad_merge(std::slice::from_ref(&new.manifest), &[&old.manifest], &disk).await?;
        assert!(refusal.contains("orphan") && !refusal.contains(": uninstall"), "{refusal}");

        stage.git.commit(&[approved(&old.manifest), approved(&new.manifest)]).await?;
        old.marked(BLOCKED_BY, false).await?;
        stage.git.commit(&[]).await?;
        tokio::try_join!(old.gone(), new.gone(), disk.destroyed()).map(drop)
    })
}

#[test]
fn why_says_how_to_delete_a_paused_release_that_needs_a_choice() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let by_a_ui = json!({"metadata.weave.works/suspended-by": "ann"});
        for (name, chart, owner) in
            [("db", json!({}), json!({SUSPENDED_BY: "ann"})), ("web", stateless(), by_a_ui)]
        {
            let release = stage.git.install(&merged(rig.manifest(name, json!({})), &chart)).await?;
            release.change(suspension(owner)).await?;
            stage.caught_up().await?;
            rig.api.delete(&release.path).await?.refused()?;
            let advice = rig.cli(&format!("why {name}")).await?.ok()?;
            run(rig, commands(&advice).last().context("no advice")?).await?;
            stage.git.commit(&[]).await?;
            release.gone().await?;
        }
        Ok(())
    })
}

#[test]
fn after_a_refused_prune_why_offers_the_revert_first() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
        stage.bad_merge(&[], &[&db.manifest], &disk).await?;
        let said = rig.cli("why db").await?.ok()?;
        let before_any_approval = said.split("=uninstall").next().unwrap_or_default();
        assert_has(before_any_approval, "Git has removed it");
        assert_has(before_any_approval.to_lowercase(), "revert");
        assert_eq!(rig.cli("why db -o json").await?.json()?["holds"][0]["cause"], "pruned");

        stage.revert(&db.manifest, &disk).await?;
        assert!(!rig.cli("why db").await?.ok()?.contains("Git has removed it"));
        Ok(())
    })
}

#[test]
fn status_lists_a_refused_prune_also_while_flux_retries_it() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
        stage.bad_merge(&[], &[&db.manifest], &disk).await?;
        let refused = async || anyhow::Ok(rig.cli("status -o json").await?.json()?["refusedPrunes"].take());
        for poll in 0..20 {
            let (listed, _) = tokio::try_join!(refused(), stage.git.retry())?;
            assert_eq!(listed[0]["object"], format!("HelmRelease/{}/db", rig.namespace), "poll {poll}");
        }
        stage.revert(&db.manifest, &disk).await?;
        assert_eq!(refused().await?, json!([]));
        Ok(())
    })
}
