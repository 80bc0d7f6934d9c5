//! The commands know data objects.

use std::slice::from_ref;

use super::*;

#[test]
fn they_cover_plain_claims_and_databases() -> Result<()> {
    together(cases![preview, status_and_why, delete, teardown, a_refused_prune_on_an_old_flux])
}

async fn preview(site: &Site<'_>) -> Result<()> {
    let (data, pg, crd) =
        (site.claim("data"), site.database("pg"), crd_of(&format!("{}.example.com", site.ns), "Thing"));
    site.deploy(
        &[stateful_set(&site.ns, "db", "Delete").as_slice(), &[data.clone(), pg.clone(), crd.clone()]]
            .concat(),
    )
    .await?;
    site.operate(&pg, "pg-1").await?;
    try_join_all([&data, &pg, &crd, &site.claim("data-db-0")].map(|it| site.marked(it, PROTECTED, true)))
        .await?;
    let kustomization = entry(&site.git.kustomization).replace("Kustomization/", "");
    let output = site.cli(&format!("preview --kustomization {kustomization} -o json")).await?;
    let lists = output.json()?["objects"].take();
    let fates = |list: &str| {
        let mut all: Vec<(String, bool)> = items(&lists[list])
            .iter()
            .map(|it| (text(&it["name"]).to_owned(), it["refusal"].is_string()))
            .collect();
        all.sort();
        all
    };
    let expected = [("data", true), ("data-db-0", true), ("pg", true), ("pg-1", false)];
    assert_eq!(
        (output.code, fates("destroys")),
        (1, expected.map(|(name, is_refused)| (name.to_owned(), is_refused)).to_vec())
    );
    assert!(fates("removes").contains(&(name_of(&crd).to_owned(), true)), "a refusal, and no loss: {lists}");
    Ok(())
}

async fn status_and_why(site: &Site<'_>) -> Result<()> {
    let (old, pg, ns) = (site.claim("old"), site.database("pg"), &site.ns);
    let db = site.release("db", &[], json!({}));
    site.deploy(&[site.release("db", from_ref(&old), json!({})), pg.clone()]).await?;
    let disk = site.data(&old).await?;
    site.marked(&pg, PROTECTED, true).await?;
    site.deploy(&[db.clone(), pg.clone()]).await?;
    site.marked(&old, LEFT_BEHIND, true).await?;
    site.sidecar().reports("left_behind_objects", 1).await?;
    let expected = json!([
        {"kind": "PersistentVolumeClaim", "namespace": ns, "name": "old", "state": "left-behind", "owner": entry(&db)},
        {"kind": "Cluster", "namespace": ns, "name": "pg", "state": "protected", "owner": entry(&site.git.kustomization)},
    ]);
    assert_eq!(site.cli("status -o json").await?.json()?["data"], expected);
    assert_has(site.cli(&format!("why ns/{ns}")).await?.stdout, &format!("{MAY_DESTROY}: {}", entry(&pg)));
    assert_has(site.cli("why cluster/pg").await?.stderr, "cluster.postgresql.cnpg.io");
    assert_has(site.cli("why clusters.postgresql.cnpg.io/pg").await?.stdout, "is protected");
    assert_has(
        site.cli("why pvc/none").await?.stderr,
        &format!("there is no PersistentVolumeClaim {ns}/none"),
    );
    site.do_as_why_says("db", "left-behind").await?;
    disk.destroyed().await?;
    site.sidecar().reports("left_behind_objects", 0).await?;

    site.git.refused(from_ref(&db)).await?;
    assert_eq!(site.cli("status -o json").await?.json()?["refusedPrunes"][0]["object"], entry(&pg));
    let kustomization = &site.git.kustomization;
    site.do_as_why_says(
        &format!("ks/{} -n {}", name_of(kustomization), namespace_of(kustomization)),
        "protected",
    )
    .await?;
    site.git.ready().await?;
    disappears(site.rig, &pg).await
}

async fn delete(site: &Site<'_>) -> Result<()> {
    let (data, precious) = (site.claim("data"), site.claim("precious"));
    let db =
        site.rig.install_with("db", site.release("db", &[data.clone(), precious.clone()], json!({}))).await?;
    let disk = site.data(&data).await?;
    site.annotate(&precious, json!({DELETION_POLICY: "confirm"})).await?;
    let refused = site.cli("delete db --yes").await?;
    assert_has(&refused.stderr, "nothing was deleted");
    assert_intact(&disk).await?;
    run(site.rig, commands(&refused.stderr).first().context("no command")?).await?;
    site.cli("delete db --yes").await?.ok()?;
    db.gone().await?;
    disk.destroyed().await
}

async fn teardown(site: &Site<'_>) -> Result<()> {
    let data = site.claim("data");
    site.deploy(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    let refused = site.cli("teardown --delete-namespace --yes").await?;
    assert_has(&refused.stderr, "nothing was deleted");
    assert_intact(&disk).await?;
    run(site.rig, commands(&refused.stderr).first().context("no command")?).await?;
    site.cli("teardown --delete-namespace --yes").await?.ok()?;
    disk.destroyed().await
}

async fn a_refused_prune_on_an_old_flux(site: &Site<'_>) -> Result<()> {
    let (data, git) = (site.claim("data"), site.rig.git_with(served_by(flux::LEGACY)).await?);
    git.commit(from_ref(&data)).await?;
    let disk = site.data(&data).await?;
    git.refused(&[]).await?;
    assert_eq!(git.retry().await?["status"], "True", "it has forgotten the claim");
    let status = site.cli("status -o json").await?.json()?;
    run(site.rig, text(&status["refusedPrunes"][0]["command"])).await?;
    disk.destroyed().await
}
