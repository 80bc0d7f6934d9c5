//! The files that describe the module agree with each other.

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
}
