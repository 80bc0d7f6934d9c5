//! What a verdict has asked about, and the answers.

use std::collections::HashMap;

use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::manifest::{RESOURCE_POLICY, Reference};
use crate::object::{Marked, Target, exemption};
use crate::release::{Key, Release, applier, origin};
use crate::settings::Settings;
use crate::stakes::World;
use crate::stakes::contents::{Contents, is_data};
use crate::stakes::summary::Summary;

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
    /// A namespace's, and the owners of its StatefulSets.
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
    pub objects: HashMap<Reference, Live>,
    pub listings: HashMap<Want, Listing>,
    /// By volume.
    pub reclaim_policies: HashMap<String, String>,
}

impl Survey {
    pub fn note(&mut self, object: &Reference, metadata: ObjectMeta, settings: &Settings) {
        self.note_marks(object, &metadata, settings);
        self.objects.insert(object.clone(), metadata.into());
    }

    pub fn note_marks(&mut self, object: &Reference, metadata: &ObjectMeta, settings: &Settings) {
        if object.is_namespace() {
            self.world.namespaces.insert(object.name.clone(), Marked::of(metadata.clone()));
        } else if object.is("apps", "StatefulSet") || is_data(object, &settings.data_kinds) {
            self.world.data.set(&Target::of(object), Some(Marked::of(metadata.clone())));
        }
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
    pub objects: Vec<(Reference, Live)>,
    /// The kinds or API groups that could not be listed.
    pub unread: Vec<String>,
}

/// What is kept of an object's metadata.
#[derive(Clone, Default)]
pub struct Live {
    pub uid: String,
    /// By uid.
    pub owners: Vec<String>,
    pub origin: Option<Key>,
    pub applier: Option<Key>,
    pub exemption: Option<&'static str>,
    pub is_going: bool,
    pub is_in_use: bool,
    /// It says `keep`, and not only because the guard wrote that.
    pub says_keep: bool,
}

impl From<ObjectMeta> for Live {
    fn from(metadata: ObjectMeta) -> Self {
        let (labels, annotations) =
            (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let may_be_gits = !annotations.contains_key(keys::KEPT) || applier(&labels).is_some();
        Self {
            says_keep: may_be_gits && annotations.get(RESOURCE_POLICY).is_some_and(|it| it == "keep"),
            uid: metadata.uid.unwrap_or_default(),
            owners: metadata.owner_references.into_iter().flatten().map(|owner| owner.uid).collect(),
            origin: origin(&labels),
            applier: applier(&labels),
            exemption: exemption(&labels, &annotations),
            is_going: metadata.deletion_timestamp.is_some(),
            is_in_use: metadata.finalizers.iter().flatten().any(|name| name == keys::IN_USE),
        }
    }
}
