//! Data that a release's deletion would keep or has kept, and that deleting its Namespace would take.

use std::collections::BTreeSet;

use helmrelease::identity::Identity;
use helmrelease::intent::Choice;
use helmrelease::keys;
use serde::{Deserialize, Serialize};

use super::summary::{Datum, Place, Summary};
use super::{World, graph};
use crate::manifest::Reference;
use crate::object::Marked;
use crate::release::{Key, Release};

/// One reason why a Namespace may not be deleted. Each shard keeps its own list on the Namespace, where
/// tenants cannot write and where it outlasts both the HelmRelease and the sidecar.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub release: Key,
    /// Data that its uninstall would leave. With none, it is the release itself that is protected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// It only waits for its dependents.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needed: bool,
    /// Protection is off, and it is listed for its `confirm` alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirm: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// The Helm release, so that a successor takes this over.
    pub storage: Key,
    pub data: Vec<Datum>,
}

/// The lists of a Namespace whose annotation `is_wanted`.
pub fn listed(namespace: &Marked, is_wanted: impl Fn(&str) -> bool) -> Vec<Blocker> {
    let lists =
        namespace.annotations.iter().filter(|(key, _)| key.starts_with(keys::BLOCKERS) && is_wanted(key));
    lists.flat_map(|(_, json)| serde_json::from_str::<Vec<Blocker>>(json).unwrap_or_default()).collect()
}

impl Blocker {
    fn keeping(summary: &Summary, place: &Place, is_uninstalled: bool) -> Self {
        let data = place.destroyed.iter().filter(|_| !is_uninstalled).chain(&place.left).cloned().collect();
        Self {
            release: summary.release.clone(),
            kept: Some(Kept { storage: summary.storage.clone(), data }),
            ..Self::default()
        }
    }
}

impl World {
    /// Notes that a HelmRelease has gone with no uninstall, and so has left all its data.
    pub fn leave(&mut self, summary: &Summary) {
        for (name, place) in &summary.places {
            self.left.entry(name.clone()).or_default().push(Blocker::keeping(summary, place, false));
        }
    }
}

/// The kept data that is in a namespace now: that of the releases there, and what is still there of the `earlier` list.
pub fn kept_in(world: &World, name: &str, earlier: Vec<Blocker>) -> Vec<Blocker> {
    let mut all = candidates(world, name, earlier);
    let exists = |datum: &Datum| match datum {
        Datum::Object(object) => !world.vanished.contains(object),
        claims => world.claims.any_stays(name, claims),
    };
    all.retain_mut(|blocker| {
        blocker.kept.as_mut().is_some_and(|kept| {
            kept.data.retain(exists);
            !kept.data.is_empty()
        })
    });
    all
}

/// The objects that were left there, and that no watch would show to be gone.
pub fn unwatched(world: &World, name: &str, earlier: Vec<Blocker>) -> BTreeSet<Reference> {
    let data = inherited(world, name, earlier).filter_map(|blocker| blocker.kept).flat_map(|kept| kept.data);
    data.filter_map(|datum| if let Datum::Object(object) = datum { Some(object) } else { None }).collect()
}

/// One for each pair of a HelmRelease and a Helm release.
fn candidates(world: &World, name: &str, earlier: Vec<Blocker>) -> Vec<Blocker> {
    let current =
        graph::residents(world, name).into_iter().filter_map(|release| kept_by(world, release, name));
    let mut all: Vec<Blocker> = inherited(world, name, earlier).chain(current).collect();
    all.sort_by(|a, b| a.release.cmp(&b.release));
    all.dedup_by(|next, first| match (&mut first.kept, &next.kept) {
        (Some(kept), Some(more)) if first.release == next.release && kept.storage == more.storage => {
            let new: Vec<Datum> = more.data.iter().filter(|it| !kept.data.contains(it)).cloned().collect();
            kept.data.extend(new);
            true
        }
        _ => false,
    });
    all
}

/// What a release has left stays on the list until the data goes, or a release speaks for it again.
fn inherited<'a>(
    world: &'a World,
    name: &'a str,
    earlier: Vec<Blocker>,
) -> impl Iterator<Item = Blocker> + 'a {
    let all = earlier.into_iter().chain(world.left.get(name).into_iter().flatten().cloned());
    all.filter(move |blocker| blocker.kept.as_ref().is_some_and(|kept| !is_spoken_for(world, kept, name)))
}

fn kept_by(world: &World, release: &Release, namespace: &str) -> Option<Blocker> {
    let summary = world.summary(release)?;
    let place = summary.places.get(namespace)?;
    match release.choice() {
        Choice::Orphan if release.suspend || !release.deleting => {
            Some(Blocker::keeping(summary, place, false))
        }
        Choice::Uninstall => None,
        _ => (!release.deleting).then(|| Blocker::keeping(summary, place, true)),
    }
}

/// A live release has taken the Helm release over, and was seen to be in this namespace.
fn is_spoken_for(world: &World, kept: &Kept, namespace: &str) -> bool {
    world.index.claimants(&Identity::local(kept.storage.clone())).iter().any(|release| {
        let is_here =
            |summary: &Summary| release.namespace == namespace || summary.places.contains_key(namespace);
        !release.deleting
            && release.storage() == kept.storage
            && world.summary(release).is_some_and(|it| it.is_of_an_install() && is_here(it))
    })
}
