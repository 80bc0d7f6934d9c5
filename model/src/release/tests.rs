use serde_json::{Value, json};

use super::*;

pub fn read(mut object: Value) -> Release {
    object["metadata"]["namespace"] = json!("apps");
    if object["metadata"]["name"].is_null() {
        object["metadata"]["name"] = json!("db");
    }
    serde_json::from_str(&object.to_string()).unwrap()
}

#[test]
fn finds_helms_records_as_flux_does() {
    let long = "a".repeat(54);
    for (object, storage) in [
        (json!({}), "apps/db"),
        (json!({"spec": {"targetNamespace": "t", "storageNamespace": "s"}}), "s/t-db"),
        (json!({"spec": {"targetNamespace": "t", "releaseName": "r"}}), "apps/r"),
        (
            json!({"spec": {"releaseName": "r", "storageNamespace": "s"},
                   "status": {"storageNamespace": "old", "history": [{"name": "was"}]}}),
            "old/was",
        ),
        (json!({"metadata": {"name": long[1..]}}), &format!("apps/{}", &long[1..])),
        (json!({"metadata": {"name": long}}), &format!("apps/{}-a3f01b693925", &long[..40])),
    ] {
        assert_eq!(read(object).storage().to_string(), storage);
    }
}

#[test]
fn a_renamed_release_claims_its_old_records_and_its_new_ones() {
    let release = read(json!({"spec": {"releaseName": "new"}, "status": {"history": [{"name": "old"}]}}));
    assert_eq!(["old", "new", "db"].map(|name| release.claims(&Key::new("apps", name))), [true, true, false]);
}

#[test]
fn keeps_no_values() {
    let applied = json!({"kubectl.kubernetes.io/last-applied-configuration": "hunter2"});
    let release = read(json!({"metadata": {"annotations": applied}, "spec": {"values": {"a": "hunter2"}}}));
    assert!(!format!("{release:?}").contains("hunter2"));
}

#[test]
fn an_odd_section_marks_the_release() {
    let release = read(json!({"spec": {"suspend": true}, "status": {"history": 3}}));
    assert_eq!((release.unreadable, release.suspend), (Some("status"), true));
}
