//! The guard destroys nothing that plain Flux would have kept, unless that was clearly meant.

use rig::guard::{Guard, preset};
use rig::tools;

use crate::namespaces::{delete_namespace, namespace};
use crate::support::*;

fn named_db() -> Value {
    json!({"spec": {"releaseName": "db"}})
}

async fn why(guard: &Guard<'_>, arguments: &str) -> Result<String> {
    guard.rig.cli(&format!("why {arguments} --guard-namespace {}", guard.namespace)).await?.ok()
}

#[test]
fn with_the_policy_alone_an_owned_suspension_that_is_pruned_is_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let (_guard, git) = (rig.guard(json!({"sidecar": {"enabled": false}})).await?, rig.git().await?);
        let db = git.install(&rig.manifest("db", json!({}))).await?;
        rig.cli("suspend db --reason repair").await?.ok()?;
        git.commit(&[]).await?;
        db.uninstalled().await
    })
}

#[test]
fn a_namesake_that_never_installed_leaves_an_orphan_alone() -> Result<()> {
    scenario(async |rig| {
        let (guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
        let sidecar = guard.sidecar().await?;
        let db = git.install(&rig.manifest("db", stateless())).await?;
        rig.cli("orphan db").await?.ok()?;
        git.commit(&[]).await?;
        db.gone().await?;

        for (suspend, fence) in [(false, json!({})), (false, always_fenced()), (true, always_fenced())] {
            let broken = rig.manifest(
                "db",
                all([stateless(), json!({"spec": {"values": {"broken": true}}}), fence.clone()]),
            );
            git.commit(std::slice::from_ref(&broken)).await?;
            let again = rig.find(&broken).await?;
            again.failed().await?;
            if suspend {
                again.suspend_as("ann").await?;
            }
            sidecar.caught_up(rig).await?;
            git.commit(&[]).await?;
            again.kept().await?;
            assert_has(&guard.record(&again).await?["cleanup"], "helm history");
        }
        let audit = rig.cli(&format!("audit --guard-namespace {}", guard.namespace)).await?;
        assert_has(audit.ok()?, "Findings: 0. Orphaned on purpose: 1.");
        Ok(())
    })
}

/// With protection on, these prunes are refused.
#[test]
fn with_protection_off_a_rename_leaves_the_release_to_its_successor() -> Result<()> {
    for (in_one_commit, policy) in [(false, Value::Null), (true, Value::Null), (true, json!("uninstall"))] {
        scenario(async |rig| {
            let (guard, git) =
                (rig.guard(json!({"protection": {"enabled": false}})).await?, rig.git().await?);
            let _sidecar = guard.sidecar().await?;
            let old = git.install(&rig.manifest("old", named_db())).await?;
            let volume = volume_of(&old).await?;
            old.change(suspension(json!({SUSPENDED_BY: "ops", DELETION_POLICY: policy}))).await?;
            old.fenced().await?;
            let new = rig.manifest("new", named_db());
            if !in_one_commit {
                git.commit(&[old.manifest.clone(), new.clone()]).await?;
                rig.find(&new).await?.ready().await?;
            }
            git.install(&new).await?;
            assert_kept(&old, &volume).await?;
            let record = guard.record(&old).await?;
            assert_eq!(record["outcome"], "orphaned");
            assert_has(&record["reason"], &format!("HelmRelease {}/new", rig.namespace));
            Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn a_rename_is_safe_while_the_sidecar_is_down_and_in_the_sweep() -> Result<()> {
    for by_sweep in [false, true] {
        scenario(async |rig| {
            let (guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
            let sidecar = guard.sidecar().await?;
            // In a listing, it comes before its successor.
            let old = git.install(&approved(&rig.manifest("former", named_db()))).await?;
            let volume = volume_of(&old).await?;
            old.suspend_as("ops").await?;
            old.fenced().await?;
            sidecar.daemon.kill().await?;
            rig.api.delete(&path_of(&guard.lease().await?)).await?;
            git.install(&rig.manifest("later", named_db())).await?;
            // Flux has tried to drop its finalizer, and gone on to its last write.
            assert!(has_finalizer(&old.handled().await?, FLUX_FINALIZER));
            assert_has(rig.cli("resume former --force").await?.stderr, "the Helm release of");
            let _next = match by_sweep {
                true => guard.prepare_sweep(&[]).await?.run().await?.ok().map(|_| None)?,
                false => Some(guard.sidecar().await?),
            };
            assert_kept(&old, &volume).await
        })?;
    }
    Ok(())
}

#[test]
fn a_release_that_helm_has_taken_over_is_not_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let (guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
        let _sidecar = guard.sidecar().await?;
        let db = git.install(&approved(&rig.manifest("db", json!({})))).await?;
        let volume = volume_of(&db).await?;
        db.suspend_as("ops").await?;
        db.fenced().await?;
        let chart = tools::fixture_chart();
        run(rig, &format!("helm upgrade db '{}' -n {} --reset-values", chart.display(), rig.namespace))
            .await?;
        git.commit(&[]).await?;
        assert_kept(&db, &volume).await?;
        assert_has(&guard.record(&db).await?["reason"], "has passed to someone else");
        Ok(())
    })
}

#[test]
fn removing_what_git_suspended_needs_a_choice() -> Result<()> {
    for (flux, keeps) in [(json!({}), true), (json!({}), false), (served_by(flux::LEGACY), true)] {
        scenario(async |rig| {
            let (guard, git) = (rig.guard(preset("gitops")?).await?, rig.git_with(flux.clone()).await?);
            let _sidecar = guard.sidecar().await?;
            let db = git.install(&rig.manifest("db", json!({}))).await?;
            let (volume, paused) = (volume_of(&db).await?, suspended(&db.manifest, true));
            git.commit(std::slice::from_ref(&paused)).await?;
            let refusal = git.refused(&[]).await?;
            assert_eq!(
                git.retry().await?["status"] == "True",
                flux != json!({}),
                "only an old Flux gives up"
            );
            let advice = advised(&refusal);
            let [uninstall, orphan] =
                [&advice[..1], &advice[1..]].map(|lines| annotated(&paused, lines.iter().copied().collect()));

            // An approval that is reverted approves nothing.
            git.commit(std::slice::from_ref(&uninstall)).await?;
            git.commit(std::slice::from_ref(&paused)).await?;
            git.refused(&[]).await?;
            assert_eq!(db.volume().await?, volume);

            git.commit(&[if keeps { orphan } else { uninstall }]).await?;
            git.commit(&[]).await?;
            if keeps { assert_kept(&db, &volume).await } else { db.uninstalled().await }
        })?;
    }
    Ok(())
}

/// A suspended release that installs into another namespace, so that deleting its own does not take the volume.
async fn suspended_elsewhere(rig: &Rig, annotations: Value) -> Result<(Release, Option<String>)> {
    let target = rig.add_namespace("-target").await?;
    let git = rig.git().await?;
    let db = git
        .install(
            &rig.manifest("db", json!({"spec": {"targetNamespace": target, "storageNamespace": target}})),
        )
        .await?;
    git.commit(&[merged(db.manifest.clone(), &suspension(annotations))]).await?;
    let volume = volume_of(&db).await?;
    Ok((db, volume))
}

#[test]
fn deleting_its_own_namespace_uninstalls_nothing_that_is_in_doubt() -> Result<()> {
    let settings = |settings: Value| json!({"policy": {"settings": settings}});
    let doubts = [
        (preset("gitops")?, json!({})),
        (settings(json!({"requireDeletionPolicy": "always"})), json!({SUSPENDED_BY: "ann"})),
        (settings(json!({"requireOwner": false})), json!({})),
    ];
    scenario(async |shared| {
        let case = async |(values, annotations): &(Value, Value), with_sidecar: bool| {
            let rig = Rig::new(shared.cluster.clone()).await?;
            let guard =
                rig.guard(merged(values.clone(), &json!({"sidecar": {"enabled": with_sidecar}}))).await?;
            let sidecar = if with_sidecar { Some(guard.sidecar().await?) } else { None };
            let (db, volume) = suspended_elsewhere(&rig, annotations.clone()).await?;
            rig.api.apply(&approved(&own_namespace(&rig, ""))).await?;
            delete_namespace(&rig, &rig.namespace).await?;
            disappears(&rig, &namespace(&rig.namespace)).await?;
            assert_kept(&db, &volume).await?;
            if sidecar.is_some() {
                assert_has(&guard.record(&db).await?["reason"], "The guard kept it");
            }
            rig.finish().await
        };
        for with_sidecar in [true, false] {
            try_join_all(doubts.iter().map(|doubt| case(doubt, with_sidecar))).await?;
        }
        Ok(())
    })
}

#[test]
fn deleting_fluxs_crd_uninstalls_nothing_that_is_in_doubt() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let ownerless = rig.install("ownerless").await?;
        ownerless.change(suspension(json!({}))).await?;
        let guard = rig.guard(preset("gitops")?).await?;
        let _sidecar = guard.sidecar().await?;
        let (db, volume) = suspended_elsewhere(rig, json!({})).await?;
        let other = volume_of(&ownerless).await?;
        db.fenced().await?;
        rig.api.patch(HELMRELEASE_CRD, approval()).await?.ok()?;
        rig.api.delete(HELMRELEASE_CRD).await?.ok()?;
        assert_kept(&db, &volume).await?;
        assert_kept(&ownerless, &other).await?;
        assert_has(&guard.record(&db).await?["reason"], "it has the deletion policy confirm");
        Ok(())
    })
}

#[test]
fn a_resume_does_not_end_an_orphan_unless_it_says_so() -> Result<()> {
    for by_git in [false, true] {
        scenario(async |rig| {
            let (guard, git) = (rig.guard(preset("gitops")?).await?, rig.git().await?);
            let _sidecar = guard.sidecar().await?;
            let db = git.install(&rig.manifest("db", stateless())).await?;
            if by_git {
                git.commit(&[suspended(&db.manifest, true)]).await?;
            }
            rig.cli("orphan db --force").await?.ok()?;
            if by_git {
                git.commit(&[suspended(&db.manifest, false)]).await?;
            } else {
                assert_has(
                    db.patch(json!({"spec": {"suspend": false}})).await?.warnings.join(""),
                    "keeps the mark",
                );
            }
            db.until("to be unfenced", |db| db["spec"]["suspend"] == false && !has_finalizer(db, FENCE))
                .await?;
            assert_has(git.refused(&[]).await?, "is marked orphan but is not suspended");
            assert_eq!(db.leftovers().await?, ["ConfigMap", "ClusterRole", "record"]);
            assert_has(why(&guard, "db").await?, "marked orphan and was resumed");

            assert_has(rig.cli("resume db --yes").await?.ok()?, "is no longer an orphan");
            git.retry().await?;
            db.uninstalled().await
        })?;
    }
    Ok(())
}

#[test]
fn no_command_advises_uninstalling_what_a_successor_uses() -> Result<()> {
    scenario(async |rig| {
        let (guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
        let _sidecar = guard.sidecar().await?;
        let old = git.install(&rig.manifest("old", all([named_db(), stateless()]))).await?;
        rig.cli("orphan old").await?.ok()?;
        git.commit(&[]).await?;
        old.gone().await?;
        guard.record(&old).await?;
        assert_has(why(&guard, "old").await?, "helm uninstall");

        git.install(&rig.manifest("new", all([named_db(), stateless()]))).await?;
        let said = why(&guard, "old").await?
            + &why(&guard, "old -o json").await?
            + &rig.cli("audit -o json").await?.ok()?;
        assert!(!said.contains("helm uninstall"), "{said}");
        assert_has(said, &format!("HelmRelease {}/new now resolves", rig.namespace));
        Ok(())
    })
}
