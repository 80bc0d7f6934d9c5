//! What an upgrade or a prune would have deleted, and the sidecar has made it leave.

use super::{approval, edges, obstacles, owners};
use crate::object::{Kind, Node, Saved, Target};
use crate::world::{View, World, claims};

/// The owner of a data object, and the parent release of a holder.
pub fn owner(world: &World, object: &Target) -> Option<Target> {
    let parent = || {
        owners::labelled(world, object)
            .into_iter()
            .find(|it| it.kind == Kind::Release && object.kind.is_a_holder())
    };
    owners::of(world, object).or_else(parent)
}

/// Its owner has dropped it for good, and nothing else lists it. A workload may still mount it.
pub fn is_dropped(world: &World, object: &Target) -> bool {
    has_been_dropped(world, object) == Some(true)
}

/// The same, or it was, and its owner is in the middle of something else.
pub fn is_still_dropped(world: &World, object: &Target) -> bool {
    has_been_dropped(world, object).unwrap_or_else(|| world.node(object).is_some_and(Node::is_left_behind))
}

/// `None` while its owner has yet to say.
fn has_been_dropped(world: &World, object: &Target) -> Option<bool> {
    let saved =
        world.node(object).filter(|node| !node.is_deleting && !node.shares_keep).and_then(Node::saved);
    let Some((saved, owner)) = saved.and_then(|saved| Some((saved, owner(world, object)?))) else {
        return Some(false);
    };
    let is_anothers = |lister: &Target| {
        *lister != owner
            && (lister.kind == Kind::Kustomization
                || owners::get(world, lister).is_some_and(|it| it.wants(world, object, &owner)))
    };
    // Helm's `keep` means nothing to a Kustomization.
    let may_be_dropped = world.node(&owner).is_some_and(|node| !node.is_deleting)
        && (owner.kind == Kind::Release || saved == Saved::Detached)
        && owners::stateful_set_of(world, object).is_none()
        && !world.listers(object).any(is_anothers);
    // A StatefulSet that is deleted with `--cascade=orphan` is still its owner's, and will be back.
    let sets = if object.kind == Kind::Claim { claims::possible_sets(&object.key) } else { Vec::new() };
    let has_dropped = match may_be_dropped {
        true => owners::get(world, &owner)?.has_dropped(world, &[sets, vec![object.clone()]].concat()),
        false => Some(false),
    };
    if has_dropped != Some(false) || saved == Saved::Detached {
        world.follow(&owner);
    }
    has_dropped
}

/// For an object that the sidecar is to delete: the owners above it, from the top down. Someone has approved it by
/// name, admission would let it go, and each of those has acted, as far as its status says. The sidecar never deletes
/// what takes others' data along.
pub fn to_be_finished(view: &View<'_>, object: &Target) -> Option<Vec<Target>> {
    let world = view.world;
    let node = world.node(object).filter(|node| node.is_left_behind() && !view.settings.monitors)?;
    let is_chosen = approval::of(world, object).is_some_and(|approval| approval.names(object));
    let may_go = match world.release(object) {
        Some(child) => (is_chosen || child.is_orphan()) && view.settings.deletion_refusal(child).is_none(),
        None => {
            is_chosen && node.is_freed() && matches!(object.kind, Kind::Claim | Kind::Volume | Kind::Other(_))
        }
    };
    if !(may_go && is_dropped(world, object) && obstacles::of(view, object).is_empty()) {
        return None;
    }
    // The commit that approves it may also want it back, and reach its owner later.
    let mut above = edges::walk_up(&owner(world, object)?, |next| owners::labelled(world, next));
    above.reverse();
    above.iter().for_each(|owner| world.follow(owner));
    above.iter().filter_map(|owner| owners::get(world, owner)).all(|owner| owner.has_acted()).then_some(above)
}
