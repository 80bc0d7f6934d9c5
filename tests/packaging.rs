//! The files that describe the module agree with each other, and the code keeps its shape.

use std::fs;
use std::path::Path;

use serde_json::Value;

fn yaml(text: &str) -> Value {
    yaml_serde::from_str(text).unwrap()
}

#[test]
fn artifacthub_follows_the_metadata_and_the_crate() {
    let metadata = yaml(include_str!("../policy-metadata.yml"));
    let package = yaml(include_str!("../artifacthub-pkg.yml"));
    let annotations = &metadata["annotations"];
    for (field, annotation) in [
        ("version", "io.kubewarden.policy.version"),
        ("name", "io.kubewarden.policy.title"),
        ("description", "io.kubewarden.policy.description"),
        ("license", "io.kubewarden.policy.license"),
        ("displayName", "io.artifacthub.displayName"),
    ] {
        assert_eq!(package[field].as_str().unwrap(), annotations[annotation], "{field}");
    }
    let keywords: Vec<_> = annotations["io.artifacthub.keywords"].as_str().unwrap().split(", ").collect();
    assert_eq!(package["keywords"], Value::from(keywords));
    assert_eq!(package["annotations"]["kubewarden/resources"], annotations["io.artifacthub.resources"]);
    assert_eq!(package["annotations"]["kubewarden/mutation"], metadata["mutating"].to_string());
    assert_eq!(yaml(package["annotations"]["kubewarden/rules"].as_str().unwrap()), metadata["rules"]);
    assert_eq!(package["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(package["license"], env!("CARGO_PKG_LICENSE"));
}

#[test]
fn the_chart_has_the_crates_version() {
    let chart = yaml(include_str!("../charts/helmrelease-guard/Chart.yaml"));
    assert_eq!(chart["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
    assert_eq!(
        include_str!("../deploy/helmrelease-guard.yaml").matches(env!("CARGO_PKG_VERSION")).count(),
        3
    );
}

/// The top-level modules that a module's files name through `crate::`.
fn imports(path: &Path, modules: &[String]) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| imports(&entry.unwrap().path(), modules))
            .collect();
    }
    let source = fs::read_to_string(path).unwrap();
    let paths = source.split("#[cfg(test)]").next().unwrap().split("crate::").skip(1);
    let named = paths.flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![rest.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()],
    });
    named.map(String::from).filter(|name| modules.contains(name)).collect()
}

#[test]
fn modules_import_one_way() {
    for folder in
        ["src", "helmrelease/src", "model/src", "client/src", "controller/src", "sidecar/src", "rig/src"]
    {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        let paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        let names: Vec<String> =
            paths.iter().map(|path| path.file_stem().unwrap().to_string_lossy().into()).collect();
        let mut left: Vec<_> = names.iter().zip(paths.iter().map(|path| imports(path, &names))).collect();
        let is_leaf = |(name, imports): &(&String, Vec<String>), left: &[(&String, Vec<String>)]| {
            left.iter().all(|(other, _)| other == name || !imports.contains(other))
        };
        while let Some(leaf) = left.iter().position(|module| is_leaf(module, &left)) {
            left.remove(leaf);
        }
        assert_eq!(left, [], "{folder} has a cycle");
    }
}

#[test]
fn every_action_and_chart_is_pinned() {
    let files = |folder: &str| {
        let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
        entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap())
    };
    for workflow in files(".github/workflows") {
        assert!(workflow.contains(concat!("RUSTUP_TOOLCHAIN: ", env!("CARGO_PKG_RUST_VERSION"), ".")));
        for (_, action) in workflow.lines().filter_map(|line| line.split_once("uses: ")) {
            let commit = action.split_once('@').and_then(|(_, rest)| rest.split_once(" # v"));
            assert!(action.starts_with("./") || commit.is_some_and(|(hash, _)| hash.len() == 40), "{action}");
        }
    }
    for document in files("deploy").flat_map(|file| file.split("\n---").map(yaml).collect::<Vec<_>>()) {
        let version = document["spec"]["chart"]["spec"]["version"].as_str().unwrap_or_default();
        let is_exact = version.split('.').filter(|part| part.parse::<u32>().is_ok()).count() == 3;
        assert!(document["kind"] != "HelmRelease" || is_exact, "{}", document["metadata"]);
    }
}
