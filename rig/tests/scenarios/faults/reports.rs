//! Commands say what really goes and stays, and approve no more than they showed.

use rig::volumes::RETAIN;

use crate::cli::limited;
use crate::prunes::*;
use crate::support::*;

/// Someone who may delete HelmReleases, and may not read Helm's revisions.
async fn without_secrets(rig: &Rig) -> Result<String> {
    let rules = json!([{"apiGroups": [GROUP], "resources": ["helmreleases"], "verbs": ["*"]}]);
    Ok(format!("--kubeconfig {}", limited(rig, "tenant", rules).await?))
}

#[test]
fn delete_does_not_approve_a_loss_that_it_cannot_see() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (db, disk) = stage.database(&rig.manifest("db", json!({}))).await?;
        let output = rig.cli(&format!("delete db --yes {}", without_secrets(rig).await?)).await?;
        assert_intact(&disk).await?;
        assert_eq!((output.code, db.annotation(DELETION_POLICY).await?), (2, Value::Null), "{output:?}");
        db.ready().await.map(drop)
    })
}

#[test]
fn delete_does_not_say_that_nothing_stayed_when_it_cannot_tell() -> Result<()> {
    scenario(async |rig| {
        let kept = annotated(&claim(&rig.namespace, "kept"), json!({"helm.sh/resource-policy": "keep"}));
        let db = rig.install_with("db", approved(&with_objects(json!([kept])))).await?;
        let disk = db.write_to("kept", ROWS).await?;
        let output = rig.cli(&format!("delete db --yes {}", without_secrets(rig).await?)).await?;
        assert!(!output.stdout.contains("Nothing stayed"), "{output:?}");
        assert!(db.get().await?.is_none(), "{output:?}");
        assert_intact(&disk).await
    })
}

#[test]
fn a_retained_volume_is_named_as_left_and_never_as_destroyed() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let data = merged(claim(&rig.namespace, "data"), &json!({"spec": {"storageClassName": RETAIN}}));
        let db = rig.install_with("db", all([stateless(), with_objects(json!([data]))])).await?;
        let disk = db.write_to("data", ROWS).await?;
        stage.caught_up().await?;

        let preview = rig.cli("preview db -o json").await?.json()?["releases"][0].take();
        let said = rig.cli("delete db --yes").await?.ok()?;
        let record = stage.record(&db).await?;
        assert_intact(&disk).await?;
        let names_it = |list: &Value| list.to_string().contains(&disk.volume);
        let told = json!({
            "preview": [listed(&preview["destroys"]), names_it(&preview["leaves"])],
            "delete": said.split_once("STAYED").is_some_and(|(_, stayed)| stayed.contains(&disk.volume)),
            "record": [items(&record["destroyed"]), names_it(&record["left"])],
        });
        assert_eq!(told, json!({"preview": [[], true], "delete": true, "record": [[], true]}));
        Ok(())
    })
}

#[test]
fn a_childs_approval_ends_when_its_parent_is_orphaned_instead() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let (child, hook) = (rig.manifest("child", json!({})), hook_job(&rig.namespace, "hook"));
        let stuck = all([stateless(), with_objects(json!([child, hook])), uninstall_timeout("2s")]);
        let parent = rig.install_with("parent", stuck).await?;
        let child = rig.find(&child).await?.installed().await?;
        let disk = child.write(ROWS).await?;
        parent.marked(BLOCKED_BY, true).await?;

        assert_has(rig.cli("delete parent --yes --timeout 1s").await?.stdout, "is still there");
        parent.uninstall_failed().await?;
        assert_eq!(child.annotation(DELETION_POLICY).await?, "uninstall");
        rig.cli("orphan parent").await?.ok()?;
        parent.kept().await?;
        stage.caught_up().await?;

        let reply = rig.api.delete(&child.path).await?;
        not_terminating(rig, &child.manifest).await?;
        assert_intact(&disk).await?;
        assert_has(reply.refused()?, "holds data");
        Ok(())
    })
}

#[test]
fn status_lists_the_standing_approvals_of_namespaces_and_kustomizations() -> Result<()> {
    scenario(async |rig| {
        let (stage, namespace) = (Stage::recommended(rig).await?, own_namespace(rig, ""));
        let objects = [approved(&namespace), rig.manifest("web", stateless())];
        stage.git.commit(&objects).await?;
        let kustomization = &stage.git.kustomization;
        rig.api.apply(&approved(kustomization)).await?;
        let approvals =
            async || anyhow::Ok(rig.cli("status -o json").await?.json()?["approvals"].take().to_string());

        assert_has(rig.cli("status").await?.ok()?, "Namespace");
        for part in ["Namespace", text(&kustomization["metadata"]["name"])] {
            assert_has(approvals().await?, part);
        }
        stage.git.commit(&[namespace, objects[1].clone()]).await?;
        rig.api.apply(kustomization).await?;
        assert_eq!(approvals().await?, "[]");
        Ok(())
    })
}

#[test]
fn a_crd_is_data_to_a_preview_only_while_it_has_objects() -> Result<()> {
    scenario(async |rig| {
        rig.install_with("operator", all([stateless(), with_objects(json!([thing_crd(rig)]))])).await?;
        let crd = format!("CustomResourceDefinition /things.{}.example.com", rig.namespace);
        let orders = thing(rig, &rig.namespace, "orders");
        apply_custom(rig, &orders).await?;
        for (list, code) in [("destroys", 1), ("removes", 0)] {
            let output = rig.cli("preview operator -o json").await?;
            assert!(listed(&output.json()?["releases"][0][list]).contains(&crd), "not in {list}: {output:?}");
            assert_eq!(output.code, code);
            rig.api.delete(&path_of(&orders)).await?;
        }
        Ok(())
    })
}

#[test]
fn the_help_says_that_data_kinds_replaces_the_list() -> Result<()> {
    let mut help = rig::process::command(rig::tools::guard_binary()?);
    let help = rig::block_on(rig::process::output(help.args(["preview", "--help"])))?.ok()?;
    let (_, about) = help.split_once("--data-kinds").context("no such flag")?;
    let about = about.split(" --").next().unwrap_or_default().to_lowercase();
    assert!(["replace", "instead", "in place of"].iter().any(|words| about.contains(words)), "{about}");
    Ok(())
}
