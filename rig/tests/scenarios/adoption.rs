//! The manifests in deploy/, which install the guard through Flux.

use rig::api::yaml_documents;

use crate::support::*;

fn manifests(registry: &str) -> Result<Vec<Value>> {
    let read = |name: &str| std::fs::read_to_string(rig::tools::root().join("deploy").join(name));
    yaml_documents(&format!(
        "{}---\n{}",
        read("kubewarden.yaml")?,
        read("helmrelease-guard.yaml")?.replace("REGISTRY", registry)
    ))
}

#[test]
fn a_bad_merge_cannot_remove_the_guard_or_kubewarden() -> Result<()> {
    scenario(async |rig| {
        let (_running, git) = (running(rig, json!({})).await?, rig.git().await?);
        // No Flux serves them here, as they name charts on the internet.
        let here = json!({"metadata": {"namespace": rig.namespace, "labels": rig.labels()}});
        let mut objects: Vec<Value> =
            manifests("registry.invalid")?.into_iter().map(|it| merged(it, &here)).collect();
        objects.push(rig.manifest("db", json!({})));
        git.commit(&objects).await?;
        let db = rig.find(&rig.manifest("db", json!({}))).await?.installed().await?;
        db.marked(HOLDS, true).await?;
        let disk = db.write("rows").await?;
        git.refused(&[]).await?;
        git.retry().await?;
        let staying =
            try_join_all(objects.iter().filter(|it| it["kind"] == KIND).map(|it| rig.api.uid_of(it))).await?;
        assert_eq!((staying.iter().flatten().count(), disk.read().await?.as_str()), (3, "rows"));
        Ok(())
    })
}

/// Its own uninstall runs the sweep, so the sweep must not wait for that.
#[test]
fn the_sweep_lets_go_of_the_guards_own_release_at_once() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let own = fenced_releases(rig, &["guard"], &[]).await?.remove(0);
        own.patch_status(
            json!({"history": records::history(&guard.namespace, &guard.namespace, &json!(1), "digest")}),
        )
        .await?;
        own.delete().await?;
        let report = guard.prepare_sweep(&["--output=json", "--timeout=40s"]).await?.run().await?.json()?;
        assert_eq!(report["fences"][0]["result"], "unfenced", "{report}");
        assert_eq!(guard.records().await?, [Value::Null; 0]);
        Ok(())
    })
}

/// Flux writes a release's history once its install has ended, and the guard's waits for the sidecar.
#[test]
fn the_sidecar_does_not_fence_its_own_release_during_the_install() -> Result<()> {
    scenario(async |rig| {
        let (guard, mut installing) = (rig.guard(json!({})).await?, Vec::new());
        for name in [guard.namespace.as_str(), "other"] {
            let patch = json!({
                "metadata": {"labels": {flux::LABEL: flux::STOPPED}, "finalizers": [FLUX_FINALIZER]},
                "spec": {"releaseName": name, "targetNamespace": guard.namespace},
            });
            let release = rig.create(name, patch).await?;
            // Within the same second, a revision could as well be an earlier release's.
            let created: jiff::Timestamp =
                text(&release.read().await?["metadata"]["creationTimestamp"]).parse()?;
            wait_until("the next second", async || {
                Ok(jiff::Timestamp::now().as_second() > created.as_second())
            })
            .await?;
            rig.api.create(&records::seeded(&rig.namespace, &guard.namespace, name)?).await?.ok()?;
            let status = json!({"lastAttemptedGeneration": 1, "storageNamespace": rig.namespace});
            release.patch_status(status).await?;
            installing.push(release);
        }
        let sidecar = guard.sidecar().await?;
        installing[1].fenced().await?;
        sidecar.caught_up(rig).await?;
        assert!(!installing[0].is_fenced().await?);
        Ok(())
    })
}
