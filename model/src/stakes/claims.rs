//! PersistentVolumeClaims, by name and by what owns them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};

use super::contents::is_in_series;
use super::summary::Datum;
use crate::manifest::Reference;
use crate::object::Target;
use crate::release::{Key, fingerprint};
use crate::settings::{self, Settings};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub size: Option<String>,
    /// `None` until it is bound.
    pub volume: Option<String>,
    /// It is being deleted, or has just gone.
    pub is_going: bool,
    pub is_bound: bool,
    /// Something has made it for one run, and will delete it afterwards.
    pub is_scratch: bool,
    pub owners: Vec<Owner>,
    /// The uid of the StatefulSet whose deletion deletes it. A scale-down hands it to its Pod instead.
    pub goes_with: Option<String>,
    /// Each stands for a key and its value.
    pub labels: Vec<u64>,
}

/// What tells a StatefulSet's claims.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    /// What comes before the ordinal.
    pub prefixes: Vec<String>,
    /// As [`Claim::labels`].
    pub selector: Vec<u64>,
    pub deletes_when_scaled: bool,
}

/// It is never stored, so any hash will do.
pub fn label_ids(labels: Option<&BTreeMap<String, String>>) -> Vec<u64> {
    labels
        .into_iter()
        .flatten()
        .map(|pair| BuildHasherDefault::<DefaultHasher>::default().hash_one(pair))
        .collect()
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

impl Claim {
    pub fn of(
        PersistentVolumeClaim { metadata, spec, status }: &PersistentVolumeClaim,
        settings: &Settings,
    ) -> Self {
        let requests = spec.as_ref().and_then(|it| it.resources.as_ref()?.requests.as_ref());
        let sizes = status.as_ref().and_then(|status| status.capacity.as_ref()).or(requests);
        let owners = metadata.owner_references.as_deref().unwrap_or_default();
        let is_passing = |owner: &OwnerReference| {
            let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
            matches!((group, &*owner.kind), ("", "Pod" | "PersistentVolumeClaim") | ("batch", "Job"))
                || settings::lists(&settings.scratch_owners, group, &owner.kind)
        };
        let is_a_clone =
            metadata.labels.as_ref().is_some_and(|it| it.contains_key("cdi.kubevirt.io/OwnedByUID"));
        let set = owners
            .iter()
            .find(|it| it.kind == "StatefulSet")
            .filter(|_| owners.iter().all(|it| it.kind != "Pod"));
        Self {
            size: sizes.and_then(|sizes| sizes.get("storage")).map(|quantity| quantity.0.clone()),
            volume: spec.as_ref().and_then(|it| it.volume_name.clone()).filter(|name| !name.is_empty()),
            is_going: metadata.deletion_timestamp.is_some(),
            is_bound: status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Bound")),
            is_scratch: if owners.is_empty() { is_a_clone } else { owners.iter().all(is_passing) },
            owners: Owner::all_of(metadata),
            goes_with: set.map(|it| it.uid.clone()),
            labels: label_ids(metadata.labels.as_ref()),
        }
    }
}

impl Set {
    pub fn has(&self, name: &str, claim: &Claim) -> bool {
        self.prefixes.iter().any(|prefix| is_in_series(name, prefix))
            && self.selector.iter().all(|label| claim.labels.contains(label))
    }
}

/// The StatefulSets that a claim may be named after: `TEMPLATE-SET-ORDINAL`, and both may have dashes.
pub fn namesakes(claim: &Key) -> impl Iterator<Item = Key> {
    let stem = claim
        .name
        .rsplit_once('-')
        .filter(|(_, ordinal)| is_in_series(ordinal, ""))
        .map_or("", |(stem, _)| stem);
    stem.match_indices('-').map(move |(at, _)| Key::new(&claim.namespace, &stem[at + 1..]))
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

    /// The bound claims that go with one object.
    pub fn going_with(&self, owner: &Target) -> BTreeSet<&Key> {
        match self.claims_of.is_empty() {
            true => BTreeSet::new(),
            false => self.owned_by(&[identify(owner.kind.name(), &owner.key.namespace, &owner.key.name)]),
        }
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
