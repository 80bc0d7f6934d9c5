//! All that an obstacle can depend on. The sidecar's watches fill it, and so does a command, as far as it needs.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use jiff::Timestamp;

use super::claims::Claims;
use super::index::Index;
use super::kept::Blocker;
use super::summary::Summary;
use crate::kustomization::Kustomization;
use crate::manifest::Reference;
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::Settings;

#[derive(Default)]
pub struct World {
    pub index: Index,
    pub kustomizations: HashMap<Key, Kustomization>,
    pub namespaces: HashMap<String, Marked>,
    pub claims: Claims,
    /// By namespace: what HelmReleases that have gone have left there, until the Namespace lists it.
    pub left: HashMap<String, Vec<Blocker>>,
    /// Kept data, of a kind that no watch shows, that was looked for and is gone.
    pub vanished: HashSet<Reference>,
    /// By uid. A release that has none is judged by its marks.
    summaries: HashMap<String, Rc<Summary>>,
    /// By namespace: the releases of other namespaces that store or install there.
    visitors: HashMap<String, BTreeSet<Key>>,
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub world: &'a World,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl World {
    pub fn summaries(&self) -> &HashMap<String, Rc<Summary>> {
        &self.summaries
    }

    pub fn summary(&self, release: &Release) -> Option<&Summary> {
        self.summaries.get(&release.uid).map(Rc::as_ref)
    }

    /// Returns the one that it replaces.
    pub fn set_summary(&mut self, uid: &str, summary: Option<Summary>) -> Option<Rc<Summary>> {
        let before = self.summaries.remove(uid);
        // A namesake may have taken its place.
        if let Some(before) =
            before.as_ref().filter(|it| self.index.get(&it.release).is_none_or(|now| now.uid == uid))
        {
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
            self.summaries.insert(uid.to_owned(), Rc::new(summary));
        }
        before
    }

    pub fn visitors(&self, namespace: &str) -> impl Iterator<Item = &Key> + use<'_> {
        self.visitors.get(namespace).into_iter().flatten()
    }

    /// A Kustomization's or a Namespace's.
    pub fn marked(&self, target: &Target) -> Option<&Marked> {
        match target.kind {
            Kind::Kustomization => self.kustomizations.get(&target.key).map(|it| &it.marked),
            Kind::Namespace => self.namespaces.get(&target.key.name),
            Kind::Release | Kind::Credential(_) => None,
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
