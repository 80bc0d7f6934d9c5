//! The little that marks and outcome records need of a release's contents.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::text::clipped;
use serde::{Deserialize, Serialize};

use super::Marking;
use crate::contents::{Contents, Item, Spared, is_in_series};
use crate::manifest::Reference;
use crate::release::{Key, Release, short_digest};

pub const UNKNOWN_DATA: &str = "data of unknown kind";
const MOST_PLACES: usize = 16;
const MOST_DATA: usize = 16;
const MOST_LISTED: usize = 40;
const MOST_CHILDREN: usize = 1000;
/// What the sidecar may read to see that a release has objects in a namespace, besides data.
const WITNESSES: [(&str, &str); 6] = [
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "Service"),
    ("", "ServiceAccount"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// Changes when it must be read again.
    pub stamp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<String>,
    /// By name: the namespaces that it stores or installs in. Its own is left out unless it has data there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub places: BTreeMap<String, Place>,
    /// The HelmReleases that its uninstall deletes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Key>,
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
}

/// A release's data in one namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroyed: Vec<Datum>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<Datum>,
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
    /// `None` while Flux remembers no Helm release. It takes no request, so a release at rest costs none.
    pub fn stamp(release: &Release, marking: &Marking) -> Option<String> {
        let (newest, storage) = (&release.status.newest, release.storage());
        let rules = (
            release.spec.orphans_dependents,
            release.is_remote(),
            marking.data_kinds.join(","),
            marking.refuses(),
        );
        release
            .has_history()
            .then(|| short_digest(&format!("{storage} {} {} {rules:?}", newest.version, newest.digest)))
    }

    /// `proven` has the other namespaces in which the release was seen to have objects or revisions.
    pub fn of(
        stamp: String,
        release: &Release,
        contents: &Contents,
        is_unknown: bool,
        proven: &BTreeSet<String>,
    ) -> Self {
        let known = contents.at_stake().map(|words| clipped(&words, 200));
        let mut summary =
            Self { stamp, holds: is_unknown.then(|| UNKNOWN_DATA.to_owned()).or(known), ..Self::default() };
        summary.destroys = contents.destroys().take(MOST_LISTED).map(Item::to_string).collect();
        summary.has_crds = contents.items.iter().any(|item| item.object.is_crd());
        if release.is_remote() {
            return summary;
        }
        summary.places = proven.iter().map(|name| (name.clone(), Place::default())).collect();
        if is_unknown {
            summary.places.entry(release.namespace.clone()).or_default().left.push(Datum::AnyClaim);
        }
        let is_here = |item: &&Item| {
            item.object.namespace == release.namespace || proven.contains(&item.object.namespace)
        };
        for item in contents.items.iter().filter(|item| item.is_data).filter(is_here) {
            let place = summary.places.entry(item.object.namespace.clone()).or_default();
            let data = if item.spared.is_some() { &mut place.left } else { &mut place.destroyed };
            match data.len() {
                ..MOST_DATA => data.push(Datum::of(item)),
                MOST_DATA => data.push(Datum::AnyClaim),
                _ => {}
            }
        }
        let mut spared: Vec<&Item> = contents.items.iter().filter(|item| item.spared.is_some()).collect();
        spared
            .sort_by_key(|item| (item.spared != Some(Spared::Stranded), item.object.is_crd(), !item.is_data));
        summary.leaves = spared.into_iter().take(MOST_LISTED).cloned().collect();
        let children = contents.deletes().filter(|object| object.is_release()).take(MOST_CHILDREN);
        summary.children = children.map(|child| Key::new(&child.namespace, &child.name)).collect();
        let namespaces = contents.deletes().filter(|object| object.is("", "Namespace")).take(MOST_CHILDREN);
        summary.namespaces = namespaces.map(|namespace| namespace.name.clone()).collect();
        summary
    }

    /// For each other namespace that the manifest names, a few objects that would prove it.
    pub fn witnesses<'a>(release: &Release, contents: &'a Contents) -> BTreeMap<&'a str, Vec<&'a Reference>> {
        const ENOUGH: usize = 3;
        let mut witnesses: BTreeMap<&str, Vec<&Reference>> = BTreeMap::new();
        for Item { object, is_series, is_data, .. } in &contents.items {
            let is_readable = *is_data || WITNESSES.contains(&(object.group(), &object.kind));
            let is_elsewhere = !object.namespace.is_empty() && object.namespace != release.namespace;
            let has_room = witnesses
                .get(&*object.namespace)
                .map_or(witnesses.len() < MOST_PLACES, |it| it.len() < ENOUGH);
            if is_readable && is_elsewhere && has_room && !is_series && !release.is_remote() {
                witnesses.entry(&object.namespace).or_default().push(object);
            }
        }
        witnesses
    }
}

impl Datum {
    fn of(item: &Item) -> Self {
        match (item.is_series, item.object.is_claim()) {
            (true, _) => Self::Claims(item.object.name.clone()),
            (false, true) => Self::Claim(item.object.name.clone()),
            (false, false) => Self::Object(item.object.clone()),
        }
    }

    /// `claims` are those of its namespace. No watch shows other objects, so they count unless they are `gone`.
    pub fn exists(&self, claims: &BTreeSet<String>, gone: &[Reference]) -> bool {
        match self {
            Self::Claim(name) => claims.contains(name),
            Self::Claims(prefix) => {
                let candidates = claims.range(prefix.clone()..).take_while(|name| name.starts_with(prefix));
                candidates.into_iter().any(|name| is_in_series(name, prefix))
            }
            Self::AnyClaim => !claims.is_empty(),
            Self::Object(object) => !gone.contains(object),
        }
    }
}
