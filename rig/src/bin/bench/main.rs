//! `make bench`: each figure beside what it is compared with, in one run.
//! usage: bench [policy] [writes] [claims] [deletion] [prunes] [reports] [pauses] [diff] [upgrades] [growth] [scale] [everything]

mod admission;
mod claims;
mod diff;
mod growth;
mod pauses;
mod policy;
mod prunes;
mod reports;
mod scale;
mod upgrades;

use std::time::{Duration, Instant};

use anyhow::Result;
use helmrelease::keys;
use rig::api::{merged, object};
use serde_json::{Value, json};

type Section = fn() -> Result<()>;

fn main() -> Result<()> {
    let chosen: Vec<String> = std::env::args().skip(1).collect();
    let sections: [(&str, Section); 12] = [
        ("policy", policy::run),
        ("writes", admission::writes),
        ("claims", claims::run),
        ("deletion", admission::deletion),
        ("prunes", prunes::run),
        ("reports", reports::run),
        ("pauses", pauses::run),
        ("diff", diff::run),
        ("upgrades", upgrades::run),
        ("growth", growth::run),
        ("scale", scale::run),
        ("everything", scale::with_everything_on),
    ];
    anyhow::ensure!(
        chosen.iter().all(|name| sections.iter().any(|(known, _)| name == known)),
        "the sections are {}",
        sections.map(|(name, _)| name).join(", ")
    );
    println!("{}", rig::tools::cast()?);
    for (name, run) in sections {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            println!("\n## {name}");
            run()?;
        }
    }
    Ok(())
}

/// About this many bytes of JSON, shaped like a chart's values: many short keys, three levels deep.
fn values(bytes: usize) -> Value {
    let component = |index: usize| {
        json!({
            "enabled": true, "replicas": index,
            "image": {"repository": format!("example/component-{index}"), "tag": "v1.2.3"},
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
            "args": ["--log-level=info", "--listen=:8080"],
        })
    };
    let count = bytes / json!({"component10": component(10)}).to_string().len();
    (0..count).map(|index| (format!("component{index}"), component(index))).collect()
}

/// The recommended preset, and the credential hold.
fn everything_on() -> Result<Value> {
    Ok(merged(rig::guard::preset("recommended")?, &json!({"credentialHold": {"enabled": true}})))
}

/// The policy and the fence, with nothing that needs a mark.
fn no_marks() -> Value {
    let off = json!({"enabled": false});
    json!({"protection": off, "namespaceHold": off, "namespaceRefusal": off})
}

/// A ServiceAccount, and a binding that gives it every right in its namespace. Only what Flux applies is held.
async fn add_account(rig: &rig::Rig, name: &str) -> Result<Value> {
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": rig.namespace}],
    });
    let applied = json!({"metadata": {"labels": {
        "kustomize.toolkit.fluxcd.io/name": "accounts", "kustomize.toolkit.fluxcd.io/namespace": rig.namespace,
    }}});
    rig.api.apply(&merged(object("v1", "ServiceAccount", &rig.namespace, name), &applied)).await?;
    let named = object("rbac.authorization.k8s.io/v1", "RoleBinding", &rig.namespace, name);
    rig.api.apply(&merged(merged(named, &applied), &binding)).await
}

fn claim(namespace: &str, name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    merged(object("v1", "PersistentVolumeClaim", namespace, name), &json!({"spec": spec}))
}

/// As Helm and a provisioner would leave it. The binder does the rest.
async fn add_claim(rig: &rig::Rig, release: &str) -> Result<Value> {
    let (manifest, volume) = (claim(&rig.namespace, release), format!("pv-{release}"));
    let spec = json!({"spec": {"accessModes": ["ReadWriteOnce"], "persistentVolumeReclaimPolicy": "Delete", "capacity": {"storage": "1Gi"}, "nfs": {"server": "nas.invalid", "path": "/"}}});
    let stored = json!({
        "metadata": {
            "labels": {keys::ORIGIN_NAME_LABEL: release, keys::ORIGIN_NAMESPACE_LABEL: rig.namespace, "app.kubernetes.io/managed-by": "Helm"},
            "annotations": {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": rig.namespace},
        },
        "spec": {"volumeName": volume},
    });
    rig.api.create(&merged(object("v1", "PersistentVolume", "", &volume), &spec)).await?.ok()?;
    rig.api.create(&merged(manifest.clone(), &stored)).await?.ok().map(|_| manifest)
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    let started = Instant::now();
    work.await?;
    Ok(started.elapsed())
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// Takes turns, so that drift hits both sides alike, and prints the medians and their ratio.
async fn compare(
    label: &str,
    rounds: usize,
    mut measure: impl AsyncFnMut(bool, usize) -> Result<Duration>,
) -> Result<()> {
    let (mut guarded, mut plain) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        for with_guard in [round % 2 == 0, round % 2 == 1] {
            let time = measure(with_guard, round).await?;
            if with_guard { guarded.push(time) } else { plain.push(time) }
        }
    }
    let (guarded, plain) = (median(guarded), median(plain));
    println!(
        "{label}: {guarded:.2?} against {plain:.2?}, {:.2}x (median of {rounds})",
        guarded.div_duration_f64(plain)
    );
    Ok(())
}
