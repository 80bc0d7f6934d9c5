//! Which claims have the finalizer, and what happens when one of them is deleted.

use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use super::kept::{self, Kept};
use crate::clock::after;
use crate::settings::{Settings, Undo};
use crate::world::claims::Claim;

/// All that the finalizer depends on.
#[derive(Clone, Debug)]
pub struct Candidate {
    version: String,
    finalizers: Vec<String>,
    created_at: Timestamp,
    pub class: String,
    /// It is bound, is no scratch claim, and has not opted out.
    is_worth_keeping: bool,
    pub is_deleting: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Until then, or until something changes.
    Wait(Option<Timestamp>),
    Patch(Value),
    LetGo,
}

/// What becomes of the volume of a claim that is deleted.
#[derive(Debug, PartialEq)]
pub enum Fate {
    Keep,
    /// It is not this claim's, would not be deleted, or is kept already.
    LeaveAlone,
    OverTheLimit,
}

fn has_opted_out(metadata: &ObjectMeta) -> bool {
    let word = metadata.annotations.as_ref().and_then(|it| it.get(keys::UNDO));
    // YAML reads a bare `off` as false.
    word.is_some_and(|it| ["off", "false"].iter().any(|off| it.trim().eq_ignore_ascii_case(off)))
}

/// A scale-down hands a StatefulSet's claim to its Pod. A Pod's own claims have its name in front.
fn is_a_sets(metadata: &ObjectMeta) -> bool {
    let name = metadata.name.as_deref().unwrap_or_default();
    metadata
        .owner_references
        .iter()
        .flatten()
        .any(|it| it.kind == "Pod" && name.ends_with(&format!("-{}", it.name)))
}

/// There a late deletion would wipe the data of the claim's namesake.
pub fn names_folders_after_claims(class: &StorageClass) -> bool {
    class.parameters.iter().flatten().any(|(key, pattern)| {
        ["pathPattern", "subDir"].iter().any(|it| key.eq_ignore_ascii_case(it))
            && !["PVName", "pv.metadata.name"].iter().any(|unique| pattern.contains(unique))
    })
}

impl Candidate {
    pub fn of(claim: &PersistentVolumeClaim, settings: &Settings) -> Self {
        let (metadata, facts) = (&claim.metadata, Claim::of(claim, settings));
        Self {
            version: metadata.resource_version.clone().unwrap_or_default(),
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            created_at: metadata.creation_timestamp.as_ref().map_or(Timestamp::MAX, |it| it.0),
            class: claim.spec.as_ref().and_then(|it| it.storage_class_name.clone()).unwrap_or_default(),
            is_worth_keeping: facts.is_bound
                && (!facts.is_scratch || is_a_sets(metadata))
                && !has_opted_out(metadata),
            is_deleting: facts.is_going,
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|it| it == keys::UNDO)
    }

    pub fn with_finalizer(&self, has_it: bool) -> Value {
        let others = self.finalizers.iter().map(String::as_str).filter(|it| *it != keys::UNDO);
        let finalizers: Vec<&str> = others.chain(has_it.then_some(keys::UNDO)).collect();
        json!({"metadata": {"resourceVersion": self.version, "finalizers": finalizers}})
    }

    /// `is_in_scope`: its namespace is selected, and its class names no folder after it.
    pub fn next(&self, undo: &Undo, is_in_scope: bool, now: Timestamp) -> Step {
        let is_wanted = self.is_worth_keeping
            && is_in_scope
            && (undo.classes.is_empty() || undo.classes.contains(&self.class));
        let due = after(self.created_at, undo.min_age);
        match (self.has_finalizer(), self.is_deleting) {
            (true, true) => Step::LetGo,
            (true, false) if !is_wanted => Step::Patch(self.with_finalizer(false)),
            (false, false) if is_wanted && now >= due => Step::Patch(self.with_finalizer(true)),
            (false, false) if is_wanted => Step::Wait(Some(due)),
            _ => Step::Wait(None),
        }
    }
}

/// Whether Kubernetes would delete this volume with this claim.
pub fn goes_with(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let spec = volume.spec.as_ref();
    let bound_to = spec.and_then(|it| it.claim_ref.as_ref()?.uid.as_ref());
    bound_to.is_some()
        && bound_to == claim.metadata.uid.as_ref()
        && volume.metadata.deletion_timestamp.is_none()
        && kept::policy(volume) == "Delete"
        // Someone has purged it already.
        && Kept::of(volume).is_none_or(|it| it.note.is_none_or(|note| Some(&note.claim_uid) != bound_to))
}

/// `room` is what `undo.maxBytes` leaves in its namespace.
pub fn fate(claim: &PersistentVolumeClaim, volume: &PersistentVolume, room: Option<u64>) -> Fate {
    match goes_with(volume, claim) && !has_opted_out(&claim.metadata) {
        false => Fate::LeaveAlone,
        true if room.is_some_and(|room| kept::bytes(volume) > room) => Fate::OverTheLimit,
        true => Fate::Keep,
    }
}
