//! The sidecar goes on marking, at a bounded cost, when a list or a write of its own keeps failing.

use std::time::Duration;

use crate::support::*;

fn lists_claims(call: &Call) -> bool {
    call.path == "/api/v1/persistentvolumeclaims" && !call.is_watch()
}

/// The sidecar's log has the pause that it takes after each failure.
fn pauses(sidecar: &rig::sidecar::Sidecar, message: &str) -> Vec<Duration> {
    let lines = sidecar.logged(message);
    lines.iter().filter_map(|line| line["pause_ms"].as_u64()).map(Duration::from_millis).collect()
}

#[test]
fn a_list_that_fails_is_tried_less_and_less_often() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let launch = guard.prepare_sidecar().await?;
        launch.proxy.refuse(500, lists_claims);
        let sidecar = launch.spawn().await?;
        launch.proxy.sees(5, lists_claims).await?;
        let pauses = pauses(&sidecar, "a watch failed");
        assert!(pauses.len() >= 4 && pauses.is_sorted_by(|a, b| a < b), "{pauses:?}");
        launch.proxy.heal();
        rig.install("db").await?.marked(HOLDS, true).await.map(drop)
    })
}

#[test]
fn a_list_that_hangs_is_given_up_and_tried_again() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let (launch, mut is_first) = (guard.prepare_sidecar().await?, true);
        let _never = launch.proxy.delay(move |call| lists_claims(call) && std::mem::take(&mut is_first));
        let _sidecar = launch.spawn().await?;
        rig.install("db").await?.marked(HOLDS, true).await.map(drop)
    })
}

#[test]
fn a_controller_that_strips_marks_is_fought_ever_more_slowly_and_warned_of_once() -> Result<()> {
    scenario(async |rig| {
        let (guard, sidecar) = running(rig, json!({})).await?;
        let db = rig.install_with("db", annotated(&json!({}), json!({MAY_DESTROY: "unreadable"}))).await?;
        let strip = json!({"metadata": {"annotations": {HOLDS: null, MAY_DESTROY_UIDS: null}}});
        for _ in 0..8 {
            db.marked(HOLDS, true).await?;
            db.change(strip.clone()).await?;
        }
        db.marked(HOLDS, true).await?;
        assert_eq!(guard.events("ApprovalIgnored").await?.len(), 1);
        let mut pauses = pauses(&sidecar, "something keeps undoing");
        pauses.dedup();
        assert!(pauses.len() >= 3 && pauses.is_sorted(), "{pauses:?}");
        Ok(())
    })
}

#[test]
fn a_summary_that_cannot_be_saved_holds_no_other_back() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let names: Vec<String> = (0..8).map(|index| format!("r{index}")).collect();
        try_join_all(names.iter().map(|name| rig.seed(name, json!({})))).await?;
        let (launch, mut refused) = (guard.prepare_sidecar().await?, None);
        let saves =
            |call: &Call| call.is_write() && text(&call.body["metadata"]["name"]).contains("-summaries-");
        launch.proxy.set_rule(move |call| {
            let name = &call.body["metadata"]["name"];
            match saves(call) && refused.get_or_insert(name.clone()) == name {
                true => Fault::Refuse(413),
                false => Fault::None,
            }
        });
        let _sidecar = launch.spawn().await?;
        launch.proxy.sees(1, |call| saves(call) && call.code == 201).await
    })
}
