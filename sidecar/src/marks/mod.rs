//! Marks: what the sidecar writes ahead of time, so that admission can decide on the request alone.
//! They are pure functions of what the watches have reported.

pub mod credentials;
pub mod held;
#[cfg(test)]
mod model;
mod object;
pub mod order;
pub mod protection;
pub mod prunes;
pub mod shared;
pub mod summary;

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;

use self::credentials::Grants;
pub use self::object::{Kind, Marked, Marks, Target};
use self::prunes::Prune;
use self::summary::Summary;
use crate::index::Index;
use crate::plan::Settings;
use crate::release::{Key, Release, short_digest};
use crate::selector::Selector;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Feature {
    Protection,
    Ordering,
    Credentials,
    Held,
}

/// Which marks one sidecar is responsible for.
#[derive(Clone, Debug, Default)]
pub struct Marking {
    pub features: Vec<Feature>,
    pub shard: Selector,
    pub data_kinds: Vec<String>,
    pub records_uninstalls: bool,
    /// What Flux impersonates for a release that names no ServiceAccount. Empty for none.
    pub default_account: String,
    pub credential_timeout: Duration,
    pub orders_across_namespaces: bool,
}

/// What is known besides the HelmReleases.
#[derive(Default)]
pub struct Known {
    /// By uid, for this shard's releases.
    pub summaries: HashMap<String, Rc<Summary>>,
    /// The objects of the other marked kinds. Of Secrets and ConfigMaps, only kubeconfigs.
    pub marked: HashMap<Target, Marked>,
    pub grants: Grants,
    /// By Kustomization.
    pub prunes: HashMap<Key, Prune>,
}

/// All that a mark may depend on.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub index: &'a Index,
    pub known: &'a Known,
    pub marking: &'a Marking,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl Marking {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn is_ours(&self, release: &Release) -> bool {
        self.shard.matches(&release.labels)
    }

    /// Its marks make admission refuse deletions of releases and Namespaces.
    pub fn refuses(&self) -> bool {
        self.has(Feature::Protection) || self.has(Feature::Ordering)
    }

    pub fn needs_contents(&self) -> bool {
        self.records_uninstalls || self.refuses() || self.has(Feature::Held)
    }

    pub fn writes_to(&self, kind: Kind) -> bool {
        match kind {
            Kind::Release => self.refuses(),
            Kind::Namespace => self.refuses() || self.has(Feature::Held),
            _ => self.has(Feature::Credentials),
        }
    }

    /// This shard's key on an object that shards share.
    pub fn own_key(&self, key: &str) -> String {
        match self.shard.selects_all() {
            true => key.to_owned(),
            false => format!("{key}-{}", short_digest(&self.shard.to_string())),
        }
    }

    /// The mark that shards share: ours set it, and it comes off when no shard's release needs it.
    fn shared<'a>(&self, needers: impl Iterator<Item = &'a Release>) -> Option<bool> {
        let mut needers = needers.peekable();
        match needers.peek() {
            None => Some(false),
            Some(_) => needers.any(|release| self.is_ours(release)).then_some(true),
        }
    }
}

impl View<'_> {
    pub fn summary(&self, release: &Release) -> Option<&Summary> {
        self.known.summaries.get(&release.uid).map(Rc::as_ref)
    }

    /// The object without the marks of these features and this shard. A mark that shards share stays if only
    /// other shards need it. If they need it too, their sidecars write it again.
    pub fn without(&self, target: &Target, current: &Marked) -> Marks {
        let has = |feature: Feature| self.marking.has(feature);
        let none = Marks::default();
        match target.kind {
            Kind::Release => {
                let marks = [
                    (keys::HOLDS, Feature::Protection),
                    (keys::BLOCKED_BY, Feature::Protection),
                    (keys::NEEDED_BY, Feature::Ordering),
                ];
                marks
                    .into_iter()
                    .filter(|(_, feature)| has(*feature))
                    .fold(none, |marks, (key, _)| marks.set(key, None))
            }
            Kind::Namespace => Marks {
                held: held::on_namespace(&target.key.name, self).and(has(Feature::Held).then_some(false)),
                ..protection::without_blockers(current, self.marking)
            },
            _ => {
                let users = credentials::users(target, current, self);
                Marks { in_use: self.marking.shared(users.into_iter()).and(Some(false)), ..none }
            }
        }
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
