//! What a preview says. This is its JSON too.

use serde::Serialize;

use crate::manifest::Reference;
use crate::release::Key;

#[derive(Default, Serialize)]
pub struct Preview {
    pub releases: Vec<Forecast>,
    /// What is deleted or left that no release installed.
    pub objects: Lists,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub release: Key,
    pub action: Action,
    /// Why this happens to it.
    pub cause: String,
    /// Why the guard would refuse it, where the guard is installed.
    pub refusal: Option<String>,
    /// If it waits for its dependents: those that are not being deleted.
    #[serde(skip)]
    pub waits_for: Option<Vec<Key>>,
    /// The releases that depend on it.
    pub dependents: Vec<Key>,
    /// Another HelmRelease that uses the same Helm release.
    pub successor: Option<Key>,
    #[serde(flatten)]
    pub lists: Lists,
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
}

#[derive(Default, Serialize)]
pub struct Lists {
    pub destroys: Vec<Entry>,
    pub removes: Vec<Entry>,
    pub leaves: Vec<Entry>,
    /// What could not be read, and so may be destroyed too.
    pub unknown: Vec<String>,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub object: Reference,
    pub reason: String,
    /// It is in another cluster.
    #[serde(skip)]
    pub is_remote: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reclaim_policy: Option<String>,
    /// How many objects a CRD or a Namespace takes with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub takes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Entry {
    pub fn new(object: &Reference, reason: impl ToString) -> Self {
        Self { object: object.clone(), reason: reason.to_string(), ..Self::default() }
    }

    pub fn add(&mut self, detail: &str) {
        self.reason = format!("{}; {detail}", self.reason);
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

impl Preview {
    pub fn lists(&self) -> impl Iterator<Item = &Lists> {
        self.releases.iter().map(|forecast| &forecast.lists).chain([&self.objects])
    }

    pub fn lists_mut(&mut self) -> impl Iterator<Item = &mut Lists> {
        self.releases.iter_mut().map(|forecast| &mut forecast.lists).chain([&mut self.objects])
    }

    pub fn uninstalls(&self) -> impl DoubleEndedIterator<Item = &Forecast> {
        self.releases.iter().filter(|forecast| forecast.action == Action::Uninstall)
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

    pub fn count(&self, of: impl Fn(&Lists) -> usize) -> usize {
        self.lists().map(of).sum()
    }
}
