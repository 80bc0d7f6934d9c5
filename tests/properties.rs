//! What holds for every request, through the JSON that the host sends and receives.

use helmrelease::keys::*;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

const NOW: &str = "2030-01-02T03:04:05Z";
const PRIVATE: &str = "hunter2";

fn validate(payload: &[u8]) -> Value {
    let reply = helmrelease_guard_policy::validate(payload, NOW);
    serde_json::from_str(&reply).unwrap()
}

fn reply_to(payload: &Value) -> Value {
    validate(payload.to_string().as_bytes())
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        Just(json!(PRIVATE)),
        Just(json!(format!("}}]\\\"{PRIVATE}\\"))),
        any::<bool>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        ".{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(".{0,4}", inner, 0..3).prop_map(Value::from_iter),
        ]
    })
}

prop_compose! {
    fn object()(
        keys in subsequence([ANNOTATIONS, &DEFAULT_OWNER_ANNOTATIONS, &["a/b"]].concat(), 0..8),
        texts in prop::collection::vec(select(vec!["orphan", "confirm", " Uninstall", "hook", "git", "", " ", "2031-01-01", "a'\"\n"]), 8),
        finalizers in subsequence(vec![FLUX_FINALIZER, FENCE, "a/b"], 0..=3),
        suspend in select(vec![json!(true), json!(true), json!(false), Value::Null]),
        deleting in any::<bool>(),
        observed in 1..3,
        name in select(vec!["db", "db", "db", "other"]),
        unknown in any_json(),
    ) -> Value {
        let mut object = json!({
            "metadata": {"name": "db", "namespace": "apps", "generation": 2, "finalizers": finalizers, "new": unknown},
            "spec": {"releaseName": name, "values": {"password": PRIVATE, "suspend": true, "more": unknown}, "n\"ew": unknown},
            "status": {"observedGeneration": observed, "storageNamespace": "apps", "history": [{"name": "db", "namespace": "apps"}]},
            "new": unknown,
        });
        for (key, text) in keys.into_iter().zip(texts) {
            object["metadata"]["annotations"][key] = json!(text);
        }
        if deleting {
            object["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z");
        }
        if !suspend.is_null() {
            object["spec"]["suspend"] = suspend;
        }
        object
    }
}

prop_compose! {
    fn payload()(
        operation in select(vec!["CREATE", "UPDATE", "UPDATE", "UPDATE", "DELETE"]),
        version in select(vec!["v2", "v2beta1", "v3"]),
        user in select(vec!["ann", "hook", "flux", "git", ""]),
        require_owner in any::<bool>(),
        await_sidecar in any::<bool>(),
        required in select(vec!["never", "unowned", "always"]),
        old in object(),
        new in object(),
    ) -> Value {
        json!({
            "settings": {
                "requireOwner": require_owner,
                "awaitSidecar": await_sidecar,
                "requireDeletionPolicy": required,
                "autoClaim": [{"users": ["hook"], "deletionPolicy": "orphan"}, {"users": ["flux"]}, {"users": ["git"], "deletionPolicy": "confirm"}],
            },
            "request": {
                "kind": {"group": GROUP, "version": version, "kind": KIND},
                "operation": operation,
                "userInfo": {"username": user},
                "object": if operation == "DELETE" { Value::Null } else { new },
                "oldObject": if operation == "CREATE" { Value::Null } else { old },
            },
        })
    }
}

fn pointers(value: &Value, at: String, found: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        pointers(inner, format!("{at}/{}", key.replace('~', "~0").replace('/', "~1")), found);
    }
    found.push(at);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_second_pass_changes_nothing(mut payload in payload()) {
        if let Some(mutated) = reply_to(&payload).get("mutated_object") {
            payload["request"]["object"] = mutated.clone();
            prop_assert_eq!(reply_to(&payload), json!({"accepted": true}));
        }
    }

    #[test]
    fn only_suspend_finalizers_and_annotations_change(payload in payload()) {
        let reply = reply_to(&payload);
        prop_assert!(reply["code"].is_null() || reply["code"] == 403, "{reply}");
        if let Some(mutated) = reply.get("mutated_object") {
            prop_assert_ne!(&payload["request"]["operation"], "DELETE");
            for change in json_patch::diff(&payload["request"]["object"], mutated).0 {
                let path = change.path().to_string();
                let allowed = ["/spec/suspend", "/metadata/finalizers", "/metadata/annotations"];
                prop_assert!(allowed.iter().any(|prefix| path.starts_with(prefix)), "{path}");
                prop_assert!(!path.ends_with("a~1b"), "{path}");
            }
        }
    }

    #[test]
    fn white_space_makes_no_difference(payload in payload()) {
        prop_assert_eq!(validate(format!(" {payload:#}\n").as_bytes()), reply_to(&payload));
    }

    #[test]
    fn a_damaged_request_is_never_quoted(mut payload in payload(), at in any::<prop::sample::Index>(), junk in any_json()) {
        let mut places = Vec::new();
        pointers(&payload["request"], "/request".to_owned(), &mut places);
        *payload.pointer_mut(&places[at.index(places.len())]).unwrap() = junk;
        let reply = reply_to(&payload);
        prop_assert!(reply["accepted"].is_boolean());
        prop_assert!(reply["code"] != 400 || !reply.to_string().contains(PRIVATE), "{reply}");
    }

    #[test]
    fn a_cut_request_is_denied(payload in payload(), at in any::<prop::sample::Index>()) {
        let bytes = payload.to_string().into_bytes();
        let reply = validate(&bytes[..at.index(bytes.len())]);
        prop_assert_eq!(&reply["code"], 400);
        prop_assert!(!reply.to_string().contains(PRIVATE), "{reply}");
    }
}

fn create(kind: &str, object: Value) -> Value {
    json!({"request": {"kind": {"group": GROUP, "kind": kind}, "operation": "CREATE", "object": object}})
}

#[test]
fn a_malformed_request_is_denied_with_its_cause() {
    for (object, cause) in [
        (json!({"spec": {"suspend": PRIVATE}}), "object.spec.suspend must be true or false"),
        (
            json!({"metadata": {"finalizers": PRIVATE}}),
            "object.metadata.finalizers must be a list of strings",
        ),
        (
            json!({"metadata": {"annotations": [PRIVATE]}}),
            "object.metadata.annotations must be a map of strings",
        ),
        (
            json!({"metadata": {"annotations": {"a": [PRIVATE]}}}),
            "object.metadata.annotations must be a map of strings",
        ),
        (json!({"spec": PRIVATE}), "object.spec must be an object"),
        (json!(PRIVATE), "request.object must be an object"),
        (Value::Null, "object is missing"),
    ] {
        let reply = reply_to(&create(KIND, object));
        let message = reply["message"].as_str().unwrap();
        assert!(
            reply["accepted"] == false && message.contains(cause) && !message.contains(PRIVATE),
            "{reply}"
        );
    }
}

#[test]
fn other_kinds_and_subresources_pass() {
    let mut status = create(KIND, json!({"spec": {"suspend": true}}));
    status["request"]["subResource"] = json!("status");
    for payload in
        [status, create("Other", json!({"spec": {"suspend": true}})), create("Other", json!({"spec": 1}))]
    {
        assert_eq!(reply_to(&payload), json!({"accepted": true}));
    }
}

#[test]
fn clearing_the_last_annotation_leaves_an_empty_map() {
    let object = json!({"metadata": {"annotations": {APPROVED_VIA: "ann"}}, "spec": {}});
    assert_eq!(reply_to(&create(KIND, object))["mutated_object"]["metadata"]["annotations"], json!({}));
}

#[test]
fn values_go_back_byte_for_byte() {
    let values = r#"{"z": 1e400, "big": 123456789012345678901234567890, "a": "\u00e9"}"#;
    let object = json!({"metadata": {"annotations": {SUSPENDED_BY: "ann"}}, "spec": {"suspend": true, "values": "HERE"}});
    let payload = create(KIND, object).to_string().replace("\"HERE\"", values);
    let reply = helmrelease_guard_policy::validate(payload.as_bytes(), NOW);
    assert!(reply.contains(values), "{reply}");
}
