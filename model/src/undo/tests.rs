use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::claim::{Candidate, Fate, Step, fate, names_folders_after_claims};
use super::disk::Disk;
use super::fit::{claim_for, is_reachable_from, misfit};
use super::kept::{Kept, Note};
use crate::release::Key;
use crate::settings::Settings;

const NOTE: &str = include_str!("../../../test_data/undo-note-v1.json");
const DAY: Duration = Duration::from_hours(24);

fn day(number: u8) -> Timestamp {
    format!("2026-01-{number:02}T00:00:00Z").parse().unwrap()
}

fn with<T: serde::de::DeserializeOwned>(mut base: Value, patch: Value) -> T {
    json_patch::merge(&mut base, &patch);
    serde_json::from_value(base).unwrap()
}

fn volume(patch: Value) -> PersistentVolume {
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "standard", "hostPath": {"path": "/a"},
        "persistentVolumeReclaimPolicy": "Retain", "claimRef": {"namespace": "apps", "name": "data", "uid": "claim-1"},
    });
    let metadata = json!({"name": "pv", "uid": "pv-1", "labels": {keys::UNDO: "pv-1"}, "annotations": {keys::UNDO_NOTE: NOTE}});
    with(
        json!({"metadata": metadata, "spec": spec, "status": {"phase": "Released", "lastPhaseTransitionTime": day(2)}}),
        patch,
    )
}

fn claim(patch: Value) -> PersistentVolumeClaim {
    let metadata =
        json!({"namespace": "apps", "name": "data-db-0", "uid": "claim-1", "creationTimestamp": day(1)});
    with(
        json!({"metadata": metadata, "spec": {"storageClassName": "standard"}, "status": {"phase": "Bound"}}),
        patch,
    )
}

#[test]
fn format_1_opens_whole() {
    assert_eq!(
        json!(serde_json::from_str::<Note>(NOTE).unwrap()),
        serde_json::from_str::<Value>(NOTE).unwrap()
    );
}

#[test]
fn nothing_expires_early_and_what_is_in_doubt_never_does() {
    let expires = |patch: Value, keep: Duration| Kept::of(&volume(patch)).and_then(|it| it.expires_at(keep));
    assert_eq!(
        [DAY, 3 * DAY, 5 * DAY].map(|keep| expires(json!({}), keep)),
        [5, 5, 7].map(|it| Some(day(it)))
    );
    // The API server's clock was behind when the claim went.
    assert_eq!(
        expires(json!({"status": {"lastPhaseTransitionTime": Timestamp::UNIX_EPOCH}}), DAY),
        Some(day(4))
    );
    for doubt in [
        json!({"metadata": {"uid": "restored-from-a-backup"}}),
        json!({"metadata": {"labels": null}}),
        json!({"metadata": {"annotations": {keys::UNDO_NOTE: "{}"}}}),
        json!({"metadata": {"deletionTimestamp": day(2)}}),
        json!({"spec": {"claimRef": {"uid": null}}}),
        json!({"spec": {"claimRef": {"uid": "another"}}}),
        json!({"spec": {"claimRef": null}}),
        json!({"status": {"phase": "Bound"}}),
        json!({"status": {"phase": "Failed"}}),
        json!({"status": {"lastPhaseTransitionTime": null}}),
    ] {
        assert_eq!(expires(doubt.clone(), DAY), None, "{doubt}");
    }
}

#[test]
fn only_a_volume_that_kubernetes_would_delete_with_the_claim_is_kept() {
    let live = json!({"metadata": {"labels": null}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}});
    let fate_of = |patch: Value, room: Option<u64>| {
        fate(&claim(json!({})), &with(json!(volume(live.clone())), patch), room)
    };
    assert_eq!(
        [None, Some(1 << 30), Some(1)].map(|room| fate_of(json!({}), room)),
        [Fate::Keep, Fate::Keep, Fate::OverTheLimit]
    );
    for other in [
        json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
        json!({"spec": {"claimRef": {"uid": "another"}}}),
        json!({"metadata": {"deletionTimestamp": day(2)}}),
        json!({"metadata": {"labels": {keys::UNDO: "pv-1"}}}),
    ] {
        assert_eq!(fate_of(other.clone(), None), Fate::LeaveAlone, "{other}");
    }
}

#[test]
fn the_finalizer_goes_on_claims_that_are_old_enough_and_no_scratch() {
    let settings = Settings::default();
    let next = |patch: Value, now: Timestamp| {
        Candidate::of(&claim(patch), &settings).next(&settings.undo, true, now)
    };
    let owned_by = |pod: &str| json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": "u"}]}});
    assert_eq!(next(json!({}), day(1)), Step::Wait(Some(day(1) + settings.undo.min_age)));
    for (patch, gets_it) in [
        (json!({}), true),
        (owned_by("db-0"), true),
        (owned_by("data"), false),
        (json!({"status": {"phase": "Pending"}}), false),
        (json!({"metadata": {"annotations": {keys::UNDO: " Off"}}}), false),
    ] {
        assert_eq!(matches!(next(patch.clone(), day(2)), Step::Patch(_)), gets_it, "{patch}");
    }
    for (key, pattern, is_left_out) in [
        ("pathPattern", "${.PVC.namespace}/${.PVC.name}", true),
        ("subdir", "${pvc.metadata.name}", true),
        ("pathPattern", "{{ .PVC.Name }}/{{ .PVName }}", false),
        ("type", "gp3", false),
    ] {
        assert_eq!(
            names_folders_after_claims(&with(
                json!({"provisioner": "p"}),
                json!({"parameters": {key: pattern}})
            )),
            is_left_out
        );
    }
}

#[test]
fn a_restored_claim_fits_and_has_no_mark_or_approval() {
    let kept = Kept::of(&volume(json!({}))).unwrap();
    let note = kept.note.as_ref().unwrap();
    let [same, moved] =
        ["apps", "other"].map(|namespace| claim_for(&kept, note, &Key::new(namespace, "data")));
    assert_eq!(same["metadata"]["annotations"], json!({"meta.helm.sh/release-name": "db", "team": "orders"}));
    assert_eq!(
        json!([moved["metadata"]["labels"], moved["metadata"]["annotations"]]),
        json!([{"app": "db"}, {"team": "orders"}])
    );
    let misfit_of =
        |patch: Value| misfit(&with(same["spec"].clone(), patch), &kept.volume).unwrap_or_default();
    assert_eq!(misfit_of(json!({})), "");
    assert_eq!(
        misfit_of(json!({"resources": {"requests": {"storage": "2Gi"}}})),
        "asks for 2Gi, and the volume has 1Gi"
    );
    for patch in [
        json!({"accessModes": ["ReadWriteMany"]}),
        json!({"volumeMode": "Block"}),
        json!({"storageClassName": "fast"}),
    ] {
        assert_ne!(misfit_of(patch), "");
    }
}

#[test]
fn a_path_on_another_node_is_another_disk() {
    let on = |node: &str| {
        let term = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": [node]}]});
        volume(json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}))
    };
    let others = [
        on("a"),
        on("b"),
        volume(json!({"spec": {"hostPath": {"path": "/a/"}}})),
        volume(json!({"spec": {"hostPath": {"path": "/b"}}})),
    ];
    assert_eq!(
        others.map(|it| Disk::of(&it).unwrap().may_be(Disk::of(&on("a")).unwrap())),
        [true, false, true, false]
    );
    assert_eq!(
        ["a", "b"].map(|node| is_reachable_from(&on(node), &[("host".to_owned(), "a".to_owned())].into())),
        [true, false]
    );
}
