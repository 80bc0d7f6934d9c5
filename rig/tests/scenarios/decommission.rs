//! `delete`, and the records of what an uninstall destroyed and left.

use rig::guard::Guard;

use crate::cli::assert_one_error;
use crate::prunes::Stage;
use crate::support::*;

async fn outcomes(guard: &Guard<'_>, arguments: &str) -> Result<Vec<Value>> {
    let output =
        guard.rig.cli(&format!("outcomes -o json --guard-namespace {} {arguments}", guard.namespace)).await?;
    Ok(items(&output.json()?["records"]).to_vec())
}

#[test]
fn delete_confirms_children_first_and_says_what_stayed() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let kept = annotated(
            &object("v1", "Secret", &rig.namespace, "kept"),
            json!({"helm.sh/resource-policy": "keep"}),
        );
        let child = rig.manifest("child", json!({}));
        let parent = stage.git.install(&rig.manifest("parent", with_objects(json!([child, kept])))).await?;
        parent.marked(BLOCKED_BY, true).await?;
        let child = rig.find(&child).await?;

        let dry_run = rig.cli("delete parent --dry-run").await?;
        assert_has(&dry_run.stderr, "will bring it back");
        assert_has(dry_run.ok()?, "Destroyed: 2.");
        assert_has(rig.cli("delete parent").await?.stderr, "add --yes");
        assert_eq!(child.annotation(DELETION_POLICY).await?, Value::Null);

        let said = rig.cli("delete parent --yes").await?.ok()?;
        assert_has(
            said.split_once("STAYED").context("no report")?.1,
            &format!("Secret {}/kept", rig.namespace),
        );
        tokio::try_join!(parent.uninstalled(), child.uninstalled()).map(drop)
    })
}

#[test]
fn delete_leaves_a_successors_release_and_no_standing_approval() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let old = rig.install("db").await?;
        let volume = volume_of(&old).await?;
        let new = rig.install_with("new", json!({"spec": {"releaseName": "db"}})).await?;
        assert_one_error(rig.cli("delete db --yes").await?, "with --orphan");
        old.label("going", "yes").await?;
        assert_has(rig.cli("teardown -l going=yes --yes").await?.stderr, "so nothing was deleted");
        rig.cli("delete db --yes --orphan").await?.ok()?;
        assert_kept(&old, &volume).await?;

        // With no sidecar, this mark never comes off.
        new.change(annotated(&json!({}), json!({DELETION_POLICY: "confirm", BLOCKED_BY: "a/b"}))).await?;
        assert_one_error(rig.cli("delete new --yes").await?, "was not deleted");
        assert_eq!((new.annotation(DELETION_POLICY).await?, new.volume().await?), (json!("confirm"), volume));
        Ok(())
    })
}

#[test]
fn a_yes_covers_only_what_was_shown() -> Result<()> {
    scenario(async |rig| {
        let db = rig.install_with("db", stateless()).await?;
        let [screen, go] = ["screen", "go"].map(|name| rig::process::scratch_file(name, ""));
        let (screen, go) = (screen?, go?);
        let script = format!(
            "(until [ -s '{}' ]; do sleep 0.1; done; echo yes) | script -qefc 'helmrelease-guard -n {} delete db' '{}'",
            go.display(),
            rig.namespace,
            screen.display()
        );
        let meanwhile = async {
            wait_until("the question", async || Ok(std::fs::read_to_string(&screen)?.contains("Go ahead?")))
                .await?;
            db.change(json!({"spec": {"values": {"volume": true}}})).await?;
            db.ready().await?;
            anyhow::Ok(std::fs::write(&go, "yes")?)
        };
        assert_has(tokio::try_join!(rig.shell(&script), meanwhile)?.0.stdout, "the preview has changed");
        volume_of(&db).await?;

        run(rig, &script).await?;
        db.gone().await
    })
}

#[test]
fn an_interrupted_delete_leaves_no_standing_approval() -> Result<()> {
    scenario(async |rig| {
        // With no sidecar, it waits for this mark.
        let db = rig
            .install_with("db", annotated(&json!({}), json!({DELETION_POLICY: "confirm", BLOCKED_BY: "a/b"})))
            .await?;
        let script = format!(
            r#"helmrelease-guard -n {0} delete db --yes &
            until kubectl -n {0} get helmrelease db -o json | grep -q '/deletion-policy": "uninstall"'; do sleep 0.1; done
            kill -INT $! && wait $!"#,
            rig.namespace
        );
        assert_one_error(rig.shell(&script).await?, "interrupted");
        assert_eq!(db.annotation(DELETION_POLICY).await?, "confirm");
        Ok(())
    })
}

#[test]
fn an_uninstall_that_destroyed_left_or_was_lifted_is_on_record_under_its_own_label() -> Result<()> {
    scenario(async |rig| {
        let (guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
        let sidecar = guard.sidecar().await?;
        let manifests = [
            approved(
                &rig.manifest("db", with_objects(json!(stateful_set(&rig.namespace, "store", "Retain")))),
            ),
            rig.manifest("lifted", stateless()),
            rig.manifest("clean", stateless()),
        ];
        git.commit(&manifests).await?;
        let releases =
            try_join_all(manifests.iter().map(async |it| rig.find(it).await?.installed().await)).await?;
        appears(rig, &claim(&rig.namespace, "data-store-0")).await?;
        releases[1].suspend_as("ann").await?;
        releases[1].fenced().await?;
        sidecar.caught_up(rig).await?;
        git.commit(&[]).await?;
        for release in &releases {
            release.gone().await?;
            assert_eq!(sidecar.outcome(release).await?, "uninstalled");
        }

        let records = outcomes(&guard, "--since 1h").await?;
        let brief: Value = records
            .iter()
            .map(|it| (text(&it["release"]["name"]), json!([it["destroyed"], it["left"], it["lifted"]])))
            .collect();
        let volume = |name: &str| format!("PersistentVolumeClaim {}/{name}", rig.namespace);
        let left = format!("{}: its StatefulSet retains it", volume("data-store-0"));
        assert_eq!(brief, json!({"db": [[volume("db")], [left], null], "lifted": [null, null, true]}));
        assert!(guard.records().await?.is_empty() && outcomes(&guard, "--since 1ms").await?.is_empty());

        let why =
            async |name: &str| rig.cli(&format!("why {name} --guard-namespace {}", guard.namespace)).await;
        assert_has(why("db").await?.ok()?, &format!("Left: {left}"));
        wait_until("its Event", async || {
            Ok(why("clean").await?.ok()?.contains("is gone, and has no outcome record"))
        })
        .await?;
        assert_one_error(why("typo").await?, "has heard of one");
        Ok(())
    })
}

#[test]
fn what_a_failed_upgrade_stranded_is_a_leak() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let (sidecar, a) = (guard.sidecar().await?, object("v1", "ConfigMap", &rig.namespace, "a"));
        let db = rig.install_with("db", all([stateless(), with_objects(json!([a]))])).await?;
        fail_an_upgrade(&db).await?;
        sidecar.caught_up(rig).await?;
        db.delete().await?;
        let record = guard.record(&db).await?;
        assert_eq!(
            (&record["outcome"], &record["mayRemain"][0]),
            (&json!("leaked"), &json!(format!("ConfigMap {}/a", rig.namespace)))
        );
        rig.api.read(&path_of(&a)).await.map(drop)
    })
}

#[test]
fn a_release_whose_objects_all_went_with_its_namespace_is_no_leak() -> Result<()> {
    scenario(async |rig| {
        let (guard, git, namespace) = (rig.guard(json!({})).await?, rig.git().await?, own_namespace(rig, ""));
        let sidecar = guard.sidecar().await?;
        let (account, binding) = service_account(rig, "deployer").await?;
        let manifest = rig.manifest("db", all([impersonating("deployer"), stateless()]));
        git.commit(&[namespace.clone(), account, binding, manifest.clone()]).await?;
        let db = rig.find(&manifest).await?.installed().await?;
        // Flux looks only once the prune has taken the account.
        db.label(flux::LABEL, flux::STOPPED).await?;
        git.commit(&[]).await?;
        db.label(flux::LABEL, text(&manifest["metadata"]["labels"][flux::LABEL])).await?;
        assert_eq!(sidecar.outcome(&db).await?, "uninstalled");
        disappears(rig, &namespace).await?;
        assert!(guard.records().await?.is_empty());
        Ok(())
    })
}

#[test]
fn why_names_the_object_whose_delete_is_refused() -> Result<()> {
    scenario(async |rig| {
        let pinned = object("v1", "ConfigMap", &rig.namespace, "pinned");
        let db = rig.install_with("db", with_objects(json!([pinned]))).await?;
        forbid_deleting(rig, &pinned).await?;
        db.delete().await?;
        assert!(!condition(&db.uninstall_failed().await?, "Ready").to_string().contains("pinned"));
        let why = rig.cli("why db").await?.ok()?;
        assert_has(&why, &format!("Helm could not delete ConfigMap {}/pinned.", rig.namespace));
        assert_has(rig.shell(commands(&why)[0]).await?.stderr, "another team's rule");
        Ok(())
    })
}
