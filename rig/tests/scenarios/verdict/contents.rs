//! What a release holds follows Helm's revisions, and the claims that depend on its objects.

use rig::tools;

use crate::prunes::*;
use crate::support::*;

async fn helm(rig: &Rig, verb: &str, flags: &str) -> Result<()> {
    let chart = tools::fixture_chart();
    run(rig, &format!("helm {verb} db '{}' -n {} {flags}", chart.display(), rig.namespace)).await.map(drop)
}

#[test]
fn a_release_that_flux_is_still_adopting_is_protected() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        helm(rig, "install", "").await?;
        let disk = rig.write_to(&rig.namespace, "db", ROWS).await?;
        let hook = annotated(&hook_job(&rig.namespace, "migrate"), json!({"helm.sh/hook": "pre-upgrade"}));
        let manifest = rig.manifest("db", with_objects(json!([hook])));
        stage.git.commit(std::slice::from_ref(&manifest)).await?;
        appears(rig, &hook).await?;
        stage.caught_up().await?;

        let ready = stage.git.push(&[]).await?;
        complete_job(rig, &hook).await?;
        not_terminating(rig, &manifest).await?;
        assert_intact(&disk).await?;
        assert_has(&ready["message"], "PersistentVolumeClaim");
        stage.revert(&manifest, &disk).await
    })
}

#[test]
fn a_claim_that_an_upgrade_by_hand_added_is_protected() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let db = stage.git.install(&rig.manifest("db", stateless())).await?;
        stage.caught_up().await?;
        helm(rig, "upgrade", "--reuse-values --set volume=true --force-conflicts").await?;
        let disk = db.write(ROWS).await?;
        stage.caught_up().await?;
        assert_has(stage.bad_merge(&[], &[&db.manifest], &disk).await?, "PersistentVolumeClaim");

        run(rig, commands(&rig.cli("why db").await?.ok()?).last().context("no advice")?).await?;
        stage.git.commit(&[]).await?;
        disk.destroyed().await?;
        assert_has(stage.record(&db).await?["destroyed"].to_string(), "PersistentVolumeClaim");
        Ok(())
    })
}

async fn damage(rig: &Rig, how: &str, revision: &Value) -> Result<()> {
    let path = path_of(revision);
    let reply = match how {
        "missing" => rig.api.delete(&path).await?,
        "unlabelled" => rig.api.patch(&path, json!({"metadata": {"labels": {"version": null}}})).await?,
        _ => rig.api.patch(&path, json!({"data": records::data(b"{}")?})).await?,
    };
    reply.ok().map(drop)
}

#[test]
fn a_revision_that_cannot_be_read_takes_no_mark_off() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        let ways = ["missing", "unlabelled", "empty"];
        let manifests =
            |size: u8| ways.map(|name| rig.manifest(name, json!({"spec": {"values": {"size": size}}})));
        stage.git.commit(&manifests(1)).await?;
        let releases = installed(rig, &manifests(1).each_ref()).await?;
        let disks = try_join_all(releases.iter().map(|release| release.write(ROWS))).await?;
        try_join_all(releases.iter().map(|release| release.marked(HOLDS, true))).await?;

        // The next sidecar finds a revision that it has not read.
        stage.crash().await?;
        stage.git.commit(&manifests(2)).await?;
        let mut backup = Vec::new();
        for release in &releases {
            release.ready().await?;
            for revision in release.records().await? {
                damage(rig, &release.name, &revision).await?;
                backup.push(revision);
            }
        }
        let stage = Stage { sidecar: stage.guard.sidecar().await?, ..stage };
        stage.caught_up().await?;
        let marks = try_join_all(releases.iter().map(|release| release.annotation(HOLDS))).await?;
        for revision in backup {
            let stored = json!({"metadata": {"uid": null, "resourceVersion": null, "managedFields": null}});
            rig.api.apply(&merged(revision, &stored)).await?;
        }
        stage.caught_up().await?;

        stage.git.push(&[]).await?;
        try_join_all(releases.iter().map(|release| not_terminating(rig, &release.manifest))).await?;
        assert_eq!(try_join_all(disks.iter().map(Disk::is_lost)).await?, [false; 3], "lost, of {ways:?}");
        assert!(marks.iter().all(Value::is_string), "a mark came off meanwhile: {marks:?}");
        stage.git.commit(&manifests(2)).await?;
        for (release, disk) in releases.iter().zip(&disks) {
            let is_known = |it: &Value| it["metadata"]["annotations"][HOLDS] == "1 PersistentVolumeClaim";
            release.until("to be read again", is_known).await?;
            release.ready().await?;
            assert_intact(disk).await?;
        }
        Ok(())
    })
}

/// A release of one custom resource, for which an operator makes `made`. It has the claim `name`.
async fn prune_what_owns(rig: &Rig, made: &[Value], name: &str) -> Result<()> {
    rig.api.apply(&thing_crd(rig)).await?;
    apply_custom(rig, &thing(rig, &rig.namespace, "unrelated")).await?;
    let (stage, owner) = (Stage::on_defaults(rig).await?, thing(rig, &rig.namespace, "orders"));
    let db = stage.git.install(&rig.manifest("db", all([stateless(), with_objects(json!([owner]))]))).await?;
    stage.caught_up().await?;
    assert_eq!(db.annotation(HOLDS).await?, Value::Null);

    let uid = rig.api.uid_of(&owner).await?;
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": "Thing", "name": "orders", "uid": uid});
    for object in made {
        rig.api
            .apply(&merged(object.clone(), &json!({"metadata": {"ownerReferences": [reference]}})))
            .await?;
    }
    let disk = db.write_to(name, ROWS).await?;
    stage.caught_up().await?;
    stage.bad_merge(&[], &[&db.manifest], &disk).await?;
    let preview = rig.cli("preview db -o json").await?.json()?;
    let destroyed = listed(&preview["releases"][0]["destroys"]);
    assert!(destroyed.contains(&format!("PersistentVolumeClaim {}/{name}", rig.namespace)), "{preview}");
    stage.revert(&db.manifest, &disk).await
}

#[test]
fn a_release_holds_a_claim_that_one_of_its_objects_owns() -> Result<()> {
    scenario(async |rig| prune_what_owns(rig, &[claim(&rig.namespace, "data")], "data").await)
}

#[test]
fn a_release_holds_a_claim_that_it_owns_through_a_stateful_set() -> Result<()> {
    scenario(async |rig| {
        prune_what_owns(rig, &stateful_set(&rig.namespace, "store", "Delete"), "data-store-0").await
    })
}

#[test]
fn a_release_holds_the_password_of_a_claim_that_it_would_leave() -> Result<()> {
    scenario(async |rig| {
        let stage = Stage::on_defaults(rig).await?;
        let [mut set, account] = stateful_set(&rig.namespace, "db", "Retain");
        set["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]);
        let with = |secret: &Value| {
            rig.manifest("db", all([stateless(), with_objects(json!([set, account, secret]))]))
        };
        let secret = object("v1", "Secret", &rig.namespace, "login");
        let db = stage.git.install(&with(&secret)).await?;
        let (disk, uid) = (db.write_to("data-db-0", ROWS).await?, rig.api.uid_of(&secret).await?);
        stage.caught_up().await?;
        let ready = stage.git.push(&[]).await?;
        not_terminating(rig, &db.manifest).await?;
        assert_eq!(rig.api.uid_of(&secret).await?, uid, "the password went, and the claim is of no use");
        assert_eq!(ready["reason"], "PruneFailed");

        // Once the chart keeps the password too, its uninstall loses nothing.
        stage.revert(&with(&annotated(&secret, json!({"helm.sh/resource-policy": "keep"}))), &disk).await?;
        db.marked(HOLDS, false).await?;
        stage.git.commit(&[]).await?;
        db.uninstalled().await?;
        assert_eq!(rig.api.uid_of(&secret).await?, uid);
        assert_intact(&disk).await
    })
}
