//! The next step of a restore. It depends only on what is in the cluster, so a restore can be killed and run again.

use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::claim::goes_with;
use super::fit::{claim_for, misfit};
use super::kept::{self, Kept, Note, Standing};
use crate::object::Marked;
use crate::release::Key;

pub struct Facts {
    pub target: Key,
    pub volume: PersistentVolume,
    /// Its Namespace is there, and is not going.
    pub has_namespace: bool,
    /// The claim that has the target's name now, and the volume that this names.
    pub namesake: Option<PersistentVolumeClaim>,
    pub its_volume: Option<PersistentVolume>,
    /// The names and uids of the Pods that keep the namesake from going.
    pub pods: Vec<(String, String)>,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// A volume's name, and its patch.
    KeepTheNamesakes(String, Value),
    Reserve(Value),
    PatchTheNamesake(Value),
    DeleteTheNamesake,
    RestartPods,
    Create(Value),
    /// For this.
    Wait(&'static str),
    Settle,
    Reserved,
    Restored,
}

/// It was kept, and a restore has bound it to this claim.
pub fn is_restored_to(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    let noted = volume.metadata.annotations.as_ref().and_then(|it| it.get(keys::RESTORED_TO));
    noted.is_some() && noted == claim.metadata.uid.as_ref()
}

impl Facts {
    /// The namesake, if it has to go: it has another volume, or is the old claim that Pods still hold.
    pub fn in_the_way(&self) -> Option<&PersistentVolumeClaim> {
        let claim = self.namesake.as_ref()?;
        let named = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref()).filter(|it| !it.is_empty());
        let has_another = named.is_some() && named != self.volume.metadata.name.as_ref();
        (has_another || claim.metadata.deletion_timestamp.is_some()).then_some(claim)
    }

    /// An error says why it cannot be restored.
    pub fn next(&self, keep: Duration, now: Timestamp) -> Result<Step, String> {
        let Some(kept) = Kept::of(&self.volume) else {
            let is_done = self.namesake.as_ref().is_some_and(|it| is_restored_to(&self.volume, it));
            return is_done.then_some(Step::Restored).ok_or_else(|| "it is not kept".to_owned());
        };
        let note = kept.note.as_ref().ok_or("its note cannot be read. Bind it by hand")?;
        let (bound_to, own_uid) =
            (kept::claim_ref(&self.volume), self.namesake.as_ref().and_then(|it| it.metadata.uid.as_deref()));
        let is_binding = own_uid.is_some() && bound_to.as_ref().is_some_and(|(_, uid)| *uid == own_uid);
        let is_reserved = note.reserved_for.as_ref() == Some(&self.target)
            && kept.standing == Standing::Reserved(self.target.clone());
        match &kept.standing {
            Standing::Deleting => {
                return Err("it is set to Delete, so its provisioner may have destroyed the disk".to_owned());
            }
            Standing::Restored(..) if is_binding => return Ok(Step::Settle),
            Standing::Restored(..) | Standing::BoundByHand => {
                return Err(format!(
                    "it is bound to claim {}",
                    bound_to.map(|(key, _)| key).unwrap_or_default()
                ));
            }
            Standing::Held if self.target != note.claim => {
                return Err(format!("claim {} still has it. Stop the Pods that use that", note.claim));
            }
            Standing::Held if is_binding && self.in_the_way().is_none() => {
                return Err(format!("claim {} still has it, and is not being deleted", note.claim));
            }
            Standing::Altered if is_binding => return Ok(Step::Wait("the binder")),
            _ => {}
        }
        // Whatever made the namesake will make it again, or adopt the restored claim.
        let remade = self.namesake.as_ref().filter(|_| own_uid != Some(&note.claim_uid));
        if let Some(cause) = remade.and_then(|it| misfit(it.spec.as_ref()?, &self.volume)) {
            return Err(format!("claim {} {cause}. Make them fit, or use --to", self.target));
        }
        let displaced = self
            .in_the_way()
            .zip(self.its_volume.as_ref())
            .filter(|(claim, volume)| goes_with(volume, claim));
        if let Some((claim, volume)) = displaced {
            let note = Note { is_approved: true, is_displaced: true, ..Note::of(claim, volume, keep, now) };
            return Ok(Step::KeepTheNamesakes(
                volume.metadata.name.clone().unwrap_or_default(),
                note.keep(volume),
            ));
        }
        Ok(match (self.in_the_way(), &self.namesake) {
            _ if !is_reserved => Step::Reserve(kept.reserve(note, &self.target)),
            (Some(claim), _) => self.make_room(claim),
            (None, Some(_)) => Step::Wait("the binder"),
            (None, None) if self.has_namespace => Step::Create(claim_for(&kept, note, &self.target)),
            (None, None) => Step::Reserved,
        })
    }

    /// Its volume is safe by now.
    fn make_room(&self, namesake: &PersistentVolumeClaim) -> Step {
        let marked = Marked::of(namesake.metadata.clone());
        let others: Vec<&String> = marked.finalizers.iter().filter(|it| *it != keys::UNDO).collect();
        let patch = |mut metadata: Value| {
            metadata["resourceVersion"] = json!(marked.resource_version);
            Step::PatchTheNamesake(json!({"metadata": metadata}))
        };
        match marked.deleted_at {
            None if !marked.is_approved() => {
                patch(json!({"annotations": {keys::DELETION_POLICY: "uninstall"}}))
            }
            None => Step::DeleteTheNamesake,
            // No sidecar need be there.
            Some(_) if others.len() < marked.finalizers.len() => patch(json!({"finalizers": others})),
            Some(_) if !self.pods.is_empty() => Step::RestartPods,
            Some(_) => Step::Wait("the namesake to go"),
        }
    }
}
