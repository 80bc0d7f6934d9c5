//! The ways in which a volume is deleted in spite of the guard. The file comes back, and Flux ends Ready on it.

use super::*;

async fn guarded_again(rig: &Rig, claim: &Value) -> Result<()> {
    let is_marked = |it: &Value| {
        text(&it["metadata"]["annotations"][PROTECTED]).starts_with(text(&it["metadata"]["uid"]))
    };
    until(rig, &path_of(claim), "to be guarded again", is_marked).await?;
    rig.api.delete(&path_of(claim)).await?.refused().map(drop)
}

/// Installs it through Git, and uninstalls it with an approval.
async fn uninstalled(rig: &Rig, git: &rig::git::Git<'_>, manifest: &Value) -> Result<(Release, Disk)> {
    let db = git.install(manifest).await?;
    let disk = db.write("rows").await?;
    armed(rig, &claim(&rig.namespace, "db")).await?;
    db.marked(HOLDS, true).await?;
    assert_has(
        rig.cli("preview db").await?.stdout,
        &format!("It can be brought back for 3d by: helmrelease-guard restore -n {} db", rig.namespace),
    );
    git.commit(&[approved(manifest)]).await?;
    git.commit(&[]).await?;
    db.gone().await?;
    kept(rig, &disk).await.map(|_| (db, disk))
}

#[test]
fn an_approved_uninstall_and_its_record() -> Result<()> {
    with(on(json!({})), async |rig, guard, _| {
        let (git, manifest, data) =
            (rig.git().await?, rig.manifest("db", json!({})), claim(&rig.namespace, "db"));
        let (db, disk) = uninstalled(rig, &git, &manifest).await?;
        let stored =
            appears(rig, &object("v1", "ConfigMap", &guard.namespace, &format!("uninstall-{}", db.uid)))
                .await?;
        let record: Value = serde_json::from_str(text(&stored["data"]["record.json"]))?;
        let applier = rig.api.read(&path_of(&git.kustomization)).await?;
        assert_eq!(
            json!([
                record["approvedVia"],
                record["kustomization"]["name"],
                record["revision"],
                record["recoverable"][0]["volume"],
                record["left"]
            ]),
            json!([
                flux::KUSTOMIZE_CONTROLLER,
                applier["metadata"]["name"],
                applier["status"]["lastAttemptedRevision"],
                disk.volume,
                null
            ])
        );
        service_account(rig, "tenant").await?;
        for (object, told) in
            [("db", "Approved by: system:serviceaccount:flux-system"), ("pvc/db", "is kept until")]
        {
            let why = format!("why {object} --as system:serviceaccount:{}:tenant", rig.namespace);
            wait_until(&why, async || Ok(rig.cli(&why).await?.stdout.contains(told))).await?;
        }

        let said = rig.cli("why db").await?.ok()?;
        assert_has(&said, "Only the API server's audit log knows who sent the DELETE");
        run(rig, commands(&said)[0]).await?;
        git.install(&manifest).await?;
        assert_restored(rig, &data, &disk, "rows").await?;
        guarded_again(rig, &data).await
    })
}

#[test]
fn a_reinstall_that_has_made_an_empty_namesake() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let (git, manifest, data) =
            (rig.git().await?, rig.manifest("db", json!({})), claim(&rig.namespace, "db"));
        let (_, disk) = uninstalled(rig, &git, &manifest).await?;
        let db = git.install(&manifest).await?;
        let empty = db.write("nothing yet").await?;
        guarded_again(rig, &data).await?;

        assert_has(rig.cli("restore db").await?.stderr, "add --yes");
        assert_has(
            rig.cli("restore db --dry-run").await?.ok()?,
            &format!("is deleted. Its volume {} is kept", empty.volume),
        );
        assert!(rig.api.read(&volume_path(&empty)).await?["metadata"]["labels"].is_null());
        for _again in 0..2 {
            assert_has(
                rig.cli("restore db --yes").await?.ok()?,
                &format!("is bound to volume {}", disk.volume),
            );
        }
        assert_restored(rig, &data, &disk, "rows").await?;
        kept(rig, &empty).await?;
        git.commit(&[rig.manifest("db", json!({"spec": {"values": {"upgraded": true}}}))]).await?;
        db.ready().await?;
        assert_eq!((empty.read().await?.as_str(), disk.read().await?.as_str()), ("nothing yet", "rows"));
        guarded_again(rig, &data).await
    })
}

#[test]
fn a_deleted_namespace() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let (git, namespace) = (rig.git().await?, own_namespace(rig, "-shop"));
        let name = text(&namespace["metadata"]["name"]);
        let (manifest, data) = (rig.manifest("db", within(&namespace)), claim(name, "db"));
        git.commit(&[namespace.clone(), manifest.clone()]).await?;
        let disk = rig.find(&manifest).await?.installed().await?.write("rows").await?;
        armed(rig, &data).await?;
        git.commit(&[approved(&namespace), approved(&manifest)]).await?;
        git.commit(&[]).await?;
        disappears(rig, &namespace).await?;

        assert_has(
            run(rig, &format!("helmrelease-guard -n {name} restore --all")).await?,
            "is reserved for claim",
        );
        assert_has(run(rig, "helmrelease-guard volumes -A").await?, &format!("reserved for {name}/db"));
        git.commit(&[namespace.clone(), manifest.clone()]).await?;
        rig.find(&manifest).await?.installed().await?;
        assert_restored(rig, &data, &disk, "rows").await?;
        guarded_again(rig, &data).await
    })
}

#[test]
fn a_scale_down_and_an_operator() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let (git, [set, account]) = (rig.git().await?, stateful_set(&rig.namespace, "db", "Retain"));
        let scaled = |replicas: u8| {
            let spec = json!({"spec": {"replicas": replicas, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}});
            [merged(set.clone(), &spec), account.clone()]
        };
        let data = claim(&rig.namespace, "data-db-0");
        git.commit(&scaled(1)).await?;
        let disk = rig.write_to(&rig.namespace, "data-db-0", "rows").await?;
        armed(rig, &data).await?;
        appears(rig, &object("v1", "Pod", &rig.namespace, "db-0")).await?;
        assert_has(rig.cli("check").await?.stdout, "0 guarded, 1 recoverable");
        git.commit(&scaled(0)).await?;
        kept(rig, &disk).await?;
        rig.cli("restore pvc/data-db-0").await?.ok()?;
        git.revert().await?;
        assert_restored(rig, &data, &disk, "rows").await?;
        guarded_again(rig, &data).await?;

        let owner = rig.api.apply(&object("v1", "ConfigMap", &rig.namespace, "cluster")).await?;
        let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "cluster", "uid": owner["metadata"]["uid"]});
        let operators = merged(
            claim(&rig.namespace, "cluster-1"),
            &json!({"metadata": {"ownerReferences": [reference]}}),
        );
        let disk = made(rig, &operators).await?;
        rig.api.as_user("operator").delete(&path_of(&operators)).await?.ok()?;
        rig.api.delete(&path_of(&owner)).await?.ok()?;
        kept(rig, &disk).await?;
        run(rig, commands(&rig.cli("why pvc/cluster-1").await?.ok()?)[0]).await?;
        assert_restored(rig, &operators, &disk, "cluster-1").await
    })
}
