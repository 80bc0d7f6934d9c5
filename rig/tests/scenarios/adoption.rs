//! The manifests in deploy/, which install the guard through Flux.

use rig::api::yaml_documents;

use crate::support::*;

pub fn manifests(registry: &str) -> Result<Vec<Value>> {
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
        assert_eq!((staying.iter().flatten().count(), disk.read().await?.as_str()), (5, "rows"));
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
