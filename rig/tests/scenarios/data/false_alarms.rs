//! What plain Flux does well goes on working with no approval, whether the sidecar is up or not.

use std::slice::from_ref;

use super::*;

const CASES: &[Case] = cases![
    a_first_install_that_fails,
    a_helm_test_that_fails,
    a_rollback_that_cleans_up,
    an_unused_crd,
    an_operator_replaces_a_claim,
    a_stateful_set_is_replaced,
    a_hooks_scratch_claim,
    a_scale_down_and_up,
    a_static_volume,
    a_static_volume_in_a_chart,
    an_approved_release_with_its_namespace,
    a_released_volume,
    a_lost_node,
    an_approved_deletion_at_once,
    an_approved_reinstall_at_once,
    an_approved_namespace,
    a_backups_claim,
];

#[test]
fn none_needs_an_approval() -> Result<()> {
    together(CASES)
}

#[test]
fn none_needs_an_approval_with_the_sidecar_down() -> Result<()> {
    with_an_outage(CASES)
}

/// A Job for this event. No Pod runs, so it fails at the timeout, by when the claims are bound.
fn hanging(site: &Site<'_>, event: &str) -> Value {
    hooked(&hook_job(&site.ns, "hangs"), event)
}

/// Flux cleans up each failure of `failing`, with its claim, and then succeeds with `mended`.
async fn is_cleaned_up(site: &Site<'_>, [failing, mended]: [Value; 2], new: &Value) -> Result<()> {
    site.meanwhile(async {
        site.git.commit(&[failing]).await?;
        wait_for("a volume", async || site.fill(new).await.map(Some)).await?.destroyed().await?;
        site.deploy(&[mended]).await
    })
    .await?;
    site.marked(new, PROTECTED, true).await.map(drop)
}

async fn fails_at_first(site: &Site<'_>, event: &str) -> Result<()> {
    let (data, retrying) = (site.claim("data"), json!({"remediation": {"retries": -1}}));
    let spec = json!({"spec": {"timeout": "4s", "install": retrying, "upgrade": retrying, "test": {"enable": true}, "uninstall": {"timeout": "1m"}}});
    let releases = [&[data.clone(), hanging(site, event)], from_ref(&data)]
        .map(|objects| site.release("db", objects, spec.clone()));
    is_cleaned_up(site, releases, &data).await
}

async fn a_first_install_that_fails(site: &Site<'_>) -> Result<()> {
    fails_at_first(site, "post-install").await
}

async fn a_helm_test_that_fails(site: &Site<'_>) -> Result<()> {
    fails_at_first(site, "test").await
}

async fn a_rollback_that_cleans_up(site: &Site<'_>) -> Result<()> {
    let (data, new) = (site.claim("data"), site.claim("new"));
    let spec = json!({"spec": {"upgrade": {"timeout": "4s", "cleanupOnFail": true, "remediation": {"retries": -1}}, "rollback": {"cleanupOnFail": true, "disableWait": true}}});
    site.deploy(&[site.release("db", from_ref(&data), spec.clone())]).await?;
    let (disk, objects) = (site.data(&data).await?, [data, new.clone(), hanging(site, "post-upgrade")]);
    is_cleaned_up(site, [3, 2].map(|count| site.release("db", &objects[..count], spec.clone())), &new)
        .await?;
    assert_intact(&disk).await
}

async fn an_unused_crd(site: &Site<'_>) -> Result<()> {
    let crd = crd_of(&format!("{}.example.com", site.ns), "Thing");
    site.deploy(&[site.release("operator", from_ref(&crd), json!({}))]).await?;
    site.marked(&crd, PROTECTED, true).await?;
    site.meanwhile(site.deploy(&[site.release("operator", &[], json!({}))])).await
}

async fn an_operator_replaces_a_claim(site: &Site<'_>) -> Result<()> {
    let (pg, made) = (site.database("pg"), site.claim("pg-1"));
    site.deploy(&[site.release("db", from_ref(&pg), json!({}))]).await?;
    let mark = site.marked(&pg, PROTECTED, true).await?;
    let disk = site.operate(&pg, "pg-1").await?;
    site.caught_up().await?;
    assert_eq!(site.annotation(&made, PROTECTED).await?, mark, "the operator would only put it back");
    site.meanwhile(async { site.rig.api.delete(&path_of(&made)).await?.ok() }).await?;
    disk.destroyed().await
}

async fn a_stateful_set_is_replaced(site: &Site<'_>) -> Result<()> {
    let (set, data) = (stateful_set(&site.ns, "db", "Delete"), site.claim("data-db-0"));
    site.deploy(&set).await?;
    let disk = site.data(&data).await?;
    site.meanwhile(async {
        run(site.rig, &format!("kubectl -n {} delete statefulset db --cascade=orphan", site.ns)).await?;
        site.git.retry().await
    })
    .await?;
    site.caught_up().await?;
    assert_eq!(site.annotation(&data, LEFT_BEHIND).await?, Value::Null);
    assert!(site.is_refused(&data).await?);
    assert_intact(&disk).await
}

async fn a_hooks_scratch_claim(site: &Site<'_>) -> Result<()> {
    let scratch = hooked(&site.claim("scratch"), "pre-install,pre-upgrade");
    let version = |number: u8| {
        let spec = json!({"spec": {"timeout": "40s", "values": {"version": number}}});
        [site.release("db", from_ref(&scratch), spec)]
    };
    site.deploy(&version(1)).await?;
    let disk = site.fill(&scratch).await?;
    site.caught_up().await?;
    site.meanwhile(async {
        site.git.commit(&version(2)).await?;
        disk.destroyed().await?;
        site.replaces_its_hook(&version(2)[0], &scratch).await
    })
    .await
}

async fn a_scale_down_and_up(site: &Site<'_>) -> Result<()> {
    let ([set, account], second) = (stateful_set(&site.ns, "db", "Delete"), site.claim("data-db-1"));
    let scaled = |replicas: u8| {
        let spec = json!({"replicas": replicas, "podManagementPolicy": "Parallel", "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
        [merged(set.clone(), &json!({"spec": spec})), account.clone()]
    };
    site.deploy(&scaled(2)).await?;
    let disk = site.data(&second).await?;
    site.meanwhile(async {
        site.deploy(&scaled(1)).await?;
        disk.destroyed().await?;
        site.deploy(&scaled(2)).await?;
        site.fill(&second).await
    })
    .await?;
    site.marked(&second, PROTECTED, true).await.map(drop)
}

/// A volume that Git applies, and its claim.
fn volume(site: &Site<'_>, spec: Value) -> [Value; 2] {
    let common = json!({"spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": ""}});
    let bound = json!({"spec": {"storageClassName": "", "volumeName": site.ns}});
    [
        all([object("v1", "PersistentVolume", "", &site.ns), common, json!({"spec": spec})]),
        merged(site.claim("data"), &bound),
    ]
}

fn share(site: &Site<'_>) -> [Value; 2] {
    volume(site, json!({"nfs": {"server": "nas.invalid", "path": "/media"}}))
}

async fn bound(site: &Site<'_>, claim: &Value) -> Result<()> {
    wait_until("it to be bound", async || {
        Ok(site.rig.api.read(&path_of(claim)).await?["status"]["phase"] == "Bound")
    })
    .await?;
    site.caught_up().await
}

async fn a_static_volume(site: &Site<'_>) -> Result<()> {
    let (namespace, [volume, data]) = (site.namespace("media"), share(site));
    let objects = [volume, merged(data, &within(&namespace)), namespace];
    site.deploy(&objects).await?;
    bound(site, &objects[1]).await?;
    site.meanwhile(async {
        site.deploy(&objects[2..]).await?;
        try_join_all(objects[..2].iter().map(|it| disappears(site.rig, it))).await?;
        site.deploy(&objects).await
    })
    .await?;
    bound(site, &objects[1]).await?;
    site.deploy(&[]).await
}

async fn a_static_volume_in_a_chart(site: &Site<'_>) -> Result<()> {
    let db = site.release("media", &share(site), json!({}));
    site.deploy(from_ref(&db)).await?;
    bound(site, &share(site)[1]).await?;
    site.meanwhile(async {
        site.deploy(&[]).await?;
        disappears(site.rig, &db).await
    })
    .await
}

async fn an_approved_release_with_its_namespace(site: &Site<'_>) -> Result<()> {
    let namespace = site.namespace("app");
    let (name, pg) = (name_of(&namespace), merged(site.database("pg"), &within(&namespace)));
    let objects =
        [stateful_set(name, "db", "Retain").as_slice(), &[claim(name, "data"), pg.clone()]].concat();
    let db = site.release("db", &objects, within(&namespace));
    site.deploy(&[namespace.clone(), db.clone()]).await?;
    let disks = [
        site.data(&claim(name, "data")).await?,
        site.data(&claim(name, "data-db-0")).await?,
        site.operate(&pg, "pg-1").await?,
    ];
    site.deploy(&[namespace.clone(), approved(&db)]).await?;
    wait_until("the Namespace to be free", async || Ok(!site.is_refused(&namespace).await?)).await?;
    site.meanwhile(site.deploy(&[])).await?;
    disappears(site.rig, &namespace).await?;
    try_join_all(disks.iter().map(Disk::destroyed)).await.map(drop)
}

async fn a_released_volume(site: &Site<'_>) -> Result<()> {
    let folder = format!("/tmp/hostpath_pv/{}-{}", site.ns, std::process::id());
    let [volume, data] =
        volume(site, json!({"persistentVolumeReclaimPolicy": "Delete", "hostPath": {"path": folder}}));
    site.deploy(from_ref(&volume)).await?;
    site.rig.api.apply(&data).await?;
    bound(site, &data).await?;
    assert!(site.is_refused(&volume).await?);
    site.meanwhile(async {
        site.rig.api.delete(&path_of(&data)).await?.ok()?;
        disappears(site.rig, &volume).await
    })
    .await
}

async fn a_lost_node(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data-db-0");
    site.deploy(&stateful_set(&site.ns, "db", "Retain")).await?;
    let disk = site.data(&data).await?;
    site.meanwhile(async {
        let delete = async |account: &str| {
            site.rig.api.as_user(&format!("system:serviceaccount:{account}")).delete(&path_of(&data)).await
        };
        assert_eq!(delete("apps:topolvm-controller").await?.code, 403);
        delete("topolvm-system:topolvm-controller").await?.ok()
    })
    .await?;
    disk.destroyed().await
}

/// With the sidecar down it waits, and ends by itself afterwards. The chart's own CRD must outlast the first try.
async fn an_approved_deletion_at_once(site: &Site<'_>) -> Result<()> {
    let (data, group) = (site.claim("data"), format!("{}.example.com", site.ns));
    let objects =
        [data.clone(), crd_of(&group, "Thing"), object(&format!("{group}/v1"), "Thing", &site.ns, "own")];
    site.deploy(&[site.release("db", &objects[..2], json!({}))]).await?;
    apply_custom(site.rig, &merged(objects[2].clone(), &json!({"metadata": {"name": "probe"}}))).await?;
    let db = site.release("db", &objects, json!({}));
    site.deploy(from_ref(&db)).await?;
    let disk = site.data(&data).await?;
    site.marked(&objects[1], PROTECTED, true).await?;
    site.meanwhile(async {
        site.annotate(&db, json!({DELETION_POLICY: "uninstall"})).await?;
        site.rig.api.delete(&path_of(&db)).await?.ok()
    })
    .await?;
    try_join_all([&db, &objects[1]].map(|it| disappears(site.rig, it))).await?;
    disk.destroyed().await
}

async fn an_approved_reinstall_at_once(site: &Site<'_>) -> Result<()> {
    let (data, ns) = (site.claim("data"), &site.ns);
    let db = site.release("db", from_ref(&data), json!({}));
    site.deploy(from_ref(&db)).await?;
    let disk = site.data(&data).await?;
    let change = format!("{ns}/db in {ns}, chart app -> {ns}/other in {ns}, chart app");
    let renamed =
        merged(annotated(&db, json!({REINSTALL: change})), &json!({"spec": {"releaseName": "other"}}));
    site.meanwhile(site.git.commit(from_ref(&renamed))).await?;
    disk.destroyed().await?;
    site.rig.find(&renamed).await?.ready().await?;
    site.marked(&data, PROTECTED, true).await.map(drop)
}

async fn an_approved_namespace(site: &Site<'_>) -> Result<()> {
    let namespace = site.namespace("preview");
    let name = name_of(&namespace);
    let objects =
        [stateful_set(name, "db", "Delete").as_slice(), &[claim(name, "data"), namespace.clone()]].concat();
    site.deploy(&objects).await?;
    let disks = [site.data(&claim(name, "data")).await?, site.data(&claim(name, "data-db-0")).await?];
    site.meanwhile(async {
        site.annotate(&namespace, json!({DELETION_POLICY: "uninstall"})).await?;
        site.rig.api.delete(&path_of(&namespace)).await?.ok()?;
        disappears(site.rig, &namespace).await
    })
    .await?;
    try_join_all(disks.iter().map(Disk::destroyed)).await.map(drop)
}

async fn a_backups_claim(site: &Site<'_>) -> Result<()> {
    let namespace = site.namespace("backup");
    site.deploy(from_ref(&namespace)).await?;
    site.rig.api.apply(&crd_of("volsync.backube", "ReplicationSource")).await?;
    let source = object("volsync.backube/v1", "ReplicationSource", name_of(&namespace), "nightly");
    apply_custom(site.rig, &source).await?;
    site.operate(&source, "volsync-nightly-src").await?;
    site.caught_up().await?;
    site.meanwhile(site.deploy(&[])).await
}
