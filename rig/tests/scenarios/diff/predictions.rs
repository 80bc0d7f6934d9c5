//! `diff` and `preview -f` predict, and then Flux does it.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use futures::future::join_all;
use rig::render::render;
use rig::sidecar::Sidecar;

use super::stories::{self, Commit, Place, Story, Teller};
use super::*;
use crate::data::{crd_of, name_of, namespace_of};

#[test]
fn what_an_upgrade_destroys() -> Result<()> {
    tell(stories::UPGRADES, false)
}

#[test]
fn what_a_prune_destroys() -> Result<()> {
    tell(stories::PRUNES, false)
}

#[test]
fn a_safe_change_raises_no_alarm() -> Result<()> {
    tell(stories::SAFE, false)
}

#[test]
fn the_guard_takes_the_approval_that_diff_prints() -> Result<()> {
    tell(&[stories::UPGRADES, stories::PRUNES].concat(), true)
}

fn tell(tellers: &[Teller], is_guarded: bool) -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        rig.api.apply(&crd_of("postgresql.cnpg.io", "Cluster")).await?;
        let guard = if is_guarded { Some(running(rig, json!({})).await?) } else { None };
        let only = std::env::var("CASE").unwrap_or_default();
        let run = async |(index, (name, teller)): (usize, &Teller)| {
            let ns = rig.add_namespace(&format!("-s{index}x")).await?;
            let place =
                Place { rig, ns, root: rig.git().await?, child: rig.child_git(json!({}), &[]).await? };
            let played =
                AssertUnwindSafe(play(&place, teller(&place), guard.as_ref().map(|it| &it.1))).catch_unwind();
            played
                .await
                .unwrap_or_else(|_| Err(anyhow::anyhow!("it panicked")))
                .with_context(|| format!("{name} in {}", place.ns))
        };
        let results =
            join_all(tellers.iter().enumerate().filter(|(_, it)| it.0.contains(&only)).map(run)).await;
        let failures: Vec<String> =
            results.into_iter().filter_map(|it| Some(format!("{:#}", it.err()?))).collect();
        anyhow::ensure!(failures.is_empty(), "{} stories failed:\n{}", failures.len(), failures.join("\n\n"));
        Ok(())
    })
}

impl Place<'_> {
    /// Each repository also holds a ConfigMap, as one with no output at all is unknown.
    fn with_settings(&self, name: &str, objects: &[Value]) -> Vec<Value> {
        [objects, &[object("v1", "ConfigMap", &self.ns, name)]].concat()
    }

    fn has_the_child(&self, commit: &Commit) -> bool {
        commit.root.iter().any(|it| path_of(it) == path_of(&self.child.kustomization))
    }

    async fn rendered(&self, commit: &Commit, root: &Value) -> Result<String> {
        let mut all = render(&object("", "", "flux-system", "bootstrap"), std::slice::from_ref(root)).await?;
        all.extend(render(root, &self.with_settings("root", &commit.root)).await?);
        if self.has_the_child(commit) {
            all.extend(render(&self.child.kustomization, &self.with_settings("child", &commit.child)).await?);
        }
        yaml(&all)
    }

    /// The child goes last, so that it loses any race. `is_first`: each must end Ready.
    async fn merge(&self, commit: &Commit, is_first: bool) -> Result<()> {
        let releases =
            |objects: &[Value]| Vec::from_iter(objects.iter().filter(|it| it["kind"] == KIND).cloned());
        for (git, name, objects) in
            [(&self.root, "root", &commit.root), (&self.child, "child", &commit.child)]
        {
            if name == "child" && !self.has_the_child(commit) {
                break;
            }
            // A release that is suspended from the start is never installed.
            if is_first && objects.iter().any(|it| it["spec"]["suspend"] == true) {
                let running: Vec<Value> = objects
                    .iter()
                    .map(|it| merged(it.clone(), &json!({"spec": {"suspend": null}})))
                    .collect();
                git.commit(&running).await?;
                self.rig.find(&running[0]).await?.ready().await?;
            }
            git.push(&self.with_settings(name, objects)).await?;
            for manifest in releases(objects).iter().filter(|it| it["spec"]["suspend"] != true) {
                let release = self.rig.find(manifest).await?;
                match is_first {
                    true => release.ready().await.map(drop)?,
                    // As at its next interval.
                    false => release.request_reconcile().await?,
                }
            }
        }
        Ok(())
    }
}

/// Adds each annotation that a report says to commit. False if one has to be merged beforehand.
fn follow(report: &Value, root: &mut Value, commit: &mut Commit) -> bool {
    let remedies: Vec<&Value> = entries(report, "destroys").map(|it| &it["remedy"]).collect();
    for remedy in &remedies {
        let is_it = |it: &&mut Value| {
            it["kind"] == remedy["on"]["kind"] && it["metadata"]["name"] == remedy["on"]["name"]
        };
        for object in commit.root.iter_mut().chain(&mut commit.child).chain([&mut *root]).filter(is_it) {
            *object = annotated(object, json!({text(&remedy["annotation"]): remedy["value"]}));
        }
    }
    remedies.iter().all(|it| it["purpose"] == "approve")
}

async fn play(
    place: &Place<'_>,
    Story { before, mut after, lost, kept }: Story,
    sidecar: Option<&Sidecar>,
) -> Result<()> {
    let (rig, mut root) = (place.rig, place.root.kustomization.clone());
    place.merge(&before, true).await?;
    let mut there = Vec::new();
    for object in lost.iter().chain(&kept) {
        let uid = text(&appears(rig, object).await?["metadata"]["uid"]).to_owned();
        let is_claim = object["kind"] == "PersistentVolumeClaim";
        let disk = if is_claim {
            Some(rig.write_to(namespace_of(object), name_of(object), "rows").await?)
        } else {
            None
        };
        there.push((object, uid, disk));
    }
    if let Some(sidecar) = sidecar {
        sidecar.caught_up_with(rig, |call| call.path.contains(&place.ns)).await?;
    }

    let describe = |it: &Value| format!("{} {}/{}", text(&it["kind"]), namespace_of(it), name_of(it));
    let mut expected: Vec<String> = lost.iter().map(describe).collect();
    expected.sort();
    let old = place.rendered(&before, &root).await?;
    // A renderer prints nothing of a suspended release.
    let flags = if old.contains("suspend: true") { "-o json" } else { "-o json --fail-on unknown" };
    let predict = async |after: &Commit, root: &Value, code: i32| {
        let new = place.rendered(after, root).await?;
        let offline = diff_bytes(&old, &new, flags).await?;
        let file = scratch_file("rendered.yaml", new)?;
        let live = rig.cli(&format!("preview -f '{}' --fail-on unapproved -o json", file.display())).await?;
        for output in [&offline, &live] {
            assert_eq!(
                (output.code, destroyed(&output.json()?)),
                (code, expected.clone()),
                "{}{}",
                output.stdout,
                output.stderr
            );
        }
        offline.json()
    };
    let report = predict(&after, &root, i32::from(!lost.is_empty())).await?;
    if sidecar.is_some() {
        if !follow(&report, &mut root, &mut after) {
            assert_has(&report, "keep-first");
            return Ok(());
        }
        predict(&after, &root, 0).await?;
        rig.api.apply(&root).await?;
    }

    place.merge(&after, false).await?;
    let (gone, staying) = there.split_at(lost.len());
    for (object, uid, disk) in gone {
        // The sidecar frees a CRD that an upgrade drops, and never deletes it. Helm does, if it is freed first.
        if sidecar.is_some() && object["kind"] == "CustomResourceDefinition" {
            return wait_until("it to be free or gone", async || {
                Ok(matches!(crate::data::try_deleting(rig, object).await?.code, 200 | 404))
            })
            .await;
        }
        wait_until(&format!("{} to go", describe(object)), async || {
            Ok(rig.api.uid_of(object).await?.as_ref() != Some(uid))
        })
        .await?;
        try_join_all(disk.iter().map(Disk::destroyed)).await?;
    }
    for manifest in before.root.iter().filter(|it| it["kind"] == KIND || it["kind"] == "Kustomization") {
        if after.root.iter().all(|it| path_of(it) != path_of(manifest)) {
            disappears(rig, manifest).await?;
        }
    }
    for manifest in after.root.iter().filter(|it| it["kind"] == KIND && !staying.is_empty()) {
        rig.find(manifest).await?.ready().await?;
    }
    for disk in staying.iter().flat_map(|(.., disk)| disk) {
        assert_eq!(disk.read().await?, "rows");
    }
    Ok(())
}
