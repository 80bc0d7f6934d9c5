//! For each bound claim and data object: whether a mark guards it, and if not, why. Whether marks are enforced is not
//! known here.

use super::claims::identify;
use super::{World, custody};
use crate::object::{Kind, Marked, Target};

#[derive(Clone, Debug, PartialEq)]
pub enum Guard {
    Marked,
    /// The garbage collector deletes it only with data objects that are marked.
    ThroughItsOwner,
    /// This StatefulSet deletes it when it is scaled down, which nothing refuses.
    ScaleDown(Target),
    Approved,
    /// The garbage collector deletes it with an owner that has no mark.
    GoesWithItsOwner,
    NotFluxs,
    Unmarked,
}

pub struct Covered {
    pub object: Target,
    /// The HelmRelease or the Kustomization that it comes from.
    pub owner: Option<Target>,
    pub guard: Guard,
}

impl Guard {
    pub fn holds(&self) -> bool {
        matches!(self, Self::Marked | Self::ThroughItsOwner)
    }
}

pub fn all(world: &World) -> Vec<Covered> {
    let custom = || {
        let all =
            world.data.other_kinds().flat_map(|kind| world.data.of_kind(kind).map(move |it| (kind, it)));
        // A storage system makes an object of its own for each volume.
        all.filter(|(_, (_, marked))| marked.is_of_interest() && marked.deleted_at.is_none())
    };
    let guarded = custom().filter(|(_, (_, marked))| marked.node().is_guarded());
    let mut ids: Vec<u64> =
        guarded.map(|(kind, (key, _))| identify(kind.name(), &key.namespace, &key.name)).collect();
    ids.sort_unstable();
    let with_guarded_owners = world.claims.owned_by(&ids);

    let claims = world.data.of_kind(&Kind::Claim).filter_map(|(key, marked)| {
        let claim = world.claims.get(key).filter(|it| it.is_bound && !it.is_going)?;
        let object = Kind::Claim.named(key.clone());
        let set = custody::set_of(world, &object);
        let scales_it_away =
            |set: &Target| world.data.sets.get(&set.key).is_some_and(|it| it.deletes_when_scaled);
        let guard = match set.clone().filter(scales_it_away) {
            Some(set) => Some(Guard::ScaleDown(set)),
            None if claim.is_scratch => return None,
            None if with_guarded_owners.contains(key) => Some(Guard::ThroughItsOwner),
            None if marked.node().is_guarded() && claim.goes_with.is_some() => None,
            None => claim.owners.iter().any(|it| !it.is_a_stateful_set).then_some(Guard::GoesWithItsOwner),
        };
        Some(covered(object, marked, set.and_then(|it| world.data.get(&it)), guard))
    });
    claims
        .chain(custom().map(|(kind, (key, marked))| covered(kind.named(key.clone()), marked, None, None)))
        .collect()
}

/// Without a `guard`, its own annotations decide.
fn covered(object: Target, marked: &Marked, set: Option<&Marked>, guard: Option<Guard>) -> Covered {
    let node = marked.node();
    let owner = node.owner().or_else(|| marked.above().chain(set.into_iter().flat_map(Marked::above)).last());
    let guard = guard.unwrap_or(match () {
        () if node.is_guarded() => Guard::Marked,
        () if node.is_freed() || marked.is_approved() => Guard::Approved,
        () if owner.is_some() => Guard::Unmarked,
        () => Guard::NotFluxs,
    });
    Covered { object, owner, guard }
}
