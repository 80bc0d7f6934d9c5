//! `make demo`: the whole story, on a local control plane. All but undo is on the chart's default values.

use anyhow::{Result, ensure};
use helmrelease::keys::{DELETION_POLICY, HOLDS, LEFT_BEHIND, UNDO};
use rig::api::{object, path_of};
use rig::cluster::Cluster;
use rig::release::{Release, has_finalizer};
use rig::wait::wait_until;
use rig::{Rig, isolated, tools};
use serde_json::json;

const ROWS: &str = "every order since 2019";

fn main() -> Result<()> {
    println!("Starting a control plane on loopback.\n{}", tools::cast()?);
    isolated(Cluster::start(), async |rig| {
        let stateless = json!({"spec": {"values": {"volume": false}}});
        println!("\n1. With plain Flux, deleting a suspended release uninstalls nothing.");
        let leaky = rig.install_with("leaky", stateless.clone()).await?;
        show(rig, "kubectl", r#"patch helmrelease leaky --type=merge -p '{"spec":{"suspend":true}}'"#)
            .await?;
        ensure!(!delete(rig, &leaky).await?.is_empty(), "expected a leak");
        ensure!(show(rig, "helmrelease-guard", "audit").await? == 1, "expected a finding");

        println!("\n2. The guard is installed with its default values. The same deletion now ends clean.");
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let web = rig.install_with("web", stateless).await?;
        show(rig, "helmrelease-guard", "suspend web --reason repair").await?;
        web.fenced().await?;
        ensure!(delete(rig, &web).await?.is_empty(), "expected an uninstall");
        database(rig).await?;
        sidecar.stop().await?;
        undo(rig).await
    })
}

async fn database(rig: &Rig) -> Result<()> {
    println!("\n3. A bad merge removes a database from Git. Flux reports:");
    let git = rig.git().await?;
    let db = git.install(&rig.manifest("db", json!({}))).await?;
    let disk = db.write(ROWS).await?;
    db.marked(HOLDS, true).await?;
    git.refused(&[]).await?.lines().for_each(|line| println!("     {line}"));
    println!("   => The file on its volume still says: {}", disk.read().await?);

    println!("\n4. The merge is reverted.");
    git.revert().await?;
    db.ready().await?;
    println!("   => Flux is Ready, and the file says: {}", disk.read().await?);

    println!("\n5. An upgrade turns persistence off. It succeeds, and leaves the claim behind.");
    git.commit(&[rig.manifest("db", json!({"spec": {"values": {"volume": false}}}))]).await?;
    let claim = path_of(&object("v1", "PersistentVolumeClaim", &rig.namespace, "db"));
    let until_left_behind = async |is_left: bool| {
        let mark = async || {
            Ok(rig.api.read(&claim).await?["metadata"]["annotations"][LEFT_BEHIND].is_string() == is_left)
        };
        wait_until("the sidecar", mark).await
    };
    until_left_behind(true).await?;
    show(rig, "helmrelease-guard", "status").await?;
    git.revert().await?;
    db.ready().await?;
    until_left_behind(false).await?;
    db.marked(HOLDS, true).await?;
    println!("   => After a revert, Helm has the claim again, and the file says: {}", disk.read().await?);

    println!("\n6. What is guarded, and what deleting the database would destroy.");
    ensure!(show(rig, "helmrelease-guard", "check").await? == 0, "expected it to enforce");
    ensure!(show(rig, "helmrelease-guard", "preview db").await? == 1, "expected data");

    println!(
        "\n7. This time it is meant: one commit adds `deletion-policy: uninstall`, and the next removes it."
    );
    let approval = json!({"metadata": {"annotations": {DELETION_POLICY: "uninstall"}}});
    git.commit(&[rig.manifest("db", approval)]).await?;
    git.commit(&[]).await?;
    db.uninstalled().await?;
    disk.destroyed().await?;
    println!("   => It is uninstalled, and its volume is gone.");
    Ok(())
}

async fn undo(rig: &Rig) -> Result<()> {
    println!("\n8. With undo.enabled, the same approval turns out to be a mistake.");
    let guard = rig.guard(json!({"undo": {"enabled": true, "minAge": "1s"}})).await?;
    let (_sidecar, git) = (guard.sidecar().await?, rig.git().await?);
    let orders = git.install(&rig.manifest("orders", json!({}))).await?;
    let (disk, claim) = (
        orders.write(ROWS).await?,
        path_of(&object("v1", "PersistentVolumeClaim", &rig.namespace, "orders")),
    );
    wait_until("undo", async || Ok(has_finalizer(&rig.api.read(&claim).await?, UNDO))).await?;
    git.commit(&[
        rig.manifest("orders", json!({"metadata": {"annotations": {DELETION_POLICY: "uninstall"}}}))
    ])
    .await?;
    git.commit(&[]).await?;
    orders.gone().await?;
    wait_until("the claim to go", async || Ok(rig.api.get(&claim).await?.is_none())).await?;
    show(rig, "helmrelease-guard", "volumes").await?;
    ensure!(show(rig, "helmrelease-guard", "restore orders").await? == 0, "expected a restore");
    git.install(&rig.manifest("orders", json!({}))).await?;
    println!("   => Git has it again, Flux is Ready, and the file says: {}", disk.read().await?);
    Ok(())
}

async fn delete(rig: &Rig, release: &Release) -> Result<Vec<&'static str>> {
    show(rig, "kubectl", &format!("delete helmrelease {}", release.name)).await?;
    let left = release.leftovers_after_deletion().await?;
    println!(
        "   => Still in the cluster: {}",
        if left.is_empty() { "nothing".to_owned() } else { left.join(", ") }
    );
    Ok(left)
}

async fn show(rig: &Rig, program: &str, arguments: &str) -> Result<i32> {
    let command = format!("{program} -n {} {arguments}", rig.namespace);
    println!("   $ {command}");
    let output = rig.shell(&command).await?;
    for line in output.stdout.lines().chain(output.stderr.lines()) {
        println!("     {line}");
    }
    Ok(output.code)
}
