//! What a verdict has asked about, and the answers.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::contents::summary::Summary;
use crate::contents::{Contents, is_data};
use crate::manifest::Reference;
use crate::object::memory::Memory;
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::Settings;
use crate::stakes::edges;
use crate::world::World;

/// Something to look up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Want {
    /// One that the world lacks.
    Release(Key),
    Kustomization(Key),
    /// A release's. Its summary goes into the world.
    Contents(Key),
    /// A Namespace's marks go into the world too.
    Object(Reference),
    /// A namespace's, and its StatefulSets.
    Claims(String),
    ReclaimPolicy(String),
    /// Every object of a namespace.
    Inside(String),
    /// Every object of a CRD's kind.
    Instances(String),
}

#[derive(Default)]
pub struct Survey {
    pub world: World,
    /// With the API server's error, if that is all that came.
    pub answered: HashMap<Want, Option<String>>,
    pub contents: HashMap<Key, Contents>,
    /// Those that are there.
    pub objects: HashMap<Reference, Marked>,
    pub listings: HashMap<Want, Listing>,
    /// By volume.
    pub reclaim_policies: HashMap<String, String>,
}

impl Survey {
    /// Notes an object that was asked for by name.
    pub fn note(&mut self, object: &Reference, metadata: ObjectMeta, settings: &Settings) {
        let marked = self.note_marks(object, metadata, settings);
        self.objects.insert(object.clone(), marked);
    }

    pub fn note_marks(&mut self, object: &Reference, metadata: ObjectMeta, settings: &Settings) -> Marked {
        let marked = Marked::of(metadata);
        if object.is("apps", "StatefulSet") || is_data(object, &settings.data_kinds) {
            self.world.set_object(&Target::of(object), Some(marked.clone()));
        }
        marked
    }

    pub fn note_answer(&mut self, want: Want, error: Option<String>) {
        self.world.unread.extend(match &want {
            _ if error.is_none() => None,
            Want::Release(key) => Some(Target::release(key.clone())),
            Want::Kustomization(key) => Some(Target::kustomization(key.clone())),
            Want::Object(object) => Some(Target::of(object)),
            _ => None,
        });
        self.answered.insert(want, error);
    }

    /// What has yet to be looked up before it can be said whether all of a release's data is approved.
    pub fn wants_for_approvals(&self, release: &Release) -> BTreeSet<Want> {
        let (world, mut wants) = (&self.world, self.wants_above(&release.target()));
        if let Some(summary) = world.summary(release).filter(|_| !release.is_remote()) {
            let namespaces = summary.places.keys().map(String::as_str).chain([release.target_namespace()]);
            wants.extend(namespaces.map(|name| Want::Claims(name.to_owned())));
            wants.extend(summary.destroyed_objects().filter(|it| !it.is_claim()).cloned().map(Want::Object));
        }
        for object in edges::data_of(world, release) {
            let volume = world
                .claims
                .get(&object.key)
                .filter(|_| object.kind == Kind::Claim)
                .and_then(|it| it.volume.clone());
            wants.extend(volume.map(Want::ReclaimPolicy).into_iter().chain(self.wants_above(&object)));
        }
        wants.retain(|want| !self.answered.contains_key(want));
        wants
    }

    /// What has yet to be looked up before it can be said whether an object is approved.
    pub fn wants_above(&self, object: &Target) -> BTreeSet<Want> {
        let mut wants = BTreeSet::new();
        for holder in edges::holders(&self.world, object) {
            let (key, is_known) = (holder.key.clone(), self.world.node(&holder).is_some());
            wants.extend(match holder.kind {
                Kind::Release if is_known => Some(Want::Contents(key)),
                _ if is_known => None,
                Kind::Release => Some(Want::Release(key)),
                Kind::Kustomization => Some(Want::Kustomization(key)),
                _ => Some(Want::Object(holder.reference())),
            });
        }
        for key in self.world.node(object).map(|node| Memory::of(object, node).sharers).unwrap_or_default() {
            wants.insert(if self.world.releases.get(&key).is_some() {
                Want::Contents(key)
            } else {
                Want::Release(key)
            });
        }
        wants.retain(|want| !self.answered.contains_key(want));
        wants
    }

    pub fn note_contents(&mut self, release: &Release, contents: Contents) {
        // Nothing is written on this, so the manifest's word will do.
        let storage = release.storage();
        let named = contents.items.iter().map(|item| &item.object.namespace).chain([&storage.namespace]);
        let others = named.filter(|name| !name.is_empty() && **name != release.namespace).cloned().collect();
        self.world.set_summary(&release.uid, Some(&Summary::of(release, &contents, &others)));
        self.contents.insert(release.key(), contents);
    }
}

#[derive(Default)]
pub struct Listing {
    pub objects: Vec<(Reference, Marked)>,
    /// The kinds or API groups that could not be listed.
    pub unread: Vec<String>,
}
