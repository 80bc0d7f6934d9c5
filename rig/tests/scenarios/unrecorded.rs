//! When outcome records cannot be written, nothing waits for them.

use crate::namespaces::namespace;
use crate::support::*;

/// Deleting releases that only the fence still keeps.
async fn fenced_orphan(rig: &Rig, name: &str) -> Result<Release> {
    let release = fenced_releases(rig, &[name], &[]).await?.remove(0);
    release.orphan().await?;
    release.delete().await?;
    release.label(flux::LABEL, flux::STAND_IN).await?;
    Ok(release)
}

/// The API server enforces a quota by its status, which no controller fills in here.
async fn fill_quota(rig: &Rig, namespace: &str) -> Result<Value> {
    let none = json!({"configmaps": "0"});
    let quota = merged(object("v1", "ResourceQuota", namespace, "full"), &json!({"spec": {"hard": none}}));
    rig.api.apply(&quota).await?;
    rig.api
        .patch(&format!("{}/status", path_of(&quota)), json!({"status": {"hard": none, "used": none}}))
        .await?
        .ok()?;
    let trial = format!("{}?dryRun=All", rig::api::collection("v1", "ConfigMap", namespace));
    wait_until("the quota", async || {
        Ok(rig.api.send("POST", &trial, JSON, &json!({"metadata": {"name": "probe"}})).await?.code == 403)
    })
    .await?;
    Ok(quota)
}

#[test]
fn with_a_full_quota_the_record_is_logged_counted_and_written_later() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let quota = fill_quota(rig, &guard.namespace).await?;
        let orphan = fenced_orphan(rig, "orphan").await?;
        orphan.kept().await?;
        let logged: Value =
            serde_json::from_str(text(&sidecar.logs("cannot write an outcome record").await?["record"]))?;
        sidecar.reports("record_failures_total", 1).await?;
        rig.api.delete(&path_of(&quota)).await?.ok()?;
        assert_eq!(guard.record(&orphan).await?, logged);
        Ok(())
    })
}

#[test]
fn the_sweep_lets_go_when_writing_a_record_hangs() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let orphan = fenced_orphan(rig, "orphan").await?;
        let sweep = guard.prepare_sweep(&["--timeout=30s"]).await?;
        let _never = sweep.proxy.delay(|call| call.method == "POST" && call.path.ends_with("/configmaps"));
        assert_has(sweep.run().await?.ok()?, "Its outcome record could not be written");
        orphan.kept().await
    })
}

#[test]
fn the_sweep_and_the_break_glass_work_once_the_guards_namespace_is_gone() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        destroy(rig, &namespace(&guard.namespace)).await?;
        disappears(rig, &namespace(&guard.namespace)).await?;

        let swept = fenced_orphan(rig, "swept").await?;
        let sweep =
            format!("helmrelease-guard sweep -n {} -l {} --timeout 30s", guard.namespace, rig.selector());
        assert_has(run(rig, &sweep).await?, "swept   orphaned");
        swept.kept().await?;

        let freed = fenced_orphan(rig, "freed").await?;
        let said = rig.cli("orphan freed").await?;
        assert_eq!(freed.get().await?, None, "{said:?}");
        assert_has(said.ok()?, "is gone as an orphan");
        freed.kept().await
    })
}

#[test]
fn orphan_says_what_still_holds_a_deletion() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let disk =
            rig.seed("disk", json!({"metadata": {"finalizers": [FLUX_FINALIZER, FENCE, SLOW]}})).await?;
        disk.delete().await?;
        let said =
            rig.cli(&format!("orphan disk --timeout 6s --guard-namespace {}", guard.namespace)).await?;
        assert_eq!(said.code, 1, "{said:?}");
        assert_has(&said.stdout, "Flux has reported nothing");
        assert_has(&said.stdout, SLOW);
        assert!(!disk.is_fenced().await?);
        assert_eq!(guard.record(&disk).await?["outcome"], "orphaned");
        Ok(())
    })
}
