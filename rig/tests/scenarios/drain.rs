//! A leader's shutdown, and the Lease.

use std::time::Duration;

use guard_model::timing;

use crate::support::*;

fn drain_for(seconds: u64) -> Value {
    no_policy(json!({"drainTimeoutSeconds": seconds}))
}

#[test]
fn a_timeout_that_is_not_positive_is_refused_at_start_up() -> Result<()> {
    scenario(async |rig| {
        for timeout in ["0s", "-5s"] {
            let refused = rig.cli(&format!("run --shutdown-drain-timeout {timeout}")).await?;
            assert_eq!(refused.code, 2);
            assert_has(refused.stderr, "more than zero");
        }
        Ok(())
    })
}

#[test]
fn it_keeps_the_lease_while_it_drains_and_then_hands_it_over() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(drain_for(120)).await?;
        let releases = fenced_releases(rig, &["live"], &["slow"]).await?;
        let leader = guard.sidecar().await?;
        let standby = guard.prepare_sidecar().await?.spawn().await?;
        standby.ready().await?;
        let holder = guard.lease().await?["spec"]["holderIdentity"].take();

        leader.scale_to_zero().await?;
        releases[0].until("to be unfenced", |live| !has_finalizer(live, FENCE)).await?;
        // Longer than the Lease would last unrenewed.
        let renewals = timing::LEASE_DURATION.as_secs() / timing::LEASE_RENEW.as_secs() + 1;
        leader.proxy.sees_more(renewals as usize, |call| call.is_lease() && call.method == "PUT").await?;
        assert_eq!(guard.lease().await?["spec"]["holderIdentity"], holder);
        assert!(standby.proxy.calls(|call| call.method != "GET").is_empty());

        releases[1].label(flux::LABEL, flux::STAND_IN).await?;
        leader.exits().await?;
        let polls = standby.proxy.calls(|call| call.is_lease() && call.method == "GET").len();
        releases[1].uninstalled().await?;
        assert_eq!(
            (leader.outcome(&releases[1]).await?.as_str(), leader.logged("drained").len()),
            ("uninstalled", 1)
        );
        standby.leads().await?;
        // Counted in polls, which are a second apart, so that a busy machine cannot fail it.
        let calls = standby.proxy.calls(Call::is_lease);
        let won_at = calls.iter().position(|call| call.method == "PUT").context("it never took the Lease")?;
        assert!(timing::LEASE_POLL * (won_at.saturating_sub(polls) as u32) < Duration::from_secs(3));
        releases[0].fenced().await.map(drop)
    })
}

#[test]
fn stopped_just_as_it_wins_the_lease_it_still_drains() -> Result<()> {
    for answer_arrives in [true, false] {
        scenario(async |rig| {
            let guard = rig.guard(drain_for(60)).await?;
            let live = fenced_releases(rig, &["live"], &[]).await?.remove(0);
            let (launch, gate) = (guard.prepare_sidecar().await?, Gate::default());
            let held = gate.clone();
            launch.proxy.set_rule(move |call| {
                if call.is_lease() && call.method == "POST" {
                    Fault::HoldAnswer(held.clone())
                } else {
                    Fault::None
                }
            });
            let sidecar = launch.spawn().await?;
            launch.proxy.sees(1, |call| call.is_lease() && call.code == 201).await?;
            sidecar.scale_to_zero().await?;
            sidecar.logs("asked to stop").await?;
            if answer_arrives {
                gate.open();
            }
            sidecar.exits().await?;
            assert!(!live.is_fenced().await?);
            assert_eq!(guard.lease().await?["spec"]["holderIdentity"], Value::Null);
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn one_that_never_led_claims_nothing() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(drain_for(60)).await?;
        let live = fenced_releases(rig, &["live"], &[]).await?.remove(0);
        let _leader = guard.sidecar().await?;
        let standby = guard.prepare_sidecar().await?.spawn().await?;
        standby.ready().await?;
        standby.stop().await?;
        standby.logs("stopping without the Lease").await?;
        assert!(
            standby.logged("drain").is_empty() && standby.proxy.calls(|call| !call.is_lease()).is_empty()
        );
        assert!(live.is_fenced().await?);
        Ok(())
    })
}

#[test]
fn a_fence_in_flight_cannot_land_after_the_last_listing() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(drain_for(60)).await?;
        let disk = rig.seed("disk", json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let is_fence = |call: &Call| has_finalizer(&call.body, FENCE);
        let gate = sidecar.proxy.delay(is_fence);
        disk.label(FENCE_LABEL, "true").await?;
        sidecar.proxy.sees(1, is_fence).await?;
        sidecar.stop().await?;
        sidecar.logs("drained").await?;
        gate.open();
        sidecar.proxy.sees(1, |call| is_fence(call) && call.code != 0).await?;
        assert!(!disk.is_fenced().await?);
        Ok(())
    })
}

#[test]
fn one_failing_release_is_retried_at_a_pace_and_named_at_the_end() -> Result<()> {
    // Long enough for the drain to keep back its whole time for the last listing, which a busy machine needs.
    const SECONDS: u64 = 40;
    scenario(async |rig| {
        let guard = rig.guard(drain_for(SECONDS)).await?;
        let releases = fenced_releases(rig, &["bad", "flaky", "good"], &[]).await?;
        let sidecar = guard.sidecar().await?;
        let mut flaky_failures = 0;
        sidecar.proxy.set_rule(move |call| {
            flaky_failures += u32::from(call.patches("flaky"));
            if call.patches("bad") || (call.patches("flaky") && flaky_failures <= 2) {
                Fault::Refuse(500)
            } else {
                Fault::None
            }
        });
        let before = sidecar.proxy.calls(Call::lists_releases).len();
        sidecar.stop().await?;

        let fenced = try_join_all(releases.iter().map(Release::is_fenced)).await?;
        assert_eq!(fenced, [true, false, false]);
        let listings = sidecar.proxy.calls(Call::lists_releases).len() - before;
        assert!((4..=2 * SECONDS as usize).contains(&listings), "{listings} listings in {SECONDS}s");
        let warning = guard.event("FencesLeft").await?;
        assert_eq!(warning["type"], "Warning");
        assert!(text(&warning["note"]).ends_with(&format!(": {}/bad", rig.namespace)), "{warning}");
        let repeats = guard
            .events("DrainFailed")
            .await?
            .into_iter()
            .filter(|event| event["regarding"]["name"] == "bad");
        let counts: Vec<_> = repeats.map(|event| event["series"]["count"].as_u64()).collect();
        assert!(matches!(counts[..], [Some(2..)]), "{counts:?}");
        Ok(())
    })
}

#[test]
fn a_listing_that_fails_is_never_shown_as_a_count() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(drain_for(20)).await?;
        let sidecar = guard.sidecar().await?;
        sidecar.proxy.refuse(500, Call::lists_releases);
        sidecar.stop().await?;
        assert!(text(&guard.event("FencesUnknown").await?["note"]).starts_with("could not list"));
        assert!(sidecar.logged("drained").is_empty() && guard.events("FencesLeft").await?.is_empty());
        Ok(())
    })
}

#[test]
fn when_the_last_listing_fails_it_names_the_fences_that_it_saw() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(drain_for(20)).await?;
        fenced_releases(rig, &["bad"], &[]).await?;
        let sidecar = guard.sidecar().await?;
        let mut was_tried = false;
        sidecar.proxy.set_rule(move |call| {
            was_tried |= call.patches("bad");
            let fails = call.patches("bad") || (was_tried && call.lists_releases());
            if fails { Fault::Refuse(500) } else { Fault::None }
        });
        sidecar.stop().await?;
        assert_has(
            &guard.event("FencesUnknown").await?["note"],
            &format!("last seen: {}/bad", rig.namespace),
        );
        Ok(())
    })
}

#[test]
fn calls_that_hang_do_not_keep_it_from_stopping() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(drain_for(1)).await?;
        fenced_releases(rig, &["live"], &[]).await?;
        let sidecar = guard.sidecar().await?;
        let _never = sidecar.proxy.delay(|call| !call.is_lease());
        sidecar.stop().await?;
        sidecar.logs("the drain did not finish").await.map(drop)
    })
}
