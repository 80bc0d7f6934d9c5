//! For a bound claim or a data object: whether every way to delete it is refused, and if not, which way is open.
//! `check`, `status` and `why` all say this. Whether marks are enforced is not known here.

use std::fmt;

use helmrelease::intent::Choice;

use super::{edges, owners};
use crate::object::{Kind, Target};
use crate::world::World;

#[derive(Clone, Debug, PartialEq)]
pub enum Coverage {
    Guarded,
    Approved,
    Open(Opening),
}

/// A way to delete an object that nothing refuses.
#[derive(Clone, Debug, PartialEq)]
pub enum Opening {
    /// This StatefulSet deletes it when it is scaled down.
    ScaleDown(Target),
    /// The garbage collector deletes it with an owner that has no mark.
    Owner(Target),
    /// It goes with this Namespace or CRD, which says `uninstall`.
    ApprovedAbove(Target),
    /// It is an operator's claim. Its owner has the mark.
    OwnDeletion(Target),
    NotFluxs,
    Unmarked,
}

/// `None` for what is no data, or is going.
pub fn of(world: &World, object: &Target) -> Option<Coverage> {
    let marked = world.marked(object).filter(|marked| marked.deleted_at.is_none())?;
    let (node, mut collectors) = (marked.node(), Vec::new());
    match object.kind {
        Kind::Claim => {
            let claim = world.claims.get(&object.key).filter(|claim| claim.is_bound && !claim.is_going)?;
            match world.claims.stateful_set_of(&object.key) {
                Some((set, facts)) if facts.deletes_when_scaled => {
                    return Some(Coverage::Open(Opening::ScaleDown(set)));
                }
                _ if claim.is_scratch => return None,
                // The garbage collector is refused a marked claim that goes with its StatefulSet.
                _ if node.is_guarded() && claim.goes_with.is_some() => {}
                _ => collectors
                    .extend(world.claims.all_owners(&object.key).filter(|it| it.kind != Kind::StatefulSet)),
            }
        }
        // A storage system makes an object of its own for each volume.
        Kind::Other(_) if marked.is_of_interest() => {}
        _ => return None,
    }
    let is_waived = |above: &Target| {
        world.node(above).is_some_and(|node| node.choice() == Choice::Uninstall)
            && edges::confirmed_beneath(world, above).is_empty()
    };
    let guarded_owner = collectors.iter().find(|owner| world.is_guarded(owner));
    Some(Coverage::Open(match (guarded_owner, collectors.first()) {
        _ if node.is_freed() || marked.is_approved() => return Some(Coverage::Approved),
        (None, Some(owner)) => Opening::Owner((*owner).clone()),
        (Some(owner), _) if !node.is_guarded() => Opening::OwnDeletion((*owner).clone()),
        _ if node.is_guarded() => {
            match object.home().into_iter().chain(world.crd_of(&object.kind)).find(is_waived) {
                Some(above) => Opening::ApprovedAbove(above),
                None => return Some(Coverage::Guarded),
            }
        }
        _ if source(world, object).is_some() => Opening::Unmarked,
        _ => Opening::NotFluxs,
    }))
}

pub fn all(world: &World) -> impl Iterator<Item = (&Target, Coverage)> {
    world.objects().into_iter().filter_map(|(object, _)| Some((object, of(world, object)?)))
}

/// The HelmRelease or the Kustomization that an object comes from, going by its mark or its labels.
pub fn source(world: &World, object: &Target) -> Option<Target> {
    let by_its_set = || owners::labelled(world, &owners::stateful_set_of(world, object)?).pop();
    world.node(object)?.owner().or_else(by_its_set).or_else(|| owners::labelled(world, object).pop())
}

impl fmt::Display for Opening {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ScaleDown(set) => write!(out, "A scale-down of {set} deletes it"),
            Self::Owner(owner) => write!(out, "It is deleted with its {owner}, which has no mark"),
            Self::ApprovedAbove(above) => write!(out, "It goes with {above}, which says uninstall"),
            Self::OwnDeletion(owner) => {
                write!(out, "Deleting its {owner} is refused, but deleting the claim itself is not, since operators replace claims")
            }
            Self::NotFluxs => out.write_str("Flux has not applied it"),
            Self::Unmarked => out.write_str(
                "It has no mark: Flux may still undo its install, no sidecar selects its owner, or its volume is static",
            ),
        }
    }
}
