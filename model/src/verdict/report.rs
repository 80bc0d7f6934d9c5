//! A verdict. This is the JSON of `preview` too.

use serde::Serialize;

use crate::contents::{Spared, Unknown};
use crate::kustomization::{Sparing, Unpruned};
use crate::manifest::Reference;
use crate::release::Key;
use crate::stakes::obstacles::Obstacle;
use crate::verdict::prospect::Prospect;

#[derive(Default, Serialize)]
pub struct Verdict {
    pub releases: Vec<Forecast>,
    /// What is deleted or left that no release installed.
    pub objects: Lists,
    /// What the input has no output of, so that a change inside it is not seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unrendered: Vec<Reference>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub release: Key,
    pub action: Action,
    /// Why this happens to it.
    pub cause: Reason,
    #[serde(flatten)]
    pub refusal: Refusal,
    /// The releases that depend on it.
    pub dependents: Vec<Key>,
    /// Another HelmRelease that uses the same Helm release.
    pub successor: Option<Key>,
    #[serde(flatten)]
    pub lists: Lists,
    /// Of an uninstall or a reinstall, where approvals were looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    /// Of one that has no data to show, and says `confirm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    /// The release whose deletion was asked for, and leads to this one's.
    #[serde(skip)]
    pub root: Option<Key>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Uninstall,
    Reinstall,
    /// The HelmRelease goes, and what it installed stays.
    Keep,
    /// The HelmRelease stays, and loses objects with a Namespace.
    Damage,
    /// It stays, and its chart's new output has dropped objects.
    Upgrade,
}

/// An annotation to commit.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Remedy {
    pub purpose: Purpose,
    pub on: Reference,
    pub annotation: &'static str,
    pub value: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// Git still has the object, under another owner. This must be merged before the move.
    KeepFirst,
    Approve,
    /// Nothing in the input outlasts the object, so this must be merged before the change.
    ApproveFirst,
}

/// What stands in the way. Dependents that go too only delay a deletion, and are not here.
#[derive(Clone, Default)]
pub struct Refusal {
    pub obstacles: Vec<Obstacle>,
    /// Why admission may let it pass all the same.
    pub lapse: Option<String>,
}

#[derive(Default, Serialize)]
pub struct Lists {
    pub destroys: Vec<Entry>,
    pub removes: Vec<Entry>,
    pub leaves: Vec<Entry>,
    /// What could not be read, and so may be destroyed too.
    pub unknown: Vec<Gap>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub object: Reference,
    pub reason: Reason,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_policy: Option<String>,
    /// How many objects a CRD or a Namespace takes with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes: Option<usize>,
    /// Of a claim that is destroyed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Prospect>,
    /// Of what is destroyed, where approvals were looked at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    #[serde(flatten, skip_serializing_if = "Refusal::is_empty")]
    pub refusal: Refusal,
}

#[derive(Clone)]
pub struct Reason {
    pub why: Why,
    pub detail: Option<Detail>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Why {
    Requested,
    InTheChart,
    InARemoteInventory,
    ParentGoes(Key),
    Pruned(Key),
    WithItsSet,
    WithItsOwner,
    /// A Namespace or a CRD.
    With(Reference),
    Edited {
        change: String,
        is_suspended: bool,
    },
    Damaged,
    /// By this other HelmRelease, if so.
    Upgraded(Option<Key>),
    Dropped,
    DroppedBy(Key),
    /// For a change of this field.
    Forced(&'static str),
    HookRunsAgain,
    ScaledDown,
    Spared(Spared),
    Orphan,
    LeftTo(Key),
    NeverInstalled,
    NotPruned(Key, Sparing),
    Unpruned(Unpruned),
    /// The volume of this claim.
    Retained(Key),
}

#[derive(Clone)]
pub enum Detail {
    Claim {
        size: Option<String>,
        volume: Option<String>,
        policy: Option<String>,
    },
    UnreadClaim,
    /// How many of each kind, if that is known.
    Takes(Option<Vec<(String, usize)>>),
    /// This claim stays, and its workload reads the Secret.
    Unlocks(Key),
    DiskStays,
    /// Plain Flux would keep it.
    Suspended,
}

#[derive(Clone)]
pub enum Gap {
    Contents(Unknown),
    Section(&'static str),
    /// With the API server's error.
    Unread(Reference, String),
    Claims {
        namespace: String,
        cause: String,
    },
    /// The kinds or API groups of a namespace that could not be listed.
    Kinds {
        namespace: String,
        kinds: Vec<String>,
    },
    RemoteClaims(Reference),
    RemotePrune(Reference, Key),
    Unnamed(Reference),
    /// It goes, and has no labels that say whose it was.
    Unlabelled(Reference),
    /// What a Namespace or a CRD holds that is not in Git.
    Unseen(Reference),
}

impl From<Why> for Reason {
    fn from(why: Why) -> Self {
        Self { why, detail: None }
    }
}

impl Refusal {
    pub fn of(obstacles: Vec<Obstacle>) -> Self {
        Self { obstacles, lapse: None }
    }

    pub fn is_empty(&self) -> bool {
        self.obstacles.is_empty()
    }
}

impl Forecast {
    pub fn new(release: &Key, action: Action, why: Why) -> Self {
        Self {
            release: release.clone(),
            action,
            cause: why.into(),
            refusal: Refusal::default(),
            dependents: Vec::new(),
            successor: None,
            lists: Lists::default(),
            approved: None,
            remedy: None,
            root: None,
        }
    }
}

impl Entry {
    pub fn new(object: &Reference, why: Why) -> Self {
        Self {
            object: object.clone(),
            reason: why.into(),
            size: None,
            reclaim_policy: None,
            takes: None,
            undo: None,
            approved: None,
            remedy: None,
            refusal: Refusal::default(),
        }
    }

    pub fn is_remote(&self) -> bool {
        self.reason.why == Why::InARemoteInventory
    }
}

impl Lists {
    pub fn deletes(&mut self, entry: Entry, is_data: bool) {
        if is_data { &mut self.destroys } else { &mut self.removes }.push(entry);
    }

    pub fn deleted(&self) -> impl Iterator<Item = &Entry> {
        self.destroys.iter().chain(&self.removes)
    }
}

impl Verdict {
    pub fn lists(&self) -> impl Iterator<Item = &Lists> {
        self.releases.iter().map(|forecast| &forecast.lists).chain([&self.objects])
    }

    pub fn lists_mut(&mut self) -> impl Iterator<Item = &mut Lists> {
        self.releases.iter_mut().map(|forecast| &mut forecast.lists).chain([&mut self.objects])
    }

    pub fn uninstalls(&self) -> impl DoubleEndedIterator<Item = &Forecast> {
        self.releases.iter().filter(|forecast| forecast.action == Action::Uninstall)
    }

    /// Everything that stands in the way, at whichever step. One that stops several steps comes once for each.
    pub fn obstacles(&self) -> impl Iterator<Item = &Obstacle> {
        let of_objects = self.lists().flat_map(Lists::deleted).flat_map(|entry| &entry.refusal.obstacles);
        self.releases.iter().flat_map(|forecast| &forecast.refusal.obstacles).chain(of_objects)
    }

    /// The same releases go, in the same way, and with the same data.
    pub fn has_the_stakes_of(&self, other: &Self) -> bool {
        self.fates().eq(other.fates())
            && self.destroyed().eq(other.destroyed())
            && self.count(|lists| lists.unknown.len()) == other.count(|lists| lists.unknown.len())
    }

    fn fates(&self) -> impl Iterator<Item = (&Key, Action, &Option<Key>)> {
        self.releases.iter().map(|forecast| (&forecast.release, forecast.action, &forecast.successor))
    }

    fn destroyed(&self) -> impl Iterator<Item = &Reference> {
        self.lists().flat_map(|lists| &lists.destroys).map(|entry| &entry.object)
    }

    /// The data, and the releases that say `confirm`, whose loss nobody has approved.
    pub fn unapproved(&self) -> usize {
        let data = self.lists().flat_map(|lists| &lists.destroys).filter(|it| it.approved != Some(true));
        data.count() + self.releases.iter().filter(|it| it.remedy.is_some()).count()
    }

    pub fn remedies(&self) -> impl Iterator<Item = &Remedy> {
        let of_data = self.lists().flat_map(|lists| &lists.destroys).filter_map(|it| it.remedy.as_ref());
        of_data.chain(self.releases.iter().filter_map(|it| it.remedy.as_ref()))
    }

    pub fn count(&self, of: impl Fn(&Lists) -> usize) -> usize {
        self.lists().map(of).sum()
    }
}
