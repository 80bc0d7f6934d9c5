//! Releases in a second real API server, which dies in every way.

use rig::guard::Guard;
use rig::sidecar::Sidecar;

use crate::support::*;

/// Deletes a parent whose pre-delete step deletes its child and waits for it with no limit.
/// Returns the child's outcome.
async fn tear_down_parent(
    rig: &Rig,
    values: Value,
    child: &Release,
    spoil: impl Future<Output = Result<()>>,
) -> Result<String> {
    let guard = rig.guard(values).await?;
    let sidecar = guard.sidecar().await?;
    let hook = hook_job(&rig.namespace, "cleanup");
    let parent = rig.install_with("cluster", all([stateless(), with_objects(json!([hook]))])).await?;
    spoil.await?;
    parent.delete().await?;
    appears(rig, &hook).await?;
    child.delete().await?;
    child.gone().await?;
    complete_job(rig, &hook).await?;
    parent.uninstalled().await?;
    sidecar.outcome(child).await
}

#[test]
fn the_parent_finishes_when_the_tenants_api_server_is_stopped() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::start(rig).await?;
        let child = tenant.install(rig, "child", always_fenced()).await?;
        assert_eq!(
            tear_down_parent(rig, short_graces(), &child, tenant.plane.apiserver.kill()).await?,
            "abandoned"
        );
        Ok(())
    })
}

#[test]
fn the_parent_finishes_when_the_tenants_etcd_is_dead() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::start(rig).await?;
        let child = tenant.install(rig, "child", json!({})).await?;
        assert_eq!(
            tear_down_parent(rig, short_graces(), &child, tenant.plane.etcd.kill()).await?,
            "abandoned"
        );
        tenant.plane.api.read("/version").await.map(drop)
    })
}

#[test]
fn the_parent_finishes_when_the_kubeconfig_is_corrupt() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::shared(rig).await?;
        let child = tenant.install(rig, "child", json!({})).await?;
        assert_eq!(
            tear_down_parent(rig, short_graces(), &child, tenant.corrupt_kubeconfig(rig)).await?,
            "abandoned"
        );
        child.kept().await
    })
}

#[test]
fn the_parent_finishes_when_the_kubeconfig_is_deleted() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::shared(rig).await?;
        let child = tenant.install(rig, "child", json!({})).await?;
        let spoil = async { rig.api.delete(&path_of(&tenant.secret)).await.map(drop) };
        assert_eq!(tear_down_parent(rig, json!({}), &child, spoil).await?, "unverified");
        Ok(())
    })
}

#[test]
fn the_parent_finishes_when_a_hook_can_never_run() -> Result<()> {
    scenario(async |rig| {
        let child = Tenant::shared(rig).await?.install(rig, "child", failing_hook(rig, "never")).await?;
        assert_eq!(tear_down_parent(rig, short_graces(), &child, async { Ok(()) }).await?, "abandoned");
        Ok(())
    })
}

#[test]
fn a_healthy_tenants_children_are_really_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let child = Tenant::shared(rig).await?.install(rig, "child", json!({})).await?;
        assert_eq!(tear_down_parent(rig, short_graces(), &child, async { Ok(()) }).await?, "uninstalled");
        child.uninstalled().await
    })
}

/// A live child that Flux cannot reach.
async fn cut_off(rig: &Rig, patch: Value) -> Result<(Tenant, Release)> {
    let tenant = Tenant::shared(rig).await?;
    let child = tenant.install(rig, "child", patch).await?;
    tenant.corrupt_kubeconfig(rig).await?;
    Ok((tenant, child))
}

/// The sidecar has looked at the evidence several times, well past the grace, and let the child be.
async fn assert_left_alone(guard: &Guard<'_>, sidecar: &Sidecar, child: &Release) -> Result<()> {
    sidecar.proxy.sees_more(4, |call| call.path.ends_with("/secrets/tenant-kubeconfig")).await?;
    assert!(has_finalizer(&child.read().await?, FLUX_FINALIZER));
    assert!(guard.records().await?.iter().all(|record| record["uid"] != child.uid));
    Ok(())
}

#[test]
fn an_outage_abandons_nothing_without_evidence_that_can_be_read() -> Result<()> {
    scenario(async |rig| {
        let (_, child) = cut_off(rig, json!({"metadata": {"finalizers": [SLOW]}})).await?;
        let guard = rig.guard(short_graces()).await?;
        let sidecar = guard.sidecar().await?;
        child.delete().await?;
        // The provider is missing, and was never seen deleting.
        assert_left_alone(&guard, &sidecar, &child).await?;
        let provider = rig.seed("cluster", json!({})).await?;
        sidecar.proxy.refuse(500, |call| call.path.ends_with("/helmreleases/cluster"));
        provider.delete().await?;
        assert_left_alone(&guard, &sidecar, &child).await?;

        sidecar.proxy.heal();
        let abandoned = child.until("to be abandoned", |child| !has_finalizer(child, FLUX_FINALIZER)).await?;
        assert_eq!(abandoned["metadata"]["finalizers"], json!([SLOW]));
        let record = guard.record(&child).await?;
        assert_has(&record["reason"], "HelmRelease cluster was deleted");
        assert_eq!((&record["outcome"], &record["remote"]), (&json!("abandoned"), &json!(true)));
        Ok(())
    })
}

#[test]
fn a_stopped_flux_abandons_nothing() -> Result<()> {
    scenario(async |rig| {
        let (_, child) = cut_off(rig, json!({})).await?;
        let served_by = text(&child.manifest["metadata"]["labels"][flux::LABEL]);
        let guard = rig.guard(short_graces()).await?;
        let sidecar = guard.sidecar().await?;
        child.label(flux::LABEL, flux::STOPPED).await?;
        rig.seed("cluster", json!({})).await?.delete().await?;
        child.delete().await?;
        child
            .until("to be probed", |child| child["metadata"]["annotations"][REQUESTED_AT].is_string())
            .await?;
        // It now waits for Flux's echo, and looks at nothing.
        wait_until("the grace to be well past", async || {
            Ok(sidecar.gauge("oldest_deletion_seconds").await? >= 5.0)
        })
        .await?;
        sidecar.caught_up(rig).await?;
        assert!(has_finalizer(&child.read().await?, FLUX_FINALIZER) && guard.records().await?.is_empty());
        child.label(flux::LABEL, served_by).await?;
        child.kept().await
    })
}

#[test]
fn an_orphan_provider_is_no_evidence_even_if_it_was_noted_first() -> Result<()> {
    scenario(async |rig| {
        let (_, child) = cut_off(rig, json!({})).await?;
        let guard = rig.guard(short_graces()).await?;
        let sidecar = guard.sidecar().await?;
        let provider = rig.seed("cluster", json!({})).await?;
        provider.delete().await?;
        child
            .until("to note its provider", |child| child["metadata"]["annotations"][PROGRESS].is_string())
            .await?;
        // The note cannot be withdrawn before the provider is gone and the sidecar has restarted.
        sidecar.proxy.refuse(500, |call| call.patches("child"));
        provider.orphan().await?;
        provider.label(flux::LABEL, flux::STAND_IN).await?;
        guard.record(&provider).await?;
        sidecar.stop().await?;
        let sidecar = guard.sidecar().await?;
        child.delete().await?;
        assert_left_alone(&guard, &sidecar, &child).await?;

        let second = rig.seed("cluster-2", json!({})).await?;
        second.orphan().await?;
        second.delete().await?;
        child.label(CLUSTER_RELEASE_LABEL, "cluster-2").await?;
        assert_left_alone(&guard, &sidecar, &child).await
    })
}

#[test]
fn a_provider_that_was_seen_deleting_counts_after_it_is_gone() -> Result<()> {
    scenario(async |rig| {
        let (_, child) = cut_off(rig, json!({})).await?;
        let guard = rig.guard(short_graces()).await?;
        let sidecar = guard.sidecar().await?;
        let provider = rig.install_with("cluster", stateless()).await?;
        provider.delete().await?;
        provider.gone().await?;
        child
            .until("to note its provider", |child| child["metadata"]["annotations"][PROGRESS].is_string())
            .await?;
        sidecar.stop().await?;
        let _successor = guard.sidecar().await?;
        child.delete().await?;
        assert_eq!(guard.record(&child).await?["outcome"], "abandoned");
        child.kept().await
    })
}

#[test]
fn a_deleting_secret_or_cluster_is_evidence() -> Result<()> {
    for source in ["Secret", "Cluster"] {
        scenario(async |rig| {
            let (tenant, child) =
                cut_off(rig, json!({"metadata": {"labels": {CLUSTER_RELEASE_LABEL: "none"}}})).await?;
            let cluster = object("cluster.x-k8s.io/v1beta2", "Cluster", &rig.namespace, "one");
            rig.api.apply(&cluster).await?;
            let label = json!({"metadata": {"labels": {"cluster.x-k8s.io/cluster-name": "one"}}});
            rig.api.patch(&path_of(&tenant.secret), label).await?.ok()?;
            let guard = rig.guard(short_graces()).await?;
            let _sidecar = guard.sidecar().await?;
            let going = path_of(if source == "Secret" { &tenant.secret } else { &cluster });
            rig.api.patch(&going, json!({"metadata": {"finalizers": [SLOW]}})).await?.ok()?;
            rig.api.delete(&going).await?.ok()?;
            child.delete().await?;
            assert_has(&guard.record(&child).await?["reason"], &format!("({source} "));
            child.gone().await
        })?;
    }
    Ok(())
}

#[test]
fn a_release_recreated_under_the_same_name_is_untouched() -> Result<()> {
    scenario(async |rig| {
        let (_, child) = cut_off(rig, json!({})).await?;
        let guard = rig.guard(short_graces()).await?;
        let sidecar = guard.sidecar().await?;
        let abandons = |call: &Call| call.patches("child") && call.body["spec"]["suspend"] == true;
        let gate = sidecar.proxy.delay(abandons);
        rig.seed("cluster", json!({})).await?.delete().await?;
        child.delete().await?;
        sidecar.proxy.sees(1, abandons).await?;
        child.change(json!({"metadata": {"finalizers": null}})).await?;
        let again = rig
            .create(
                "child",
                all([served_by(flux::STOPPED), json!({"metadata": {"finalizers": [FLUX_FINALIZER]}})]),
            )
            .await?;
        let before = again.read().await?;
        gate.open();
        sidecar.proxy.sees(1, |call| abandons(call) && call.code >= 400).await?;
        assert_eq!(again.read().await?, before);
        Ok(())
    })
}

#[test]
fn a_kubeconfig_in_a_config_map_is_evidence_too() -> Result<()> {
    scenario(async |rig| {
        let child = Tenant::shared(rig).await?.install(rig, "child", json!({})).await?;
        let unusable = json!({"metadata": {"finalizers": [SLOW]}, "data": {"provider": "none"}});
        let config_map = merged(object("v1", "ConfigMap", &rig.namespace, "tenant"), &unusable);
        rig.api.apply(&config_map).await?;
        child
            .change(json!({"spec": {"kubeConfig": {"secretRef": null, "configMapRef": {"name": "tenant"}}}}))
            .await?;
        let guard = rig.guard(short_graces()).await?;
        let _sidecar = guard.sidecar().await?;
        rig.api.delete(&path_of(&config_map)).await?.ok()?;
        child.delete().await?;
        assert_has(&guard.record(&child).await?["reason"], "(ConfigMap tenant was deleted)");
        child.kept().await
    })
}
