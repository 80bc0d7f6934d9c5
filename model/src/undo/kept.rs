//! A volume that is kept: what is noted on it, how it stands, and the patches that move it on.

use std::collections::BTreeMap;
use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::clock::after;
use crate::object::{Marked, key_of};
use crate::quantity;
use crate::release::Key;

const FORMAT_VERSION: u32 = 1;
/// Velero would bring a Released volume back reserved for a namesake, or wait for it to go.
const NO_BACKUP: &str = "velero.io/exclude-from-backup";
/// An object's annotations have 256 KiB in all, and JSON may double a text.
const MOST_ANNOTATION_BYTES: usize = 64 << 10;

/// Users' data depends on it, so the format only grows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Note {
    pub format_version: u32,
    pub claim: Key,
    pub claim_uid: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub spec: PersistentVolumeClaimSpec,
    /// `Kind/namespace/name`
    pub owner: Option<String>,
    pub deleted_at: Timestamp,
    /// What was promised then.
    pub keep_seconds: u64,
    pub is_approved: bool,
    /// `restore` deleted its claim to make room, so only `--volume` picks it.
    pub is_displaced: bool,
    /// The volume's own value of Velero's label.
    pub no_backup: Option<String>,
    /// Set by `restore`, which tells it from a binding by hand.
    pub reserved_for: Option<Key>,
}

#[derive(Clone, Debug)]
pub struct Kept {
    pub volume: PersistentVolume,
    pub name: String,
    pub note: Option<Note>,
    pub standing: Standing,
    /// Its label is not its uid, as after a restore from a backup. Another cluster may use its disk.
    pub is_a_copy: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// Its claim is not gone yet.
    Held,
    /// Since then.
    Released(Timestamp),
    Reserved(Key),
    /// To the claim that `restore` reserved it for, which has this uid.
    Restored(Key, String),
    BoundByHand,
    /// Its provisioner is to delete it.
    Deleting,
    /// Someone has changed it, or its note cannot be read.
    Altered,
}

pub fn policy(volume: &PersistentVolume) -> &str {
    volume.spec.as_ref().and_then(|it| it.persistent_volume_reclaim_policy.as_deref()).unwrap_or_default()
}

pub fn size(volume: &PersistentVolume) -> &str {
    volume.spec.as_ref().and_then(|it| it.capacity.as_ref()?.get("storage")).map_or("", |it| &it.0)
}

pub fn bytes(volume: &PersistentVolume) -> u64 {
    quantity::bytes(size(volume)).unwrap_or_default()
}

/// The claim that it is bound to or reserved for, and that one's uid.
pub fn claim_ref(volume: &PersistentVolume) -> Option<(Key, Option<&str>)> {
    let it = volume.spec.as_ref()?.claim_ref.as_ref()?;
    Some((
        Key::new(it.namespace.as_deref()?, it.name.as_deref()?),
        it.uid.as_deref().filter(|uid| !uid.is_empty()),
    ))
}

impl Note {
    pub fn of(
        claim: &PersistentVolumeClaim,
        volume: &PersistentVolume,
        keep: Duration,
        now: Timestamp,
    ) -> Self {
        let (metadata, marked) = (&claim.metadata, Marked::of(claim.metadata.clone()));
        let mut annotations = Vec::from_iter(metadata.annotations.clone().unwrap_or_default());
        annotations.sort_by_key(|(key, value)| key.len() + value.len());
        let mut used = 0;
        annotations.retain(|(key, value)| {
            used += key.len() + value.len();
            used <= MOST_ANNOTATION_BYTES
        });
        Self {
            format_version: FORMAT_VERSION,
            claim: key_of(metadata),
            claim_uid: marked.uid.clone(),
            labels: metadata.labels.clone().unwrap_or_default(),
            annotations: annotations.into_iter().collect(),
            spec: claim.spec.clone().unwrap_or_default(),
            owner: marked.node().owner().or(marked.above().last()).map(|it| it.entry()),
            deleted_at: now,
            keep_seconds: keep.as_secs(),
            is_approved: marked.node().is_freed() || marked.is_approved(),
            is_displaced: false,
            no_backup: volume.metadata.labels.as_ref().and_then(|it| it.get(NO_BACKUP)).cloned(),
            reserved_for: None,
        }
    }

    /// The one write that keeps a volume.
    pub fn keep(&self, volume: &PersistentVolume) -> Value {
        json!({
            "metadata": {
                "resourceVersion": volume.metadata.resource_version,
                "labels": {keys::UNDO: volume.metadata.uid, NO_BACKUP: "true"},
                "annotations": {keys::UNDO_NOTE: json!(self).to_string(), keys::RESTORED_TO: null},
            },
            "spec": {"persistentVolumeReclaimPolicy": "Retain"},
        })
    }
}

impl Kept {
    /// `None` without the label.
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        let metadata = &volume.metadata;
        let label = metadata.labels.as_ref()?.get(keys::UNDO)?;
        let json = metadata.annotations.as_ref().and_then(|it| it.get(keys::UNDO_NOTE));
        let note: Option<Note> = json.and_then(|json| serde_json::from_str(json).ok());
        Some(Self {
            standing: standing(volume, note.as_ref()),
            name: key_of(metadata).name,
            is_a_copy: metadata.uid.as_ref() != Some(label),
            volume: volume.clone(),
            note,
        })
    }

    /// The claim that it had.
    pub fn claim(&self) -> Key {
        let noted = self.note.as_ref().map(|it| it.claim.clone());
        noted.or_else(|| Some(claim_ref(&self.volume)?.0)).unwrap_or_default()
    }

    /// It takes space that nothing uses.
    pub fn is_idle(&self) -> bool {
        !matches!(self.standing, Standing::Restored(..) | Standing::BoundByHand)
    }

    /// `None` for one that does not expire as it stands. A shorter `keep` breaks no earlier promise. The API server's
    /// clock gives one of the two times and the sidecar's the other, so that neither can bring this forward.
    pub fn expires_at(&self, keep: Duration) -> Option<Timestamp> {
        let (Standing::Released(since), Some(note), false) = (&self.standing, &self.note, self.is_a_copy)
        else {
            return None;
        };
        Some(after(note.deleted_at.max(*since), keep.max(Duration::from_secs(note.keep_seconds))))
    }

    /// The earliest that it may expire, also while its claim is still there.
    pub fn kept_until(&self, keep: Duration) -> Option<Timestamp> {
        let note = self.note.as_ref().filter(|_| self.standing == Standing::Held && !self.is_a_copy);
        self.expires_at(keep)
            .or(note.map(|it| after(it.deleted_at, keep.max(Duration::from_secs(it.keep_seconds)))))
    }

    fn patch(&self, mut patch: Value) -> Value {
        patch["metadata"]["resourceVersion"] = json!(self.volume.metadata.resource_version);
        patch
    }

    /// Its provisioner then deletes it.
    pub fn expire(&self) -> Value {
        self.patch(json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}))
    }

    /// Only a Released volume is deleted, so one that is reserved goes back to the claim that it had.
    pub fn purge(&self) -> Value {
        let mut patch = self.expire();
        if let Some(note) =
            self.note.as_ref().filter(|_| claim_ref(&self.volume).is_none_or(|(_, uid)| uid.is_none()))
        {
            patch["spec"]["claimRef"] =
                json!({"namespace": note.claim.namespace, "name": note.claim.name, "uid": note.claim_uid});
        }
        patch
    }

    /// A `claimRef` with no uid waits for a claim of that name.
    pub fn reserve(&self, note: &Note, target: &Key) -> Value {
        let note = Note { reserved_for: Some(target.clone()), ..note.clone() };
        self.patch(json!({
            "metadata": {"annotations": {keys::UNDO_NOTE: json!(note).to_string()}},
            "spec": {"claimRef": {"namespace": target.namespace, "name": target.name, "uid": null, "resourceVersion": null}},
        }))
    }

    /// For one that is in use again: its old labels, and its old policy if `restore` bound it.
    pub fn settle(&self) -> Value {
        let no_backup = self.note.as_ref().and_then(|it| it.no_backup.as_ref());
        let mut patch = json!({"metadata": {"labels": {keys::UNDO: null, NO_BACKUP: no_backup}, "annotations": {keys::UNDO_NOTE: null}}});
        if let Standing::Restored(_, uid) = &self.standing {
            patch["metadata"]["annotations"][keys::RESTORED_TO] = json!(uid);
            if !self.is_a_copy {
                patch["spec"] = json!({"persistentVolumeReclaimPolicy": "Delete"});
            }
        }
        self.patch(patch)
    }
}

fn standing(volume: &PersistentVolume, note: Option<&Note>) -> Standing {
    let status = volume.status.clone().unwrap_or_default();
    let phase = status.phase.as_deref().unwrap_or_default();
    let is_going = policy(volume) != "Retain" || volume.metadata.deletion_timestamp.is_some();
    match (claim_ref(volume), note) {
        (Some((key, Some(uid))), Some(note)) if phase == "Bound" && uid != note.claim_uid => {
            match note.reserved_for.as_ref() == Some(&key) {
                true => Standing::Restored(key, uid.to_owned()),
                false => Standing::BoundByHand,
            }
        }
        _ if is_going => Standing::Deleting,
        (Some((key, None)), _) => Standing::Reserved(key),
        (Some((_, Some(uid))), Some(note)) if uid == note.claim_uid && note.reserved_for.is_none() => {
            match (phase, status.last_phase_transition_time) {
                ("Bound", _) => Standing::Held,
                ("Released", Some(since)) => Standing::Released(since.0),
                _ => Standing::Altered,
            }
        }
        _ => Standing::Altered,
    }
}
