//! PersistentVolumeClaims, by name, by StatefulSet and by what owns them.

use std::collections::BTreeSet;
use std::rc::Rc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::table::{Journal, Links, Table};
use crate::contents::summary::{Datum, identify};
use crate::manifest::Reference;
use crate::object::{Kind, Target};
use crate::release::Key;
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
    /// What its owner references name, each as if it were in the claim's namespace.
    pub owners: Vec<Target>,
    /// The uid of the StatefulSet whose deletion deletes it. A scale-down hands it to its Pod instead.
    pub goes_with: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatefulSet {
    /// What comes before the ordinal in the names of its claims.
    pub prefixes: Vec<String>,
    pub deletes_when_scaled: bool,
    /// An operator's claims often belong to a StatefulSet, and that to its custom resource.
    pub owners: Vec<Target>,
}

pub struct Claims {
    by_key: Table<Key, Claim>,
    sets: Table<Key, StatefulSet>,
    by_namespace: Links<String, Rc<Key>>,
    /// By namespace and what comes before the ordinal.
    by_series: Links<Key, Rc<Key>>,
    /// By [`identify`] of an owner: its claims and StatefulSets.
    dependents: Links<u64, Target>,
}

pub fn reference(claim: &Key) -> Reference {
    Kind::Claim.named(claim.clone()).reference()
}

pub fn owners_in(metadata: &ObjectMeta) -> Vec<Target> {
    let namespace = metadata.namespace.as_deref().unwrap_or_default();
    let references = metadata.owner_references.iter().flatten();
    references
        .map(|owner| Target::of(&Reference::new(&owner.api_version, &owner.kind, namespace, &owner.name)))
        .collect()
}

/// An owner reference does not say whether it names a namespaced object or a cluster-scoped one.
fn ids_of(owner: &Target) -> [u64; 2] {
    [owner.key.namespace.as_str(), ""]
        .map(|namespace| identify(owner.kind.name(), namespace, &owner.key.name))
}

/// The claim's namespace and what comes before its ordinal, if its name ends in one.
fn series_of(claim: &Key) -> Option<Key> {
    let prefix = claim.name.trim_end_matches(|letter: char| letter.is_ascii_digit());
    (prefix.ends_with('-') && prefix.len() < claim.name.len()).then(|| Key::new(&claim.namespace, prefix))
}

/// The StatefulSets that a claim may be named after: `TEMPLATE-SET-ORDINAL`, and both may have dashes.
pub fn possible_sets(claim: &Key) -> Vec<Target> {
    let series = series_of(claim).unwrap_or_default();
    let stem = series.name.strip_suffix('-').unwrap_or_default();
    let names = stem.match_indices('-').map(|(dash, _)| &stem[dash + 1..]);
    names.map(|name| Kind::StatefulSet.named(Key::new(&claim.namespace, name))).collect()
}

impl Claim {
    pub fn of(
        PersistentVolumeClaim { metadata, spec, status }: &PersistentVolumeClaim,
        settings: &Settings,
    ) -> Self {
        let requests = spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref());
        let sizes = status.as_ref().and_then(|status| status.capacity.as_ref()).or(requests);
        let (owners, references) = (owners_in(metadata), metadata.owner_references.iter().flatten());
        let is_passing = |owner: &Target| {
            let (group, kind) = (owner.kind.group(), owner.kind.name());
            matches!((group, kind), ("", "Pod" | "PersistentVolumeClaim") | ("batch", "Job"))
                || settings::lists(&settings.scratch_owners, group, kind)
        };
        let is_a_clone =
            metadata.labels.as_ref().is_some_and(|labels| labels.contains_key("cdi.kubevirt.io/OwnedByUID"));
        let has_a_pod = references.clone().any(|owner| owner.kind == "Pod");
        let set = references.filter(|_| !has_a_pod).find(|owner| owner.kind == Kind::StatefulSet.name());
        Self {
            size: sizes.and_then(|sizes| sizes.get("storage")).map(|quantity| quantity.0.clone()),
            volume: spec.as_ref().and_then(|spec| spec.volume_name.clone()).filter(|name| !name.is_empty()),
            is_going: metadata.deletion_timestamp.is_some(),
            is_bound: status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound")),
            is_scratch: if owners.is_empty() { is_a_clone } else { owners.iter().all(is_passing) },
            goes_with: set.map(|set| set.uid.clone()),
            owners,
        }
    }
}

impl Claims {
    pub(super) fn new(journal: &Rc<Journal>) -> Self {
        Self {
            by_key: Table::new(journal, Claim::eq),
            sets: Table::new(journal, StatefulSet::eq),
            by_namespace: Links::new(journal),
            by_series: Links::new(journal),
            dependents: Links::new(journal),
        }
    }

    pub fn set(&mut self, key: &Key, claim: Option<Claim>) {
        let (shared, is_there) = (Rc::new(key.clone()), claim.is_some());
        let owners = Vec::from_iter(claim.iter().flat_map(|claim| &claim.owners).flat_map(ids_of));
        let before = self.by_key.set(key.clone(), claim).unwrap_or_default();
        self.dependents.relink(
            &Kind::Claim.named(key.clone()),
            before.owners.iter().flat_map(ids_of),
            owners,
        );
        self.by_namespace.relink(&shared, [key.namespace.clone()], is_there.then(|| key.namespace.clone()));
        self.by_series.relink(&shared, series_of(key), series_of(key).filter(|_| is_there));
    }

    pub fn set_stateful_set(&mut self, key: &Key, set: Option<StatefulSet>) {
        let owners = Vec::from_iter(set.iter().flat_map(|set| &set.owners).flat_map(ids_of));
        let before = self.sets.set(key.clone(), set).unwrap_or_default();
        self.dependents.relink(
            &Kind::StatefulSet.named(key.clone()),
            before.owners.iter().flat_map(ids_of),
            owners,
        );
    }

    pub fn get(&self, key: &Key) -> Option<&Claim> {
        self.by_key.get(key)
    }

    /// The StatefulSet that uses a claim. Kubernetes goes by the claim's name alone.
    pub fn stateful_set_of(&self, claim: &Key) -> Option<(Target, &StatefulSet)> {
        let prefix = series_of(claim)?.name;
        possible_sets(claim).into_iter().find_map(|target| {
            let set = self.sets.get(&target.key).filter(|set| set.prefixes.contains(&prefix))?;
            Some((target, set))
        })
    }

    /// The claims of a namespace that a datum stands for, in the order of their names.
    pub fn named(&self, namespace: &str, datum: &Datum) -> impl Iterator<Item = (Key, &Claim)> + use<'_> {
        let (one, many) = match datum {
            Datum::Claim(name) => (Some(Key::new(namespace, name)), &[][..]),
            Datum::Claims(prefix) => (None, self.by_series.of(&Key::new(namespace, prefix))),
            Datum::AnyClaim => (None, self.by_namespace.of(namespace)),
            Datum::Object(_) => (None, &[][..]),
        };
        let keys = one.into_iter().chain(many.iter().map(|key| Key::clone(key)));
        keys.filter_map(|key| self.get(&key).map(|claim| (key, claim)))
    }

    /// The bound claims that the garbage collector deletes with one object.
    pub fn going_with(&self, owner: &Target) -> BTreeSet<&Key> {
        self.owned_by(&[ids_of(owner)[0]])
    }

    /// The bound claims that the garbage collector deletes once these objects are gone. `objects` is sorted.
    pub fn owned_by(&self, objects: &[u64]) -> BTreeSet<&Key> {
        let direct = objects.iter().flat_map(|id| self.dependents.of(id));
        let candidates = direct.flat_map(|dependent| match dependent.kind {
            Kind::StatefulSet => self.dependents.of(&ids_of(dependent)[0]),
            _ => std::slice::from_ref(dependent),
        });
        let claims = candidates.filter(|dependent| dependent.kind == Kind::Claim).map(|claim| &claim.key);
        claims.filter(|claim| self.is_owned_by(claim, objects)).collect()
    }

    pub fn is_owned_by(&self, claim: &Key, objects: &[u64]) -> bool {
        let is_listed = |owner: &Target| ids_of(owner).iter().any(|id| objects.binary_search(id).is_ok());
        let all_are =
            |owners: &[Target], goes: &dyn Fn(&Target) -> bool| !owners.is_empty() && owners.iter().all(goes);
        let goes = |owner: &Target| is_listed(owner) || all_are(self.owners_of_set(owner), &is_listed);
        self.get(claim).is_some_and(|claim| claim.volume.is_some() && all_are(&claim.owners, &goes))
    }

    pub fn goes_with(&self, claim: &Key, owner: &Target) -> bool {
        self.is_owned_by(claim, &[ids_of(owner)[0]])
    }

    /// A claim's owners, and the owners of the StatefulSets among those.
    pub fn all_owners(&self, claim: &Key) -> impl Iterator<Item = &Target> + use<'_> {
        let direct = self.get(claim).into_iter().flat_map(|claim| &claim.owners);
        direct.flat_map(|owner| std::iter::once(owner).chain(self.owners_of_set(owner)))
    }

    fn owners_of_set(&self, owner: &Target) -> &[Target] {
        let set = (owner.kind == Kind::StatefulSet).then(|| self.sets.get(&owner.key)).flatten();
        set.map_or(&[], |set| &set.owners)
    }
}
