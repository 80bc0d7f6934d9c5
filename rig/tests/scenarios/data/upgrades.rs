//! An upgrade leaves data behind, and succeeds.

use std::slice::from_ref;

use super::*;

#[test]
fn an_upgrade_leaves_the_data_that_it_drops() -> Result<()> {
    together(cases![
        a_renamed_claim,
        a_switch_to_an_existing_claim,
        values_that_go_missing,
        a_renamed_database,
        a_renamed_stateful_set,
        a_dropped_crd,
        a_dropped_namespace,
        a_second_release_of_the_same_name,
        a_claim_that_is_a_hook,
    ])
}

#[test]
fn what_is_left_behind_can_be_kept() -> Result<()> {
    together(cases![
        a_kustomization_adopts_it,
        a_workload_still_mounts_it,
        the_chart_keeps_it_itself,
        an_approval_in_the_same_commit,
        a_claim_that_helm_added_by_hand,
        a_dropped_child,
        marks_that_were_wiped,
    ])
}

/// `bad` drops `object`, which holds `disk`. Flux ends Ready each time: after that, after the revert and after the approval.
async fn survives(site: &Site<'_>, [good, bad]: [&Value; 2], object: &Value, disk: &Disk) -> Result<()> {
    site.marked(object, PROTECTED, true).await?;
    let uid = site.rig.api.uid_of(object).await?;
    site.deploy(from_ref(bad)).await?;
    site.warned(good, "DataSaved", &entry(object)).await?;
    assert_intact(disk).await?;

    site.deploy(from_ref(good)).await?;
    site.marked(object, LEFT_BEHIND, false).await?;
    assert_eq!(site.rig.api.uid_of(object).await?, uid);
    assert_intact(disk).await?;

    site.deploy(from_ref(bad)).await?;
    site.marked(object, LEFT_BEHIND, true).await?;
    assert_intact(disk).await?;
    site.deploy(&[may_destroy(bad, &[object])]).await?;
    disappears(site.rig, object).await?;
    disk.destroyed().await
}

async fn a_renamed_claim(site: &Site<'_>) -> Result<()> {
    let [good, bad] = ["data", "data-v2"].map(|name| site.release("db", &[site.claim(name)], json!({})));
    site.deploy(from_ref(&good)).await?;
    survives(site, [&good, &bad], &site.claim("data"), &site.fill(&site.claim("data")).await?).await
}

async fn a_switch_to_an_existing_claim(site: &Site<'_>) -> Result<()> {
    let (own, existing) = (site.claim("data"), site.claim("existing"));
    site.rig.api.apply(&existing).await?;
    let good = site.release("db", &[mounting(&own), own.clone()], json!({}));
    site.deploy(from_ref(&good)).await?;
    survives(
        site,
        [&good, &site.release("db", &[mounting(&existing)], json!({}))],
        &own,
        &site.fill(&own).await?,
    )
    .await
}

async fn values_that_go_missing(site: &Site<'_>) -> Result<()> {
    let (data, rig) = (site.claim("data"), site.rig);
    let persistence = json!({"data": {"values.yaml": json!({"objects": [data]}).to_string()}});
    let values = merged(object("v1", "ConfigMap", &site.ns, "values"), &persistence);
    let from = json!({"spec": {"valuesFrom": [{"kind": "ConfigMap", "name": "values", "optional": true}]}});
    let db = merged(site.release("db", &[], from), &json!({"spec": {"values": {"objects": null}}}));
    site.deploy(&[values.clone(), db.clone()]).await?;
    let (disk, release) = (site.data(&data).await?, rig.find(&db).await?);
    // Flux reads the values again at its next interval.
    for (commit, is_left) in
        [(vec![db.clone()], true), (vec![values, db.clone()], false), (vec![db.clone()], true)]
    {
        site.git.commit(&commit).await?;
        release.request_reconcile().await?;
        site.marked(&data, LEFT_BEHIND, is_left).await?;
        release.ready().await?;
        assert_intact(&disk).await?;
    }
    site.deploy(&[may_destroy(&db, &[&data])]).await?;
    disk.destroyed().await
}

async fn a_renamed_database(site: &Site<'_>) -> Result<()> {
    let [good, bad] = ["pg", "postgres"].map(|name| site.release("db", &[site.database(name)], json!({})));
    site.deploy(from_ref(&good)).await?;
    let disk = site.operate(&site.database("pg"), "pg-1").await?;
    survives(site, [&good, &bad], &site.database("pg"), &disk).await
}

async fn a_renamed_stateful_set(site: &Site<'_>) -> Result<()> {
    let sets = ["old", "new"].map(|name| stateful_set(&site.ns, name, "Delete"));
    let ([good, bad], data) =
        (sets.each_ref().map(|set| site.release("db", set, json!({}))), site.claim("data-old-0"));
    site.deploy(from_ref(&good)).await?;
    survives(site, [&good, &bad], &data, &site.fill(&data).await?).await?;
    assert_eq!(site.rig.api.uid_of(&sets[0][0]).await?, None, "it would run beside its replacement");
    Ok(())
}

/// The sidecar deletes neither kind. It frees them, and `why` has the command.
async fn outlasts_two_upgrades(
    site: &Site<'_>,
    [good, bad]: [&Value; 2],
    object: &Value,
    disk: &Disk,
) -> Result<()> {
    site.marked(object, PROTECTED, true).await?;
    let later = merged(bad.clone(), &json!({"spec": {"values": {"clusterRole": true}}}));
    for (commit, is_left) in [(bad, true), (&later, true), (good, false), (bad, true)] {
        site.deploy(from_ref(commit)).await?;
        site.marked(object, LEFT_BEHIND, is_left).await?;
        assert_intact(disk).await?;
    }
    site.deploy(&[may_destroy(bad, &[object])]).await?;
    site.marked(object, FREED, true).await?;
    site.caught_up().await?;
    assert_intact(disk).await?;
    site.do_as_why_says(&format!("{}/{}", text(&object["kind"]), name_of(object)), "left-behind").await?;
    disappears(site.rig, object).await
}

async fn a_dropped_crd(site: &Site<'_>) -> Result<()> {
    let group = format!("{}.example.com", site.ns);
    let (crd, thing) = (crd_of(&group, "Thing"), object(&format!("{group}/v1"), "Thing", &site.ns, "orders"));
    let [good, bad] = [from_ref(&crd), &[]].map(|objects| site.release("operator", objects, json!({})));
    site.deploy(from_ref(&good)).await?;
    apply_custom(site.rig, &thing).await?;
    outlasts_two_upgrades(site, [&good, &bad], &crd, &site.operate(&thing, "orders").await?).await
}

async fn a_dropped_namespace(site: &Site<'_>) -> Result<()> {
    let namespace = site.namespace("team");
    let [good, bad] = [from_ref(&namespace), &[]].map(|objects| site.release("tenants", objects, json!({})));
    site.deploy(from_ref(&good)).await?;
    let data = claim(name_of(&namespace), "by-hand");
    site.rig.api.apply(&data).await?;
    outlasts_two_upgrades(site, [&good, &bad], &namespace, &site.fill(&data).await?).await
}

async fn a_second_release_of_the_same_name(site: &Site<'_>) -> Result<()> {
    let (data, same_name) = (site.claim("data"), json!({"spec": {"releaseName": "db"}}));
    let db = site.release("db", from_ref(&data), same_name.clone());
    let other = site.release("other", &[], merged(site.rig.chart_in("renamed"), &same_name));
    site.deploy(from_ref(&db)).await?;
    let disk = site.data(&data).await?;
    site.deploy(&[db.clone(), other.clone()]).await?;
    site.marked(&data, LEFT_BEHIND, true).await?;
    assert_intact(&disk).await?;

    site.git.commit(from_ref(&db)).await?;
    disappears(site.rig, &other).await?;
    let release = site.rig.find(&db).await?;
    // Flux notices at its next interval.
    release.request_reconcile().await?;
    site.marked(&data, LEFT_BEHIND, false).await?;
    release.ready().await?;
    assert_intact(&disk).await?;

    site.deploy(&[may_destroy(&db, &[&data]), other]).await?;
    disk.destroyed().await
}

async fn a_claim_that_is_a_hook(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    let objects = [mounting(&data), hooked(&data, "pre-install,pre-upgrade")];
    let version = |number: u8, patch: Value| {
        let spec = json!({"spec": {"timeout": "40s", "values": {"version": number}}});
        site.release("db", &objects, merged(spec, &patch))
    };
    site.deploy(&[version(1, json!({}))]).await?;
    let (disk, db) = (site.data(&data).await?, site.rig.find(&version(1, json!({}))).await?);
    site.git.commit(&[version(2, json!({}))]).await?;
    db.failed().await?;
    site.warned(&db.manifest, "DataSaved", &entry(&data)).await?;
    assert_has(site.cli("why db").await?.stdout, "spec.upgrade.disableHooks");
    site.deploy(&[version(2, json!({"spec": {"upgrade": {"disableHooks": true}}}))]).await?;
    assert_intact(&disk).await?;

    site.git.commit(&[version(3, json!({}))]).await?;
    db.failed().await?;
    let approved = may_destroy(&version(3, json!({})), &[&data]);
    site.git.commit(from_ref(&approved)).await?;
    disk.destroyed().await?;
    site.replaces_its_hook(&approved, &data).await?;
    // That approval was for the old claim.
    site.marked(&data, PROTECTED, true).await.map(drop)
}

async fn a_kustomization_adopts_it(site: &Site<'_>) -> Result<()> {
    let (data, without) = (site.claim("data"), site.release("db", &[], json!({})));
    site.deploy(&[site.release("db", from_ref(&data), json!({}))]).await?;
    let disk = site.data(&data).await?;
    site.deploy(from_ref(&without)).await?;
    site.marked(&data, LEFT_BEHIND, true).await?;
    site.deploy(&[without, data.clone()]).await?;
    site.marked(&data, LEFT_BEHIND, false).await?;
    assert_has(site.marked(&data, PROTECTED, true).await?, &entry(&site.git.kustomization));
    assert_intact(&disk).await
}

async fn a_workload_still_mounts_it(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(&[site.release("db", &[mounting(&data), data.clone()], json!({}))]).await?;
    let disk = site.data(&data).await?;
    let existing = site.release("db", &[mounting(&data)], json!({}));
    site.deploy(from_ref(&existing)).await?;
    site.deploy(&[may_destroy(&existing, &[&data])]).await?;
    site.marked(&data, FREED, true).await?;
    site.caught_up().await?;
    assert_eq!(site.annotation(&data, LEFT_BEHIND).await?, Value::Null);
    assert_intact(&disk).await
}

async fn the_chart_keeps_it_itself(site: &Site<'_>) -> Result<()> {
    let (data, without) = (
        annotated(&site.claim("data"), json!({"helm.sh/resource-policy": "keep"})),
        site.release("db", &[], json!({})),
    );
    site.deploy(&[site.release("db", from_ref(&data), json!({}))]).await?;
    let disk = site.data(&data).await?;
    site.deploy(&[may_destroy(&without, &[&data])]).await?;
    site.marked(&data, FREED, true).await?;
    site.caught_up().await?;
    assert_eq!(site.annotation(&data, "helm.sh/resource-policy").await?, "keep");
    assert_intact(&disk).await
}

async fn an_approval_in_the_same_commit(site: &Site<'_>) -> Result<()> {
    let (data, other) = (site.claim("data"), site.claim("other"));
    site.deploy(&[site.release("db", &[data.clone(), other.clone()], json!({}))]).await?;
    let (approved, unnamed) = (site.data(&data).await?, site.data(&other).await?);
    site.deploy(&[may_destroy(&site.release("db", &[], json!({})), &[&data])]).await?;
    approved.destroyed().await?;
    site.marked(&other, LEFT_BEHIND, true).await?;
    assert_intact(&unnamed).await
}

async fn a_claim_that_helm_added_by_hand(site: &Site<'_>) -> Result<()> {
    let (data, db) = (site.claim("db"), site.release("db", &[], json!({})));
    site.deploy(from_ref(&db)).await?;
    let chart = rig::tools::fixture_chart();
    run(
        site.rig,
        &format!(
            "helm upgrade db '{}' -n {} --force-conflicts --set clusterRole=false",
            chart.display(),
            site.ns
        ),
    )
    .await?;
    let disk = site.data(&data).await?;
    site.rig.find(&db).await?.request_reconcile().await?;
    site.marked(&data, LEFT_BEHIND, true).await?;
    assert_intact(&disk).await
}

/// A refusal would fail the upgrade, and this parent would then be uninstalled.
async fn a_dropped_child(site: &Site<'_>) -> Result<()> {
    let (data, remediation) = (
        site.claim("data"),
        json!({"spec": {"upgrade": {"remediation": {"retries": 1, "strategy": "uninstall"}}}}),
    );
    let child = site.release("db", from_ref(&data), json!({}));
    let [good, bad] =
        [from_ref(&child), &[]].map(|objects| site.release("umbrella", objects, remediation.clone()));
    site.deploy(from_ref(&good)).await?;
    let disk = site.data(&data).await?;
    site.marked(&child, KEPT, true).await?;
    for (commit, is_left) in [(&bad, true), (&good, false), (&bad, true)] {
        site.deploy(from_ref(commit)).await?;
        site.marked(&child, LEFT_BEHIND, is_left).await?;
        assert_intact(&disk).await?;
    }
    site.deploy(&[may_destroy(&bad, &[&child])]).await?;
    disappears(site.rig, &child).await?;
    disk.destroyed().await
}

/// As Helm's `force` does.
async fn marks_that_were_wiped(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(&[site.release("db", from_ref(&data), json!({}))]).await?;
    site.data(&data).await?;
    site.annotate(&data, json!({PROTECTED: null, KEPT: null, "helm.sh/resource-policy": null})).await?;
    site.marked(&data, PROTECTED, true).await?;
    assert_eq!(site.annotation(&data, "helm.sh/resource-policy").await?, "keep");
    Ok(())
}
