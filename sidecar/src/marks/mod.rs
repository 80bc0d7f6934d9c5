//! Marks: what the sidecar writes ahead of time, so that admission can decide on the request alone.
//! They are pure functions of what the watches have reported. This is the part that every kind shares.

pub mod protection;
pub mod summary;

use std::collections::BTreeMap;
use std::fmt;

use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::release::{Key, Release, short_digest};
use crate::selector::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Feature {
    Protection,
}

/// Which marks one sidecar is responsible for.
#[derive(Clone, Debug, Default)]
pub struct Marking {
    pub features: Vec<Feature>,
    pub shard: Selector,
    pub data_kinds: Vec<String>,
    pub records_uninstalls: bool,
}

/// A kind that gets marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Release,
    Namespace,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub kind: Kind,
    pub key: Key,
}

/// What is kept of an object that gets marks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marked {
    pub resource_version: String,
    /// Only the guard's own.
    pub annotations: BTreeMap<String, String>,
}

/// What an object should have. `None` removes a key, and a key that is not here stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    pub annotations: BTreeMap<String, Option<String>>,
}

impl Marking {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn needs_contents(&self) -> bool {
        self.records_uninstalls || self.has(Feature::Protection)
    }

    pub fn writes_to(&self, kind: Kind) -> bool {
        match kind {
            Kind::Release | Kind::Namespace => self.has(Feature::Protection),
        }
    }

    /// This shard's key on an object that shards share.
    pub fn own_key(&self, key: &str) -> String {
        match self.shard.selects_all() {
            true => key.to_owned(),
            false => format!("{key}-{}", short_digest(&self.shard.to_string())),
        }
    }

    /// The object with none of the marks of these features and this shard.
    pub fn without(&self, kind: Kind, current: &Marked) -> Marks {
        match kind {
            Kind::Release => protection::none_on_release(),
            Kind::Namespace => protection::with_blockers(current, &self.own_key(keys::BLOCKERS), &[]),
        }
    }
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Release, Self::Namespace];

    fn names(self) -> [&'static str; 3] {
        match self {
            Self::Release => ["helm.toolkit.fluxcd.io/v2", keys::KIND, "helmreleases"],
            Self::Namespace => ["v1", "Namespace", "namespaces"],
        }
    }

    pub fn api_version(self) -> &'static str {
        self.names()[0]
    }

    pub fn plural(self) -> &'static str {
        self.names()[2]
    }
}

impl Target {
    pub fn release(key: Key) -> Self {
        Self { kind: Kind::Release, key }
    }

    pub fn namespace(name: &str) -> Self {
        Self { kind: Kind::Namespace, key: Key::new("", name) }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.names()[1], self.key.to_string().trim_start_matches('/'))
    }
}

impl Marked {
    pub fn of(kind: Kind, metadata: ObjectMeta) -> (Target, Self) {
        let key = Key {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
        };
        let mut annotations = metadata.annotations.unwrap_or_default();
        annotations.retain(|key, _| key.contains("helmrelease-guard.io/"));
        (
            Target { kind, key },
            Self { resource_version: metadata.resource_version.unwrap_or_default(), annotations },
        )
    }

    pub fn of_release(release: &Release) -> Self {
        Self { resource_version: release.resource_version.clone(), annotations: release.annotations.clone() }
    }
}

impl Marks {
    pub fn set(mut self, key: &str, value: Option<String>) -> Self {
        self.annotations.insert(key.to_owned(), value);
        self
    }

    /// A merge patch for the very version that was read, or `None` when that has these marks already.
    pub fn patch(&self, current: &Marked) -> Option<Value> {
        let changed =
            self.annotations.iter().filter(|(key, value)| current.annotations.get(*key) != value.as_ref());
        let annotations: BTreeMap<&String, &Option<String>> = changed.collect();
        (!annotations.is_empty()).then(
            || json!({"metadata": {"resourceVersion": current.resource_version, "annotations": annotations}}),
        )
    }
}

/// A few names, and no count: a mark must stay small, and change seldom.
pub fn some_of(names: impl Iterator<Item = String>) -> Option<String> {
    let mut names: Vec<String> = names.collect();
    names.sort();
    names.dedup();
    let more = if names.len() > MOST_NAMED { " and more" } else { "" };
    names.truncate(MOST_NAMED);
    (!names.is_empty()).then(|| names.join(", ") + more)
}

pub const MOST_NAMED: usize = 4;
