//! Which data objects are guarded, and for which owner.

use helmrelease::keys;

use super::{approval, edges, owners};
use crate::contents::summary::Datum;
use crate::object::{Kind, Target};
use crate::release::Release;
use crate::world::{View, World, claims};

#[derive(Clone, Debug, PartialEq)]
pub enum Custody {
    /// It is no data, or not Flux's.
    Nobody,
    /// With no owner, it is guarded for the sake of what its deletion would delete.
    Protected(Option<Target>),
    Freed(Target),
}

/// `None` when it is not for this shard to say.
pub fn of(view: &View<'_>, object: &Target) -> Option<Custody> {
    let (world, owner) = (view.world, owners::of(view.world, object));
    world.node(object).filter(|node| !node.is_deleting && is_ours(view, object, owner.as_ref()))?;
    if !is_in_scope(world, object, owner.as_ref()) {
        return Some(Custody::Nobody);
    }
    let guards_others =
        object.kind != Kind::Namespace && edges::beneath(world, object).any(|it| world.is_guarded(&it));
    // Another shard may have other kinds.
    let is_blind = || match world.data_kinds.get(&object.key.name) {
        Some(kind) => kind.is_none(),
        None => !view.settings.shard.selects_all(),
    };
    match owner.filter(|_| is_data(world, object)) {
        owner if guards_others => Some(Custody::Protected(owner)),
        Some(owner) if is_free(world, object, &owner) => Some(Custody::Freed(owner)),
        Some(owner) => Some(Custody::Protected(Some(owner))),
        None => (object.kind != Kind::Crd || !is_blind()).then_some(Custody::Nobody),
    }
}

/// An object belongs to the shard of its owner, or to every shard if it has none. Only that shard reads a release's
/// manifest, so the others go by the object's labels.
fn is_ours(view: &View<'_>, object: &Target, owner: Option<&Target>) -> bool {
    let is_anothers =
        || owners::labelled(view.world, object).iter().any(|it| view.looks_after(it) == Some(false));
    match owner.and_then(|owner| view.looks_after(owner)) {
        Some(is_ours) => is_ours,
        None => !is_anothers() && is_in_scope(view.world, object, owner),
    }
}

/// A cluster-scoped object goes by its owner's namespace.
pub fn is_in_scope(world: &World, object: &Target, owner: Option<&Target>) -> bool {
    world.is_in_scope(match object.kind {
        Kind::Namespace => &object.key.name,
        _ if object.key.namespace.is_empty() => &owner.unwrap_or(object).key.namespace,
        _ => &object.key.namespace,
    })
}

/// The StatefulSet that the garbage collector would delete this claim with is gone or going.
pub fn has_lost_its_set(world: &World, object: &Target) -> bool {
    let claim = (object.kind == Kind::Claim).then(|| world.claims.get(&object.key)).flatten();
    claim.and_then(|claim| claim.goes_with.as_ref()).is_some_and(|uid| {
        let is_its_set = |set: &Target| world.node(set).is_some_and(|set| set.uid == uid && !set.is_deleting);
        !claims::possible_sets(&object.key).iter().any(is_its_set)
    })
}

pub fn is_data(world: &World, object: &Target) -> bool {
    match object.kind {
        Kind::Claim => {
            world.claims.get(&object.key).is_none_or(|claim| !claim.is_scratch) && !is_static(world, object)
        }
        Kind::Namespace => claims_at_stake(world, &object.key.name).next().is_some(),
        _ => object.kind.may_be_data() && !is_static(world, object),
    }
}

/// Git can make it again, on the same disk.
pub fn is_static(world: &World, object: &Target) -> bool {
    let volume = match object.kind {
        Kind::Claim => world.claims.get(&object.key).and_then(|claim| claim.volume.as_ref()),
        Kind::Volume => Some(&object.key.name),
        _ => None,
    };
    volume.is_some_and(|name| world.is_static_volume(name))
}

/// The bound claims of a namespace, whoever made them, that nobody has given up.
pub fn claims_at_stake<'a>(world: &'a World, namespace: &str) -> impl Iterator<Item = Target> + use<'a> {
    let bound = world
        .claims
        .named(namespace, &Datum::AnyClaim)
        .filter(|(_, claim)| claim.is_bound && !claim.is_going);
    let claims = bound.map(|(key, _)| Kind::Claim.named(key));
    claims.filter(|claim| is_data(world, claim) && approval::of(world, claim).is_none())
}

fn is_free(world: &World, object: &Target, owner: &Target) -> bool {
    approval::of(world, object).is_some_and(|approval| {
        approval.by == object.entry()
            || !world
                .release(owner)
                .is_some_and(|release| must_wait(world, object, release, approval.names(object)))
    })
}

/// Helm cannot retry an uninstall once the chart's own CRD is gone, so that is freed only when nothing else could be refused.
fn must_wait(world: &World, object: &Target, release: &Release, is_named: bool) -> bool {
    if object.kind != Kind::Crd
        || world.node(object).is_none_or(|node| node.stamped(keys::PROTECTED).is_none())
    {
        return false;
    }
    let data = edges::data_of(world, release);
    let mut others = data.iter().filter(|other| other.kind != Kind::Crd);
    data.contains(object)
        && match release.deleting {
            // Helm may have been refused these a moment ago, and be on its way to the CRD.
            true => others
                .filter_map(|other| world.node(other))
                .any(|node| !node.is_deleting && node.owner().is_some()),
            false => !is_named && others.any(|other| world.is_guarded(other)),
        }
}
