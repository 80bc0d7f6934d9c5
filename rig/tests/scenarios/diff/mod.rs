//! `diff`, and `preview -f` on the same input.

mod input;
mod predictions;
mod stories;
mod summary;

use std::path::Path;

use rig::block_on;
use rig::process::{Output, command, output, scratch_file};
use rig::render::yaml;

pub use crate::support::*;

/// With no kubeconfig, so that it can reach no cluster.
async fn diff_paths(before: &Path, after: &Path, flags: &str) -> Result<Output> {
    let mut diff = command(rig::tools::guard_binary()?);
    diff.arg("diff").args([before, after]).args(flags.split_whitespace()).env("KUBECONFIG", "/nonexistent");
    output(&mut diff).await
}

async fn diff_bytes(before: impl AsRef<[u8]>, after: impl AsRef<[u8]>, flags: &str) -> Result<Output> {
    diff_paths(&scratch_file("before.yaml", before)?, &scratch_file("after.yaml", after)?, flags).await
}

fn diff(before: &[Value], after: &[Value], flags: &str) -> Result<Output> {
    block_on(diff_bytes(yaml(before)?, yaml(after)?, flags))
}

/// The entries of one of a report's four lists, for all its releases and objects.
fn entries<'a>(report: &'a Value, list: &'a str) -> impl Iterator<Item = &'a Value> {
    items(&report["releases"]).iter().chain([&report["objects"]]).flat_map(move |it| items(&it[list]))
}

fn destroyed(report: &Value) -> Vec<String> {
    let mut all = listed(&entries(report, "destroys").cloned().collect());
    all.sort();
    all
}

fn of_kustomization(name: &str, object: Value) -> Value {
    let labels = json!({"kustomize.toolkit.fluxcd.io/namespace": "flux-system", "kustomize.toolkit.fluxcd.io/name": name});
    merged(object, &json!({"metadata": {"labels": labels}}))
}

fn of_release(name: &str, object: Value) -> Value {
    merged(
        object,
        &json!({"metadata": {"labels": {ORIGIN_NAMESPACE_LABEL: "apps", ORIGIN_NAME_LABEL: name}}}),
    )
}

/// The Kustomization `apps`, its release `db`, and that one's output with these claims.
fn repository(claims: &[&str]) -> Vec<Value> {
    let kustomization = object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", "apps");
    let values = json!({"spec": {"interval": "1h", "values": {"password": rig::PRIVATE}}});
    let mut all = vec![
        of_kustomization("root", merged(kustomization, &json!({"spec": {"prune": true}}))),
        of_kustomization("apps", object("v1", "ConfigMap", "apps", "settings")),
        of_kustomization("apps", merged(object("helm.toolkit.fluxcd.io/v2", KIND, "apps", "db"), &values)),
        of_release("db", object("v1", "ConfigMap", "apps", "db")),
    ];
    all.extend(claims.iter().map(|name| of_release("db", claim("apps", name))));
    all
}
