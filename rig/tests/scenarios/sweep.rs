//! The pre-delete hook, run with the Job's own arguments and rights.

use crate::support::*;

fn results(report: &Value) -> Value {
    items(&report["fences"]).iter().map(|fence| (text(&fence["name"]), fence["result"].clone())).collect()
}

fn entry<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["fences"]).iter().find(|fence| fence["name"] == name).unwrap_or(&Value::Null)
}

/// Alone, since its last listing has only seconds, and the shared cluster grows large.
#[test]
fn it_accounts_for_every_fence() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let releases =
            fenced_releases(rig, &["live"], &["resumed", "orphan", "unliftable", "waiting"]).await?;
        let [_, resumed, orphan, unliftable, _] = releases.as_slice() else { unreachable!() };
        tokio::try_join!(resumed.suspend_as("ann"), orphan.orphan(), unliftable.suspend_as("ann"))?;
        for release in [resumed, orphan, unliftable] {
            release.label(flux::LABEL, flux::STAND_IN).await?;
        }
        let sweep = guard.prepare_sweep(&["--timeout=40s", "--output=json"]).await?;
        sweep.proxy.refuse(403, |call| call.patches("unliftable") && call.body["spec"]["suspend"] == false);
        let output = sweep.run().await?;
        let report = output.json()?;
        let expected = json!({"live": "unfenced", "resumed": "uninstalled", "orphan": "orphaned", "unliftable": "leaked", "waiting": "unverified"});
        assert_eq!((results(&report), &report["remaining"], output.code), (expected, &json!(0), 0));
        assert_has(&entry(&report, "unliftable")["reason"], "its suspension could not be lifted");
        assert_has(&entry(&report, "waiting")["reason"], "Flux has not finished");
        assert_eq!(guard.records().await?.len(), 3);
        assert_eq!(rig.api.read(&path_of(guard.object("Deployment")?)).await?["spec"]["replicas"], 0);
        resumed.uninstalled().await
    })
}

/// Alone, since its last listing has only seconds, and the shared cluster grows large.
#[test]
fn releases_that_hang_starve_no_others_and_fail_the_sweep() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let names: Vec<String> =
            (0..40).map(|index| format!("hangs-{index}")).chain(["last".to_owned()]).collect();
        let releases =
            fenced_releases(rig, &names.iter().map(String::as_str).collect::<Vec<_>>(), &[]).await?;
        let sweep = guard.prepare_sweep(&["--timeout=30s", "--output=json"]).await?;
        let _never = sweep.proxy.delay(|call| call.method == "PATCH" && call.path.contains("/hangs-"));
        let output = sweep.run().await?;
        let report = output.json()?;
        assert_eq!((output.code, &report["remaining"]), (1, &json!(40)));
        assert!(!releases[40].is_fenced().await?);
        let attempts = items(&report["fences"])[..40].iter().filter_map(|fence| fence["attempts"].as_u64());
        let (least, most) = (attempts.clone().min(), attempts.max());
        assert!(least >= Some(2) && most <= least.map(|least| least + 1), "{least:?} to {most:?} attempts");
        let calls = sweep.proxy.calls(|call| call.path.contains("/helmreleases"));
        assert!(calls.last().is_some_and(Call::lists_releases));
        Ok(())
    })
}

#[test]
fn the_deadline_counts_from_the_jobs_start_and_bounds_the_scale_down() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        fenced_releases(rig, &[], &["waiting"]).await?;
        let job = guard.object("Job")?;
        rig.api.apply(job).await?;
        rig.api
            .patch(
                &format!("{}/status", path_of(job)),
                json!({"status": {"startTime": "2020-01-01T00:00:00Z"}}),
            )
            .await?
            .ok()?;
        // Counted from now, this would outlast the rig's patience.
        let sweep = guard.prepare_sweep(&["--timeout=1h"]).await?;
        let _never = sweep.proxy.delay(|call| call.path.ends_with("/scale"));
        let output = sweep.run().await?;
        assert_eq!(output.code, 1);
        for part in ["waiting   unverified", "Problem: ", "Fences seen: 1. Remaining: 0."] {
            assert_has(&output.stdout, part);
        }
        Ok(())
    })
}

#[test]
fn a_listing_that_fails_is_a_failure_and_no_count() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let sweep = guard.prepare_sweep(&["--timeout=6s"]).await?;
        sweep.proxy.refuse(500, Call::lists_releases);
        let output = sweep.run().await?;
        assert_eq!(output.code, 1);
        assert!(output.stdout.ends_with("It is not known whether fences remain.\n"), "{output:?}");
        Ok(())
    })
}

#[test]
fn a_failed_scale_down_is_tried_again_once_the_lease_is_held() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let sweep = guard.prepare_sweep(&["--timeout=100s"]).await?;
        let mut tries = 0;
        sweep.proxy.set_rule(move |call| {
            tries += u32::from(call.path.ends_with("/scale"));
            if call.path.ends_with("/scale") && tries <= 2 { Fault::Refuse(500) } else { Fault::None }
        });
        sweep.run().await?.ok()?;
        assert_eq!(rig.api.read(&path_of(guard.object("Deployment")?)).await?["spec"]["replicas"], 0);
        Ok(())
    })
}
