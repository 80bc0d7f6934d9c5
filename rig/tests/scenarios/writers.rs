//! Other tools' writes, replayed with their verbs and patch shapes. The tools themselves do not run.

use rig::guard::preset;

use crate::policy::policy_alone;
use crate::support::*;

async fn annotations(release: &Release) -> Result<Value> {
    Ok(release.read().await?["metadata"]["annotations"].take())
}

#[test]
fn flux_cli_k9s_headlamp_and_capacitor_send_a_bare_merge_patch() -> Result<()> {
    scenario(async |rig| {
        let claim = json!({"policy": {"settings": {"autoClaim": [{"users": ["*@example.com"]}]}}});
        let _guard = rig.guard(merged(policy_alone(), &claim)).await?;
        let disk = rig.install("disk").await?;
        let bare = json!({"spec": {"suspend": true}});
        assert_has(disk.patch(bare.clone()).await?.refused()?, "without an owner");
        run(rig, &format!("kubectl -n {} annotate helmrelease disk {SUSPENDED_BY}=ann", rig.namespace))
            .await?;
        disk.change(bare.clone()).await?;
        disk.change(json!({"spec": {"suspend": null}})).await?;
        // The old owner authorises nothing.
        disk.patch(bare.clone()).await?.refused()?;

        let claimed = rig.api.as_user("bob@example.com").patch(&disk.path, bare).await?;
        assert_has(claimed.warnings.join(""), "autoClaim");
        assert_eq!(disk.annotation(SUSPENDED_BY).await?, "bob@example.com");
        disk.delete().await?;
        disk.uninstalled().await
    })
}

#[test]
fn flux_operator_and_weave_gitops_bring_their_own_key() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let disk = rig.install("disk").await?;
        for key in DEFAULT_OWNER_ANNOTATIONS {
            disk.change(suspension(json!({key: "ann"}))).await?;
            let resume = json!([{"op": "replace", "path": "/spec/suspend", "value": false}]);
            rig.api.send("PATCH", &disk.path, JSON_PATCH, &resume).await?.ok()?;
            assert_eq!(disk.annotation(key).await?, Value::Null);
        }
        Ok(())
    })
}

#[test]
fn a_git_applier_forces_an_apply_after_a_dry_run() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(preset("gitops")?).await?;
        let apply = async |user: &str, name: &str, patch: Value| {
            let manifest = rig.manifest(name, patch);
            let path = format!("{}?fieldManager=kustomize-controller&force=true", path_of(&manifest));
            let before =
                rig.api.get(&path_of(&manifest)).await?.map(|found| found["metadata"]["generation"].clone());
            let dry =
                rig.api.as_user(user).send("PATCH", &format!("{path}&dryRun=All"), APPLY, &manifest).await?;
            assert_eq!(
                rig.api.get(&path_of(&manifest)).await?.map(|found| found["metadata"]["generation"].clone()),
                before
            );
            let real = rig.api.as_user(user).send("PATCH", &path, APPLY, &manifest).await?;
            assert_eq!(dry.code, real.code);
            Ok::<_, anyhow::Error>(real)
        };
        let bare = json!({"spec": {"suspend": true}});
        apply("stranger", "owned", bare.clone()).await?.refused()?;
        apply("stranger", "owned", suspension(json!({SUSPENDED_BY: "git", DELETION_POLICY: "orphan"})))
            .await?
            .ok()?;
        // An apply removes the fields that its manager owned and no longer sends.
        let stripped = apply("stranger", "owned", bare.clone()).await?.ok()?;
        assert_eq!(stripped["metadata"]["annotations"][SUSPENDED_BY], "git");
        assert_eq!(stripped["metadata"]["annotations"][DELETION_POLICY], "orphan");
        assert_eq!(
            apply("stranger", "owned", json!({})).await?.ok()?["metadata"]["annotations"],
            json!({DELETION_POLICY: "orphan"})
        );

        for controller in ["kustomize-controller", "helm-controller"] {
            let user = format!("system:serviceaccount:flux-system:{controller}");
            let first = apply(&user, controller, bare.clone()).await?.ok()?;
            assert_eq!(first["metadata"]["annotations"][SUSPENDED_BY], user);
            let again = apply(&user, controller, bare.clone()).await?.ok()?;
            assert_eq!(again["metadata"]["annotations"], first["metadata"]["annotations"]);
        }
        Ok(())
    })
}

#[test]
fn kustomize_controller_takes_over_kubectls_fields_and_strips_them() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let disk = rig.create("disk", served_by(flux::STOPPED)).await?;
        run(rig, &format!("kubectl -n {} annotate helmrelease disk {SUSPENDED_BY}=ann a=b", rig.namespace))
            .await?;
        disk.change(json!({"spec": {"suspend": true}})).await?;
        let managers = disk.read().await?["metadata"]["managedFields"].take();
        let index = items(&managers)
            .iter()
            .position(|entry| text(&entry["manager"]).starts_with("kubectl"))
            .context("no kubectl")?;
        let take_over = json!([
            {"op": "replace", "path": format!("/metadata/managedFields/{index}/manager"), "value": "kustomize-controller"},
            {"op": "replace", "path": format!("/metadata/managedFields/{index}/operation"), "value": "Apply"},
        ]);
        rig.api.send("PATCH", &disk.path, JSON_PATCH, &take_over).await?.ok()?;
        let path = format!("{}?fieldManager=kustomize-controller&force=true", disk.path);
        rig.api.send("PATCH", &path, APPLY, &disk.manifest).await?.ok()?;
        let left = annotations(&disk).await?;
        assert_eq!((&left[SUSPENDED_BY], &left["a"]), (&json!("ann"), &Value::Null));
        Ok(())
    })
}

#[test]
fn velero_creates_with_finalizers_and_annotations_and_no_status() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(preset("gitops")?).await?;
        let user = "system:serviceaccount:velero:velero";
        for (name, owner, expected) in [("old", Value::Null, user), ("owned", json!("ann"), "ann")] {
            let backup = json!({
                "metadata": {"finalizers": [FLUX_FINALIZER], "annotations": {SUSPENDED_BY: owner, SUSPENDED_VIA: "ann"}},
                "spec": {"suspend": true},
            });
            let restored = Release::create(&rig.api.as_user(user), rig.manifest(name, backup)).await?;
            assert_eq!(restored.annotation(SUSPENDED_BY).await?, expected);
            assert_eq!(restored.annotation(SUSPENDED_VIA).await?, user);
            // Only a suspension that it had to claim needs a choice.
            assert_eq!(
                restored.annotation(DELETION_POLICY).await?,
                json!((expected == user).then_some("confirm"))
            );
            restored.change(json!({"metadata": {"annotations": {DELETION_POLICY: "uninstall"}}})).await?;
            restored.delete().await?;
            restored.gone().await?;
        }
        Ok(())
    })
}

#[test]
fn cozystacks_hook_and_migrations_keep_what_they_suspend() -> Result<()> {
    scenario(async |rig| {
        let (fresh, earlier, migrated) =
            tokio::try_join!(rig.install("fresh"), rig.install("earlier"), rig.install("migrated"))?;
        earlier.change(json!({"spec": {"suspend": true}})).await?;
        let _guard = rig.guard(preset("cozystack")?).await?;
        let (suspend, strip) =
            (json!({"spec": {"suspend": true}}), json!({"metadata": {"finalizers": null}}));
        let hook = rig.api.as_user("system:serviceaccount:tenant-a:kubernetes-one-cleanup");
        for child in [&fresh, &earlier] {
            hook.patch(&format!("{}?fieldManager=flux-client-side-apply", child.path), suspend.clone())
                .await?
                .ok()?;
            hook.delete(&child.path).await?.ok()?;
            assert!([200, 404].contains(&hook.patch(&child.path, strip.clone()).await?.code));
            child.kept().await?;
        }
        let migration = rig.api.as_user("system:serviceaccount:cozy-system:cozystack-migration-hook");
        migration.patch(&migrated.path, suspend).await?.ok()?;
        migration.patch(&migrated.path, strip).await?.ok()?;
        migration.delete(&migrated.path).await?.ok()?;
        migrated.kept().await
    })
}

#[test]
fn cozystacks_plunger_patches_with_a_lock_and_its_restores_put() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(preset("cozystack")?).await?;
        let (plunger, restorer) = (
            "system:serviceaccount:cozy-fluxcd:flux-plunger",
            "system:serviceaccount:cozy-backup-controller:backupstrategy-controller",
        );
        let disk = rig.install("disk").await?;
        for suspend in [true, false] {
            let whole = merged(disk.handled().await?, &json!({"spec": {"suspend": suspend}}));
            rig.api.as_user(restorer).send("PUT", &disk.path, JSON, &whole).await?.ok()?;
            assert_eq!(disk.annotation(SUSPENDED_BY).await?, json!(suspend.then_some(restorer)));
        }
        let version = disk.handled().await?["metadata"]["resourceVersion"].take();
        let locked = json!({"metadata": {"resourceVersion": version}, "spec": {"suspend": true}});
        rig.api.as_user(plunger).patch(&disk.path, locked).await?.ok()?;
        assert_eq!(disk.annotation(SUSPENDED_BY).await?, plunger);
        disk.delete().await?;
        disk.uninstalled().await
    })
}

#[test]
fn flux_uninstall_strips_finalizers_which_is_why_the_guard_goes_first() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        for (name, patch, code) in
            [("plain", json!({}), 200), ("suspended", suspension(json!({SUSPENDED_BY: "ann"})), 403)]
        {
            let release = rig.seed(name, patch).await?;
            let stripped = merged(release.read().await?, &json!({"metadata": {"finalizers": []}}));
            assert_eq!(rig.api.send("PUT", &release.path, JSON, &stripped).await?.code, code);
        }
        Ok(())
    })
}

#[test]
fn kubectl_replace_drops_finalizers_and_cannot_forge_status() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(policy_alone()).await?;
        let disk = rig.seed("disk", suspension(json!({SUSPENDED_BY: "ann"}))).await?;
        let replace = async |patch: Value| {
            let bare = json!({"metadata": {"finalizers": null, "annotations": null}});
            let manifest = merged(merged(disk.manifest.clone(), &bare), &patch);
            rig.shell(&format!("echo '{manifest}' | kubectl replace -f -")).await
        };
        assert_has(replace(json!({})).await?.stderr, "cannot lose Flux's finalizer");
        replace(json!({"metadata": {"finalizers": [FLUX_FINALIZER]}})).await?.ok()?;
        assert_eq!(disk.annotation(SUSPENDED_BY).await?, "ann");

        let trial = rig.api.send("DELETE", &disk.path, JSON, &json!({"dryRun": ["All"]})).await?;
        assert!(trial.code == 200 && disk.read().await?["metadata"]["deletionTimestamp"].is_null());
        disk.delete().await?;
        assert_has(replace(json!({})).await?.stderr, "cannot stay suspended");
        let generation = disk.read().await?["metadata"]["generation"].take();
        let forged = json!({"spec": {"suspend": false}, "status": {"observedGeneration": generation}});
        assert_has(replace(forged).await?.stderr, "has not uninstalled it yet");
        disk.label(flux::LABEL, flux::STAND_IN).await?;
        disk.uninstalled().await
    })
}

#[test]
fn a_release_that_is_too_large_for_the_policy_server_fails_closed() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let large = rig.seed("large", json!({"spec": {"values": {"blob": "x".repeat(1_100_000)}}})).await?;
        let refusal = rig.api.send("PATCH", &large.path, MERGE, &suspension(json!({}))).await?.refused()?;
        assert_has(refusal, "failed calling webhook");
        large.orphan().await?;
        large.delete().await?;
        large.change(json!({"metadata": {"finalizers": null}})).await?;
        large.kept().await
    })
}

#[test]
fn the_presets_combine_and_claim_for_the_right_accounts() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(all([preset("gitops")?, preset("cozystack")?])).await?;
        let disk = rig.create("disk", served_by(flux::STOPPED)).await?;
        for (account, expected) in [
            ("tenant-a:kubernetes-one-cleanup", json!("orphan")),
            ("tenant-a:computeplane-cluster-cleanup", json!("orphan")),
            ("tenant-a:backup-cleanup", json!(403)),
            ("apps:kubernetes-one-cleanup", json!(403)),
            ("cozy-fluxcd:flux-plunger", Value::Null),
            ("cozy-fluxcd:flux", json!("confirm")),
            ("cozy-velero:velero-server", json!("confirm")),
            ("flux-system:flux-operator", json!("confirm")),
        ] {
            let api = rig.api.as_user(&format!("system:serviceaccount:{account}"));
            let mut reply = api.patch(&format!("{}?dryRun=All", disk.path), suspension(json!({}))).await?;
            let stamped = reply.body["metadata"]["annotations"][DELETION_POLICY].take();
            assert_eq!(if reply.code == 200 { stamped } else { json!(reply.code) }, expected, "{account}");
        }
        Ok(())
    })
}
