//! What a verdict has asked about, and the answers.

use std::collections::HashMap;

use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::manifest::Reference;
use crate::object::exemption;
use crate::release::{Key, applier, origin};
use crate::stakes::World;
use crate::stakes::contents::Contents;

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
}

impl From<ObjectMeta> for Live {
    fn from(metadata: ObjectMeta) -> Self {
        let labels = metadata.labels.unwrap_or_default();
        Self {
            uid: metadata.uid.unwrap_or_default(),
            owners: metadata.owner_references.into_iter().flatten().map(|owner| owner.uid).collect(),
            origin: origin(&labels),
            applier: applier(&labels),
            exemption: exemption(&labels, &metadata.annotations.unwrap_or_default()),
            is_going: metadata.deletion_timestamp.is_some(),
            is_in_use: metadata.finalizers.iter().flatten().any(|name| name == keys::IN_USE),
        }
    }
}
