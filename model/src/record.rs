//! The outcome record: what a deletion left behind. Users keep these, so the format only grows.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::clipped;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::commands::{find_objects_command, helm_command, uninstall_command};
use crate::kustomization::Kustomization;
use crate::manifest::Reference;
use crate::plan::{Ending, Outcome, Remedy};
use crate::release::{Key, Release};

pub const FORMAT_VERSION: u32 = 1;
const LONGEST_TEXT: usize = 1000;
const MOST_OBJECTS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format_version: u32,
    pub outcome: Outcome,
    pub reason: String,
    pub recorded_at: Timestamp,
    pub release: Key,
    pub uid: String,
    pub storage: Key,
    pub target_namespace: String,
    /// The storage and the objects are in the cluster that `spec.kubeConfig` named.
    pub remote: bool,
    pub owner: Option<String>,
    pub suspend_reason: Option<String>,
    /// The reason of Flux's condition.
    pub flux_error: Option<String>,
    pub may_remain: Vec<String>,
    pub cleanup: String,
    /// `cleanup` is an uninstall, which was seen to destroy no data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_no_data: bool,
    /// The data that an uninstall destroyed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroyed: Vec<String>,
    /// What it left, each as `Kind namespace/name: reason`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
    /// It was suspended, so plain Flux would have kept it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lifted: bool,
    /// The destroyed claims whose volumes undo keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recoverable: Vec<Recoverable>,
    /// The user who set `uninstall`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_via: Option<String>,
    /// The one that had applied it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kustomization: Option<Key>,
    /// What that was applying when the sidecar first saw the deletion.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// Only in the record of a Kustomization, which `release` and `storage` then name: each kind that it had applied.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub applied_kinds: BTreeSet<AppliedKind>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AppliedKind {
    pub api_version: String,
    pub kind: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recoverable {
    pub claim: Key,
    pub volume: String,
    /// At the earliest.
    pub until: Timestamp,
    pub command: String,
}

impl Record {
    pub fn new(release: &Release, ending: &Ending, owner_annotations: &[String], now: Timestamp) -> Self {
        let clip = |text: &str| clipped(text, LONGEST_TEXT);
        let storage = release.storage();
        let mut may_remain = Vec::new();
        if ending.remedy != Remedy::FindObjects {
            may_remain.push(format!("Helm release {storage} and its objects"));
        }
        may_remain.extend(some_objects(&ending.objects));
        let command = match ending.remedy {
            Remedy::Uninstall => uninstall_command(&storage, release.target_namespace()),
            Remedy::Inspect => helm_command("history", &storage),
            Remedy::FindObjects => find_objects_command(release),
        };
        let record = Self {
            format_version: FORMAT_VERSION,
            outcome: ending.outcome,
            reason: clip(&ending.reason),
            recorded_at: now,
            release: release.key(),
            uid: release.uid.clone(),
            storage,
            target_namespace: release.target_namespace().to_owned(),
            remote: release.is_remote(),
            owner: release.owner(owner_annotations).map(clip),
            suspend_reason: release.annotation(keys::SUSPEND_REASON).map(clip),
            flux_error: release.flux_failure().map(clip),
            may_remain,
            cleanup: String::new(),
            holds_no_data: ending.remedy == Remedy::Uninstall,
            destroyed: Vec::new(),
            left: Vec::new(),
            lifted: false,
            recoverable: Vec::new(),
            approved_via: release
                .annotation(keys::APPROVED_VIA)
                .filter(|_| release.choice() == Choice::Uninstall)
                .map(clip),
            kustomization: release.applier(),
            revision: None,
            applied_kinds: BTreeSet::new(),
        };
        Self { cleanup: record.aimed(command), ..record }
    }

    /// For one that has gone. `None` unless it left something only because it was suspended.
    pub fn of_kustomization(
        gone: &Kustomization,
        owner_annotations: &[String],
        now: Timestamp,
    ) -> Option<Self> {
        let (left, pause) = (gone.left_by_suspension(), gone.pause(owner_annotations)?);
        let clip = |text: String| clipped(&text, LONGEST_TEXT);
        let kind =
            |it: &Reference| AppliedKind { api_version: it.api_version.clone(), kind: it.kind.clone() };
        (!left.is_empty()).then(|| Self {
            format_version: FORMAT_VERSION,
            outcome: Outcome::Leaked,
            reason: "the Kustomization was suspended when it was deleted, so Flux pruned nothing".to_owned(),
            recorded_at: now,
            release: gone.key.clone(),
            uid: gone.marked.uid.clone(),
            storage: gone.key.clone(),
            target_namespace: gone.spec.target_namespace.clone(),
            remote: gone.spec.kube_config.is_some(),
            owner: pause.owner.map(clip),
            suspend_reason: pause.reason.map(clip),
            flux_error: None,
            may_remain: some_objects(&left.iter().map(Reference::to_string).collect::<Vec<String>>()),
            cleanup: "helmrelease-guard audit -A".to_owned(),
            holds_no_data: false,
            destroyed: Vec::new(),
            left: Vec::new(),
            lifted: false,
            recoverable: Vec::new(),
            approved_via: None,
            kustomization: gone.marked.applier.as_deref().cloned(),
            revision: None,
            applied_kinds: left.iter().map(kind).collect(),
        })
    }

    pub fn is_of_a_release(&self) -> bool {
        self.applied_kinds.is_empty()
    }

    /// A clean uninstall that lost and left nothing is not worth one.
    pub fn is_worth_keeping(&self) -> bool {
        self.outcome != Outcome::Uninstalled
            || self.lifted
            || !self.destroyed.is_empty()
            || !self.left.is_empty()
    }

    /// Pasted as it is, a command for another cluster must stop, and not act on a namesake in this one.
    pub fn aimed(&self, command: String) -> String {
        match self.remote {
            true => format!(r#"(export KUBECONFIG="${{TENANT_KUBECONFIG:?}}"; {command})"#),
            false => command,
        }
    }

    /// For its Event, which is all that a tenant may read.
    pub fn summary(&self) -> String {
        let lists = [
            ("Destroyed", self.destroyed.clone()),
            ("Kept by undo", self.recoverable.iter().map(|it| it.claim.to_string()).collect()),
        ];
        let facts = [("Approved by", self.approved_via.clone()), ("Revision", self.revision.clone())];
        let lists = lists.map(|(label, list)| (label, (!list.is_empty()).then(|| list.join(", "))));
        let parts = facts
            .into_iter()
            .chain(lists)
            .filter_map(|(label, text)| Some(format!(". {label}: {}", clipped(&text?, 200))));
        parts.fold(self.reason.clone(), |all, part| all + &part)
    }

    pub fn advises_uninstall(&self) -> bool {
        self.cleanup.contains("helm uninstall ")
    }
}

fn some_objects(objects: &[String]) -> Vec<String> {
    let more =
        (objects.len() > MOST_OBJECTS).then(|| format!("{} more objects", objects.len() - MOST_OBJECTS));
    objects.iter().take(MOST_OBJECTS).map(|object| clipped(object, LONGEST_TEXT)).chain(more).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../test_data/record-v1.json");
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::json!(record), serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }
}
