//! `protected`, Helm's `keep` and the memory: what stops a DELETE of a data object, and what has an upgrade spare it.

use helmrelease::intent::Choice;

use super::patch::{Mark, Marks};
use crate::contents::words::some_of;
use crate::object::memory::{Approval, Memory};
use crate::object::{Kind, Node, Saved, Target};
use crate::stakes::custody::{self, Custody};
use crate::stakes::{approval, obstacles, owners};
use crate::world::{View, World};

/// Sets a mark that counts only on this object. `None` removes it, but not an operator's copy of another object's: the
/// operator would only put that back.
fn stamp(marks: Marks, node: Node<'_>, mark: Mark, owner: Option<Option<&Target>>) -> Marks {
    match owner {
        Some(owner) => marks.set(mark, Some(node.stamp(owner))),
        None if node.stamped(mark.key()).is_some() => marks.set(mark, None),
        None => marks,
    }
}

/// Adds the marks of any kind of object to `marks`, which are those that it gets as a holder.
pub fn on_object(view: &View<'_>, object: &Target, mut marks: Marks, is_left_behind: bool) -> Marks {
    let (world, is_a_holder) = (view.world, object.kind.is_a_holder());
    let custody = if object.kind.may_be_data() { custody::of(view, object) } else { Some(Custody::Nobody) };
    let Some((node, custody)) = world.node(object).zip(custody) else { return marks };
    let owner = owners::of(world, object);
    let is_in_scope = custody::is_in_scope(world, object, owner.as_ref());
    let approval = (is_a_holder || owner.is_some()).then(|| approval::of(world, object)).flatten();
    let is_covered = is_a_holder
        && approval.as_ref().is_some_and(|it| object.kind != Kind::Release || !it.is_the_word_of(object));
    let (protected, freed) = match &custody {
        Custody::Protected(owner) => (Some(owner.as_ref()), None),
        Custody::Freed(owner) => (None, Some(Some(owner))),
        Custody::Nobody => (None, is_covered.then_some(None)),
    };
    marks = stamp(stamp(marks, node, Mark::Protected, protected), node, Mark::Freed, freed);
    marks = stamp(marks, node, Mark::LeftBehind, is_left_behind.then_some(None));
    if object.kind == Kind::Crd && world.kind_defined_by(&object.key.name).is_some() {
        let confirmed = obstacles::confirmed_beneath(view, object);
        marks = marks.set(Mark::Confirms, some_of(confirmed.iter().map(Target::to_string)));
    }

    let will_have = |mark: Mark| {
        marks.annotations.get(&mark).map_or(node.annotation(mark.key()).is_some(), Option::is_some)
    };
    let (is_blocked, holds_data) = (is_a_holder && will_have(Mark::BlockedBy), will_have(Mark::Holds));
    // A chart's Namespace counts as its data even while it is empty, so an entry must be able to name that.
    let is_at_stake = match is_a_holder {
        true => {
            is_blocked
                || holds_data
                || freed.or(protected).is_some()
                || owner.as_ref().is_some_and(|it| it.kind == Kind::Release)
        }
        false => owner.is_some() && custody != Custody::Nobody,
    };
    let has_memory = Memory::of(object, node).is_stored();
    if is_in_scope && (is_at_stake || (is_a_holder && has_memory)) {
        marks = marks.set(Mark::Memory, Some(approval::memory_of(world, object, node).to_json()));
    } else if has_memory {
        marks = marks.set(Mark::Memory, None);
    }
    if view.settings.monitors {
        return marks;
    }

    let is_refused = is_in_scope
        && !owners::spares_all(world, object)
        && match (&object.kind, node.choice()) {
            (Kind::Release, choice) => {
                is_blocked || choice == Choice::Confirm || (choice == Choice::Unset && holds_data)
            }
            (_, Choice::Uninstall) => marks.annotations.get(&Mark::Confirms).is_some_and(Option::is_some),
            (kind, Choice::Confirm) if kind.may_be_data() => true,
            _ => protected.is_some() || is_blocked,
        };
    // The garbage collector keeps retrying, and the reference would block a foreground deletion.
    marks.detaches = node.is_guarded() && freed.is_none() && custody::has_lost_its_set(world, object);
    // What an operator has copied from its parent is not the sidecar's own.
    let saved = node.saved().filter(|_| is_a_holder || owner.is_some() || node.choice() == Choice::Confirm);
    let keep = Keep { is_wanted: is_refused, may_come_off: may_lift_keep(object, approval.as_ref()), saved };
    keep.apply(world, object, node, marks)
}

/// A user may have put a `keep` on top of the sidecar's, which changes nothing that can be seen. So only an approval that
/// names the object takes it off: an uninstall does not read it. A holder also loses it once it holds nothing.
fn may_lift_keep(object: &Target, approval: Option<&Approval>) -> bool {
    approval.map_or(object.kind.is_a_holder(), |approval| approval.names(object))
}

/// Helm reads `keep` from the live object in an upgrade, and from the manifest in an uninstall. A refusal would fail the
/// upgrade instead, and Flux's remediation destroys other things.
struct Keep {
    is_wanted: bool,
    may_come_off: bool,
    /// What the sidecar has done so far.
    saved: Option<Saved>,
}

impl Keep {
    fn apply(&self, world: &World, object: &Target, node: Node<'_>, marks: Marks) -> Marks {
        let note =
            |marks: Marks, saved: Option<Saved>| marks.set(Mark::Saved, saved.map(|it| it.word().to_owned()));
        match (chart_says_keep(world, object), self.saved) {
            _ if marks.detaches => note(marks, Some(self.saved.unwrap_or(Saved::Detached))),
            (Some(true), _) => note(marks, None),
            (Some(false), _) | (None, Some(Saved::Lifted)) if self.is_wanted && !node.has_keep() => {
                note(marks.set(Mark::HelmKeep, Some("keep".to_owned())), Some(Saved::ByHelm))
            }
            (_, Some(Saved::ByHelm)) if !self.is_wanted && self.may_come_off && has_our_keep(node) => {
                note(marks.set(Mark::HelmKeep, None), Some(Saved::Lifted))
            }
            (_, Some(Saved::Detached))
                if owners::applier(world, object).is_some() && !custody::has_lost_its_set(world, object) =>
            {
                note(marks, None)
            }
            _ => marks,
        }
    }
}

/// Whether the manifest has a `keep` of its own for the object. `None` when no chart templates it.
fn chart_says_keep(world: &World, object: &Target) -> Option<bool> {
    let releases = world.listers(object).filter_map(|lister| world.release(lister));
    let mut applied = releases.filter_map(|release| owners::applied_by(world, release, object));
    // A child can hold data, and a claim be adopted, before the upgrade has succeeded. Its rollback must not fail on those.
    let is_new = || {
        let mut parents = owners::labelled(world, object)
            .into_iter()
            .filter_map(|parent| world.summary(world.release(&parent)?));
        parents.any(|summary| match object.kind {
            Kind::Release => summary.children.contains(&object.key),
            Kind::Kustomization => summary.kustomizations.contains(&object.key),
            _ => summary.destroyed_objects().any(|listed| object.is(listed)),
        })
    };
    applied.find(|it| !it.is_hook).map(|it| it.has_keep).or_else(|| is_new().then_some(false))
}

/// The object without these marks. A `keep` stays unless it is `asked` for: the user may have put one of their own on top.
pub fn without(node: Node<'_>, is_asked: bool, marks: Marks) -> Marks {
    let all = [Mark::Protected, Mark::Freed, Mark::LeftBehind, Mark::Bindings, Mark::Memory];
    let marks = all.into_iter().fold(marks, |marks, mark| marks.set(mark, None));
    match has_our_keep(node) {
        true if is_asked => marks.set(Mark::Saved, None).set(Mark::HelmKeep, None),
        true => marks,
        false => marks.set(Mark::Saved, None),
    }
}

pub fn has_our_keep(node: Node<'_>) -> bool {
    node.saved() == Some(Saved::ByHelm) && node.has_keep() && !node.shares_keep
}
