//! With the policy server down.

use crate::policy::policy_alone;
use crate::support::*;

#[test]
fn nothing_leaks_and_the_ways_out_stay_open() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(policy_alone()).await?;
        let (waiting, freed, live) =
            tokio::try_join!(rig.install("waiting"), rig.install("freed"), rig.install("live"))?;
        guard.policy_server()?.stop().await?;

        assert_has(live.patch(suspension(json!({}))).await?.refused()?, "failed calling webhook");
        live.suspend_as("ann").await?;
        live.patch(json!({"metadata": {"finalizers": null}})).await?.refused()?;
        live.resume().await?;
        live.orphan().await?;
        live.patch(json!({"metadata": {"annotations": {DELETION_POLICY: null}}})).await?.refused()?;

        for release in [&waiting, &freed] {
            release.suspend_as("ann").await?;
            release.delete().await?;
            // Flux has tried to drop its finalizer, and gone on to its last write.
            assert!(has_finalizer(&release.handled().await?, FLUX_FINALIZER));
        }
        assert_has(rig.cli("why waiting").await?.ok()?, "the policy server is down");
        rig.cli("orphan freed").await?.ok()?;
        assert_eq!(freed.leftovers_after_deletion().await?, EVERYTHING);

        assert_eq!(waiting.leftovers().await?, EVERYTHING);
        guard.policy_server()?.start_again().await?;
        waiting.uninstalled().await
    })
}

#[test]
fn the_sidecar_clears_what_a_resume_left_but_for_an_orphan_mark() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let disk = rig.install("disk").await?;
        let orphan = rig.install("orphan").await?;
        disk.change(suspension(json!({SUSPENDED_BY: "ann", DELETION_POLICY: "uninstall"}))).await?;
        orphan.orphan().await?;
        guard.policy_server()?.stop().await?;
        tokio::try_join!(disk.resume(), orphan.resume())?;
        assert_eq!(disk.annotation(DELETION_POLICY).await?, "uninstall");
        let _sidecar = guard.sidecar().await?;
        for (release, left) in [(&disk, json!({})), (&orphan, json!({DELETION_POLICY: "orphan"}))] {
            let less_marks = |it: &Value| {
                merged(it["metadata"]["annotations"].clone(), &json!({HOLDS: null, MEMORY: null}))
            };
            release.until("to lose its owner", |release| less_marks(release) == left).await?;
        }
        Ok(())
    })
}

#[test]
fn an_orphan_over_a_stamped_confirm_is_refused_or_outlasts_a_resume() -> Result<()> {
    scenario(async |rig| {
        let claim = json!({"users": ["git"], "deletionPolicy": "confirm"});
        let guard = rig.guard(json!({"policy": {"lastClaim": claim}})).await?;
        let (by_command, by_hand) =
            tokio::try_join!(rig.seed("command", json!({})), rig.seed("hand", json!({})))?;
        for release in [&by_command, &by_hand] {
            rig.api.as_user("git").patch(&release.path, suspension(json!({}))).await?.ok()?;
            assert_eq!(release.annotation(DELETION_POLICY_VIA).await?, "git");
        }
        let denial = rig.api.delete(&by_hand.path).await?.refused()?;
        guard.policy_server()?.stop().await?;

        for suspend in [true, false] {
            let mark_alone = suspended(&annotated(&json!({}), json!({DELETION_POLICY: "orphan"})), suspend);
            assert_has(by_hand.patch(mark_alone).await?.refused()?, "failed calling webhook");
        }
        run(rig, commands(&denial)[1]).await?;
        rig.cli("orphan command --force").await?.ok()?;

        guard.policy_server()?.start_again().await?;
        for release in [&by_command, &by_hand] {
            release.resume().await?;
            assert_eq!(release.annotation(SUSPENDED_BY).await?, Value::Null);
            assert_eq!(release.annotation(DELETION_POLICY).await?, "orphan");
        }
        Ok(())
    })
}
