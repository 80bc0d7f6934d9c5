//! `preview --kustomization`: the check for a pull request.

use rig::git::Git;
use rig::process::{Output, scratch_file};

use crate::cli::assert_one_error;
use crate::prunes::{Stage, installed};
use crate::support::*;

fn yaml(objects: &[&Value]) -> String {
    objects.iter().map(|object| format!("---\n{}", yaml_serde::to_string(object).unwrap())).collect()
}

/// With no input, of its deletion.
async fn preview(rig: &Rig, git: &Git<'_>, input: Option<&[u8]>) -> Result<Output> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&git.kustomization["metadata"][field]));
    let file = input.map(|bytes| scratch_file("rendered.yaml", bytes)).transpose()?;
    let from = file.map(|file| format!("-f - <'{}'", file.display())).unwrap_or_default();
    rig.cli(&format!("preview --kustomization {namespace}/{name} -o json {from}")).await
}

/// The exit code, and each release's action.
fn verdict(output: &Output) -> Result<(i32, Value)> {
    let report = output.json()?;
    let actions =
        items(&report["releases"]).iter().map(|it| (text(&it["release"]["name"]), it["action"].clone()));
    Ok((output.code, actions.collect()))
}

#[test]
fn it_finds_prunes_changes_of_identity_and_removed_namespaces() -> Result<()> {
    scenario(async |rig| {
        let (_stage, git) = (Stage::on_defaults(rig).await?, rig.git().await?);
        let namespace = own_namespace(rig, "-data");
        let db = rig.manifest(
            "db",
            json!({"spec": {"targetNamespace": namespace["metadata"]["name"], "releaseName": "db"}}),
        );
        let web = rig.manifest("web", stateless());
        let spared = annotated(
            &rig.manifest("spared", json!({})),
            json!({"kustomize.toolkit.fluxcd.io/prune": "disabled"}),
        );
        git.commit(&[namespace.clone(), db.clone(), web.clone(), spared.clone()]).await?;
        let release = rig.find(&db).await?.installed().await?;
        installed(rig, &[&web, &spared]).await?;
        release.marked(HOLDS, true).await?;

        let renamed = merged(db.clone(), &json!({"spec": {"releaseName": "other"}}));
        let successor = merged(db.clone(), &json!({"metadata": {"name": "new"}}));
        for (objects, expected) in [
            (vec![&namespace, &db, &web, &spared], (0, json!({}))),
            (vec![&namespace, &db], (0, json!({"web": "uninstall"}))),
            (vec![&namespace, &web], (1, json!({"db": "uninstall"}))),
            (vec![&namespace, &renamed, &web], (1, json!({"db": "reinstall"}))),
            (vec![&db, &web], (1, json!({"db": "damage"}))),
            (vec![&namespace, &successor, &web], (1, json!({"db": "uninstall"}))),
        ] {
            assert_eq!(
                verdict(&preview(rig, &git, Some(yaml(&objects).as_bytes())).await?)?,
                expected,
                "{objects:?}"
            );
        }
        assert_eq!(
            verdict(&preview(rig, &git, None).await?)?,
            (1, json!({"db": "uninstall", "web": "uninstall"}))
        );

        // The approval that it prints is the one that the policy wants.
        let said = preview(rig, &git, Some(yaml(&[&namespace, &renamed]).as_bytes())).await?.json()?;
        let refusal =
            items(&said["releases"]).iter().find_map(|it| it["refusal"].as_str()).context("no refusal")?;
        let approval: Value =
            yaml_serde::from_str(refusal.split_once("approval ").context("no approval")?.1)?;
        let trial = merged(
            json!({"spec": {"releaseName": "other"}}),
            &json!({"metadata": {"annotations": approval}}),
        );
        rig.api.patch(&format!("{}?dryRun=All", release.path), trial).await?.ok()?;

        release.suspend_as("ann").await?;
        release.fenced().await?;
        let renaming = preview(rig, &git, Some(yaml(&[&namespace, &successor, &web]).as_bytes())).await?;
        assert_eq!(verdict(&renaming)?, (0, json!({"db": "keep"})));
        Ok(())
    })
}

#[test]
fn it_follows_child_kustomizations_and_respects_what_spares_them() -> Result<()> {
    scenario(async |rig| {
        let (parent, child) = (rig.git().await?, rig.git().await?);
        child.install(&rig.manifest("db", json!({}))).await?;
        parent.commit(std::slice::from_ref(&child.kustomization)).await?;
        for (spec, destroys) in [
            (json!({}), true),
            (json!({"deletionPolicy": "Orphan"}), false),
            (json!({"deletionPolicy": null, "prune": false}), false),
            (json!({"deletionPolicy": "Delete"}), true),
            (json!({"suspend": true}), false),
        ] {
            rig.api.patch(&path_of(&child.kustomization), json!({"spec": spec})).await?.ok()?;
            assert_eq!(preview(rig, &parent, None).await?.code, i32::from(destroys), "{spec}");
        }
        Ok(())
    })
}

#[test]
fn manifests_give_the_same_answer_however_they_were_saved() -> Result<()> {
    scenario(async |rig| {
        let git = rig.git_with(json!({"spec": {"targetNamespace": rig.namespace}})).await?;
        let db = git.install(&rig.manifest("db", json!({}))).await?.manifest;
        let (clean, list) = (yaml(&[&db]), json!({"apiVersion": "v1", "kind": "List", "items": [db]}));
        let homeless = yaml(&[&merged(db.clone(), &json!({"metadata": {"namespace": null}}))]);
        for input in [
            clean.replace('\n', "\r\n"),
            format!("\u{feff}{clean}"),
            format!("---\n# nothing\n---\n{clean}---\n"),
            format!("{db:#}"),
            yaml(&[&list]),
            clean.replace("  values:\n", "  values:\n    operator: =\n"),
            clean.replace("fluxcd.io/v2", "fluxcd.io/v2beta1"),
            homeless.clone(),
        ] {
            assert_eq!(
                verdict(&preview(rig, &git, Some(input.as_bytes())).await?)?,
                (0, json!({})),
                "{input}"
            );
        }
        let utf_16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(verdict(&preview(rig, &git, Some(&utf_16)).await?)?, (0, json!({})));
        rig.api
            .patch(&path_of(&git.kustomization), json!({"spec": {"targetNamespace": null}}))
            .await?
            .ok()?;
        for (input, cause) in [
            (Vec::new(), "has no objects"),
            (b"---\n# nothing\n".to_vec(), "has no objects"),
            (format!("{clean}  {}: [\"", rig::PRIVATE).into(), "is not valid YAML"),
            (b"Error: the build failed".to_vec(), "lacks an apiVersion"),
            (homeless.into(), "has no namespace"),
            (vec![b'['; 100_000], "100 levels"),
        ] {
            assert_one_error(preview(rig, &git, Some(&input)).await?, cause);
        }
        Ok(())
    })
}

#[test]
fn what_the_input_does_not_show_is_no_loss() -> Result<()> {
    scenario(async |rig| {
        let git = rig.git().await?;
        let (data, db) =
            (claim(&rig.namespace, "data"), rig.manifest("db", with_objects(json!([thing_crd(rig)]))));
        git.commit(&[data.clone(), db.clone()]).await?;
        rig.find(&db).await?.ready().await?;
        crate::prunes::apply_custom(rig, &crate::prunes::thing(rig, &rig.namespace, "orders")).await?;

        let unnamed =
            preview(rig, &git, Some(yaml(&[&claim(&rig.namespace, "${APP}"), &db]).as_bytes())).await?;
        assert_eq!((unnamed.code, &unnamed.json()?["objects"]["destroys"]), (2, &json!([])));
        assert_has(unnamed.stdout, "it is named by a variable");

        let mut rendered = rig::render::render(&git.kustomization, &[data, db]).await?;
        rendered.retain(|it| it["kind"] != "CustomResourceDefinition");
        let file = scratch_file("rendered.yaml", rig::render::yaml(&rendered)?)?;
        let whole = format!("preview -f '{}'", file.display());
        assert_has(
            rig.cli(&whole).await?.ok()?,
            "Not checked, since the input has no output of them: CustomResourceDefinition things.",
        );
        assert_eq!(rig.cli(&format!("{whole} --fail-on unknown")).await?.code, 2);
        Ok(())
    })
}

#[test]
fn an_approved_deletion_passes_where_only_unapproved_ones_fail() -> Result<()> {
    scenario(async |rig| {
        let elsewhere = json!({"metadata": {"namespace": rig.add_namespace("-other").await?}});
        let (db, everywhere) =
            (rig.install_with("db", elsewhere).await?, format!("preview -A -l {}", rig.selector()));
        let codes = async || {
            let (any, unapproved) =
                (rig.cli(&everywhere).await?, rig.cli(&format!("{everywhere} --fail-on unapproved")).await?);
            anyhow::Ok([any.code, unapproved.code])
        };
        assert_eq!(codes().await?, [1, 1]);
        db.change(approval()).await?;
        assert_eq!(codes().await?, [1, 0]);
        Ok(())
    })
}
