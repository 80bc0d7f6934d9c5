//! `volumes`, `restore` and `purge`, the alerts, and the end of undo.

use rig::process::scratch_file;
use rig::proxy::Proxy;
use rig::tools::block_after;

use super::*;
use crate::alerts::Prometheus;

#[test]
fn two_volumes_of_one_name_an_expanded_one_and_a_claim_that_waits_for_one() -> Result<()> {
    with(alone(json!({})), async |rig, _, _| {
        let (ns, data) = (&rig.namespace, claim(&rig.namespace, "data"));
        let first = made_and_deleted(rig, &data).await?.write("first")?;
        let second = made(rig, &data).await?;
        run(rig, "kubectl patch storageclass standard -p '{\"allowVolumeExpansion\": true}'").await?;
        rig.api
            .patch(&path_of(&data), json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}))
            .await?
            .ok()?;
        // The resizer's part.
        rig.api
            .patch(&volume_path(&second), json!({"spec": {"capacity": {"storage": "2Gi"}}}))
            .await?
            .ok()?;
        rig.api.delete(&path_of(&data)).await?.ok()?;
        kept(rig, &second).await?;
        let listed = rig.cli("volumes -o json").await?.json()?;
        let rows: Value = items(&listed["volumes"])
            .iter()
            .map(|it| json!([it["volume"], it["size"], it["state"], it["expiresAt"].is_string()]))
            .collect();
        assert_eq!(rows, json!([[first.volume, "1Gi", "kept", true], [second.volume, "2Gi", "kept", true]]));
        for command in ["restore data", "restore --all", "purge data --yes"] {
            let said = rig.cli(command).await?;
            assert!(said.code == 2 && said.stderr.contains("Pick one with --volume"), "{said:?}");
        }
        rig.cli(&format!("restore data --volume {}", second.volume)).await?.ok()?;
        assert_restored(rig, &data, &second, "data").await?;
        assert_has(rig.cli("restore data --yes").await?.stderr, "asks for 2Gi, and the volume has 1Gi");
        assert!(rig.api.read(&volume_path(&second)).await?["metadata"]["labels"].is_null());

        let pending = merged(claim(ns, "old"), &json!({"spec": {"volumeName": first.volume}}));
        rig.api.create(&pending).await?.ok()?;
        assert_has(rig.cli("check").await?.stdout, "so it stays Pending");
        run(rig, commands(&rig.cli("why pvc/old").await?.ok()?)[0]).await?;
        assert_restored(rig, &pending, &first, "first").await
    })
}

#[test]
fn the_manual_brings_a_claim_back() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let data = claim(&rig.namespace, "data");
        let disk = made_and_deleted(rig, &data).await?;
        let recipe = block_after("docs/deleted.md", "## I deleted it")?.replace("apps", &rig.namespace);
        run(rig, &format!("set -e\n{recipe}")).await?;
        assert_restored(rig, &data, &disk, "data").await
    })
}

#[test]
fn the_manual_moves_a_volume_and_purge_frees_the_rest() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let (ns, team) = (&rig.namespace, rig.add_namespace("-b").await?);
        let labels =
            json!({"metadata": {"labels": {"app": "db", "kustomize.toolkit.fluxcd.io/name": "gone"}}});
        let disk = made(rig, &merged(claim(ns, "data"), &labels)).await?;
        let recipe =
            block_after("docs/undo.md", "## Move a volume")?.replace("apps", ns).replace("team-b", &team);
        run(rig, &format!("set -e\n{recipe}")).await?;
        assert_restored(rig, &claim(&team, "data"), &disk, "data").await?;
        assert_eq!(
            rig.api.read(&path_of(&claim(&team, "data"))).await?["metadata"]["labels"],
            json!({"app": "db"})
        );

        let (reserved, plain) =
            (made_and_deleted(rig, &claim(ns, "a")).await?, made_and_deleted(rig, &claim(&team, "b")).await?);
        assert_eq!(
            rig.cli("restore a --to nowhere/a -o json").await?.json()?["results"][0]["result"],
            "reserved"
        );
        assert_has(rig.cli("purge -A --all").await?.stderr, "add --yes");
        assert_has(rig.cli("purge -A --all --dry-run").await?.ok()?, "would be destroyed");
        assert!(!reserved.is_lost().await? && !plain.is_lost().await?);
        assert_eq!(rig.cli("purge mistyped --yes").await?.code, 2);
        rig.cli("purge -A --all --yes").await?.ok()?;
        tokio::try_join!(reserved.destroyed(), plain.destroyed())?;
        assert_eq!(disk.read().await?, "data");

        let db = rig.install("db").await?;
        let disk = db.write("rows").await?;
        armed(rig, &claim(ns, "db")).await?;
        assert_has(
            rig.cli("delete db --yes").await?.ok()?,
            &format!("Volume {} of claim {ns}/db is kept until 2", disk.volume),
        );
        Ok(())
    })
}

#[test]
fn the_alerts_and_then_the_removal_which_destroys_nothing() -> Result<()> {
    let alerts = json!({"sidecar": {"alerts": {"enabled": true, "keptGibibytes": 1}}});
    with(merged(alone(json!({"keep": "6s"})), &alerts), async |rig, guard, sidecar| {
        assert_eq!(guard.object("Deployment")?["spec"]["replicas"], 2);
        assert_eq!(crate::alerts::with_runbooks(guard)?, 9);
        sidecar.proxy.refuse(500, is_an_expiry);
        let (prometheus, ns) = (Prometheus::start(guard, sidecar).await?, &rig.namespace);
        let mut disks = vec![made_and_deleted(rig, &approved(&claim(ns, "approved"))).await?];
        sidecar.proxy.sees(1, is_an_expiry).await?;
        assert_eq!(sidecar.gauge("unapproved_expiring_volumes").await?, 0.0);
        disks.push(made_and_deleted(rig, &claim(ns, "unapproved")).await?);
        prometheus.raises(&["HelmReleaseKeptVolumeExpiring", "HelmReleaseKeptVolumesLarge"]).await?;

        let [waiting, live] = ["waiting", "live"].map(|name| claim(ns, name));
        disks.extend([made(rig, &waiting).await?, made(rig, &live).await?]);
        sidecar.stop().await?;
        rig.api.delete(&path_of(&waiting)).await?.ok()?;
        for command in ["why pvc/waiting", "check"] {
            assert_has(rig.cli(command).await?.stdout, "waits for the sidecar to keep its volume");
        }
        let report = guard.prepare_sweep(&[]).await?.run().await?.ok()?;
        assert_eq!(report.matches("Still kept: PersistentVolume").count(), 3, "{report}");
        disappears(rig, &waiting).await?;
        assert!(!has_finalizer(&rig.api.read(&path_of(&live)).await?, UNDO));
        assert_eq!(try_join_all(disks.iter().map(Disk::is_lost)).await?, [false; 4]);
        let free = report
            .rsplit_once("To free them: ")
            .and_then(|(_, rest)| rest.lines().next())
            .context("no advice")?;
        run(rig, &format!("{free} --yes")).await?;
        try_join_all(disks[..3].iter().map(Disk::destroyed)).await.map(drop)
    })
}

#[test]
fn among_shards_volumes_and_purge_list_no_releases() -> Result<()> {
    with(on(json!({})), async |rig, _, _| {
        let disk = made_and_deleted(rig, &claim(&rig.namespace, "data")).await?;
        let _other_shard = rig.guard(all([on(json!({})), no_policy(json!({"selector": "shard=b"}))])).await?;
        let proxy = Proxy::start(rig.api.clone()).await?;
        let kubeconfig = scratch_file("kubeconfig", proxy.kubeconfig().to_string())?;
        for command in ["volumes", "purge data --dry-run"] {
            let said = rig.cli(&format!("{command} --kubeconfig {}", kubeconfig.display())).await?.ok()?;
            assert_has(said, &disk.volume);
        }
        assert!(!proxy.calls(|call| call.path.ends_with("/persistentvolumes")).is_empty());
        assert!(proxy.calls(Call::lists_releases).is_empty());
        Ok(())
    })
}

#[test]
fn turning_it_off_takes_the_finalizers_off_and_one_shard_does_it_all() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = Guard::by_helm(rig, &on(json!({}))).await?;
        let (sidecar, ns) = (guard.sidecar().await?, &rig.namespace);
        let (disk, _) =
            (made_and_deleted(rig, &claim(ns, "deleted")).await?, made(rig, &claim(ns, "live")).await?);
        let other_shard = rig.guard(all([on(json!({})), no_policy(json!({"selector": "shard=b"}))])).await?;
        assert!(!other_shard.object("Deployment")?.to_string().contains("undo"));
        other_shard.prepare_sweep(&[]).await?.run().await?.ok()?;
        assert!(has_finalizer(&rig.api.read(&path_of(&claim(ns, "live"))).await?, UNDO));
        sidecar.stop().await?;

        let report = crate::marks::turn_off(&guard, "undo.enabled=false").await?;
        assert_has(
            report,
            &format!("Still kept: PersistentVolume {}, 1Gi of claim {ns}/deleted", disk.volume),
        );
        assert_eq!(rig.api.read(&path_of(guard.object("Deployment")?)).await?["spec"]["replicas"], 1);
        assert_has(rig.cli("volumes").await?.ok()?, "never");
        rig.cli("restore deleted").await?.ok()?;
        assert!(!run(rig, "kubectl get pvc -A -o json").await?.contains(UNDO));
        assert_eq!(disk.read().await?, "deleted");
        Ok(())
    })
}
