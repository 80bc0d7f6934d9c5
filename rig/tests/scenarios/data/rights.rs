//! What the sidecar may do to data, where it does nothing, and what it leaves when it goes.

use std::slice::from_ref;

use rig::api::Api;

use super::*;

const POLICY: &str = "helm.sh/resource-policy";

#[test]
fn the_sidecar_can_destroy_nothing_unasked_and_keeps_to_its_scope() -> Result<()> {
    together(cases![its_own_writes, a_namespace_out_of_scope, a_move_by_clusterctl])
}

#[test]
fn monitor_mode_warns_and_keeps_nothing() -> Result<()> {
    run_cases(cases![an_upgrade_that_is_only_watched], json!({"policy": {"mode": "monitor"}}), Sidecars::One)
}

async fn its_own_writes(site: &Site<'_>) -> Result<()> {
    let (data, by_hand) = (site.claim("data"), site.claim("by-hand"));
    site.deploy(&[site.release("db", from_ref(&data), json!({}))]).await?;
    site.data(&data).await?;
    let sidecar = Api::connect(&site.guard.workload("Deployment", &[]).await?.1).await?;
    let retained =
        merged(site.claim("retained"), &json!({"spec": {"storageClassName": rig::volumes::RETAIN}}));
    site.rig.api.apply(&retained).await?;
    let volume = object("v1", "PersistentVolume", "", &site.fill(&retained).await?.volume);
    let to_delete = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
    assert_has(sidecar.patch(&path_of(&volume), to_delete).await?.message(), "that it has itself kept");
    for object in [&by_hand, &site.release("web", &[], json!({}))] {
        let stored = site.rig.api.apply(object).await?;
        let as_read = json!({"preconditions": {"uid": stored["metadata"]["uid"]}});
        assert_has(
            sidecar.send("DELETE", &path_of(object), JSON, &as_read).await?.message(),
            "only what it has left behind",
        );
    }
    assert_eq!(sidecar.delete(&path_of(&crd_of("postgresql.cnpg.io", "Cluster"))).await?.code, 403);
    Ok(())
}

async fn a_namespace_out_of_scope(site: &Site<'_>) -> Result<()> {
    let elsewhere = object("v1", "Namespace", "", &format!("{}-elsewhere", site.ns));
    let data = claim(name_of(&elsewhere), "data");
    site.deploy(&[elsewhere.clone(), site.release("db", from_ref(&data), json!({}))]).await?;
    site.fill(&data).await?;
    site.caught_up().await?;
    assert_eq!(
        [site.annotation(&data, PROTECTED).await?, site.annotation(&data, POLICY).await?],
        [Value::Null, Value::Null]
    );
    site.rig
        .api
        .patch(&path_of(&elsewhere), json!({"metadata": {"labels": site.rig.labels()}}))
        .await?
        .ok()?;
    site.marked(&data, PROTECTED, true).await.map(drop)
}

async fn a_move_by_clusterctl(site: &Site<'_>) -> Result<()> {
    let cluster = object("cluster.x-k8s.io/v1beta2", "Cluster", &site.ns, "workload");
    site.deploy(from_ref(&cluster)).await?;
    site.marked(&cluster, PROTECTED, true).await?;
    assert!(site.is_refused(&cluster).await?);
    site.annotate(&cluster, json!({"clusterctl.cluster.x-k8s.io/delete-for-move": ""})).await?;
    assert!(!site.is_refused(&cluster).await?);
    Ok(())
}

async fn an_upgrade_that_is_only_watched(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(&[site.release("db", from_ref(&data), json!({}))]).await?;
    let disk = site.data(&data).await?;
    let trial = site.rig.shell(&format!("kubectl -n {} delete pvc data --dry-run=server", site.ns)).await?;
    assert_has(&trial.stderr, "holds data");
    assert_eq!((trial.code, site.annotation(&data, POLICY).await?), (0, Value::Null));
    site.deploy(&[site.release("db", &[], json!({}))]).await?;
    disk.destroyed().await
}

#[test]
fn the_sweep_takes_its_marks_and_lists_its_keeps() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (guard, sidecar) = running(rig, json!({"sidecar": {"selector": ""}})).await?;
        let (ns, git) = (&rig.namespace, rig.git().await?);
        let (own, users) = (
            claim(ns, "db"),
            annotated(&claim(ns, "users"), json!({POLICY: "keep", DELETION_POLICY: "confirm"})),
        );
        let (cluster, of_the_set) =
            (object("cluster.x-k8s.io/v1beta2", "Cluster", ns, "workload"), claim(ns, "data-db-0"));
        let db = rig.manifest("db", with_objects(json!([users])));
        git.commit(&[stateful_set(ns, "db", "Delete").as_slice(), &[db.clone(), cluster.clone()]].concat())
            .await?;
        let annotations = async |object: &Value| {
            let mut all = rig.api.read(&path_of(object)).await?["metadata"]["annotations"]
                .as_object()
                .cloned()
                .unwrap_or_default();
            all.retain(|key, _| key.contains("helmrelease-guard") || key == POLICY);
            anyhow::Ok(Value::from(all))
        };
        for object in [&own, &users, &cluster, &of_the_set] {
            wait_until("its mark", async || Ok(annotations(object).await?[PROTECTED].is_string())).await?;
        }
        // The garbage collector is being refused this one when the sweep begins.
        let disk = rig.write_to(ns, "data-db-0", ROWS).await?;
        sidecar.daemon.kill().await?;
        rig.api.delete(&path_of(&guard.lease().await?)).await?;
        git.commit(&[db, cluster.clone()]).await?;

        let swept = guard.prepare_sweep(&[]).await?.run().await?.ok()?;
        assert_has(&swept, &format!("Still has {POLICY} keep: PersistentVolumeClaim {ns}/db\n"));
        assert_eq!([annotations(&cluster).await?, annotations(&of_the_set).await?], [json!({}), json!({})]);
        assert_eq!(rig.api.read(&path_of(&of_the_set)).await?["metadata"]["ownerReferences"], Value::Null);
        assert_intact(&disk).await?;
        assert_eq!(annotations(&own).await?[POLICY], "keep");
        let advice = swept
            .lines()
            .find_map(|line| line.strip_prefix("To take those off too, run: "))
            .context("no advice")?;
        run(rig, advice).await?;
        assert_eq!(
            [annotations(&own).await?, annotations(&users).await?],
            [json!({}), users["metadata"]["annotations"].clone()]
        );
        Ok(())
    })
}
