//! What `resume` says beforehand, and what it waits for.

use std::slice::from_ref;

use super::*;

#[test]
fn it_asks_before_a_waiting_prune_uninstalls() -> Result<()> {
    scenario(async |rig| {
        let ((_guard, sidecar), git) = (recommended(rig).await?, rig.git().await?);
        let web = git.install(&rig.manifest("web", stateless())).await?;
        // As `flux suspend` does.
        web.change(suspension(json!({}))).await?;
        git.refused(&[]).await?;

        let refused = rig.cli("resume web").await?;
        assert_eq!(refused.code, 2, "{refused:?}");
        assert_has(&refused.stderr, "Git has removed it, so Kustomization");
        assert_has(&refused.stderr, "add --yes");
        assert!(web.is_suspended().await?);
        sidecar.reports("refused_prunes", 1).await?;
        rig.cli("resume web --yes").await?.ok()?;
        web.uninstalled().await?;
        git.ready().await?;
        sidecar.reports("refused_prunes", 0).await
    })
}

#[test]
fn it_tells_of_a_reinstall_and_of_git_suspending_it_again() -> Result<()> {
    scenario(async |rig| {
        let (git, manifest) = (rig.git().await?, rig.manifest("web", stateless()));
        let web = git.install(&manifest).await?;
        let paused = merged(manifest, &suspension(json!({SUSPENDED_BY: "admin"})));
        git.commit(from_ref(&merged(paused, &json!({"spec": {"releaseName": "other"}})))).await?;

        let plan = rig.cli("resume web --dry-run -o json").await?.json()?;
        assert_has(&plan["objects"][0]["follows"], "Git will suspend it again");
        assert_has(&plan["objects"][0]["follows"], "Flux will uninstall it and install it anew");
        assert_eq!(rig.cli("resume web").await?.code, 2);
        assert!(web.is_suspended().await?);
        Ok(())
    })
}

#[test]
fn it_waits_for_ready_and_fails_with_the_release() -> Result<()> {
    scenario(async |rig| {
        let (web, db) = tokio::try_join!(rig.install_with("web", stateless()), rig.install("db"))?;
        rig.seed("unserved", json!({})).await?;
        rig.cli("suspend --all --reason r").await?.ok()?;
        web.change(json!({"spec": {"values": {"broken": true}}})).await?;
        db.change(json!({"spec": {"values": {"version": 2}}})).await?;

        let resumed = rig.cli("resume web db -o json").await?;
        let ready: Vec<Value> =
            items(&resumed.json()?["objects"]).iter().map(|it| it["ready"].clone()).collect();
        assert_eq!((resumed.code, json!(ready)), (1, json!([false, true])), "{resumed:?}");
        assert_has(resumed.stderr, "/web is not Ready: Flux says");
        assert_eq!(db.records().await?.len(), 2);
        assert_has(
            told(rig, &db.manifest, "SuspensionEnded").await?.concat(),
            "admin ended the suspension of admin (r), after ",
        );

        let late = rig.cli("resume unserved --timeout 1s").await?;
        assert_eq!(late.code, 1);
        assert_has(late.stderr, "is not Ready after 1s: Flux has not looked at it");
        Ok(())
    })
}
