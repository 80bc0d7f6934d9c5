//! A Namespace's lists of what blocks it. This is a stored format.

use helmrelease::keys;
use serde::{Deserialize, Serialize};

use crate::contents::is_in_series;
use crate::contents::summary::{Datum, Place, Summary};
use crate::object::{Kind, Marked, Target};
use crate::release::Key;

/// One reason why a Namespace may not be deleted. Each shard keeps its own list on the Namespace, where
/// tenants cannot write and where it outlasts both the HelmRelease and the sidecar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    #[serde(default, skip_serializing_if = "is_nobody")]
    pub release: Key,
    /// In place of a release: a data object or a Kustomization, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// Data that it has left, and that has no mark yet. With none, it is the release itself that is protected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<KeptData>,
    /// It only waits for its dependents.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needed: bool,
    /// Protection is off, and it is listed for its `confirm` alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirm: bool,
    /// The `object` says `confirm`, which stops even a Namespace that says `uninstall`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stops: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptData {
    /// The Helm release, so that a successor takes this over.
    pub storage: Key,
    pub data: Vec<Datum>,
}

fn is_nobody(release: &Key) -> bool {
    release.name.is_empty()
}

/// The lists of a Namespace whose annotation `is_wanted`.
pub fn listed(namespace: &Marked, is_wanted: impl Fn(&str) -> bool) -> Vec<Blocker> {
    let lists =
        namespace.annotations.iter().filter(|(key, _)| key.starts_with(keys::BLOCKERS) && is_wanted(key));
    lists.flat_map(|(_, json)| serde_json::from_str::<Vec<Blocker>>(json).unwrap_or_default()).collect()
}

impl Blocker {
    pub fn keeping(summary: &Summary, place: &Place) -> Self {
        let data = place.destroyed.iter().chain(&place.left).cloned().collect();
        Self {
            release: summary.release.clone(),
            kept: Some(KeptData { storage: summary.storage.clone(), data }),
            ..Self::default()
        }
    }

    /// Whether this is the note that an orphan has left the object.
    pub fn keeps(&self, object: &Target) -> bool {
        let names_it = |datum: &Datum| match datum {
            Datum::Claim(name) => object.kind == Kind::Claim && *name == object.key.name,
            Datum::Claims(prefix) => object.kind == Kind::Claim && is_in_series(&object.key.name, prefix),
            Datum::Object(reference) => Target::of(reference) == *object,
            Datum::AnyClaim => false,
        };
        self.kept.as_ref().is_some_and(|kept| kept.data.iter().any(names_it))
    }
}

/// The entries of every shard's list for data that orphans have left. Most lists have none, and are not parsed.
pub fn kept_data(namespace: &Marked) -> Vec<Blocker> {
    let has_any = |key: &str| namespace.annotations.get(key).is_some_and(|json| json.contains("\"kept\""));
    listed(namespace, has_any)
}
