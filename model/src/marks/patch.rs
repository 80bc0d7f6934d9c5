//! What an object should have, and the patch that gives it that. The sidecar can write nothing else through this.

use std::collections::BTreeMap;

use helmrelease::keys;
use helmrelease::write::Write;
use serde_json::{Value, json};

use crate::manifest::RESOURCE_POLICY;
use crate::object::Marked;

/// An annotation that the sidecar writes or removes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    Holds,
    BlockedBy,
    Successor,
    NeededBy,
    Confirms,
    /// A Namespace's list, under the key of one shard.
    Blockers(String),
    Protected,
    Freed,
    LeftBehind,
    Saved,
    HelmKeep,
    Bindings,
    Memory,
    /// Flux's own, for an object whose prune is being refused when its marks come off.
    NoPrune,
}

/// What is not here stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// `None` removes one.
    pub annotations: BTreeMap<Mark, Option<String>>,
    pub held: Option<bool>,
    pub in_use: Option<bool>,
    /// A claim loses its reference to a StatefulSet that has been deleted.
    pub detaches: bool,
    /// A Kustomization that is no longer suspended loses the notes of its pause.
    pub ends_pause: bool,
    /// A release loses the approval that `delete` wrote, and gets the deletion policy back that it had before.
    pub withdrawal: Option<Withdrawal>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Withdrawal {
    pub deletion_policy: Option<String>,
}

impl Mark {
    pub fn key(&self) -> &str {
        match self {
            Self::Holds => keys::HOLDS,
            Self::BlockedBy => keys::BLOCKED_BY,
            Self::Successor => keys::SUCCESSOR,
            Self::NeededBy => keys::NEEDED_BY,
            Self::Confirms => keys::CONFIRMS,
            Self::Blockers(key) => key,
            Self::Protected => keys::PROTECTED,
            Self::Freed => keys::FREED,
            Self::LeftBehind => keys::LEFT_BEHIND,
            Self::Saved => keys::KEPT,
            Self::HelmKeep => RESOURCE_POLICY,
            Self::Bindings => keys::MAY_DESTROY_UIDS,
            Self::Memory => keys::MEMORY,
            Self::NoPrune => "kustomize.toolkit.fluxcd.io/prune",
        }
    }
}

impl Withdrawal {
    /// For the command line.
    pub fn as_a_write(&self) -> Write {
        let annotations = self.annotations().map(|(key, value)| (key.to_owned(), value.map(String::from)));
        Write { annotations: annotations.into(), ..Write::default() }
    }

    fn annotations(&self) -> [(&'static str, Option<&str>); 2] {
        [(keys::APPROVED_FOR, None), (keys::DELETION_POLICY, self.deletion_policy.as_deref())]
    }
}

impl Marks {
    pub fn set(mut self, mark: Mark, value: Option<String>) -> Self {
        self.annotations.insert(mark, value);
        self
    }

    /// A merge patch of its metadata, or `None` when it has these marks already.
    pub fn changes(&self, current: &Marked) -> Option<Value> {
        let mut metadata = json!({});
        let marks = self.annotations.iter().map(|(mark, value)| (mark.key(), value.as_deref()));
        let pause = keys::suspension_keys(&[]).filter(|_| self.ends_pause).map(|key| (key, None));
        let withdrawn = self.withdrawal.iter().flat_map(Withdrawal::annotations);
        for (key, value) in marks.chain(Vec::from_iter(pause.chain(withdrawn))) {
            if current.annotations.get(key).map(String::as_str) != value {
                metadata["annotations"][key] = json!(value);
            }
        }
        if let Some(held) = self.held.filter(|held| *held != current.is_held) {
            metadata["labels"] = json!({keys::HELD_LABEL: held.then_some("true")});
        }
        // A deleting object takes no new finalizer.
        let can_change =
            |in_use: &bool| *in_use != current.is_in_use() && !(*in_use && current.deleted_at.is_some());
        if let Some(in_use) = self.in_use.filter(can_change) {
            let others = current.finalizers.iter().map(String::as_str).filter(|name| *name != keys::IN_USE);
            metadata["finalizers"] = others.chain(in_use.then_some(keys::IN_USE)).collect();
        }
        (metadata != json!({}) || self.detaches).then_some(metadata)
    }
}
