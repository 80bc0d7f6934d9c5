//! The claims that an edit deletes, though Git still has them or their StatefulSet.

use std::ops::Range;

use serde_json::Value;

use super::Now;
use crate::manifest::Reference;
use crate::manifest::shapes::{FORCE, HOOK, HOOK_DELETION, SSA};
use crate::quantity;
use crate::verdict::report::Why;

/// Of one StatefulSet's claims, so that a wild number costs nothing.
const MOST_REPLICAS: u64 = 1000;

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn replicas(set: &Value) -> u64 {
    set["spec"]["replicas"].as_u64().unwrap_or(1).min(MOST_REPLICAS)
}

/// A StatefulSet's claims with these ordinals, each with its template.
pub fn of_set<'a>(set: &Reference, fields: &'a Value, ordinals: Range<u64>) -> Vec<(Reference, &'a Value)> {
    let claims = |template: &'a Value| {
        let stem = format!("{}-{}", template["metadata"]["name"].as_str().unwrap_or_default(), set.name);
        ordinals.clone().map(move |ordinal| {
            (
                Reference::new("v1", "PersistentVolumeClaim", &set.namespace, &format!("{stem}-{ordinal}")),
                template,
            )
        })
    };
    each(&fields["spec"]["volumeClaimTemplates"]).flat_map(claims).collect()
}

pub fn mounted(workload: &Reference, fields: &Value) -> Vec<Reference> {
    let volumes = each(&fields["spec"]["template"]["spec"]["volumes"]);
    let names = volumes.filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
    names.map(|name| Reference::new("v1", "PersistentVolumeClaim", &workload.namespace, name)).collect()
}

/// With no `replicas` in Git, something else scales it.
pub fn scaled_away(set: &Reference, fields: &Value, now: Now<'_>) -> Vec<(Reference, Why)> {
    let deletes = fields["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete";
    let before = (deletes && fields["spec"]["replicas"].is_u64()).then(|| now(set)).flatten();
    let gone = before.iter().flat_map(|before| of_set(set, before, replicas(fields)..replicas(before)));
    gone.map(|(claim, _)| (claim, Why::ScaledDown)).collect()
}

/// `is_forced` is the Kustomization's own `force`.
pub fn forced(claim: &Reference, fields: &Value, is_forced: bool, now: Now<'_>) -> Option<(Reference, Why)> {
    let says = |key: &str, word: &str| {
        ["labels", "annotations"]
            .iter()
            .any(|map| fields["metadata"][map][key].as_str().is_some_and(|it| it.eq_ignore_ascii_case(word)))
    };
    let is_forced =
        (is_forced || says(FORCE, "enabled")) && !says(SSA, "IfNotPresent") && !says(SSA, "Ignore");
    let before = is_forced.then(|| now(claim))??;
    let (old, new) = (&before["spec"], &fields["spec"]);
    // The cluster fills these in, so one that only one side has may be no change.
    let differs = |field: &&str| !old[field].is_null() && !new[field].is_null() && old[field] != new[field];
    let source = |spec: &Value| {
        [&spec["dataSourceRef"], &spec["dataSource"]].into_iter().find(|it| !it.is_null()).cloned()
    };
    let size = |spec: &Value| quantity::bytes(spec["resources"]["requests"]["storage"].as_str()?).ok();
    let field = (["accessModes", "storageClassName", "volumeMode", "volumeName"].into_iter().find(differs))
        .or((source(old) != source(new)).then_some("data source"))
        .or(size(old).zip(size(new)).filter(|(old, new)| new < old).map(|_| "size"))?;
    Some((claim.clone(), Why::Forced(field)))
}

/// Helm deletes a hook before it runs it, unless its policy leaves that out.
pub fn is_remade_by_upgrades(hook: &Value) -> bool {
    let annotations = &hook["metadata"]["annotations"];
    annotations[HOOK].as_str().is_some_and(|events| events.contains("-upgrade"))
        && annotations[HOOK_DELETION].as_str().is_none_or(|policy| policy.contains("before-hook-creation"))
}
