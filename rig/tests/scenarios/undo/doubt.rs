//! What is kept, what expires, and what never does.

use rig::volumes::RETAIN;

use super::*;

fn of_class(claim: Value, class: &str) -> Value {
    merged(claim, &json!({"spec": {"storageClassName": class}}))
}

#[test]
fn what_is_left_out_goes_as_it_would_without_undo() -> Result<()> {
    let undo = json!({"maxBytes": "2Gi", "storageClasses": ["standard", RETAIN, "by-name"], "namespaceSelector": {"matchExpressions": [{"key": "scratch", "operator": "DoesNotExist"}]}});
    with(alone(undo), async |rig, guard, sidecar| {
        let (ns, elsewhere) = (&rig.namespace, rig.add_namespace("-scratch").await?);
        run(rig, &format!("kubectl label namespace {elsewhere} scratch=yes")).await?;
        for (name, parameters) in
            [("by-name", json!({"pathPattern": "${.PVC.name}"})), ("unlisted", json!({}))]
        {
            let class = json!({"provisioner": "kubernetes.io/host-path", "parameters": parameters});
            rig.api.apply(&merged(object("storage.k8s.io/v1", "StorageClass", "", name), &class)).await?;
        }
        let opted_out = annotated(&claim(ns, "opted-out"), json!({UNDO: "off"}));
        let left_out = [
            of_class(claim(ns, "by-name"), "by-name"),
            of_class(claim(ns, "unlisted"), "unlisted"),
            claim(&elsewhere, "data"),
            opted_out,
        ];
        let mut disks = Vec::new();
        for it in &left_out {
            rig.api.create(it).await?.ok()?;
            disks.push(
                rig.write_to(text(&it["metadata"]["namespace"]), text(&it["metadata"]["name"]), "").await?,
            );
        }
        let retained = of_class(claim(ns, "retained"), RETAIN);
        let own = made(rig, &retained).await?;
        for (it, disk) in left_out.iter().zip(disks) {
            assert!(!has_finalizer(&rig.api.delete(&path_of(it)).await?.ok()?, UNDO), "{it}");
            disk.destroyed().await?;
        }
        rig.api.delete(&path_of(&retained)).await?.ok()?;
        disappears(rig, &retained).await?;
        assert!(
            rig.api.read(&volume_path(&own)).await?["metadata"]["labels"].is_null() && !own.is_lost().await?
        );

        let claims = ["a", "b", "c"].map(|name| claim(ns, name));
        let disks = try_join_all(claims.iter().map(|it| made(rig, it))).await?;
        run(rig, &format!("kubectl -n {ns} delete pvc a b c")).await?;
        assert_has(&guard.event("VolumeNotKept").await?["note"], "undo.maxBytes");
        assert_eq!(
            try_join_all(disks.iter().map(Disk::is_lost)).await?.iter().filter(|is_lost| **is_lost).count(),
            1
        );
        tokio::try_join!(
            sidecar.reports("kept_bytes", 2 << 30),
            sidecar.reports("volumes_not_kept_total", 1)
        )?;
        made(rig, &claim(ns, "d")).await?;
        assert_has(
            rig.cli("why pvc/d").await?.ok()?,
            "It cannot be brought back: it would pass undo.maxBytes",
        );
        Ok(())
    })
}

#[test]
fn a_volume_expires_unless_there_is_doubt() -> Result<()> {
    with(alone(json!({"keep": "1s"})), async |rig, _, sidecar| {
        // Until the gate opens, the sidecar cannot ask what time it is.
        let gate = sidecar.proxy.delay(|call| call.path.ends_with("/selfsubjectreviews"));
        let names = ["plain", "unlabelled", "by-hand", "shared", "early"];
        let mut disks = Vec::new();
        for name in names {
            disks.push(made(rig, &claim(&rig.namespace, name)).await?);
        }
        run(rig, &format!("kubectl -n {} delete pvc --all", rig.namespace)).await?;
        let volumes = try_join_all(disks.iter().map(|disk| kept(rig, disk))).await?;
        let [plain, unlabelled, by_hand, shared, early] = &disks[..] else { unreachable!() };
        assert_has(rig.api.delete(&volume_path(plain)).await?.refused()?, "would leak its disk");

        rig.api.patch(&volume_path(unlabelled), json!({"metadata": {"labels": {UNDO: null}}})).await?.ok()?;
        rig.api
            .patch(&volume_path(by_hand), json!({"spec": {"claimRef": {"name": "other", "uid": null}}}))
            .await?
            .ok()?;
        rig.api
            .create(&merged(claim(&rig.namespace, "other"), &json!({"spec": {"volumeName": by_hand.volume}})))
            .await?
            .ok()?;
        // As from a backup: another uid, and all else the same.
        let copy = merged(
            volumes[3].clone(),
            &json!({"metadata": {"name": "copy", "uid": null, "resourceVersion": null}}),
        );
        rig.api.create(&copy).await?.ok()?;
        // As if the sidecar's clock had been ahead when it kept this one, and were right again now.
        let note = merged(
            serde_json::from_str(text(&volumes[4]["metadata"]["annotations"][UNDO_NOTE]))?,
            &json!({"deletedAt": "2999-01-01T00:00:00Z"}),
        );
        rig.api
            .patch(&volume_path(early), annotated(&json!({}), json!({UNDO_NOTE: note.to_string()})))
            .await?
            .ok()?;
        // The watch keeps its order, so after this one the sidecar has seen all of that.
        let last = made_and_deleted(rig, &claim(&rig.namespace, "last")).await?;
        sidecar.reports("kept_bytes", 5 << 30).await?;
        gate.open();
        tokio::try_join!(plain.destroyed(), last.destroyed(), sidecar.logs("a kept volume does not expire"))?;
        let bound =
            until(rig, &volume_path(by_hand), "to lose its label", |it| it["metadata"]["labels"].is_null())
                .await?;
        assert_eq!(bound["spec"]["persistentVolumeReclaimPolicy"], "Retain");
        for (disk, name) in disks.iter().zip(names).skip(1) {
            assert_eq!(disk.read().await?, name);
        }
        let refused = rig.cli("purge --all --dry-run").await?.stderr;
        assert!(
            refused.contains("is a copy from a backup")
                && refused.contains("has the same disk as volume copy"),
            "{refused}"
        );
        rig.api.delete(&path_of(&copy)).await?.ok()?;
        shared.destroyed().await?;
        sidecar.reports("kept_bytes", 1 << 30).await
    })
}

#[test]
fn of_an_expiry_and_a_restore_only_one_lands() -> Result<()> {
    with(alone(json!({"keep": "1s"})), async |rig, _, sidecar| {
        let (gate, data) = (sidecar.proxy.delay(is_an_expiry), claim(&rig.namespace, "data"));
        let disk = made_and_deleted(rig, &data).await?;
        sidecar.proxy.sees(1, is_an_expiry).await?;
        rig.cli("restore data").await?.ok()?;
        gate.open();
        sidecar.proxy.sees(1, |call| is_an_expiry(call) && call.code == 409).await?;
        assert_restored(rig, &data, &disk, "data").await?;

        // The finalizer keeps the volume's object for the test to see.
        rig.api.patch(&volume_path(&disk), json!({"metadata": {"finalizers": [SLOW]}})).await?.ok()?;
        rig.api.delete(&path_of(&data)).await?.ok()?;
        disk.destroyed().await?;
        let refused = rig.cli("restore data").await?;
        assert_has(refused.stderr, "it is set to Delete");
        assert_eq!((refused.code, rig.api.uid_of(&data).await?), (2, None));
        Ok(())
    })
}

#[test]
fn a_claim_goes_whatever_has_become_of_its_volume() -> Result<()> {
    with(alone(json!({})), async |rig, guard, sidecar| {
        let claims = ["gone", "going", "refused"].map(|name| claim(&rig.namespace, name));
        let disks = try_join_all(claims.iter().map(|it| made(rig, it))).await?;
        try_join_all(disks[..2].iter().map(async |it| rig.api.delete(&volume_path(it)).await)).await?;
        rig.api.patch(&volume_path(&disks[0]), json!({"metadata": {"finalizers": null}})).await?.ok()?;
        sidecar.proxy.refuse(422, |call| call.is_write() && call.path.contains("/persistentvolumes/"));
        for it in &claims {
            rig.api.delete(&path_of(it)).await?.ok()?;
            disappears(rig, it).await?;
        }
        assert_eq!(guard.event("VolumeNotKept").await?["regarding"]["name"], "refused");
        Ok(())
    })
}

#[test]
fn the_sidecars_account_can_destroy_only_what_it_has_kept() -> Result<()> {
    with(alone(json!({})), async |rig, guard, _| {
        let own = rig::api::Api::connect(&guard.workload("Deployment", &[]).await?.1).await?;
        let retained = made(rig, &of_class(claim(&rig.namespace, "retained"), RETAIN)).await?;
        let deleted = made_and_deleted(rig, &claim(&rig.namespace, "deleted")).await?;
        let label = json!({"metadata": {"labels": {UNDO: rig.api.read(&volume_path(&retained)).await?["metadata"]["uid"]}}});
        let policy = |word: &str| json!({"spec": {"persistentVolumeReclaimPolicy": word}});
        for (disk, patch) in [
            (&retained, policy("Delete")),
            (&retained, label.clone()),
            (&retained, all([label, policy("Delete")])),
            (&deleted, policy("Recycle")),
        ] {
            assert_has(
                own.patch(&volume_path(disk), patch).await?.refused()?,
                "only to a volume that it has itself kept",
            );
        }
        Ok(())
    })
}

#[test]
fn another_controllers_webhook_stops_neither_a_mark_nor_undo() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let resources = ["persistentvolumeclaims", "persistentvolumes", "namespaces"];
        let _webhook = rig::policy_server::PolicyServer::stamping(&rig.api, &resources).await?;
        let (data, git) = (claim(&rig.namespace, "data"), rig.git().await?);
        git.commit(std::slice::from_ref(&data)).await?;
        let disk = rig.write_to(&rig.namespace, "data", "rows").await?;
        blocked_by(rig, &own_namespace(rig, ""), &format!("PersistentVolumeClaim {}/data", rig.namespace))
            .await?;
        assert_has(&armed(rig, &data).await?["metadata"]["annotations"], "example.com/last-write");
        git.refused(&[]).await?;

        destroy(rig, &data).await?;
        kept(rig, &disk).await?;
        assert_eq!(disk.read().await?, "rows");
        Ok(())
    })
}
