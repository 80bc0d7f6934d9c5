//! The fence: when it goes on, what it sees through, and what it leaves alone.

use crate::support::*;

#[test]
fn with_no_policy_a_fenced_suspension_is_still_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let sidecar = guard.sidecar().await?;
        let (early, late) =
            tokio::try_join!(rig.install_with("early", stateless()), rig.install_with("late", approval()))?;
        for release in [&early, &late] {
            release.suspend_as("repair-tool").await?;
            release.fenced().await?;
        }
        // For one of them, Flux has skipped the uninstall and dropped its finalizer before the sidecar acts.
        let gate = sidecar.proxy.delay(|call| call.patches("late"));
        tokio::try_join!(early.delete(), late.delete())?;
        late.until("to lose Flux's finalizer", |late| !has_finalizer(late, FLUX_FINALIZER)).await?;
        gate.open();
        for release in [&early, &late] {
            release.uninstalled().await?;
            assert_eq!(sidecar.outcome(release).await?, "uninstalled");
        }
        sidecar.reports("outcomes_total{outcome=\"uninstalled\"}", 2).await?;
        assert!(guard.records().await?.is_empty());
        Ok(())
    })
}

#[test]
fn a_live_suspension_is_never_resumed_and_no_message_advises_it() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({"recovery": {"enabled": true}}))).await?;
        let mut releases = Vec::new();
        for (name, annotations) in [
            ("restore", json!({})),
            ("migration", json!({SUSPENDED_BY: "migration"})),
            ("person", json!({SUSPENDED_BY: "ann", SUSPEND_UNTIL: "2020-01-01"})),
        ] {
            // Each looks as if it needed recovery.
            let release = rig.install(name).await?;
            release.change(suspension(annotations)).await?;
            release.handled().await?;
            rig.interrupt_uninstall(&rig.namespace, name).await?;
            release.patch_status(json!({"conditions": null})).await?;
            releases.push(release);
        }
        let sidecar = guard.sidecar().await?;
        for (series, value) in
            [("fences", 3), ("suspended_releases", 3), ("ownerless_releases", 1), ("overdue_releases", 1)]
        {
            sidecar.reports(series, value).await?;
        }
        let mut said = guard.event("SuspensionOverdue").await?["note"].to_string();
        assert_has(&said, "ann");
        sidecar.stop().await?;
        said += &sidecar.daemon.logged();
        said += &guard.prepare_sweep(&[]).await?.run().await?.ok()?;
        for release in &releases {
            assert!(release.is_suspended().await?);
            assert_eq!(sidecar.steps(release), ["fence", "unfence"]);
            said += &rig.cli(&format!("why {}", release.name)).await?.ok()?;
        }
        assert!(!said.to_lowercase().contains("resum"), "{said}");
        Ok(())
    })
}

#[test]
fn the_fence_follows_the_suspension_and_the_label_within_its_shard() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let other_shard = rig
            .seed("other", all([always_fenced(), json!({"metadata": {"labels": {"rig/scenario": "x"}}})]))
            .await?;
        let (disk, labelled) =
            tokio::try_join!(rig.seed("disk", json!({})), rig.seed("labelled", always_fenced()))?;
        disk.suspend_as("ann").await?;
        tokio::try_join!(disk.fenced(), labelled.fenced())?;
        tokio::try_join!(disk.resume(), labelled.label(FENCE_LABEL, "false"))?;
        for release in [&disk, &labelled] {
            release.until("to be unfenced", |release| !has_finalizer(release, FENCE)).await?;
        }
        assert!(!other_shard.is_fenced().await?);

        // At rest it only renews its Lease.
        let work = || sidecar.proxy.calls(|call| !call.is_lease() && !call.is_watch()).len();
        sidecar.caught_up(rig).await?;
        wait_until("three renewals with no other call between them", async || {
            let before = work();
            let renews = |call: &Call| call.is_lease() && call.method == "PUT";
            sidecar.proxy.sees_more(3, renews).await.map(|()| work() == before)
        })
        .await?;
        assert_eq!(sidecar.probe("/healthz").await?, 200);
        Ok(())
    })
}

#[test]
fn a_dry_run_writes_nothing() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({"dryRun": true}))).await?;
        let disk = rig.install("disk").await?;
        disk.suspend_as("ann").await?;
        let sidecar = guard.prepare_sidecar().await?.spawn().await?;
        assert_eq!(sidecar.logs("dry run: would act").await?["step"], "fence");
        disk.delete().await?;
        assert_eq!(sidecar.outcome(&disk).await?, "leaked");
        sidecar.stop().await?;
        assert!(sidecar.proxy.calls(|call| call.method != "GET").is_empty());
        Ok(())
    })
}

#[test]
fn it_outlasts_a_flux_that_swallows_a_failed_uninstall() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({"fenceTimeout": "60s"}))).await?;
        let sidecar = guard.sidecar().await?;
        let old_flux =
            |name: &str| all([failing_hook(rig, name), always_fenced(), approval(), served_by(flux::LEGACY)]);
        let (mended, broken) = tokio::try_join!(
            rig.install_with("mended", old_flux("mended")),
            rig.install_with("broken", old_flux("broken"))
        )?;
        for release in [&mended, &broken] {
            release.fenced().await?;
            release.delete().await?;
            release.until("to be dropped by Flux", |release| !has_finalizer(release, FLUX_FINALIZER)).await?;
            assert_eq!(release.leftovers().await?, EVERYTHING);
        }
        mended.change(json!({"spec": {"uninstall": {"disableHooks": true, "timeout": "1m"}}})).await?;
        mended.uninstalled().await?;
        assert_eq!(sidecar.outcome(&mended).await?, "uninstalled");

        broken.kept().await?;
        let record = guard.record(&broken).await?;
        assert_eq!(record["outcome"], "leaked");
        assert_has(&record["reason"], "The fence timed out");
        assert_eq!(record["fluxError"], "UninstallFailed");
        assert_eq!(sidecar.steps(&broken).iter().filter(|step| *step == "request").count(), 3);
        Ok(())
    })
}

#[test]
fn it_outlasts_a_slow_finalizer_that_helm_gave_up_on() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let sidecar = guard.sidecar().await?;
        let slow = merged(
            object("v1", "ConfigMap", &rig.namespace, "slow"),
            &json!({"metadata": {"finalizers": [SLOW]}}),
        );
        // Helm 4 takes an object that it has not seen yet to be gone. It would report success if it
        // first saw one of another kind go, or if it ran out of time before it saw any.
        let one_kind = json!({"spec": {"values": {"volume": false, "clusterRole": false}}});
        let disk = rig
            .install_with(
                "disk",
                all([with_objects(json!([slow])), one_kind, uninstall_timeout("10s"), always_fenced()]),
            )
            .await?;
        disk.fenced().await?;
        disk.delete().await?;
        disk.until("to be dropped by Flux", |disk| !has_finalizer(disk, FLUX_FINALIZER)).await?;
        sidecar.proxy.sees_more(2, |call| call.path.ends_with("/configmaps/slow")).await?;
        assert!(disk.records().await?.is_empty() && disk.is_fenced().await?);
        assert_has(rig.cli("why disk").await?.ok()?, "is still terminating");

        rig.api.patch(&path_of(&slow), json!({"metadata": {"finalizers": null}})).await?.ok()?;
        disk.uninstalled().await?;
        assert_eq!(sidecar.outcome(&disk).await?, "uninstalled");
        Ok(())
    })
}
