//! The policy's main job, and the commands that its denials print.

use crate::support::*;

/// For what the policy does by itself. With a sidecar in the values, a suspended deletion would wait for it.
pub fn policy_alone() -> Value {
    json!({"sidecar": {"enabled": false}, "namespaceRefusal": {"enabled": false}})
}

#[test]
fn without_the_guard_a_suspended_release_leaks() -> Result<()> {
    scenario(async |rig| {
        let disk = rig.install("disk").await?;
        disk.suspend_as("repair-tool").await?;
        disk.delete().await?;
        assert_eq!(disk.leftovers_after_deletion().await?, EVERYTHING);
        Ok(())
    })
}

#[test]
fn a_suspended_release_is_uninstalled_and_an_orphan_is_kept() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let (disk, archive) = tokio::try_join!(rig.install("disk"), rig.install("archive"))?;
        disk.suspend_as("repair-tool").await?;
        assert_eq!(disk.annotation(SUSPENDED_VIA).await?, "admin");
        text(&disk.annotation(SUSPENDED_AT).await?).parse::<jiff::Timestamp>()?;
        archive.orphan().await?;
        tokio::try_join!(disk.delete(), archive.delete())?;
        assert_eq!(archive.leftovers_after_deletion().await?, EVERYTHING);
        disk.uninstalled().await
    })
}

#[test]
fn a_suspended_release_that_never_ran_still_goes() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let never = rig.create("never", suspension(json!({SUSPENDED_BY: "git"}))).await?;
        never.handled().await?;
        never.delete().await?;
        never.uninstalled().await
    })
}

/// With the real helm-controller, the finalizer seen here is the real one.
#[test]
fn code_chart_and_flux_agree_on_the_finalizer() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        assert_eq!(
            rig.install("disk").await?.read().await?["metadata"]["finalizers"],
            json!([FLUX_FINALIZER])
        );
        assert_has(
            &guard.object("ClusterAdmissionPolicy")?["spec"]["matchConditions"],
            &format!("'{FLUX_FINALIZER}'"),
        );
        let root = rig::tools::root().display();
        let search = format!(
            "cd '{root}' && grep -rnF {FLUX_FINALIZER} src helmrelease/src model/src client/src controller/src sidecar/src charts | cut -d: -f1"
        );
        assert_eq!(
            run(rig, &search).await?,
            "helmrelease/src/keys.rs\ncharts/helmrelease-guard/templates/_predicates.tpl\n"
        );
        Ok(())
    })
}

#[test]
fn ordinary_writes_call_no_webhook() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let disk = rig.install("disk").await?;
        disk.change(json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"values": {"size": 2}}}))
            .await?;
        disk.ready().await?;
        disk.delete().await?;
        disk.uninstalled().await?;
        assert_eq!(guard.policy_server()?.calls(&rig.api).await?, 0);
        // The count does move.
        rig.api.create(&rig.manifest("other", suspension(json!({})))).await?.refused()?;
        assert_eq!(guard.policy_server()?.calls(&rig.api).await?, 1);
        Ok(())
    })
}

#[test]
fn monitor_mode_and_selectors_leave_releases_alone() -> Result<()> {
    scenario(async |rig| {
        let _monitor = rig.guard(json!({"policy": {"mode": "monitor"}})).await?;
        let _selective =
            rig.guard(json!({"policy": {"objectSelector": {"matchLabels": {"guarded": "yes"}}}})).await?;
        let disk = rig.create("disk", suspension(json!({}))).await?;
        assert_eq!(disk.annotation(SUSPENDED_AT).await?, Value::Null);
        let guarded = all([suspension(json!({})), json!({"metadata": {"labels": {"guarded": "yes"}}})]);
        rig.api.create(&rig.manifest("guarded", guarded.clone())).await?.refused()?;
        let elsewhere =
            merged(rig.manifest(&rig.namespace, guarded), &json!({"metadata": {"namespace": "default"}}));
        rig.api.create(&elsewhere).await?.ok().map(drop)
    })
}

#[test]
fn the_commands_in_denials_of_live_writes_work() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let disk = rig.install("disk").await?;
        let user = "o'brien \"$(id)\"";
        let denial = rig.api.as_user(user).patch(&disk.path, suspension(json!({}))).await?.refused()?;
        run(rig, commands(&denial)[0]).await?;
        assert!(disk.is_suspended().await?);
        assert_eq!(disk.annotation(SUSPENDED_BY).await?, user);

        for (key, expected) in [(SUSPEND_UNTIL, "2030-01-31"), (DELETION_POLICY, "uninstall")] {
            let denial = disk.patch(suspension(json!({key: "soon"}))).await?.refused()?;
            run(rig, commands(&denial)[0]).await?;
            assert_eq!(disk.annotation(key).await?, expected);
        }

        let denial = disk.patch(json!({"metadata": {"finalizers": null}})).await?.refused()?;
        run(rig, commands(&denial)[0]).await?;
        disk.change(json!({"metadata": {"finalizers": null}})).await?;
        disk.delete().await?;
        disk.kept().await?;

        let manifest = rig.manifest("new", suspension(json!({})));
        let denial = rig.api.create(&manifest).await?.refused()?;
        let script = format!(
            "cd $(mktemp -d -p .) && echo '{manifest}' >helmrelease.yaml && {} | kubectl create -f -",
            commands(&denial)[0]
        );
        assert_has(run(rig, &script).await?, "new created");
        Ok(())
    })
}

#[test]
fn an_unclear_delete_is_denied_and_both_offered_commands_work() -> Result<()> {
    scenario(async |rig| {
        let mut releases = Vec::new();
        let doubts =
            [suspension(json!({})), json!({"metadata": {"annotations": {DELETION_POLICY: "orphan"}}})];
        for (index, doubt) in doubts.iter().enumerate() {
            for choice in [0, 1] {
                let release = rig.install(&format!("old{index}-{choice}")).await?;
                release.change(doubt.clone()).await?;
                releases.push((release, choice));
            }
        }
        let _guard = rig.guard(json!({})).await?;
        for (release, choice) in &releases {
            release.change(json!({"spec": {"interval": "2h"}})).await?;
            let denial = rig.api.delete(&release.path).await?.refused()?;
            run(rig, commands(&denial)[*choice]).await?;
            release.delete().await?;
        }
        for (release, choice) in &releases {
            assert_eq!(release.leftovers_after_deletion().await?, [&[], &EVERYTHING[..]][*choice]);
        }
        Ok(())
    })
}

#[test]
fn the_commands_in_denials_of_deleting_writes_work() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let attempts = [
            ("held", json!({"metadata": {"finalizers": null}})),
            ("half", json!({"metadata": {"annotations": {DELETION_POLICY: "orphan"}}})),
            ("typo", suspension(json!({DELETION_POLICY: "orphn"}))),
        ];
        let break_glass = async |(name, attempt): (&str, Value)| {
            let release = rig.install_with(name, failing_hook(rig, name)).await?;
            release.suspend_as("repair-tool").await?;
            release.delete().await?;
            release.uninstall_failed().await?;
            let denial = release.patch(attempt).await?;
            assert_eq!(denial.code, 403);
            run(rig, commands(denial.message())[0]).await?;
            release.kept().await
        };
        try_join_all(attempts.map(break_glass)).await?;

        let orphan = rig.install_with("orphan", served_by(flux::STAND_IN)).await?;
        let flux = rig.pause(&orphan, Point::BeforeRead);
        orphan.orphan().await?;
        orphan.delete().await?;
        let denial = orphan.patch(json!({"spec": {"suspend": false}})).await?.refused()?;
        run(rig, commands(&denial)[0]).await?;
        drop(flux);
        orphan.uninstalled().await
    })
}
