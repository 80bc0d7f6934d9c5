//! A Namespace's lists of what blocks it. Among that is the data of orphans, until it has marks of its own.

use helmrelease::identity::Identity;
use helmrelease::intent::Choice;
use helmrelease::keys;
use serde::{Deserialize, Serialize};

use super::contents::is_in_series;
use super::summary::{Datum, Place, Summary};
use super::{View, World, approvals, custody, graph};
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};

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
    fn keeping(summary: &Summary, place: &Place) -> Self {
        let data = place.destroyed.iter().chain(&place.left).cloned().collect();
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
            self.left.entry(name.clone()).or_default().push(Blocker::keeping(summary, place));
        }
    }
}

/// The release that has left this object behind, going by this shard's list.
pub fn heir(view: &View<'_>, target: &Target) -> Option<Key> {
    let world = view.world;
    let namespace = world.namespaces.get(&target.key.namespace)?;
    if !namespace
        .annotations
        .iter()
        .any(|(key, json)| key.starts_with(keys::BLOCKERS) && json.contains("\"kept\""))
    {
        return None;
    }
    let names_it = |datum: &Datum| match datum {
        Datum::Claim(name) => target.kind == Kind::Claim && *name == target.key.name,
        Datum::Claims(prefix) => target.kind == Kind::Claim && is_in_series(&target.key.name, prefix),
        Datum::Object(object) => Target::of(object) == *target,
        Datum::AnyClaim => false,
    };
    let own = view.settings.own_key(keys::BLOCKERS);
    let mut blockers = listed(namespace, |key| key == own).into_iter();
    blockers
        .find(|it| it.kept.as_ref().is_some_and(|kept| kept.data.iter().any(names_it)))
        .map(|it| it.release)
}

/// The data in a namespace that orphans have left and that has no mark yet, with what is still so of the `earlier` list.
pub fn unmarked(world: &World, name: &str, earlier: Vec<Blocker>) -> Vec<Blocker> {
    let awaits_a_mark = |target: Target| {
        world.node(&target).is_some_and(|it| {
            let is_settled = it.is_deleting
                || it.stamped(keys::PROTECTED).is_some()
                || it.choice() == Choice::Uninstall
                || (it.is_freed() && is_approved(world, &target));
            !is_settled && custody::counts(world, &target)
        })
    };
    let mut all = candidates(world, name, earlier);
    all.retain_mut(|blocker| {
        let Some(Kept { storage, data }) = &mut blocker.kept else { return false };
        data.retain(|datum| match datum {
            // No mark can stand for it.
            Datum::AnyClaim => world.claims.any_stays(name, datum) && !is_spoken_for(world, storage, name),
            Datum::Object(object) => {
                awaits_a_mark(Target::of(object))
                    || world.data.unlisted.iter().any(|crd| crd.ends_with(object.group()))
            }
            _ => world
                .claims
                .named(name, datum)
                .any(|(claim, _)| awaits_a_mark(Kind::Claim.named(Key::new(name, claim)))),
        });
        !data.is_empty()
    });
    all
}

fn is_approved(world: &World, target: &Target) -> bool {
    let release = world.node(target).and_then(|it| it.owner()).and_then(|owner| world.release(&owner));
    release.is_some_and(Release::gives_up_its_data) || approvals::covers(world, target)
}

/// One for each pair of a HelmRelease and a Helm release.
fn candidates(world: &World, name: &str, earlier: Vec<Blocker>) -> Vec<Blocker> {
    let is_an_orphan = |it: &&Release| it.choice() == Choice::Orphan && (it.suspend || !it.deleting);
    let orphans =
        graph::residents(world, name).into_iter().filter(is_an_orphan).filter_map(|it| world.summary(it));
    let current = orphans.filter_map(|summary| Some(Blocker::keeping(summary, summary.places.get(name)?)));
    let gone = world.left.get(name).into_iter().flatten().cloned();
    let mut all: Vec<Blocker> =
        earlier.into_iter().filter(|it| it.kept.is_some()).chain(gone).chain(current).collect();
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

/// A live release has taken the Helm release over, and was seen to be in this namespace.
fn is_spoken_for(world: &World, storage: &Key, namespace: &str) -> bool {
    world.index.claimants(&Identity::local(storage.clone())).iter().any(|release| {
        let is_here =
            |summary: &Summary| release.namespace == namespace || summary.places.contains_key(namespace);
        !release.deleting
            && release.storage() == *storage
            && world.summary(release).is_some_and(|it| it.is_of_an_install() && is_here(it))
    })
}
