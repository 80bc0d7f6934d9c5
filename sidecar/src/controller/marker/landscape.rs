//! What the marker knows besides the HelmReleases, and which marks each change may affect.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cluster::summaries::bucket;
use crate::index::Index;
use crate::marks::summary::Summary;
use crate::marks::{Kind, Marked, Target};
use crate::release::{Key, Release};

#[derive(Default)]
pub struct Landscape {
    /// By uid.
    pub summaries: HashMap<String, Rc<Summary>>,
    /// The ConfigMaps of summaries that are out of date.
    pub unsaved: BTreeSet<u8>,
    /// Every object of the marked kinds but HelmReleases.
    pub marked: HashMap<Target, Marked>,
    /// By namespace: the PersistentVolumeClaims that are not being deleted.
    pub claims: HashMap<String, BTreeSet<String>>,
    /// By namespace: this shard's releases that have, or had, to do with it.
    related: HashMap<String, BTreeSet<Key>>,
    /// By uid: the places of a summary that has just been replaced.
    dropped_places: HashMap<String, Vec<String>>,
    /// For a Namespace: the releases whose uninstall deletes it, or did.
    pub owners: HashMap<Target, BTreeSet<Key>>,
}

/// A kind that the marker watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Watched {
    Marked(Kind),
    Claims,
}

impl Landscape {
    /// The namespaces that a release has to do with, as far as is known.
    pub fn relate(&mut self, release: &Release) -> Vec<Target> {
        let summary = self.summaries.get(&release.uid);
        for name in summary.into_iter().flat_map(|summary| &summary.namespaces) {
            self.owners.entry(Target::namespace(name)).or_default().insert(release.key());
        }
        let others = summary.into_iter().flat_map(|summary| summary.places.keys());
        let dropped = self.dropped_places.remove(&release.uid).unwrap_or_default();
        // Until its contents are read, these say where its earlier marks may be.
        let named = [release.storage().namespace, release.target_namespace().to_owned()];
        let names: BTreeSet<&String> =
            others.chain(&dropped).chain(&named).chain([&release.namespace]).collect();
        for name in &names {
            self.related.entry((*name).clone()).or_default().insert(release.key());
        }
        names.into_iter().map(|name| Target::namespace(name)).collect()
    }

    /// It drops those that are gone.
    pub fn related<'a>(&mut self, namespace: &str, index: &'a Index) -> Vec<&'a Release> {
        let mut releases = Vec::new();
        if let Some(keys) = self.related.get_mut(namespace) {
            keys.retain(|key| {
                index.releases().get(key).map(|release| releases.push(release.as_ref())).is_some()
            });
        }
        if releases.is_empty() {
            self.related.remove(namespace);
        }
        releases
    }

    pub fn set_summary(&mut self, uid: &str, summary: Option<Summary>) {
        let before = match summary {
            Some(summary) => self.summaries.insert(uid.to_owned(), Rc::new(summary)),
            None => {
                self.dropped_places.remove(uid);
                self.summaries.remove(uid)
            }
        };
        if let Some(before) =
            before.as_ref().filter(|it| !it.places.is_empty() && self.summaries.contains_key(uid))
        {
            self.dropped_places.insert(uid.to_owned(), before.places.keys().cloned().collect());
        }
        if before.as_ref() != self.summaries.get(uid) {
            self.unsaved.insert(bucket(uid));
        }
    }

    pub fn bucket_data(&self, wanted: u8) -> BTreeMap<String, String> {
        let summaries = self.summaries.iter().filter(|(uid, _)| bucket(uid) == wanted);
        summaries.map(|(uid, summary)| (uid.clone(), serde_json::json!(**summary).to_string())).collect()
    }

    /// Takes in one object, and returns the target whose marks that may affect.
    pub fn note(&mut self, kind: Watched, metadata: ObjectMeta, is_gone: bool) -> Target {
        let Watched::Marked(kind) = kind else {
            let (namespace, name) =
                (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
            let claims = self.claims.entry(namespace.clone()).or_default();
            if is_gone || metadata.deletion_timestamp.is_some() {
                claims.remove(&name)
            } else {
                claims.insert(name)
            };
            if claims.is_empty() {
                self.claims.remove(&namespace);
            }
            return Target::namespace(&namespace);
        };
        let (target, marked) = Marked::of(kind, metadata);
        if is_gone {
            self.owners.remove(&target);
        }
        if is_gone {
            self.marked.remove(&target)
        } else {
            self.marked.insert(target.clone(), marked)
        };
        target
    }

    /// Every object of one kind that is known.
    pub fn keys(&self, kind: Watched) -> HashSet<Key> {
        match kind {
            Watched::Marked(kind) => {
                self.marked.keys().filter(|it| it.kind == kind).map(|it| it.key.clone()).collect()
            }
            Watched::Claims => {
                let all = self.claims.iter();
                all.flat_map(|(namespace, names)| names.iter().map(|name| Key::new(namespace, name)))
                    .collect()
            }
        }
    }
}
