//! A sidecar that is stopped while its Deployment wants another.

use std::time::Duration;

use guard_model::timing;

use crate::support::*;

#[test]
fn a_restart_under_load_writes_to_no_release_and_hands_over_at_once() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({"drainTimeoutSeconds": 20}))).await?;
        let names: Vec<String> = (0..40).map(|index| format!("live-{index}")).collect();
        let releases =
            fenced_releases(rig, &names.iter().map(String::as_str).collect::<Vec<_>>(), &["slow"]).await?;
        let versions = async || {
            let all = try_join_all(releases.iter().map(Release::read)).await?;
            anyhow::Ok(
                all.iter().map(|release| release["metadata"]["resourceVersion"].clone()).collect::<Vec<_>>(),
            )
        };
        let leader = guard.sidecar().await?;
        let standby = guard.prepare_sidecar().await?.spawn().await?;
        standby.ready().await?;
        let before = versions().await?;

        leader.daemon.signal("TERM").await?;
        leader.logs("asked to stop").await?;
        let polls = standby.proxy.calls(|call| call.is_lease() && call.method == "GET").len();
        let late = rig.seed("late", always_fenced()).await?;
        late.fenced().await?;
        leader.exits().await?;
        assert_eq!(versions().await?, before);
        assert!(
            leader
                .proxy
                .calls(|call| call.is_write()
                    && call.path.contains("/helmreleases/")
                    && !call.patches("late"))
                .is_empty()
        );
        // Counted in polls, which are a second apart, so that a busy machine cannot fail it.
        let won_at = standby.proxy.calls(Call::is_lease).iter().position(|call| call.method == "PUT");
        let waited = won_at.context("it never took the Lease")?.saturating_sub(polls);
        assert!(timing::LEASE_POLL * (waited as u32) < Duration::from_secs(3), "{waited} polls");
        Ok(())
    })
}

#[test]
fn it_drains_when_no_sidecar_of_its_shard_follows() -> Result<()> {
    for argument in [None, Some("--dry-run"), Some("--selector=other")] {
        scenario(async |rig| {
            let guard = rig.guard(no_policy(json!({}))).await?;
            let live = fenced_releases(rig, &["live"], &[]).await?.remove(0);
            let sidecar = guard.sidecar().await?;
            let deployment = path_of(guard.object("Deployment")?);
            match argument {
                None => rig.api.delete(&deployment).await?.ok()?,
                Some(argument) => {
                    let add = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/1", "value": argument}]);
                    rig.api.send("PATCH", &deployment, JSON_PATCH, &add).await?.ok()?
                }
            };
            sidecar.daemon.signal("TERM").await?;
            sidecar.exits().await?;
            assert!(!live.is_fenced().await?, "{argument:?}");
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_deployment_that_cannot_be_read_for_a_moment_causes_no_drain() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let live = fenced_releases(rig, &["live"], &[]).await?.remove(0);
        let sidecar = guard.sidecar().await?;
        let mut first = true;
        sidecar.proxy.set_rule(move |call| {
            if call.path.contains("/deployments/") && std::mem::take(&mut first) {
                Fault::Refuse(503)
            } else {
                Fault::None
            }
        });
        sidecar.daemon.signal("TERM").await?;
        sidecar.exits().await?;
        assert!(live.is_fenced().await?);
        Ok(())
    })
}

#[test]
fn releases_that_are_not_ready_share_a_listing_and_no_fence_waits_for_it() -> Result<()> {
    scenario(async |rig| {
        let failed = json!({"conditions": [{
            "type": "Ready", "status": "False", "reason": "UpgradeFailed", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z",
        }]});
        try_join_all((0..20).map(async |n| {
            rig.seed(&format!("failed{n}"), json!({})).await?.patch_status(failed.clone()).await
        }))
        .await?;
        let guard = rig.guard(no_policy(json!({}))).await?;
        let (launch, lists_revisions) =
            (guard.prepare_sidecar().await?, Call::lists_revisions_of_a_namespace);
        let gate = launch.proxy.delay(lists_revisions);
        let sidecar = launch.spawn().await?;
        launch.proxy.sees(1, lists_revisions).await?;
        rig.seed("paused", suspension(json!({SUSPENDED_BY: "ann"}))).await?.fenced().await?;
        assert_eq!(launch.proxy.calls(lists_revisions).len(), 1);
        gate.open();
        sidecar.caught_up(rig).await?;
        assert!(launch.proxy.calls(lists_revisions).len() <= 2);
        Ok(())
    })
}
