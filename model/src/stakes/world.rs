//! All that an obstacle can depend on. The sidecar's watches fill it, and so does a command, as far as it needs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use jiff::Timestamp;

use super::claims::Claims;
use super::data::Data;
use super::index::Index;
use super::kept::Blocker;
use super::summary::Summary;
use crate::kustomization::Kustomization;
use crate::object::{Kind, Marked, Node, Target};
use crate::release::{Key, Release};
use crate::settings::Settings;

#[derive(Default)]
pub struct World {
    pub index: Index,
    pub kustomizations: HashMap<Key, Kustomization>,
    pub namespaces: HashMap<String, Marked>,
    pub claims: Claims,
    pub data: Data,
    /// The namespaces where admission does not act.
    pub out_of_scope: HashSet<String>,
    /// By namespace: what HelmReleases that have gone have left there, until the Namespace lists it.
    pub left: HashMap<String, Vec<Blocker>>,
    /// By uid. A release that has none is judged by its marks.
    summaries: HashMap<String, Rc<Summary>>,
    /// By namespace: the releases of other namespaces that store or install there.
    visitors: HashMap<String, BTreeSet<Key>>,
    /// The releases whose summaries list an object. Any tenant can have its own list any.
    listers: HashMap<Target, Vec<Key>>,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub world: &'a World,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl View<'_> {
    /// Whether this shard writes the marks of a HelmRelease, a Kustomization or a Namespace. `None` when it is gone.
    pub fn looks_after(&self, target: &Target) -> Option<bool> {
        let world = self.world;
        match target.kind {
            Kind::Release => world.release(target).map(|it| self.settings.is_ours(it)),
            Kind::Kustomization => {
                world.kustomizations.get(&target.key).map(|it| self.settings.shard.matches(&it.labels))
            }
            _ => world.marked(target).map(|_| !world.out_of_scope.contains(&target.key.name)),
        }
    }
}

impl World {
    pub fn summaries(&self) -> &HashMap<String, Rc<Summary>> {
        &self.summaries
    }

    pub fn summary(&self, release: &Release) -> Option<&Summary> {
        self.summaries.get(&release.uid).map(Rc::as_ref)
    }

    /// Returns the one that it replaces.
    pub fn set_summary(&mut self, uid: &str, summary: Option<&Summary>) -> Option<Rc<Summary>> {
        let before = self.summaries.remove(uid);
        // A namesake may have taken its place.
        if let Some(before) =
            before.as_ref().filter(|it| self.index.get(&it.release).is_none_or(|now| now.uid == uid))
        {
            for target in before.lists().map(Target::of) {
                if let Entry::Occupied(mut listers) = self.listers.entry(target) {
                    listers.get_mut().retain(|it| *it != before.release);
                    if listers.get().is_empty() {
                        listers.remove();
                    }
                }
            }
            for name in before.places.keys() {
                if self
                    .visitors
                    .get_mut(name)
                    .is_some_and(|keys| keys.remove(&before.release) && keys.is_empty())
                {
                    self.visitors.remove(name);
                }
            }
        }
        if let Some(summary) = summary {
            for name in summary.places.keys().filter(|name| **name != summary.release.namespace) {
                self.visitors.entry(name.clone()).or_default().insert(summary.release.clone());
            }
            for target in summary.lists().map(Target::of) {
                let listers = self.listers.entry(target).or_insert_with(|| Vec::with_capacity(1));
                if !listers.contains(&summary.release) {
                    listers.push(summary.release.clone());
                }
            }
            // A copy has no spare capacity.
            self.summaries.insert(uid.to_owned(), Rc::new(summary.clone()));
        }
        before
    }

    pub fn visitors(&self, namespace: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.visitors.get(namespace).into_iter().flatten()
    }

    pub fn listers(&self, target: &Target) -> impl Iterator<Item = &Release> + use<'_> {
        self.listers.get(target).into_iter().flatten().filter_map(|key| self.index.get(key))
    }

    pub fn node(&self, target: &Target) -> Option<Node<'_>> {
        self.release(target).map(Node::of_release).or_else(|| self.marked(target).map(Marked::node))
    }

    /// It is a data object whose DELETE admission refuses.
    pub fn is_guarded(&self, target: &Target) -> bool {
        target.kind.may_be_data() && self.node(target).is_some_and(Node::is_guarded)
    }

    /// Of any kind but releases and credentials.
    pub fn marked(&self, target: &Target) -> Option<&Marked> {
        match target.kind {
            Kind::Kustomization => self.kustomizations.get(&target.key).map(|it| &it.marked),
            Kind::Namespace => self.namespaces.get(&target.key.name),
            Kind::Release | Kind::Credential(_) => None,
            _ => self.data.get(target),
        }
    }

    /// It is a Kustomization whose deletion prunes nothing.
    pub fn spares_all(&self, target: &Target) -> bool {
        target.kind == Kind::Kustomization
            && self.kustomizations.get(&target.key).is_some_and(|it| it.spares_all(true).is_some())
    }

    pub fn release(&self, target: &Target) -> Option<&Release> {
        self.index.get(&target.key).filter(|_| target.kind == Kind::Release)
    }
}
