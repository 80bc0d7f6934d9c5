//! `make demo`: the main job, on a local control plane.

use anyhow::{Result, ensure};
use helmrelease::keys::SUSPENDED_BY;
use rig::cluster::Cluster;
use rig::release::Release;
use rig::{Rig, isolated, tools};
use serde_json::json;

fn main() -> Result<()> {
    println!("Starting a control plane on loopback.\n{}", tools::cast()?);
    isolated(Cluster::start(), async |rig| {
        println!("\n1. Without the guard: suspend a release, then delete it.");
        let leaky = install(rig, "leaky").await?;
        suspend(rig, &leaky, "").await?;
        ensure!(!delete(rig, &leaky).await?.is_empty(), "expected a leak");

        let guard = rig.guard(json!({})).await?;
        println!("\n2. With the policy: a suspension with no owner is refused.");
        let guarded = install(rig, "guarded").await?;
        ensure!(suspend(rig, &guarded, "").await? != 0, "expected a refusal");

        println!("\n3. With the policy: suspend with an owner, then delete.");
        suspend(
            rig,
            &guarded,
            &format!(r#""metadata":{{"annotations":{{"{SUSPENDED_BY}":"repair-tool"}}}},"#),
        )
        .await?;
        ensure!(delete(rig, &guarded).await?.is_empty(), "expected an uninstall");

        println!("\n4. With the sidecar too: an orphan is kept on purpose, and on record.");
        let _sidecar = guard.sidecar().await?;
        let archive = install(rig, "archive").await?;
        show(rig, &format!("helmrelease-guard -n {} orphan archive", rig.namespace)).await?;
        ensure!(!delete(rig, &archive).await?.is_empty(), "expected the orphan to be kept");
        guard.record(&archive).await?;

        println!("\n5. The audit finds the leak of step 1, and tells it from the orphan.");
        ensure!(show(rig, "helmrelease-guard audit -A").await? == 1, "expected a finding");
        Ok(())
    })
}

async fn install(rig: &Rig, name: &str) -> Result<Release> {
    let release = rig.install(name).await?;
    println!("   Flux installed {name}: {}", release.leftovers().await?.join(", "));
    Ok(release)
}

async fn suspend(rig: &Rig, release: &Release, metadata: &str) -> Result<i32> {
    let patch = format!(r#"{{{metadata}"spec":{{"suspend":true}}}}"#);
    show(
        rig,
        &format!("kubectl -n {} patch helmrelease {} --type=merge -p '{patch}'", rig.namespace, release.name),
    )
    .await
}

async fn delete(rig: &Rig, release: &Release) -> Result<Vec<&'static str>> {
    show(rig, &format!("kubectl -n {} delete helmrelease {}", rig.namespace, release.name)).await?;
    let left = release.leftovers_after_deletion().await?;
    let labels = format!("helm.toolkit.fluxcd.io/name={}", release.name);
    show(rig, &format!("kubectl -n {} get pvc,clusterroles -l {labels} -o name", rig.namespace)).await?;
    println!(
        "   => The cluster still holds: {}",
        if left.is_empty() { "nothing".to_owned() } else { left.join(", ") }
    );
    Ok(left)
}

async fn show(rig: &Rig, command: &str) -> Result<i32> {
    println!("   $ {command}");
    let output = rig.shell(command).await?;
    for line in output.stdout.lines().chain(output.stderr.lines()) {
        println!("     {line}");
    }
    Ok(output.code)
}
