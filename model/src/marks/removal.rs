//! An object without the guard's marks.

use std::collections::BTreeMap;

use super::patch::{Mark, Marks};
use super::{credentials, data, held, protection, shared};
use crate::object::{Kind, Marked, Target};
use crate::selector::Selector;
use crate::settings::Feature;
use crate::world::{View, World};
use helmrelease::intent::Choice;
use helmrelease::keys;

#[derive(Clone, Copy)]
pub enum Removal<'a> {
    All {
        with_keeps: bool,
    },
    /// Only the marks on the data of owners that this new selector leaves out. Nobody might be there to free it.
    OfLeavers(&'a Selector),
}

/// What is left behind, or an orphan's, no other shard could mark again.
fn has_left(view: &View<'_>, current: &Marked, shard: &Selector) -> bool {
    let (world, node) = (view.world, current.node());
    let Some(owner) = node.owner().filter(|it| view.looks_after(it) == Some(true) && !node.is_left_behind())
    else {
        return false;
    };
    match world.release(&owner) {
        Some(release) => !release.is_orphan() && !shard.matches(&release.labels),
        None => world.kustomization(&owner.key).is_some_and(|it| !shard.matches(&it.labels)),
    }
}

/// The object without the marks of these features and this shard. A mark that shards share stays if only
/// other shards need it. If they need it too, their sidecars write it again.
pub fn without(view: &View<'_>, target: &Target, current: &Marked, removal: Removal<'_>) -> Marks {
    let (settings, none) = (view.settings, Marks::default());
    let with_keeps = match removal {
        Removal::All { with_keeps } => with_keeps,
        Removal::OfLeavers(shard) if has_left(view, current, shard) => {
            return data::without(current.node(), false, none);
        }
        Removal::OfLeavers(_) => return none,
    };
    let marks = match target.kind {
        Kind::Release | Kind::Kustomization => {
            let marks = [
                (Mark::Holds, Feature::Protection),
                (Mark::BlockedBy, Feature::Protection),
                (Mark::Successor, Feature::Protection),
                (Mark::NeededBy, Feature::Ordering),
            ];
            marks
                .into_iter()
                .filter(|(_, feature)| settings.has(*feature))
                .fold(none, |marks, (key, _)| marks.set(key, None))
        }
        Kind::Namespace => Marks {
            held: held::on_namespace(&target.key.name, view)
                .and(settings.has(Feature::Held).then_some(false)),
            ..protection::without_blockers(current, settings)
        },
        Kind::Credential(_) => {
            let users = credentials::users(target, current, view);
            Marks { in_use: shared::wanted(settings, users.into_iter()).and(Some(false)), ..none }
        }
        Kind::Crd => none.set(Mark::Confirms, None),
        _ => none,
    };
    // Every shard writes a Namespace's memory, which goes with the last shard's blockers.
    let is_unblocked =
        target.kind == Kind::Namespace && marks.annotations.get(&Mark::BlockedBy) == Some(&None);
    let marks = match is_unblocked && settings.protects() && !current.node().is_guarded() {
        true => marks.set(Mark::Memory, None),
        false => marks,
    };
    // What no release or Kustomization has any more stays guarded while the shard for all the rest is there.
    let owner =
        current.node().owner().into_iter().chain(current.above()).find_map(|it| view.looks_after(&it));
    let is_ours = match target.kind {
        Kind::Release | Kind::Kustomization => true,
        _ => owner.unwrap_or_else(|| settings.shard.matches(&BTreeMap::new())),
    };
    if settings.protects() && is_ours { data::without(current.node(), with_keeps, marks) } else { marks }
}

/// The owner that is trying to delete an object, and is refused only for the sake of its marks.
pub fn refused_owner(world: &World, target: &Target, current: &Marked) -> Option<Target> {
    let node = current.node();
    let is_refused = match node.choice() {
        _ if node.is_deleting => false,
        Choice::Uninstall | Choice::Orphan if target.kind != Kind::Release => false,
        _ if node.annotation(keys::BLOCKED_BY).is_some() => true,
        choice if target.kind == Kind::Release => {
            choice == Choice::Confirm || (choice == Choice::Unset && node.annotation(keys::HOLDS).is_some())
        }
        _ => node.is_guarded(),
    };
    let is_trying = |owner: &Target| match (world.release(owner), world.kustomization(&owner.key)) {
        (Some(release), _) => release.was_refused_a_deletion() && !release.is_orphan(),
        (None, Some(it)) if it.target() == *owner => {
            (it.is_deleting() || it.is_failing_to_prune())
                && it.may_be_pruning(target)
                && current.exemption.is_none()
        }
        _ => false,
    };
    current.above().chain(node.owner()).filter(|_| is_refused).find(is_trying)
}
