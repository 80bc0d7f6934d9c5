//! PersistentVolumeClaims, by name and by what owns them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::contents::is_in_series;
use super::summary::Datum;
use crate::manifest::Reference;
use crate::release::{Key, fingerprint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub size: Option<String>,
    /// `None` until it is bound.
    pub volume: Option<String>,
    /// It is being deleted, or has just gone.
    pub is_going: bool,
    pub owners: Vec<Owner>,
}

/// An owner reference, which does not say whether it names a namespaced object or a cluster-scoped one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    ids: [u64; 2],
    pub is_a_stateful_set: bool,
}

#[derive(Default)]
pub struct Claims {
    by_namespace: HashMap<String, BTreeMap<String, Claim>>,
    claims_of: HashMap<u64, BTreeSet<Key>>,
    /// An operator's claims often belong to a StatefulSet, and that to its custom resource.
    set_owners: HashMap<u64, Vec<Owner>>,
    sets_of: HashMap<u64, BTreeSet<u64>>,
}

/// Stands for an object, as far as an owner reference names it.
pub fn identify(kind: &str, namespace: &str, name: &str) -> u64 {
    fingerprint(&[kind, namespace, name])
}

pub fn reference(claim: &Key) -> Reference {
    Reference::new("v1", "PersistentVolumeClaim", &claim.namespace, &claim.name)
}

impl Owner {
    pub fn all_of(metadata: &ObjectMeta) -> Vec<Self> {
        let namespaces = [metadata.namespace.as_deref().unwrap_or_default(), ""];
        let owners = metadata.owner_references.iter().flatten();
        owners
            .map(|it| Self {
                ids: namespaces.map(|namespace| identify(&it.kind, namespace, &it.name)),
                is_a_stateful_set: it.kind == "StatefulSet",
            })
            .collect()
    }
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(PersistentVolumeClaim { metadata, spec, status }: PersistentVolumeClaim) -> Self {
        let spec = spec.unwrap_or_default();
        let sizes = status.and_then(|status| status.capacity).or(spec.resources.and_then(|it| it.requests));
        Self {
            size: sizes.and_then(|mut sizes| sizes.remove("storage")).map(|quantity| quantity.0),
            volume: spec.volume_name.filter(|name| !name.is_empty()),
            is_going: metadata.deletion_timestamp.is_some(),
            owners: Owner::all_of(&metadata),
        }
    }
}

fn relink<T: Ord + Clone>(
    links: &mut HashMap<u64, BTreeSet<T>>,
    dependent: &T,
    before: &[Owner],
    now: &[Owner],
) {
    for id in before.iter().flat_map(|owner| owner.ids) {
        if links.get_mut(&id).is_some_and(|dependents| dependents.remove(dependent) && dependents.is_empty())
        {
            links.remove(&id);
        }
    }
    for id in now.iter().flat_map(|owner| owner.ids) {
        links.entry(id).or_default().insert(dependent.clone());
    }
}

impl Claims {
    pub fn set(&mut self, key: &Key, claim: Option<Claim>) {
        let claims = self.by_namespace.entry(key.namespace.clone()).or_default();
        let before = claims.remove(&key.name).unwrap_or_default();
        relink(&mut self.claims_of, key, &before.owners, claim.as_ref().map_or(&[], |it| &it.owners));
        claims.extend(claim.map(|claim| (key.name.clone(), claim)));
        if claims.is_empty() {
            self.by_namespace.remove(&key.namespace);
        }
    }

    /// Notes who owns a StatefulSet. False if that is no news.
    pub fn set_owners_of(&mut self, set: &Key, owners: Vec<Owner>) -> bool {
        let id = identify("StatefulSet", &set.namespace, &set.name);
        let before = self.set_owners.remove(&id).unwrap_or_default();
        relink(&mut self.sets_of, &id, &before, &owners);
        let has_changed = before != owners;
        self.set_owners.extend((!owners.is_empty()).then_some((id, owners)));
        has_changed
    }

    pub fn get(&self, key: &Key) -> Option<&Claim> {
        self.by_namespace.get(&key.namespace)?.get(&key.name)
    }

    /// Those of a namespace that a datum stands for, in the order of their names.
    pub fn named<'a>(
        &'a self,
        namespace: &str,
        datum: &'a Datum,
    ) -> impl Iterator<Item = (&'a String, &'a Claim)> + use<'a> {
        let start = match datum {
            Datum::Claim(start) | Datum::Claims(start) => Some(start.as_str()),
            Datum::AnyClaim => Some(""),
            Datum::Object(_) => None,
        };
        let candidates =
            self.by_namespace.get(namespace).zip(start).into_iter().flat_map(|(claims, start)| {
                claims.range(start.to_owned()..).take_while(move |(name, _)| name.starts_with(start))
            });
        candidates.filter(move |(name, _)| match datum {
            Datum::Claim(wanted) => *name == wanted,
            Datum::Claims(prefix) => is_in_series(name, prefix),
            Datum::AnyClaim | Datum::Object(_) => true,
        })
    }

    pub fn any_stays(&self, namespace: &str, datum: &Datum) -> bool {
        self.named(namespace, datum).any(|(_, claim)| !claim.is_going)
    }

    /// The bound claims that the garbage collector deletes once these objects are gone. `objects` is sorted.
    pub fn owned_by(&self, objects: &[u64]) -> BTreeSet<&Key> {
        let is_listed = |owner: &Owner| owner.ids.iter().any(|id| objects.binary_search(id).is_ok());
        let goes = |owner: &Owner| {
            is_listed(owner)
                || self.set_owners.get(&owner.ids[0]).is_some_and(|all| all.iter().all(is_listed))
        };
        let owners = objects.iter().flat_map(|id| self.sets_of.get(id).into_iter().flatten().chain([id]));
        let candidates = owners.filter_map(|id| self.claims_of.get(id)).flatten();
        candidates
            .filter(|key| self.get(key).is_some_and(|it| it.volume.is_some() && it.owners.iter().all(goes)))
            .collect()
    }
}
