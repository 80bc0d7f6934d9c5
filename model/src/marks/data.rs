//! `protected` and Helm's `keep`: what stops a DELETE of a data object, and what has an upgrade spare it instead.

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::Marks;
use crate::manifest::RESOURCE_POLICY;
use crate::object::{Kept, Kind, Node, Target};
use crate::release::Release;
use crate::stakes::custody::{self, Custody};
use crate::stakes::may_destroy::{self, Unbound};
use crate::stakes::{View, World, approvals};

/// `None` removes a mark, but not an operator's copy of another object's: the operator would only put that back.
fn stamp(marks: Marks, node: Node<'_>, key: &str, owner: Option<Option<&Target>>) -> Marks {
    match owner {
        Some(owner) => marks.set(key, Some(node.stamp(owner))),
        None if node.stamped(key).is_some() => marks.set(key, None),
        None => marks,
    }
}

/// Adds the marks of any kind of object to `marks`, which are those that it gets as a holder.
pub fn on_object(view: &View<'_>, target: &Target, mut marks: Marks, is_left_behind: bool) -> Marks {
    let world = view.world;
    let Some(node) = world.node(target) else { return marks };
    let is_covered = target.kind.is_a_holder() && approvals::covers(world, target);
    let custody = if target.kind.may_be_data() { custody::of(view, target) } else { Some(Custody::Nobody) };
    let Some(custody) = custody else { return marks };
    let (protected, freed) = match &custody {
        Custody::Protected(owner) => (Some(owner.as_ref()), None),
        Custody::Freed(owner) => (None, Some(Some(owner))),
        Custody::Nobody => (None, is_covered.then_some(None)),
    };
    marks = stamp(stamp(marks, node, keys::PROTECTED, protected), node, keys::FREED, freed);
    marks = stamp(marks, node, keys::LEFT_BEHIND, is_left_behind.then_some(None));
    if view.settings.monitors {
        return marks;
    }
    let will_have =
        |key: &str| marks.annotations.get(key).map_or(node.annotation(key).is_some(), Option::is_some);
    let is_refused = match (world.release(target), node.choice()) {
        _ if !custody::is_in_scope(world, target, node.owner().as_ref()) => false,
        (Some(release), _) if release.is_orphan() => false,
        (Some(_), choice) => {
            will_have(keys::BLOCKED_BY)
                || choice == Choice::Confirm
                || (choice == Choice::Unset && will_have(keys::HOLDS))
        }
        (None, Choice::Uninstall) => false,
        (None, Choice::Confirm) if target.kind.may_be_data() => true,
        (None, _) => {
            protected.is_some()
                || (target.kind.is_a_holder() && will_have(keys::BLOCKED_BY) && !world.spares_all(target))
        }
    };
    // The garbage collector keeps retrying, and the reference would block a foreground deletion.
    marks.detaches = node.is_guarded()
        && !matches!(custody, Custody::Freed(_))
        && custody::has_lost_its_set(world, target);
    keep(world, target, node, is_refused, marks)
}

/// Helm reads `keep` from the live object in an upgrade, and from the manifest in an uninstall. A refusal would fail the
/// upgrade instead, and Flux's remediation destroys other things.
fn keep(world: &World, target: &Target, node: Node<'_>, is_refused: bool, marks: Marks) -> Marks {
    let note = |marks: Marks, kept: Option<Kept>| marks.set(keys::KEPT, kept.map(|it| it.word().to_owned()));
    // What an operator has copied from its parent is not the sidecar's own.
    let is_ours = target.kind.is_a_holder() || node.owner().is_some() || node.choice() == Choice::Confirm;
    let kept = node.kept().filter(|_| is_ours);
    match (says_keep(world, target), kept) {
        _ if marks.detaches => note(marks, Some(kept.unwrap_or(Kept::Detached))),
        (Some(true), _) => note(marks, None),
        (Some(false), _) | (None, Some(Kept::Lifted)) if is_refused && !node.has_keep() => {
            note(marks.set(RESOURCE_POLICY, Some("keep".to_owned())), Some(Kept::ByHelm))
        }
        (_, Some(Kept::ByHelm))
            if !is_refused && has_our_keep(node) && may_lift_keep(world, target, node) =>
        {
            note(marks.set(RESOURCE_POLICY, None), Some(Kept::Lifted))
        }
        (_, Some(Kept::Detached))
            if custody::applier(world, target).is_some() && !custody::has_lost_its_set(world, target) =>
        {
            note(marks, None)
        }
        _ => marks,
    }
}

/// A user may have put a `keep` on top of the sidecar's, which changes nothing that can be seen. So a standing approval
/// leaves it on: an uninstall does not read it.
fn may_lift_keep(world: &World, target: &Target, node: Node<'_>) -> bool {
    node.choice() == Choice::Uninstall
        || approvals::is_named(world, target)
        || (target.kind.is_a_holder() && !approvals::covers(world, target))
}

/// Whether the manifest has a `keep` of its own for it. `None` when no chart templates it.
fn says_keep(world: &World, target: &Target) -> Option<bool> {
    let deployed = custody::charts_of(world, target).find(|(_, it)| !it.is_hook).map(|(_, it)| it.has_keep);
    // A child can hold data, and a claim be adopted, before the upgrade has succeeded. Its rollback must not fail on those.
    let is_new = || {
        let parent = world
            .release(target)
            .map_or_else(|| world.marked(target)?.origin.as_deref().cloned(), Release::parent);
        parent.and_then(|key| world.summary(world.index.get(&key)?)).is_some_and(|it| match target.kind {
            Kind::Release => it.children.contains(&target.key),
            Kind::Kustomization => it.kustomizations.contains(&target.key),
            _ => it.data.iter().any(|item| !item.is_series && Target::of(&item.object) == *target),
        })
    };
    deployed.or_else(|| is_new().then_some(false))
}

/// `may-destroy-uids`, and each new entry that does not bind.
pub fn bindings(world: &World, approver: &Target) -> (Option<String>, Vec<(String, Unbound)>) {
    let Some(node) = world.node(approver) else { return (None, Vec::new()) };
    let (mut bindings, mut unbound) = (may_destroy::stored(node), Vec::new());
    if may_destroy::has_too_many(node.annotation(keys::MAY_DESTROY)) {
        // The empty map notes that this has been said.
        let is_news = node.annotation(keys::MAY_DESTROY_UIDS) != Some("{}");
        return (
            Some("{}".to_owned()),
            Vec::from_iter(is_news.then(|| ("list".to_owned(), Unbound::TooMany))),
        );
    }
    for entry in may_destroy::unseen(node) {
        let bound = approvals::bind(world, approver, entry);
        unbound.extend(bound.as_ref().err().map(|cause| (entry.to_owned(), *cause)));
        bindings.insert(entry.to_owned(), bound.ok());
    }
    ((!bindings.is_empty()).then(|| serde_json::json!(bindings).to_string()), unbound)
}

/// The object without these marks. A `keep` stays unless it is `asked` for: the user may have put one of their own on top.
pub fn without(node: Node<'_>, is_asked: bool, marks: Marks) -> Marks {
    let keys = [keys::PROTECTED, keys::FREED, keys::LEFT_BEHIND, keys::MAY_DESTROY_UIDS];
    let marks = keys.into_iter().fold(marks, |marks, key| marks.set(key, None));
    match has_our_keep(node) {
        true if is_asked => marks.set(keys::KEPT, None).set(RESOURCE_POLICY, None),
        true => marks,
        false => marks.set(keys::KEPT, None),
    }
}

pub fn has_our_keep(node: Node<'_>) -> bool {
    node.kept() == Some(Kept::ByHelm) && node.has_keep() && !node.shares_keep
}
