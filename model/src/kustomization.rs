//! What is kept of one of Flux's Kustomizations, which apply and prune HelmReleases.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::identity::KubeConfigRef;
use helmrelease::{Condition, StringMap};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use crate::manifest::Reference;
use crate::object::{Kind, Marked, Target, key_of};
use crate::pause::Pause;
use crate::release::{Inventory, Key};

/// Flux cuts a condition's message at 32 kB.
const CUT_AT: usize = 32_000;
/// Follows the name of an object that `force` could not delete.
const FORCED: &str = " immutable field detected, failed to delete object: ";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Wire")]
pub struct Kustomization {
    pub key: Key,
    pub labels: StringMap,
    pub marked: Marked,
    pub spec: Spec,
    /// `None` until it has applied something.
    pub inventory: Option<Vec<Reference>>,
    /// Those of its inventory that may be data, or may take data with them.
    pub targets: BTreeSet<Target>,
    pub refusals: Refusals,
    pub attempted_revision: Option<String>,
    pub generation: i64,
    /// Kept only while it is suspended.
    annotations: StringMap,
    /// Less its message.
    pub ready: Option<Condition>,
    last_prune_failed: bool,
    is_checking_health: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub prune: bool,
    pub suspend: bool,
    pub force: bool,
    pub deletion_policy: String,
    pub target_namespace: String,
    pub kube_config: Option<KubeConfigRef>,
    pub source_ref: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Source {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// What the guard would not let its last prune delete. Only Flux's message tells that from what Git still has, so
/// silence there counts only while the message is whole.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refusals {
    pub named: BTreeSet<Target>,
    /// The message was cut, or a reconcile has wiped it. Anything in the inventory may have been refused.
    pub are_partial: bool,
}

/// Why a Kustomization deletes nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sparing {
    Suspended,
    Orphan,
    NoPrune,
}

/// Why a Kustomization does not delete one object.
#[derive(Clone, Debug, PartialEq)]
pub enum Unpruned {
    /// It has this label or annotation.
    Exempt(&'static str),
    /// Its labels name another Kustomization, or none.
    Passed(Option<Key>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    inventory: Inventory,
    history: Vec<Run>,
    last_attempted_revision: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Run {
    last_reconciled_status: String,
}

impl From<Wire> for Kustomization {
    fn from(Wire { metadata, spec, status }: Wire) -> Self {
        let is_checking_health =
            status.conditions.iter().any(|it| it.kind == "Healthy" && it.status == "Unknown");
        let mut ready = status.conditions.into_iter().find(|it| it.kind == "Ready");
        let inventory = status.inventory.references();
        let targets = targets_of(inventory.iter().flatten());
        let refusals = match &mut ready {
            Some(ready) if ready.reason == "PruneFailed" || ready.message.contains(FORCED) => {
                Refusals::read(&std::mem::take(&mut ready.message), &targets)
            }
            ready => Refusals {
                are_partial: ready.as_ref().is_some_and(|it| it.status == "Unknown"),
                named: BTreeSet::new(),
            },
        };
        Self {
            key: key_of(&metadata),
            labels: metadata.labels.clone().unwrap_or_default().into_iter().collect(),
            generation: metadata.generation.unwrap_or_default(),
            annotations: metadata
                .annotations
                .iter()
                .filter(|_| spec.suspend)
                .flat_map(BTreeMap::clone)
                .collect(),
            marked: Marked::of(metadata),
            spec,
            targets,
            inventory,
            refusals,
            attempted_revision: status.last_attempted_revision,
            ready,
            is_checking_health,
            last_prune_failed: status
                .history
                .first()
                .is_some_and(|run| run.last_reconciled_status == "PruneFailed"),
        }
    }
}

fn targets_of<'a>(inventory: impl Iterator<Item = &'a Reference>) -> BTreeSet<Target> {
    let matters = |(object, target): &(&Reference, Target)| match target.kind {
        Kind::Credential(_) => false,
        Kind::Other(_) => object.group().contains('.'),
        _ => true,
    };
    inventory.map(|it| (it, Target::of(it))).filter(matters).map(|(_, it)| it).collect()
}

impl Refusals {
    /// Flux names no API group, so a kind that is not built in is looked for among the `targets`.
    fn read(message: &str, targets: &BTreeSet<Target>) -> Self {
        let parts: Vec<&str> =
            message.split(" delete failed: ").flat_map(|part| part.split(FORCED)).collect();
        let ours = parts.windows(2).filter(|pair| pair[1].contains("helmrelease-guard"));
        let named = ours.filter_map(|pair| {
            let entry = pair[0].rsplit([' ', ';', '\n']).next()?;
            let is_it = |target: &&Target| entry.ends_with(&target.key.name) && target.entry() == entry;
            Target::from_entry(entry).or_else(|| targets.iter().find(is_it).cloned())
        });
        Self { named: named.collect(), are_partial: message.len() >= CUT_AT }
    }
}

impl Kustomization {
    /// A reconcile wipes the last one's message, so meanwhile what was refused `before` stands.
    pub fn after(mut self, before: Option<&Self>) -> Self {
        if let Some(before) = before.filter(|_| self.is_reconciling()) {
            self.refusals = before.refusals.clone();
        }
        self
    }

    pub fn target(&self) -> Target {
        Target::kustomization(self.key.clone())
    }

    /// Two versions of it that differ only in what Flux says of its last run.
    pub fn has_the_standing_of(&self, other: &Self) -> bool {
        (&self.labels, &self.spec, &self.targets) == (&other.labels, &other.spec, &other.targets)
            && self.marked.has_the_standing_of(&other.marked)
    }

    /// Flux has applied its present spec at the revision that it last saw. The source may have a newer one.
    pub fn has_acted(&self) -> bool {
        let is_current = |ready: &Condition| ready.observed_generation.is_none_or(|it| it == self.generation);
        !self.spec.suspend && self.has_current_inventory() && self.ready.as_ref().is_some_and(is_current)
    }

    /// Why its prune leaves an object of its inventory, going by the live object.
    pub fn spares(&self, applier: Option<&Key>, exemption: Option<&'static str>) -> Option<Unpruned> {
        match applier {
            Some(key) if *key == self.key => exemption.map(Unpruned::Exempt),
            other => Some(Unpruned::Passed(other.cloned())),
        }
    }

    /// Less what no obstacle depends on. It keeps its targets, and while it is suspended all that its deletion would leave.
    pub fn without_inventory(self) -> Self {
        Self { inventory: self.inventory.map(|all| if self.spec.suspend { all } else { Vec::new() }), ..self }
    }

    /// As if it had applied these.
    pub fn with_inventory(self, inventory: Vec<Reference>) -> Self {
        Self { targets: targets_of(inventory.iter()), inventory: Some(inventory), ..self }
    }

    pub fn pause(&self, owner_annotations: &[String]) -> Option<Pause> {
        self.spec.suspend.then(|| Pause::read(&self.annotations, owner_annotations))
    }

    /// What its deletion leaves only because it is suspended.
    pub fn left_by_suspension(&self) -> &[Reference] {
        let is_the_cause = self.spec.suspend && self.spares_when_running(true).is_none();
        self.inventory.as_deref().filter(|_| is_the_cause).unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.marked.deleted_at.is_some()
    }

    /// When it is itself deleted, or else when Git changes.
    pub fn spares_everything(&self, is_deleted: bool) -> Option<Sparing> {
        self.spec.suspend.then_some(Sparing::Suspended).or(self.spares_when_running(is_deleted))
    }

    fn spares_when_running(&self, is_deleted: bool) -> Option<Sparing> {
        match (is_deleted, self.spec.deletion_policy.as_str()) {
            (true, "Orphan") => Some(Sparing::Orphan),
            (true, "Delete" | "WaitForTermination") => None,
            _ => (!self.spec.prune).then_some(Sparing::NoPrune),
        }
    }

    /// Its inventory and its conditions are about to change.
    pub fn is_reconciling(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.status == "Unknown")
    }

    /// It may be in the middle of a prune, whose refusals it reports only at the end.
    pub fn is_applying(&self) -> bool {
        self.is_reconciling() && !self.is_checking_health && !self.spec.suspend
    }

    /// Its prune or its `force` has failed, or a prune is being tried again after that.
    pub fn is_failing_to_prune(&self) -> bool {
        self.ready.as_ref().is_some_and(|ready| ready.reason == "PruneFailed")
            || (!self.is_reconciling() && !self.refusals.named.is_empty())
            || (self.is_reconciling() && self.last_prune_failed)
    }

    /// It has tried to delete this, as far as that can be told. One that is being deleted reports no refusal.
    pub fn may_be_pruning(&self, target: &Target) -> bool {
        match self.is_deleting() {
            true => self.spares_everything(true).is_none() && self.targets.contains(target),
            false => {
                self.refusals.named.contains(target)
                    || (self.refusals.are_partial && self.targets.contains(target))
            }
        }
    }

    /// After a failed apply, it may lack objects that were applied.
    pub fn has_current_inventory(&self) -> bool {
        let got_past_the_apply = |it: &Condition| {
            it.status == "True" || matches!(&*it.reason, "PruneFailed" | "HealthCheckFailed")
        };
        self.inventory.is_some()
            && self.spec.kube_config.is_none()
            && self.ready.as_ref().is_some_and(got_past_the_apply)
    }

    /// It may have applied this object since then, and so believes it to be there.
    pub fn has_applied_since(&self, target: &Target, since: Timestamp) -> bool {
        let ran_at = self
            .ready
            .as_ref()
            .and_then(|ready| ready.last_transition_time.as_ref()?.parse::<Timestamp>().ok());
        let is_listed = || self.inventory.iter().flatten().any(|it| Target::of(it) == *target);
        !self.is_deleting() && (self.is_reconciling() || (ran_at >= Some(since) && is_listed()))
    }
}
