//! Each watch lags on its own, so a sidecar may see a credential's deletion and not what it went with.
//! Each scenario runs alone: such a sidecar would act on the others' objects too.

use rig::proxy::Proxy;

use crate::credentials::as_deployer;
use crate::prunes::*;
use crate::support::*;

/// The watch of one resource reports nothing more, until the proxy is healed.
async fn blind(proxy: &Proxy, resource: &'static str) -> Result<()> {
    let watches = move |call: &Call| call.is_watch() && call.path.ends_with(resource);
    proxy.refuse(503, watches);
    wait_until("the watch to be refused", async || {
        proxy.cut_watches_of(resource);
        Ok(!proxy.calls(|call| watches(call) && call.code == 503).is_empty())
    })
    .await
}

#[test]
fn a_watch_that_lags_costs_no_uninstall_its_credentials() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let witness = stage.witness().await?;
        let second = object("v1", "ServiceAccount", text(&witness["metadata"]["namespace"]), "second");
        rig.git().await?.commit(std::slice::from_ref(&second)).await?;
        rig.seed(
            "second",
            all([
                impersonating("second"),
                json!({"metadata": {"namespace": second["metadata"]["namespace"]}}),
            ]),
        )
        .await?;
        in_use(rig, &second, true).await?;
        let app = as_deployer(rig, "app");
        stage.git.commit(&[&credentials[..], std::slice::from_ref(&app)].concat()).await?;
        let releases = installed(rig, &[&app]).await?;
        try_join_all(credentials.iter().map(|object| in_use(rig, object, true))).await?;
        let prune = async {
            blind(&stage.sidecar.proxy, "helmreleases").await?;
            stage.git.commit(&[]).await?;
            // No sentinel release reaches a blind sidecar. The second witness is revoked after the grace of the rest.
            for witness in [&witness, &second] {
                rig.api.delete(&path_of(witness)).await?.ok()?;
                disappears(rig, witness).await?;
            }
            for object in &credentials {
                assert!(has_finalizer(&rig.api.read(&path_of(object)).await?, IN_USE));
            }
            stage.sidecar.proxy.heal();
            Ok(())
        };
        with_flux_late(&releases, prune).await?;
        stage.ends_clean(&releases, &credentials).await
    })
}

#[test]
fn a_refusal_that_the_watch_has_not_shown_keeps_the_credentials_too() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let witness = stage.witness().await?;
        let db = rig.manifest("db", impersonating("deployer"));
        stage.git.commit(&[&credentials[..], std::slice::from_ref(&db)].concat()).await?;
        installed(rig, &[&db]).await?[0].marked(HOLDS, true).await?;
        try_join_all(credentials.iter().map(|object| in_use(rig, object, true))).await?;
        blind(&stage.sidecar.proxy, "kustomizations").await?;
        stage.git.refused(&[]).await?;
        stage.outlasts_the_grace(&credentials, &witness).await
    })
}

#[test]
fn a_shard_that_lags_leaves_alone_what_another_has_marked() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (stage, credentials) = (Stage::set(rig).await?, account(&rig.namespace, "deployer"));
        let other_shard = json!({"sidecar": {"selector": format!("{},shard=other", rig.selector())}});
        let lagging =
            Stage::set_with(rig, merged(other_shard, &json!({"policy": {"enabled": false}}))).await?;
        blind(&lagging.sidecar.proxy, "helmreleases").await?;
        let app = as_deployer(rig, "app");
        stage.git.commit(&[&credentials[..], std::slice::from_ref(&app)].concat()).await?;
        let releases = installed(rig, &[&app]).await?;
        try_join_all(credentials.iter().map(|object| in_use(rig, object, true))).await?;
        held(rig, &rig.namespace, true).await?;
        let witness = stage.witness().await?;
        let prune = async {
            stage.git.commit(&[]).await?;
            stage.outlasts_the_grace(&credentials, &witness).await
        };
        with_flux_late(&releases, prune).await?;
        let writes_here = |call: &Call| call.is_write() && call.path.split('/').any(|it| it == rig.namespace);
        assert!(lagging.sidecar.proxy.calls(writes_here).is_empty());
        stage.ends_clean(&releases, &credentials).await
    })
}
