//! Where the programs and files that the rig runs are. A missing one is an error, never a skip.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub fn root() -> &'static Path {
    let rig = Path::new(env!("CARGO_MANIFEST_DIR"));
    rig.parent().unwrap_or(rig)
}

fn existing(path: PathBuf, remedy: &str) -> Result<PathBuf> {
    ensure!(path.exists(), "{} is missing: {remedy}", path.display());
    Ok(path)
}

/// A path from the environment. If it is set, it must exist.
pub fn named_by(variable: &str) -> Result<Option<PathBuf>> {
    let path = std::env::var_os(variable).filter(|path| !path.is_empty());
    path.map(|path| existing(root().join(path), &format!("{variable} names it"))).transpose()
}

/// A program that scripts/setup.sh installed into one of its folders.
pub fn installed(folder: &str, name: &str) -> Result<PathBuf> {
    existing(root().join(".tools").join(folder).join("bin").join(name), "run `make test` or `make demo`")
}

/// RIG_KUBERNETES names another version's folder.
pub fn kubernetes(name: &str) -> Result<PathBuf> {
    match named_by("RIG_KUBERNETES")? {
        Some(folder) => existing(folder.join("bin").join(name), "RIG_KUBERNETES names its folder"),
        None => installed("cluster", name),
    }
}

pub fn built(name: &str) -> Result<PathBuf> {
    existing(root().join("target/debug").join(name), "run `cargo build --workspace`")
}

pub fn guard_binary() -> Result<PathBuf> {
    named_by("RIG_BINARY")?.map_or_else(|| built("helmrelease-guard"), Ok)
}

pub fn module() -> Result<PathBuf> {
    named_by("RIG_MODULE")?
        .map_or_else(|| existing(root().join("annotated-policy.wasm"), "run `make module`"), Ok)
}

pub fn chart() -> Result<PathBuf> {
    Ok(named_by("RIG_CHART")?.unwrap_or_else(|| root().join("charts/helmrelease-guard")))
}

pub fn fixtures() -> PathBuf {
    root().join("rig/fixtures")
}

pub fn fixture_chart() -> PathBuf {
    fixtures().join("chart")
}

/// The shell block that follows some words on a page of the manual.
pub fn block_after(page: &str, heading: &str) -> Result<String> {
    let page = std::fs::read_to_string(root().join(page))?;
    let block =
        page.split_once(heading).and_then(|(_, rest)| rest.split_once("```sh\n")?.1.split_once("```"));
    Ok(block.context("no such block")?.0.to_owned())
}

/// Which parts are real in this run.
pub fn cast() -> Result<String> {
    let part = |variable: &str| {
        Ok::<_, anyhow::Error>(if named_by(variable)?.is_some() { "real" } else { "a stand-in" })
    };
    Ok(format!(
        "etcd, kube-apiserver, kube-controller-manager and Helm are real. helm-controller is {}, and kustomize-controller is {}. Kubewarden's policy-server is {}. \
         The rig registers the webhooks in place of Kubewarden's controller, and no Pod runs.",
        part("HELM_CONTROLLER")?,
        part("KUSTOMIZE_CONTROLLER")?,
        part("POLICY_SERVER")?
    ))
}
