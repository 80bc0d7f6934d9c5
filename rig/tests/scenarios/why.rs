//! `why` names each cause, and the command that it prints does what it says.

use crate::support::*;

/// Runs the command for `cause`, and returns what `why` said and what the command printed.
async fn follow(rig: &Rig, release: &Release, cause: &str) -> Result<(String, String)> {
    let report = rig.cli(&format!("why {} -o json", release.name)).await?.json()?;
    let hold = items(&report["holds"])
        .iter()
        .find(|hold| hold["cause"] == cause)
        .with_context(|| format!("no {cause} in {report}"))?;
    Ok((text(&hold["detail"]).to_owned(), run(rig, text(&hold["command"])).await?))
}

#[test]
fn a_failing_hook() -> Result<()> {
    scenario(async |rig| {
        let disk = rig
            .install_with(
                "disk",
                all([failing_hook(rig, "hook"), json!({"spec": {"values": {"volume": false}}})]),
            )
            .await?;
        disk.delete().await?;
        disk.uninstall_failed().await?;
        follow(rig, &disk, "hook").await?;
        disk.uninstalled().await
    })
}

#[test]
fn an_uninstall_that_is_still_running() -> Result<()> {
    scenario(async |rig| {
        let hook = hook_job(&rig.namespace, "slow");
        let disk = rig.install_with("disk", with_objects(json!([hook]))).await?;
        disk.delete().await?;
        appears(rig, &hook).await?;
        assert_has(follow(rig, &disk, "uninstalling").await?.1, "job.batch/slow");
        complete_job(rig, &hook).await
    })
}

#[test]
fn missing_rbac() -> Result<()> {
    scenario(async |rig| {
        let (_, binding) = service_account(rig, "deployer").await?;
        let disk = rig.install_with("disk", impersonating("deployer")).await?;
        rig.api.delete(&path_of(&binding)).await?.ok()?;
        disk.delete().await?;
        disk.uninstall_failed().await?;
        let (said, rights) = follow(rig, &disk, "rbac").await?;
        assert!(
            said.contains("deployer")
                && rights.contains("selfsubjectrulesreviews")
                && !rights.contains("*.*"),
            "{rights}"
        );
        rig.api.apply(&binding).await?;
        disk.uninstalled().await
    })
}

#[test]
fn another_failure() -> Result<()> {
    scenario(async |rig| {
        let disk = rig.seed("disk", json!({})).await?;
        disk.delete().await?;
        let failed = json!({"type": "Ready", "status": "False", "reason": "UninstallFailed", "message": "disk full", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        disk.patch_status(json!({"conditions": [failed]})).await?;
        assert_has(follow(rig, &disk, "uninstall-failed").await?.0, "disk full");
        assert!(disk.annotation(REQUESTED_AT).await?.is_string());
        Ok(())
    })
}

#[test]
fn a_dead_tenant_and_then_its_record() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let _sidecar = guard.sidecar().await?;
        let tenant = Tenant::shared(rig).await?;
        let child = tenant.install(rig, "child", json!({})).await?;
        tenant.corrupt_kubeconfig(rig).await?;
        child.delete().await?;
        child.uninstall_failed().await?;
        assert_has(
            follow(rig, &child, "tenant").await?.0,
            "nothing shows that its cluster is being torn down",
        );
        child.kept().await?;
        guard.record(&child).await?;
        assert_has(rig.cli("why child").await?.ok()?, "is gone. It ended as orphaned");
        Ok(())
    })
}

#[test]
fn a_silent_flux_the_fence_a_foreign_finalizer_and_a_suspension() -> Result<()> {
    scenario(async |rig| {
        let disk =
            rig.seed("disk", json!({"metadata": {"finalizers": [FLUX_FINALIZER, SLOW, FENCE]}})).await?;
        disk.change(suspension(json!({SUSPENDED_BY: "ann", SUSPEND_REASON: "repair"}))).await?;
        let (said, status) = follow(rig, &disk, "suspended").await?;
        assert_has(said, "suspended by ann, for repair");
        assert_has(status, "suspended,fenced");
        disk.resume().await?;
        disk.delete().await?;
        assert_has(follow(rig, &disk, "flux-not-reacting").await?.0, "Flux has reported nothing");
        assert_has(follow(rig, &disk, "fence").await?.0, "Flux has not finished with it");
        assert_has(follow(rig, &disk, "foreign-finalizer").await?.0, SLOW);
        assert_eq!(disk.read().await?["metadata"]["finalizers"], json!([FLUX_FINALIZER, FENCE]));
        Ok(())
    })
}
