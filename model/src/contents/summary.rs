//! The little of a release's contents that decides what stands in the way of a deletion. The sidecar keeps one for
//! each release, and stores them as a cache.

use std::collections::BTreeSet;

use litemap::LiteMap;
use serde::{Deserialize, Serialize};

use super::{Applied, Contents, Deployed, Item, Spared, Unknown, words};
use crate::manifest::Reference;
use crate::release::{Key, Release, fingerprint};

const MOST_DATA: usize = 16;
const MOST_LISTED: usize = 40;
const MOST_CHILDREN: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// Changes when it must be read again.
    pub stamp: String,
    /// The HelmRelease and its Helm release, for when the first has gone.
    pub release: Key,
    pub storage: Key,
    /// A revision is missing or cannot be read, so there may be more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// Another HelmRelease, whose labels the newest revision carries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_by: Option<Box<Key>>,
    /// The data that its uninstall destroys, in a few words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<String>,
    /// That data itself, unless it is too much to list.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<Item>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployed: Option<Deployed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<Box<Deployed>>,
    /// One object that its uninstall deletes, to tell afterwards whether that has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Box<Reference>>,
    /// By name: the namespaces that it stores or installs in. Its own is left out unless it has data there.
    /// Most have one, for which a tree would take a kilobyte.
    #[serde(skip_serializing_if = "LiteMap::is_empty", with = "as_map")]
    pub places: LiteMap<String, Place>,
    /// The HelmReleases that its uninstall deletes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Key>,
    /// The HelmReleases that an upgrade has failed to delete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Key>,
    /// The Kustomizations that its uninstall deletes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub kustomizations: Vec<Key>,
    /// The Namespaces that its uninstall deletes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Some of the data that its uninstall destroys.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<String>,
    /// Some of what its uninstall leaves: first what is stranded, then data.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub leaves: Vec<Item>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_crds: bool,
    /// Stands for each object whose dependents its uninstall deletes. Sorted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub owners: Vec<u64>,
}

/// A release's data in one namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroyed: Vec<Datum>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<Datum>,
    /// See [`Contents::locked`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub locked: Vec<Datum>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Datum {
    Claim(String),
    /// A StatefulSet's, by what comes before the ordinal.
    Claims(String),
    /// Stands for data that is unknown, or too much to list.
    AnyClaim,
    Object(Reference),
}

impl Summary {
    /// It counts no namespace but the release's own and those that are `proven`.
    pub fn of(release: &Release, contents: &Contents, proven: &BTreeSet<String>) -> Self {
        let is_unreadable = contents
            .unknown
            .as_ref()
            .is_some_and(|it| !matches!(it, Unknown::Missing(_) | Unknown::Unanswered(_)));
        let mut summary = Self {
            release: release.key(),
            storage: release.storage(),
            is_partial: contents.unknown.is_some(),
            taken_by: contents.origin.clone().filter(|origin| *origin != release.key()).map(Box::new),
            holds: if is_unreadable {
                Some(words::UNKNOWN_DATA.to_owned())
            } else {
                words::counted(contents.destroys())
            },
            destroys: contents.destroys().take(MOST_LISTED).map(Item::to_string).collect(),
            has_crds: contents.items.iter().any(|item| item.object.is_crd()),
            ..Self::default()
        };
        if release.is_remote() {
            return summary;
        }
        if contents.destroys().count() <= MOST_CHILDREN {
            summary.data = contents.destroys().cloned().collect();
        }
        let capped = |applied: &Deployed| Deployed {
            revision: applied.revision,
            is_final: applied.is_final && applied.objects.len() <= MOST_CHILDREN,
            objects: applied.objects[..applied.objects.len().min(MOST_CHILDREN)].to_vec(),
        };
        summary.deployed = contents.deployed.as_ref().map(capped);
        summary.failed = contents.failed.as_ref().map(capped).map(Box::new);
        // What lies outside the namespace of the revisions outlasts that namespace, and so is the better proof.
        let is_outside = |object: &Reference| object.namespace != summary.storage.namespace;
        let witness = contents.deletes().max_by_key(|object| (is_outside(object), object.is_commonplace()));
        summary.witness = witness.cloned().map(Box::new);
        summary.places = proven.iter().map(|name| (name.clone(), Place::default())).collect();
        if is_unreadable {
            summary.places.entry(release.namespace.clone()).or_default().left.push(Datum::AnyClaim);
        }
        let is_here = |item: &&Item| {
            item.is_data
                && (item.object.namespace == release.namespace || proven.contains(&item.object.namespace))
        };
        for item in contents.items.iter().filter(is_here) {
            let place = summary.places.entry(item.object.namespace.clone()).or_default();
            Datum::add(item, if item.spared.is_some() { &mut place.left } else { &mut place.destroyed });
        }
        for item in contents.locked.iter().flat_map(|it| &it.claims).filter(is_here) {
            Datum::add(item, &mut summary.places.entry(item.object.namespace.clone()).or_default().locked);
        }
        let mut spared: Vec<&Item> = contents.items.iter().filter(|item| item.spared.is_some()).collect();
        spared
            .sort_by_key(|item| (item.spared != Some(Spared::Stranded), item.object.is_crd(), !item.is_data));
        summary.leaves = spared.into_iter().take(MOST_LISTED).cloned().collect();
        let deleted = |is_wanted: fn(&Reference) -> bool| {
            contents.deletes().filter(move |it| is_wanted(it)).take(MOST_CHILDREN)
        };
        summary.children = deleted(Reference::is_release).map(Reference::key).collect();
        summary.kustomizations = deleted(Reference::is_kustomization).map(Reference::key).collect();
        summary.namespaces = deleted(Reference::is_namespace).map(|it| it.name.clone()).collect();
        summary.dropped = contents.dropped.iter().take(MOST_CHILDREN).cloned().collect();
        if !release.spec.orphans_dependents {
            summary.owners =
                contents.deletes().map(|it| identify(&it.kind, &it.namespace, &it.name)).collect();
            summary.owners.sort_unstable();
        }
        summary
    }

    /// What cannot be read takes nothing away from what was known `before`.
    pub fn after(self, before: Option<&Self>) -> Self {
        let Some(before) = before.filter(|it| self.is_partial && it.storage == self.storage) else {
            return self;
        };
        let mut places = self.places;
        places.extend(before.places.clone());
        Self {
            stamp: self.stamp,
            is_partial: true,
            holds: self.holds.or(before.holds.clone()),
            places,
            ..before.clone()
        }
    }

    /// What its last deployed revision and the failed ones since have of the objects that get marks.
    pub fn applied(&self) -> impl Iterator<Item = &Applied> {
        self.deployed.iter().chain(self.failed.as_deref()).flat_map(|revision| &revision.objects)
    }

    /// Those, and the data that its newest revision adds.
    pub fn lists(&self) -> impl Iterator<Item = &Reference> {
        self.applied().map(|applied| &applied.object).chain(self.destroyed_objects())
    }

    /// The data that its uninstall deletes by name.
    pub fn destroyed_objects(&self) -> impl Iterator<Item = &Reference> {
        self.data.iter().filter(|item| !item.is_series).map(|item| &item.object)
    }

    /// It comes from a revision that was there to be read.
    pub fn is_of_an_install(&self) -> bool {
        !self.is_partial && (!self.owners.is_empty() || !self.places.is_empty())
    }
}

/// Stands for an object, as far as an owner reference names it.
pub fn identify(kind: &str, namespace: &str, name: &str) -> u64 {
    fingerprint(&[kind, namespace, name])
}

impl Datum {
    pub fn of(item: &Item) -> Self {
        match (item.is_series, item.object.is_claim()) {
            (true, _) => Self::Claims(item.object.name.clone()),
            (false, true) => Self::Claim(item.object.name.clone()),
            (false, false) => Self::Object(item.object.clone()),
        }
    }

    fn add(item: &Item, data: &mut Vec<Self>) {
        match data.len() {
            ..MOST_DATA => data.push(Self::of(item)),
            MOST_DATA => data.push(Self::AnyClaim),
            _ => {}
        }
    }
}

/// litemap's own serde feature writes an empty map as a list.
mod as_map {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use super::{LiteMap, Place};

    pub fn serialize<S: Serializer>(places: &LiteMap<String, Place>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(places.iter())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<LiteMap<String, Place>, D::Error> {
        BTreeMap::<String, Place>::deserialize(from).map(LiteMap::from_iter)
    }
}
