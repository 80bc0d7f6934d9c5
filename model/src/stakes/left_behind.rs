//! What an upgrade or a prune would have deleted, and the sidecar has made it leave.

use helmrelease::intent::Choice;

use super::{View, World, approvals, claims, custody, obstacles};
use crate::object::{Kept, Kind, Node, Target};
use crate::release::Release;

/// For a data object the owner that its mark names, and otherwise the release whose chart made it.
pub fn owner(world: &World, target: &Target) -> Option<Target> {
    let parent = || match world.release(target) {
        Some(child) => child.parent(),
        None => world.marked(target)?.origin.as_deref().cloned().filter(|_| target.kind.is_a_holder()),
    };
    world.node(target)?.owner().or_else(|| parent().map(Target::release))
}

/// Its owner has dropped it for good, and nothing else lists it. A workload may still mount it.
pub fn is_dropped(world: &World, target: &Target) -> bool {
    standing(world, target) == Some(true)
}

/// The same, or it was, and its owner is in the middle of something else.
pub fn is_still_dropped(world: &World, target: &Target) -> bool {
    standing(world, target).unwrap_or_else(|| world.node(target).is_some_and(Node::is_left_behind))
}

/// `None` while its owner has yet to say.
fn standing(world: &World, target: &Target) -> Option<bool> {
    let kept = world.node(target).filter(|it| !it.is_deleting && !it.shares_keep).and_then(|it| it.kept());
    let Some((kept, owner)) = kept.and_then(|kept| Some((kept, owner(world, target)?))) else {
        return Some(false);
    };
    // A StatefulSet that is deleted with `--cascade=orphan` is still its owner's, and will be back.
    let sets = claims::namesakes(&target.key)
        .filter(|_| target.kind == Kind::Claim)
        .map(|key| Kind::StatefulSet.named(key));
    let wanted: Vec<Target> = sets.chain([target.clone()]).collect();
    let has_dropped = match (world.release(&owner), world.kustomizations.get(&owner.key)) {
        (Some(release), _) if !release.deleting => dropped_by(world, release, target, &wanted),
        (None, Some(it))
            if owner.kind == Kind::Kustomization && kept == Kept::Detached && !it.is_deleting() =>
        {
            it.has_current_inventory().then(|| !wanted.iter().any(|set| it.targets.contains(set)))
        }
        _ => Some(false),
    };
    let is_anothers = || {
        custody::charts_of(world, target).any(|(it, _)| it.key() != owner.key)
            || custody::set_of(world, target).is_some()
            || world.kustomizations.values().any(|it| it.targets.contains(target))
    };
    if has_dropped == Some(false) || is_anothers() { Some(false) } else { has_dropped }
}

fn dropped_by(world: &World, release: &Release, target: &Target, wanted: &[Target]) -> Option<bool> {
    let summary = world.summary(release).filter(|it| !it.is_partial)?;
    // The upgrade that dropped this child fails for as long as another child that it dropped waits for this one.
    if target.kind == Kind::Release && summary.dropped.contains(&target.key) && !release.spec.remediates {
        let was_refused = release.upgrade_was_refused() && !release.is_at_work();
        return was_refused.then_some(true);
    }
    let deployed = summary.deployed.as_ref()?;
    match deployed.objects.iter().any(|it| wanted.contains(&Target::of(&it.object))) {
        true => Some(false),
        false => (deployed.is_final && !release.is_testing(deployed.revision)).then_some(true),
    }
}

/// Someone has approved it by name, and admission would let it go. The sidecar never deletes what takes others' data along.
pub fn is_to_be_finished(view: &View<'_>, target: &Target) -> bool {
    let world = view.world;
    let Some(node) = world.node(target).filter(|it| it.is_left_behind() && !view.settings.monitors) else {
        return false;
    };
    let is_chosen = node.choice() == Choice::Uninstall || approvals::is_named(world, target);
    let may_go = match world.release(target) {
        Some(child) => (is_chosen || child.is_orphan()) && view.settings.deletion_refusal(child).is_none(),
        None => {
            is_chosen && node.is_freed() && matches!(target.kind, Kind::Claim | Kind::Volume | Kind::Other(_))
        }
    };
    may_go && obstacles::of(view, target).is_empty()
}
