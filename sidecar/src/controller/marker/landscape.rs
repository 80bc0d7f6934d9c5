//! What the marker knows besides the HelmReleases, and which marks each change may affect.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::watch::{Seen, Watched};
use crate::cluster::kustomizations::Kustomization;
use crate::cluster::summaries::bucket;
use crate::index::{Index, Link};
use crate::marks::credentials::Binding;
use crate::marks::shared::Causes;
use crate::marks::summary::Summary;
use crate::marks::{Kind, Known, Marked, Marking, Target};
use crate::release::{Key, Release};

#[derive(Default)]
pub struct Landscape {
    pub known: Known,
    /// The ConfigMaps of summaries that are out of date.
    pub unsaved: BTreeSet<u8>,
    /// By namespace: the PersistentVolumeClaims that are not being deleted.
    pub claims: HashMap<String, BTreeSet<String>>,
    /// By namespace: this shard's releases that have, or had, to do with it.
    related: HashMap<String, BTreeSet<Key>>,
    /// By uid: the places of a summary that has just been replaced.
    dropped_places: HashMap<String, Vec<String>>,
    /// For a Namespace: the releases whose uninstall deletes it, or did.
    pub owners: HashMap<Target, BTreeSet<Key>>,
    /// The credentials that have been deleted, and are held.
    pub lingering: HashSet<Target>,
    pub causes: Causes,
    /// Every kind has been listed once.
    pub has_started: bool,
}

impl Landscape {
    /// The namespaces that a release has to do with, as far as is known.
    pub fn relate(&mut self, release: &Release) -> Vec<Target> {
        let summary = self.known.summaries.get(&release.uid);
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
            Some(summary) => self.known.summaries.insert(uid.to_owned(), Rc::new(summary)),
            None => {
                self.dropped_places.remove(uid);
                self.known.summaries.remove(uid)
            }
        };
        if let Some(before) =
            before.as_ref().filter(|it| !it.places.is_empty() && self.known.summaries.contains_key(uid))
        {
            self.dropped_places.insert(uid.to_owned(), before.places.keys().cloned().collect());
        }
        if before.as_ref() != self.known.summaries.get(uid) {
            self.unsaved.insert(bucket(uid));
        }
    }

    pub fn bucket_data(&self, wanted: u8) -> BTreeMap<String, String> {
        let summaries = self.known.summaries.iter().filter(|(uid, _)| bucket(uid) == wanted);
        summaries.map(|(uid, summary)| (uid.clone(), serde_json::json!(**summary).to_string())).collect()
    }

    /// Takes in one object, and returns the targets whose marks that may affect.
    pub fn note(
        &mut self,
        kind: Watched,
        seen: Seen,
        is_gone: bool,
        index: &Index,
        marking: &Marking,
    ) -> Vec<Target> {
        match (kind, seen) {
            (Watched::Marked(kind), Seen::Binding(metadata, binding)) => {
                let target = self.note_marked(kind, metadata, is_gone, index);
                let roles = self.known.grants.set(&target, (!is_gone).then_some(binding));
                roles.into_iter().chain([target]).collect()
            }
            (Watched::Marked(kind), Seen::Plain(metadata)) => {
                vec![self.note_marked(kind, metadata, is_gone, index)]
            }
            (_, Seen::Kustomization(kustomization)) => {
                let (key, labels) =
                    (kustomization.key(), kustomization.metadata.labels.clone().unwrap_or_default());
                let before = self.known.prunes.remove(&key);
                if !is_gone {
                    let prune = kustomization.prune(before.as_ref(), marking.shard.matches(&labels));
                    self.known.prunes.insert(key, prune);
                }
                Vec::new()
            }
            (_, Seen::Plain(metadata) | Seen::Binding(metadata, _)) => {
                vec![self.note_claim(metadata, is_gone)]
            }
        }
    }

    /// For an object that a listing no longer shows.
    pub fn forget(&mut self, kind: Watched, key: Key, index: &Index, marking: &Marking) -> Vec<Target> {
        let metadata =
            ObjectMeta { namespace: Some(key.namespace), name: Some(key.name), ..ObjectMeta::default() };
        let seen = match kind {
            Watched::Kustomizations => {
                Seen::Kustomization(Kustomization { metadata, ..Kustomization::default() })
            }
            Watched::Marked(kind) if kind.is_binding() => Seen::Binding(metadata, Binding::default()),
            _ => Seen::Plain(metadata),
        };
        self.note(kind, seen, true, index, marking)
    }

    fn note_claim(&mut self, metadata: ObjectMeta, is_gone: bool) -> Target {
        let (namespace, name) = (metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default());
        let claims = self.claims.entry(namespace.clone()).or_default();
        if is_gone || metadata.deletion_timestamp.is_some() {
            claims.remove(&name)
        } else {
            claims.insert(name)
        };
        if claims.is_empty() {
            self.claims.remove(&namespace);
        }
        Target::namespace(&namespace)
    }

    fn note_marked(&mut self, kind: Kind, metadata: ObjectMeta, is_gone: bool, index: &Index) -> Target {
        let (target, marked) = Marked::of(kind, metadata);
        if !is_gone && marked.is_in_use() && marked.deleted_at.is_some() {
            self.lingering.insert(target.clone());
        } else {
            self.lingering.remove(&target);
        }
        // A cluster has far more Secrets and ConfigMaps than kubeconfigs.
        let is_named = |link: fn(Key) -> Link| index.with(&link(target.key.clone())).next().is_some();
        let matters = match kind {
            Kind::Secret => marked.is_in_use() || is_named(Link::KubeconfigSecret),
            Kind::ConfigMap => marked.is_in_use() || is_named(Link::KubeconfigConfigMap),
            _ => true,
        };
        if is_gone || !matters {
            self.owners.remove(&target);
            self.causes.forget(&target);
            self.known.marked.remove(&target);
        } else {
            let had_one = self.known.marked.get(&target).is_some_and(Marked::has_shared_mark);
            match marked.has_shared_mark() {
                true if !self.has_started => self.causes.note(&target),
                false if had_one => self.causes.forget(&target),
                _ => {}
            }
            self.known.marked.insert(target.clone(), marked);
        }
        target
    }

    /// Every object of one kind that is known.
    pub fn keys(&self, kind: Watched) -> HashSet<Key> {
        match kind {
            Watched::Marked(kind) => {
                self.known.marked.keys().filter(|it| it.kind == kind).map(|it| it.key.clone()).collect()
            }
            Watched::Kustomizations => self.known.prunes.keys().cloned().collect(),
            Watched::Claims => {
                let all = self.claims.iter();
                all.flat_map(|(namespace, names)| names.iter().map(|name| Key::new(namespace, name)))
                    .collect()
            }
        }
    }
}
