//! How `diff` grows, from 1,000 releases with their charts' output to 10,000.

use anyhow::{Result, ensure};
use helmrelease::keys;
use rig::api::{merged, object};
use rig::block_on;
use rig::process::{Daemon, command, scratch_file};
use rig::render::yaml;
use rig::tools;
use rig::wait::wait_for;
use serde_json::{Value, json};

use crate::{claim, median, timed, values};

/// A Kustomization, its release, and ten objects of the chart.
fn app(index: usize, claim_name: &str) -> Vec<Value> {
    let (namespace, name) = (format!("team{}", index / 10), format!("app{index}"));
    let applied = |by: &str, object: Value| {
        let labels = json!({"kustomize.toolkit.fluxcd.io/namespace": "flux-system", "kustomize.toolkit.fluxcd.io/name": by});
        merged(object, &json!({"metadata": {"labels": labels}}))
    };
    let labels = json!({
        keys::ORIGIN_NAMESPACE_LABEL: namespace, keys::ORIGIN_NAME_LABEL: name, "helm.sh/chart": "app-1.0.0",
        "app.kubernetes.io/name": "app", "app.kubernetes.io/instance": name, "app.kubernetes.io/managed-by": "Helm",
    });
    let data = claim(&namespace, &format!("{name}-{claim_name}"));
    let pod = json!({"containers": [values(1500)], "volumes": [{"persistentVolumeClaim": {"claimName": data["metadata"]["name"]}}]});
    let workload = merged(
        object("apps/v1", "Deployment", &namespace, &name),
        &json!({"spec": {"template": {"spec": pod}}}),
    );
    let other = |part: usize| {
        merged(object("v1", "Service", &namespace, &format!("{name}-{part}")), &json!({"spec": values(500)}))
    };
    let output = (0..8)
        .map(other)
        .chain([workload, data])
        .map(|it| merged(it, &json!({"metadata": {"labels": labels}})));
    let kustomization = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", &name);
    let release = object("helm.toolkit.fluxcd.io/v2", keys::KIND, &namespace, &name);
    [
        applied("root", merged(kustomization, &json!({"spec": {"prune": true}}))),
        applied(&name, merged(release, &json!({"spec": {"values": values(1000)}}))),
    ]
    .into_iter()
    .chain(output)
    .collect()
}

pub fn run() -> Result<()> {
    block_on(async {
        for size in [1000, 10_000] {
            // One in ten goes, and another renames its claim.
            let after = |index: usize| yaml(&app(index, if index % 10 == 1 { "new" } else { "data" }));
            let after: String =
                (0..size).filter(|index| index % 10 != 0).map(after).collect::<Result<_>>()?;
            let before: String = (0..size).map(|index| yaml(&app(index, "data"))).collect::<Result<_>>()?;
            let (megabytes, mut times, mut peak) = (before.len() / 1_000_000, Vec::new(), 0.0);
            let files = [scratch_file("before.yaml", before)?, scratch_file("after.yaml", after)?];
            for _ in 0..3 {
                let mut diff = command(tools::guard_binary()?);
                diff.arg("diff").args(&files);
                let daemon = Daemon::spawn("diff", diff)?;
                let exit = wait_for("diff", async || {
                    peak = daemon.memory("VmHWM").unwrap_or(peak);
                    Ok(daemon.exit_status())
                });
                times.push(timed(exit).await?);
                ensure!(daemon.logged().contains(&format!("Unapproved: {}.", size / 5)));
            }
            println!(
                "{size} releases, {megabytes} MB a side: {:.2?} and {peak:.0} MiB (median of 3)",
                median(times)
            );
        }
        Ok(())
    })
}
