//! No command says "protected" or "would refuse" of what admission would let go.

use super::check_says;
use crate::support::*;

async fn assert_none_claims_a_refusal(rig: &Rig, cause: &str) -> Result<()> {
    for command in ["status", "preview db", "why db", "delete db --dry-run"] {
        let said = rig.cli(command).await?;
        let said = said.stdout + &said.stderr;
        assert!(!said.contains("protected") && !said.contains("would refuse"), "{command}: {said}");
        assert_has(said, cause);
    }
    let status = rig.cli("status -o json").await?.json()?["releases"][0].take();
    let preview = rig.cli("preview db -o json").await?.json()?["releases"][0].take();
    assert_eq!(json!([status["protected"], preview["refusal"]]), json!([false, null]));
    for report in [status, preview] {
        assert_has(&report["unenforced"], cause);
    }
    Ok(())
}

#[test]
fn with_no_guard() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        rig.install_with("db", confirm()).await?;
        assert_none_claims_a_refusal(rig, "the guard is not installed").await
    })
}

#[test]
fn in_a_namespace_that_is_left_out() -> Result<()> {
    scenario(async |rig| {
        let elsewhere = json!({"policy": {"namespaceSelector": {"matchLabels": {"guarded": "yes"}}}});
        let (_running, _db) = (running(rig, elsewhere).await?, rig.install_with("db", confirm()).await?);
        let cause = format!("leaves out namespace {}", rig.namespace);
        check_says(rig, 1, &cause).await?;
        assert_none_claims_a_refusal(rig, &cause).await
    })
}

#[test]
fn for_a_release_that_is_left_out() -> Result<()> {
    scenario(async |rig| {
        let others = json!({"policy": {"objectSelector": {"matchLabels": {"guarded": "yes"}}}});
        let _running = running(rig, others).await?;
        rig.install_with("db", all([confirm(), stateless()])).await?;
        assert_none_claims_a_refusal(rig, "leaves out objects with its labels").await
    })
}

#[test]
fn in_monitor_mode() -> Result<()> {
    scenario(async |rig| {
        let db = rig.install("db").await?;
        let (_guard, sidecar) = running(rig, json!({"policy": {"mode": "monitor"}})).await?;
        db.marked(HOLDS, true).await?;
        assert_has(check_says(rig, 1, "Enforcement: monitoring").await?, "Set policy.mode to protect");
        assert_none_claims_a_refusal(rig, "only warns").await?;
        wait_until("its start", async || Ok(sidecar.probe("/startupz").await? == 200)).await?;
        wait_until("the claim's mark", async || {
            Ok(rig.cli("why pvc/db").await?.stdout.contains("may be deleted all the same"))
        })
        .await
    })
}

#[test]
fn for_a_release_that_no_sidecar_marks() -> Result<()> {
    scenario(async |rig| {
        let _running =
            running(rig, json!({"sidecar": {"selector": format!("{},shard=a", rig.selector())}})).await?;
        rig.install("db").await?;
        for command in ["preview db", "why db"] {
            let said = rig.cli(command).await?.stdout;
            assert!(
                said.contains("the sidecar has not marked it") && !said.contains("would refuse"),
                "{said}"
            );
        }
        Ok(())
    })
}

#[test]
fn without_kubewarden_only_for_what_the_api_server_refuses() -> Result<()> {
    scenario(async |rig| {
        let _running = running(rig, no_policy(json!({}))).await?;
        rig.install("db").await?.marked(HOLDS, true).await?;
        rig.seed("paused", suspension(json!({}))).await?;
        assert_has(rig.cli("preview db").await?.stdout, "The guard would refuse: it holds data");
        assert_has(
            rig.cli("preview paused").await?.stdout,
            "DO NOT COUNT ON A REFUSAL: policy.enabled is false",
        );
        check_says(rig, 0, "Enforcement: enforced").await.map(drop)
    })
}
