//! A bad merge destroys no data, and nothing else is refused.

use std::slice::from_ref;

use crate::prunes::*;
use crate::support::*;

#[test]
fn a_prune_is_refused_alone_or_paused_and_its_advice_works() -> Result<()> {
    scenario(async |rig| {
        let (_running, git) = (recommended(rig).await?, rig.git().await?);
        let db = git.install(&rig.manifest("db", json!({}))).await?;
        let volume = volume_of(&db).await?;
        assert_eq!(db.marked(HOLDS, true).await?, "1 PersistentVolumeClaim");
        let refusal = git.refused(&[]).await?;
        assert_has(&refusal, "holds data (1 PersistentVolumeClaim)");
        let status = rig.cli("status -o json").await?.json()?;
        assert_eq!(status["refusedPrunes"][0]["object"], format!("HelmRelease/{}/db", rig.namespace));
        assert_has(rig.cli("status").await?.ok()?, "protected");
        git.install(&db.manifest).await?;

        // For a restore, with an owner; and as `flux suspend` does it.
        for pause in [suspension(json!({SUSPENDED_BY: "restore"})), json!({"spec": {"suspend": true}})] {
            rig.api.as_user("ann").patch(&db.path, pause).await?.ok()?;
            git.refused(&[]).await?;
            db.resume().await?;
            assert_eq!(git.retry().await?["reason"], "PruneFailed");
            git.install(&db.manifest).await?;
        }
        let confirmed = annotated(&db.manifest, advised(&refusal)[..1].iter().copied().collect());
        git.commit(from_ref(&confirmed)).await?;
        assert_has(rig.cli("status").await?.ok()?, " uninstall ");
        git.commit(from_ref(&db.manifest)).await?;
        git.refused(&[]).await?;
        assert_eq!(db.volume().await?, volume);
        git.commit(&[confirmed]).await?;
        git.commit(&[]).await?;
        db.uninstalled().await
    })
}

#[test]
fn a_namespace_is_refused_while_it_has_data_that_would_be_kept() -> Result<()> {
    scenario(async |rig| {
        let _stage = Stage::on_defaults(rig).await?;
        let case = async |shape: &str| {
            let (git, namespace) = (rig.git().await?, own_namespace(rig, &format!("-{shape}")));
            let name = text(&namespace["metadata"]["name"]);
            let kept = annotated(&claim(name, "kept"), json!({"helm.sh/resource-policy": "keep"}));
            let (patch, volume) = match shape {
                "set" => {
                    (all([stateless(), with_objects(json!(stateful_set(name, "db", "Retain")))]), "data-db-0")
                }
                "kept" => (all([stateless(), with_objects(json!([kept]))]), "kept"),
                _ => (json!({}), "db"),
            };
            let mut manifest = rig.manifest("db", all([within(&namespace), patch]));
            git.commit(&[namespace.clone(), manifest.clone()]).await?;
            let db = rig.find(&manifest).await?.installed().await?;
            let volume = claim(name, volume);
            let uid = appears(rig, &volume).await?["metadata"]["uid"].as_str().map(String::from);
            if shape == "orphan" {
                let orphan = merged(
                    manifest.clone(),
                    &suspension(json!({DELETION_POLICY: "orphan", SUSPENDED_BY: "git"})),
                );
                git.commit(&[namespace.clone(), orphan]).await?;
            }
            let blocker = match shape {
                "protected" => format!("{name}/db"),
                _ => format!("PersistentVolumeClaim {name}/{}", text(&volume["metadata"]["name"])),
            };
            blocked_by(rig, &namespace, &blocker).await?;

            assert_has(git.refused(&[]).await?, &format!("would destroy or uninstall {blocker}"));
            if shape != "protected" {
                db.gone().await?;
            }
            assert_eq!(git.retry().await?["reason"], "PruneFailed");
            git.commit(&[namespace.clone(), manifest.clone()]).await?;
            let db = rig.find(&manifest).await?.installed().await?;
            assert_eq!(rig.api.uid_of(&volume).await?, uid, "{shape}");

            // Either way of confirming it.
            let namespace = match shape {
                "kept" | "protected" => approved(&namespace),
                _ => {
                    manifest = approved(&manifest);
                    namespace
                }
            };
            git.commit(&[namespace.clone(), manifest.clone()]).await?;
            if !matches!(shape, "kept" | "protected") {
                blocked_by(rig, &namespace, "").await?;
            }
            git.push(&[]).await?;
            db.gone().await?;
            disappears(rig, &namespace).await
        };
        try_join_all(["protected", "set", "kept", "orphan"].map(case)).await.map(drop)
    })
}

#[test]
fn a_move_between_kustomizations_is_not_refused() -> Result<()> {
    scenario(async |rig| {
        let (stage, second) = (Stage::on_defaults(rig).await?, rig.git().await?);
        let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
        second.install(&db.manifest).await?;
        stage.git.commit(&[]).await?;
        db.ready().await?;
        assert_intact(&disk).await
    })
}

#[test]
fn an_approved_kustomization_waits_for_a_release_that_says_confirm() -> Result<()> {
    scenario(async |rig| {
        let (stage, old) = (Stage::on_defaults(rig).await?, rig.git_with(approval()).await?);
        let (db, witness) =
            (rig.manifest("db", confirm()), object("v1", "ConfigMap", &rig.namespace, "last"));
        old.commit(&[db.clone(), witness.clone()]).await?;
        let db = rig.find(&db).await?.installed().await?;
        let disk = db.write(ROWS).await?;
        db.marked(HOLDS, true).await?;
        rig.api.delete(&path_of(&old.kustomization)).await?.ok()?;
        disappears(rig, &witness).await?;
        let status = rig.cli("status -o json").await?.json()?;
        assert_eq!(
            status["refusedPrunes"][0]["kustomization"]["name"],
            old.kustomization["metadata"]["name"]
        );
        // Another Kustomization takes it over, and the old one can finish.
        stage.revert(&db.manifest, &disk).await?;
        disappears(rig, &old.kustomization).await
    })
}

#[test]
fn a_parent_is_refused_whole_until_its_children_are_settled() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let git = &stage.git;
        let holding =
            |name: &str, child: &Value| rig.manifest(name, all([stateless(), with_objects(json!([child]))]));
        let db = rig.manifest("db", json!({}));
        let middle = holding("middle", &db);
        let parent = git.install(&holding("parent", &middle)).await?;
        appears(rig, &db).await?;
        let child = rig.find(&db).await?.installed().await?;
        let volume = volume_of(&child).await?;
        assert_eq!(parent.marked(BLOCKED_BY, true).await?, format!("{}/middle", rig.namespace));

        git.commit(&[approved(&parent.manifest)]).await?;
        let refusal = git.refused(&[]).await?;
        assert_has(&refusal, "half uninstalled");
        let renamed = merged(approved(&parent.manifest), &json!({"spec": {"releaseName": "other"}}));
        assert_has(git.refused(&[renamed]).await?, "cannot be reinstalled yet");
        let refusal_of_a_person = rig.api.delete(&parent.path).await?.refused()?;
        assert_has(run(rig, commands(&refusal_of_a_person)[0]).await?, "annotate helmrelease db");
        assert_eq!((child.volume().await?, parent.leftovers().await?.len()), (volume, 3));

        git.commit(&[holding("parent", &holding("middle", &approved(&db)))]).await?;
        parent.marked(BLOCKED_BY, false).await?;
        git.commit(&[]).await?;
        tokio::try_join!(parent.uninstalled(), child.uninstalled()).map(drop)
    })
}

#[test]
fn a_parent_is_refused_while_a_namespace_of_its_chart_would_be() -> Result<()> {
    scenario(async |rig| {
        let (_stage, namespace) = (Stage::on_defaults(rig).await?, own_namespace(rig, "-owned"));
        let parent = rig
            .install_with("parent", approved(&all([stateless(), with_objects(json!([namespace]))])))
            .await?;
        let db = rig.install_with("db", within(&namespace)).await?;
        assert_eq!(parent.marked(BLOCKED_BY, true).await?, format!("Namespace {}", db.namespace));
        rig.api.delete(&parent.path).await?.refused()?;
        run(rig, commands(&rig.cli("why parent").await?.ok()?)[0]).await?;
        parent.marked(BLOCKED_BY, false).await?;
        parent.delete().await?;
        parent.uninstalled().await
    })
}

#[test]
fn an_operator_with_templated_crds_is_refused_and_stateless_releases_are_not() -> Result<()> {
    scenario(async |rig| {
        let Stage { guard, git, .. } = &Stage::on_defaults(rig).await?;
        let namespace = own_namespace(rig, "-web");
        let web = rig.manifest("web", all([stateless(), within(&namespace)]));
        let operator = rig.manifest("operator", all([stateless(), with_objects(json!([thing_crd(rig)]))]));
        git.commit(&[namespace.clone(), web.clone(), operator.clone()]).await?;
        let web = rig.find(&web).await?.installed().await?;
        let operator = rig.find(&operator).await?;
        assert_eq!(operator.marked(HOLDS, true).await?, "1 CustomResourceDefinition");

        // Flux's writes, the marks, an ordinary edit and these deletions are none of the module's business.
        operator.change(json!({"spec": {"interval": "2h", "values": {"size": 2}}})).await?;
        operator.ready().await?;
        git.commit(from_ref(&operator.manifest)).await?;
        web.gone().await?;
        assert_eq!(guard.policy_server()?.calls(&rig.api).await?, 0);
        assert_has(git.refused(&[]).await?, "holds data (1 CustomResourceDefinition)");
        rig.api.read(&path_of(&thing_crd(rig))).await?;

        git.commit(&[approved(&operator.manifest)]).await?;
        let calls = guard.policy_server()?.calls(&rig.api).await?;
        git.commit(&[]).await?;
        operator.uninstalled().await?;
        assert_eq!(guard.policy_server()?.calls(&rig.api).await?, calls);
        Ok(())
    })
}

#[test]
fn a_restore_by_velero_passes_and_stays_protected() -> Result<()> {
    scenario(async |rig| {
        let _running = recommended(rig).await?;
        let velero = rig.api.as_user("system:serviceaccount:velero:velero");
        let marks = json!({HOLDS: "1 PersistentVolumeClaim", REINSTALL: "old -> new"});
        for (name, patch) in [("running", json!({})), ("paused", json!({"spec": {"suspend": true}}))] {
            let backup =
                rig.manifest(name, all([patch, json!({"metadata": {"finalizers": [FLUX_FINALIZER]}})]));
            let restored = Release::create(&velero, annotated(&backup, marks.clone())).await?;
            restored.handled().await?;
            rig.api.delete(&restored.path).await?.refused()?;
        }
        Ok(())
    })
}

#[test]
fn fluxs_crds_are_refused_until_they_say_uninstall() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let _stage = Stage::on_defaults(rig).await?;
        let db = rig.install("db").await?;
        let disk = db.write(ROWS).await?;
        let kustomizations = HELMRELEASE_CRD.replace("helmreleases.helm", "kustomizations.kustomize");
        for crd in [&kustomizations, HELMRELEASE_CRD] {
            let refusal = rig.api.delete(crd).await?.refused()?;
            assert_intact(&disk).await?;
            run(rig, refusal.split_once("again: ").context("no command")?.1).await?;
            rig.api.delete(crd).await?.ok()?;
        }
        db.uninstalled().await
    })
}

#[test]
fn confirm_protects_with_no_sidecar_and_an_outage_loses_nothing() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({"sidecar": {"enabled": false}})).await?;
        let confirmed =
            rig.install_with("confirmed", annotated(&json!({}), json!({DELETION_POLICY: "confirm"}))).await?;
        let marked = rig
            .install_with("marked", annotated(&json!({}), json!({HOLDS: "1 PersistentVolumeClaim"})))
            .await?;
        let refusal = rig.api.delete(&confirmed.path).await?.refused()?;
        guard.policy_server()?.stop().await?;
        for release in [&confirmed, &marked] {
            rig.api.delete(&release.path).await?.refused()?;
            release.patch(json!({"spec": {"releaseName": "other"}})).await?.refused()?;
            release.change(json!({"spec": {"interval": "2h"}})).await?;
        }
        let volume = volume_of(&marked).await?;
        rig.cli("orphan marked").await?.ok()?;
        run(rig, commands(&refusal)[0]).await?;
        tokio::try_join!(marked.delete(), confirmed.delete())?;
        assert_kept(&marked, &volume).await?;
        confirmed.uninstalled().await
    })
}

#[test]
fn monitor_mode_refuses_nothing_and_with_protection_off_no_data_is_marked() -> Result<()> {
    let (monitor, off) = (json!({"policy": {"mode": "monitor"}}), json!({"protection": {"enabled": false}}));
    for (values, marks) in [(monitor, true), (off, false)] {
        scenario(async |rig| {
            let guard = rig.guard(values.clone()).await?;
            let sidecar = guard.sidecar().await?;
            let (db, namespace) = (rig.install("db").await?, own_namespace(rig, ""));
            if marks {
                blocked_by(rig, &namespace, &format!("{}/db", rig.namespace)).await?;
            } else {
                sidecar.caught_up(rig).await?;
                assert!(sidecar.proxy.calls(|call| call.patches("db")).is_empty());
            }
            for path in [&db.path, &path_of(&namespace)] {
                rig.api.send("DELETE", path, JSON, &json!({"dryRun": ["All"]})).await?.ok()?;
            }
            db.change(json!({"spec": {"releaseName": "other"}})).await
        })?;
    }
    Ok(())
}
