//! The data that orphans leave. Their Namespace lists it until it has marks of its own.

use helmrelease::identity::Identity;
use helmrelease::intent::Choice;
use helmrelease::keys;

use super::{approval, custody, edges};
use crate::contents::summary::{Datum, Summary};
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::world::World;
use crate::world::blockers::{Blocker, KeptData};

/// The data in a namespace that orphans have left and that has no mark yet, with what is still so of the `earlier` list.
pub fn unmarked(world: &World, name: &str, earlier: Vec<Blocker>) -> Vec<Blocker> {
    let awaits_a_mark = |target: Target| {
        world.node(&target).is_some_and(|node| !node.is_deleting && node.stamped(keys::PROTECTED).is_none())
            && custody::is_data(world, &target)
            && approval::of(world, &target).is_none()
    };
    let mut all = candidates(world, name, earlier);
    all.retain_mut(|blocker| {
        let Some(KeptData { storage, data }) = &mut blocker.kept else { return false };
        data.retain(|datum| match datum {
            // No mark can stand for it.
            Datum::AnyClaim => {
                world.claims.named(name, datum).any(|(_, claim)| !claim.is_going)
                    && !is_spoken_for(world, storage, name)
            }
            Datum::Object(object) => {
                awaits_a_mark(Target::of(object))
                    || world
                        .data_kinds
                        .iter()
                        .any(|(crd, kind)| kind.is_none() && crd.ends_with(object.group()))
            }
            _ => world.claims.named(name, datum).any(|(claim, _)| awaits_a_mark(Kind::Claim.named(claim))),
        });
        !data.is_empty()
    });
    all
}

/// One for each pair of a HelmRelease and a Helm release.
fn candidates(world: &World, name: &str, earlier: Vec<Blocker>) -> Vec<Blocker> {
    let is_an_orphan = |it: &&Release| it.choice() == Choice::Orphan && (it.suspend || !it.deleting);
    let orphans =
        edges::residents_with_a_policy(world, name).filter(is_an_orphan).filter_map(|it| world.summary(it));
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
    world.releases.claimants(&Identity::local(storage.clone())).any(|release| {
        let is_here =
            |summary: &Summary| release.namespace == namespace || summary.places.contains_key(namespace);
        !release.deleting
            && release.storage() == *storage
            && world.summary(release).is_some_and(|it| it.is_of_an_install() && is_here(it))
    })
}
