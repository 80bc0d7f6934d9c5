//! The files that describe the module agree with each other, and the code keeps its shape.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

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

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into()
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The names that follow `prefix` in a file's paths, or are listed in braces there.
fn names_after(source: &str, prefix: &str) -> Vec<String> {
    let first_word = |text: &str| {
        text.trim()
            .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
            .next()
            .unwrap()
            .to_owned()
    };
    let rests = source
        .match_indices(prefix)
        .filter(|(at, _)| !source[..*at].ends_with("::"))
        .map(|(at, _)| &source[at + prefix.len()..]);
    let items = rests.flat_map(|rest| {
        rest.strip_prefix('{').map_or(vec![rest], |list| list.split('}').next().unwrap().split(',').collect())
    });
    items.map(first_word).collect()
}

/// Among the modules of a folder, and of each folder in it. `path` is how the crate names the folder.
fn assert_no_ring(folder: &Path, path: &str) {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let modules: Vec<PathBuf> =
        entries.filter(|it| !["mod", "lib", "main", "tests", "bin"].contains(&&*name_of(it))).collect();
    let imports = |module: &PathBuf| {
        let of_file = |file: PathBuf| {
            let depth = file.strip_prefix(folder).unwrap().components().count()
                - usize::from(name_of(&file) == "mod");
            let source = fs::read_to_string(&file).unwrap();
            let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            [names_after(source, path), names_after(source, &"super::".repeat(depth))].concat()
        };
        files_in(module)
            .into_iter()
            .filter(|file| name_of(file) != "tests")
            .flat_map(of_file)
            .collect::<Vec<String>>()
    };
    let mut left: Vec<(String, Vec<String>)> =
        modules.iter().map(|module| (name_of(module), imports(module))).collect();
    while let Some(leaf) = left
        .iter()
        .position(|(name, imports)| left.iter().all(|(other, _)| other == name || !imports.contains(other)))
    {
        left.remove(leaf);
    }
    assert!(
        left.is_empty(),
        "{} has a ring among {:?}",
        folder.display(),
        Vec::from_iter(left.iter().map(|(name, _)| name))
    );
    for inner in modules.iter().filter(|module| module.is_dir()) {
        assert_no_ring(inner, &format!("{path}{}::", name_of(inner)));
    }
}

#[test]
fn modules_import_one_way() {
    for folder in
        ["src", "helmrelease/src", "model/src", "client/src", "controller/src", "sidecar/src", "rig/src"]
    {
        assert_no_ring(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder), "crate::");
    }
}

#[test]
fn the_model_can_do_no_io() {
    let arguments =
        ["tree", "--locked", "--offline", "--package=guard-model", "--edges=normal", "--prefix=none"];
    let tree = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    let crates = Vec::from_iter(
        str::from_utf8(&tree.stdout).unwrap().lines().filter_map(|line| line.split(' ').next()),
    );
    assert!(crates.contains(&"k8s-openapi"), "{tree:?}");
    for name in ["kube", "kube-client", "tokio", "hyper", "clap"] {
        assert!(!crates.contains(&name), "the model depends on {name}");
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
