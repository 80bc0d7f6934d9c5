//! `kubectl delete namespace`, with the real namespace controller.

use crate::prunes::{held, with_flux_late};
use crate::support::*;

/// A stateless release whose leak would show outside its namespace.
fn with_webhook() -> Value {
    json!({"spec": {"values": {"webhook": true, "volume": false}}})
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

pub async fn delete_namespace(rig: &Rig, name: &str) -> Result<()> {
    run(rig, &format!("kubectl delete namespace {name} --wait=false")).await.map(drop)
}

/// The namespace controller has been through the namespace at least once.
pub async fn reported(rig: &Rig, name: &str, part: &str) -> Result<()> {
    let conditions = async || {
        Ok::<_, anyhow::Error>(
            rig.api.read(&path_of(&namespace(name))).await?["status"]["conditions"].to_string(),
        )
    };
    wait_until(&format!("namespace {name} to report {part}"), async || Ok(conditions().await?.contains(part)))
        .await
}

/// Flux looks only after the namespace controller has tried to empty the namespace: the worst case.
async fn delete_with_flux_late(rig: &Rig, releases: &[&Release]) -> Result<()> {
    let releases: Vec<Release> = releases.iter().copied().cloned().collect();
    with_flux_late(&releases, async {
        delete_namespace(rig, &rig.namespace).await?;
        reported(rig, &rig.namespace, FLUX_FINALIZER).await
    })
    .await?;
    disappears(rig, &namespace(&rig.namespace)).await
}

#[test]
fn with_the_hold_off_cluster_scoped_objects_leak() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({"namespaceHold": {"enabled": false}})).await?;
        let _sidecar = guard.sidecar().await?;
        let plain = rig.install_with("plain", with_webhook()).await?;
        delete_with_flux_late(rig, &[&plain]).await?;
        assert_eq!(plain.leftovers().await?, ["ClusterRole", "ValidatingWebhookConfiguration"]);
        assert_eq!(guard.record(&plain).await?["outcome"], "unverified");
        Ok(())
    })
}

#[test]
fn with_the_hold_every_kind_of_release_is_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let (account, _) = service_account(rig, "deployer").await?;
        let rules = json!({"rules": [{"apiGroups": ["rbac.authorization.k8s.io", "admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["*"]}]});
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": rig.namespace},
            "subjects": [{"kind": "ServiceAccount", "name": account["metadata"]["name"], "namespace": rig.namespace}],
        });
        for (kind, body) in [("ClusterRole", rules), ("ClusterRoleBinding", binding)] {
            rig.api
                .apply(&merged(object("rbac.authorization.k8s.io/v1", kind, "", &rig.namespace), &body))
                .await?;
        }
        let shapes = [
            ("plain", json!({})),
            ("suspended", json!({})),
            ("ownerless", json!({})),
            ("impersonating", json!({"spec": {"serviceAccountName": "deployer"}})),
            ("hooked", with_objects(json!([hook_job(&rig.namespace, "hook")]))),
            ("history", json!({"spec": {"uninstall": {"keepHistory": true}}})),
            ("forgotten", always_fenced()),
        ];
        let releases =
            try_join_all(shapes.map(|(name, patch)| rig.install_with(name, all([patch, with_webhook()]))))
                .await?;
        let orphan = rig.install_with("orphan", with_webhook()).await?;
        releases[1].suspend_as("ann").await?;
        releases[2].change(suspension(json!({}))).await?;
        releases[6].patch_status(json!({"history": null})).await?;
        orphan.orphan().await?;
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        releases[6].fenced().await?;
        held(rig, &rig.namespace, true).await?;

        delete_with_flux_late(rig, &releases.iter().collect::<Vec<_>>()).await?;
        for release in &releases {
            release.uninstalled().await?;
            assert_eq!(sidecar.outcome(release).await?, "uninstalled", "{}", release.name);
        }
        assert_eq!(orphan.leftovers().await?, ["ClusterRole", "ValidatingWebhookConfiguration"]);
        let events = guard.events("HooksDisabled").await?;
        assert!(events.iter().any(|event| event["related"]["name"] == "hooked"), "{events:?}");
        Ok(())
    })
}

#[test]
fn the_hold_lasts_while_only_the_fence_remains() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let disk = rig.install_with("disk", all([with_webhook(), always_fenced()])).await?;
        disk.fenced().await?;
        held(rig, &rig.namespace, true).await?;
        disk.patch_status(json!({"history": null})).await?;
        sidecar.proxy.refuse(500, |call| call.path.ends_with("/status"));
        disk.delete().await?;
        disk.until("to be dropped by Flux", |disk| !has_finalizer(disk, FLUX_FINALIZER)).await?;
        delete_namespace(rig, &rig.namespace).await?;
        reported(rig, &rig.namespace, FENCE).await?;
        assert_eq!(disk.records().await?.len(), 1);
        sidecar.proxy.heal();
        disappears(rig, &namespace(&rig.namespace)).await?;
        disk.uninstalled().await
    })
}

#[test]
fn a_namespace_that_a_parent_release_owns() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let _sidecar = guard.sidecar().await?;
        let name = format!("{}-owned", rig.namespace);
        let owned = merged(namespace(&name), &json!({"metadata": {"labels": rig.labels()}}));
        let parent = rig.install_with("parent", all([approval(), with_objects(json!([owned]))])).await?;
        let child = rig
            .install_with("child", all([with_webhook(), json!({"metadata": {"namespace": name}})]))
            .await?;
        held(rig, &name, true).await?;
        parent.delete().await?;
        parent.uninstalled().await?;
        disappears(rig, &owned).await?;
        child.uninstalled().await
    })
}

#[test]
fn a_namespace_with_a_dead_tenant() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(short_graces()).await?;
        let _sidecar = guard.sidecar().await?;
        let tenant = Tenant::start(rig).await?;
        let (child, local) = tokio::try_join!(
            tenant.install(rig, "child", json!({})),
            rig.install_with("local", with_webhook())
        )?;
        held(rig, &rig.namespace, true).await?;
        tenant.plane.apiserver.kill().await?;
        delete_namespace(rig, &rig.namespace).await?;
        disappears(rig, &namespace(&rig.namespace)).await?;
        assert_has(&guard.record(&child).await?["reason"], "(Namespace ");
        local.uninstalled().await
    })
}

async fn held_from_elsewhere(rig: &Rig, home: &str) -> Result<()> {
    let spec = json!({"targetNamespace": rig.namespace, "storageNamespace": rig.namespace});
    let disk = rig
        .install_with("disk", all([with_webhook(), json!({"metadata": {"namespace": home}, "spec": spec})]))
        .await?;
    with_flux_late(std::slice::from_ref(&disk), async {
        disk.delete().await?;
        delete_namespace(rig, &rig.namespace).await?;
        reported(rig, &rig.namespace, "kept until Flux has uninstalled").await
    })
    .await?;
    disappears(rig, &namespace(&rig.namespace)).await?;
    disk.uninstalled().await
}

#[test]
fn a_deleting_release_anywhere_holds_the_namespace_of_its_revisions_and_no_other() -> Result<()> {
    scenario(async |rig| {
        let (home, victim) = (rig.add_namespace("-home").await?, rig.add_namespace("-victim").await?);
        let liar = rig
            .seed("liar", json!({"metadata": {"namespace": home}, "spec": {"storageNamespace": victim}}))
            .await?;
        liar.patch_status(json!({"storageNamespace": victim})).await?;
        liar.delete().await?;
        let guard = rig.guard(json!({})).await?;
        let _sidecar = guard.sidecar().await?;
        delete_namespace(rig, &victim).await?;
        held_from_elsewhere(rig, &home).await?;
        disappears(rig, &namespace(&victim)).await
    })
}

#[test]
fn with_no_sidecar_the_hold_reads_the_releases_themselves() -> Result<()> {
    scenario(async |rig| {
        let home = rig.add_namespace("-home").await?;
        let _guard = rig
            .guard(json!({"sidecar": {"enabled": false}, "namespaceHold": {"enabled": true, "releaseNamespaces": [home]}}))
            .await?;
        held_from_elsewhere(rig, &home).await
    })
}

/// Alone, since another scenario's sidecar would take the label off.
#[test]
fn while_no_sidecar_runs_a_held_namespace_waits_and_says_how_to_free_it() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(json!({})).await?;
        let (sidecar, disk) = (guard.sidecar().await?, rig.install_with("disk", with_webhook()).await?);
        held(rig, &rig.namespace, true).await?;
        rig.api.apply(&object("v1", "Secret", &rig.namespace, "other")).await?;
        sidecar.daemon.kill().await?;
        delete_namespace(rig, &rig.namespace).await?;
        disk.uninstalled().await?;
        let free = format!("kubectl label namespace {} {HELD_LABEL}-", rig.namespace);
        reported(rig, &rig.namespace, &free).await?;
        run(rig, &free).await?;
        disappears(rig, &namespace(&rig.namespace)).await
    })
}

#[test]
fn other_deletes_are_unaffected_and_the_hold_survives_a_restart() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let disk = rig.seed("disk", json!({})).await?;
        held(rig, &rig.namespace, true).await?;
        let empty = rig.add_namespace("-empty").await?;
        let secrets = [&rig.namespace, &rig.namespace, &empty].into_iter().zip(["bulk", "named", "other"]);
        for (namespace, name) in secrets {
            let labels = json!({"metadata": {"labels": {"name": name}}});
            rig.api.apply(&merged(object("v1", "Secret", namespace, name), &labels)).await?;
        }
        let in_bulk = rig::api::collection("v1", "Secret", &rig.namespace);
        rig.api.delete(&format!("{in_bulk}?labelSelector=name%3Dbulk")).await?.ok()?;
        tokio::try_join!(delete_namespace(rig, &empty), delete_namespace(rig, &rig.namespace))?;
        disappears(rig, &namespace(&empty)).await?;
        reported(rig, &rig.namespace, "kept until").await?;
        rig.api.delete(&format!("{in_bulk}/named")).await?.ok()?;
        let why = rig.cli("why disk").await?.ok()?;
        assert_has(run(rig, commands(&why).last().context("no command")?).await?, "kept until");

        // From the first moment that the API server answers, as the namespace controller might.
        let restart = async {
            rig.cluster.plane.apiserver.kill().await?;
            rig.cluster.plane.apiserver.start()?;
            wait_until("a refusal after the restart", async || {
                let reply = rig.api.delete(&in_bulk).await?;
                assert!(reply.code >= 400, "the hold lapsed");
                Ok(reply.message().contains("kept until"))
            })
            .await
        };
        sidecar.proxy.across_a_restart(restart).await?;
        assert_eq!(disk.records().await?.len(), 1);
        disk.label(flux::LABEL, flux::STAND_IN).await?;
        disappears(rig, &namespace(&rig.namespace)).await
    })
}

#[test]
fn a_teardown_first_namespace_is_refused_with_a_command_that_runs_the_hooks() -> Result<()> {
    teardown_first(true).and_then(|()| teardown_first(false))
}

fn teardown_first(with_sidecar: bool) -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let values = json!({"sidecar": {"enabled": with_sidecar}});
        let guard = rig.guard(values).await?;
        let _sidecar = if with_sidecar { Some(guard.sidecar().await?) } else { None };
        let witness = as_hook(object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "",
            &format!("{}.hook-ran", rig.namespace),
        ));
        let disk = rig.install_with("disk", all([stateless(), with_objects(json!([witness]))])).await?;
        held(rig, &rig.namespace, with_sidecar).await?;
        run(
            rig,
            &format!("kubectl label namespace {} helmrelease-guard.io/teardown-first=true", rig.namespace),
        )
        .await?;
        let refusal = rig.api.delete(&path_of(&namespace(&rig.namespace))).await?.refused()?;
        assert!(rig.api.get(&path_of(&witness)).await?.is_none());
        run(rig, &format!("{} --yes", refusal.split_once("Run: ").context("no command")?.1)).await?;
        rig.api.read(&path_of(&witness)).await?;
        disappears(rig, &namespace(&rig.namespace)).await?;
        disk.uninstalled().await
    })
}

#[test]
fn hooks_are_disabled_once_the_target_namespace_is_wholly_gone() -> Result<()> {
    scenario(async |rig| {
        let target = rig.add_namespace("-target").await?;
        let elsewhere = json!({"spec": {"targetNamespace": target}});
        let disk = rig
            .install_with(
                "disk",
                all([elsewhere, stateless(), with_objects(json!([hook_job(&target, "hook")]))]),
            )
            .await?;
        delete_namespace(rig, &target).await?;
        disappears(rig, &namespace(&target)).await?;
        let guard = rig.guard(json!({})).await?;
        let _sidecar = guard.sidecar().await?;
        disk.delete().await?;
        disk.uninstalled().await
    })
}
