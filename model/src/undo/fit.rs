//! The claim that a restore makes, and whether a claim would bind to a volume. The binder silently skips one that does not fit.

use std::collections::BTreeMap;

use helmrelease::keys;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, PersistentVolume, PersistentVolumeClaimSpec};
use serde_json::{Value, json};

use super::kept::{self, Kept, Note};
use crate::manifest::RESOURCE_POLICY;
use crate::quantity;
use crate::release::Key;

const BINDERS: [&str; 3] =
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner"];
/// What would make Flux or Helm adopt it, or prune it.
const APPLIERS: [&str; 5] = [
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
    "meta.helm.sh/",
    "helm.sh/",
    "app.kubernetes.io/managed-by",
];

fn requested(spec: &PersistentVolumeClaimSpec) -> &str {
    spec.resources.as_ref().and_then(|it| it.requests.as_ref()?.get("storage")).map_or("", |it| &it.0)
}

/// As it last was, so that Flux adopts it. It has no owners, no marks and no approval.
pub fn claim_for(kept: &Kept, note: &Note, target: &Key) -> Value {
    let is_moved = *target != note.claim;
    let has_our_keep = note.annotations.get(keys::KEPT).is_some_and(|it| it == "helm");
    let stays = |(key, value): &(&String, &String)| {
        let starts_with = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
        match key.as_str() {
            keys::DELETION_POLICY => value.trim().eq_ignore_ascii_case("confirm"),
            RESOURCE_POLICY if has_our_keep => false,
            _ => {
                !(key.contains("helmrelease-guard.io/")
                    || starts_with(&BINDERS)
                    || (is_moved && starts_with(&APPLIERS)))
            }
        }
    };
    let [labels, annotations] =
        [&note.labels, &note.annotations].map(|all| BTreeMap::from_iter(all.iter().filter(stays)));
    let mut spec = json!(note.spec);
    spec["volumeName"] = json!(kept.name);
    // An expansion was asked for, and never made.
    if quantity::bytes(requested(&note.spec)).is_ok_and(|it| it > kept::bytes(&kept.volume)) {
        spec["resources"]["requests"]["storage"] = json!(kept::size(&kept.volume));
    }
    if is_moved {
        (spec["dataSource"], spec["dataSourceRef"]) = (Value::Null, Value::Null);
    }
    let metadata = json!({"namespace": target.namespace, "name": target.name, "labels": labels, "annotations": annotations});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
}

/// Reads on from the claim's name.
pub fn misfit(claim: &PersistentVolumeClaimSpec, volume: &PersistentVolume) -> Option<String> {
    let has = volume.spec.clone().unwrap_or_default();
    let or = |text: &Option<String>, default: &str| text.clone().unwrap_or_else(|| default.to_owned());
    let modes = has.access_modes.clone().unwrap_or_default();
    let lacking = claim.access_modes.iter().flatten().find(|mode| !modes.contains(mode));
    let [mode, class] = [
        (&claim.volume_mode, &has.volume_mode, "Filesystem"),
        (&claim.storage_class_name, &has.storage_class_name, ""),
    ]
    .map(|(wanted, given, default)| {
        Some((or(wanted, default), or(given, default))).filter(|(wanted, given)| wanted != given)
    });
    let is_too_small = quantity::bytes(requested(claim)).is_ok_and(|it| it > kept::bytes(volume));
    let (wanted, given) = (is_too_small
        .then(|| (requested(claim).to_owned(), kept::size(volume).to_owned())))
    .or(lacking.map(|mode| (mode.clone(), modes.join(", "))))
    .or(mode)
    .or(class.map(|(wanted, given)| (format!("the class {wanted:?}"), format!("{given:?}"))))?;
    Some(format!("asks for {wanted}, and the volume has {given}"))
}

/// Whether a Pod on a node with these labels could use it. What is not a test of a label counts as met.
pub fn is_reachable_from(volume: &PersistentVolume, node: &BTreeMap<String, String>) -> bool {
    let is_met = |it: &NodeSelectorRequirement| {
        let is_listed =
            node.get(&it.key).is_some_and(|value| it.values.iter().flatten().any(|listed| listed == value));
        match it.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => node.contains_key(&it.key),
            "DoesNotExist" => !node.contains_key(&it.key),
            _ => true,
        }
    };
    let required = volume.spec.as_ref().and_then(|it| it.node_affinity.as_ref()?.required.as_ref());
    required.is_none_or(|it| {
        it.node_selector_terms.iter().any(|term| term.match_expressions.iter().flatten().all(is_met))
    })
}
