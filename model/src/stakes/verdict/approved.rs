//! Whether each loss of a verdict is approved, by the rules that the sidecar frees data by.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use helmrelease::intent::Choice;
use helmrelease::{StringMap, keys};

use super::report::{Action, Detail, Entry, Lists, Refusal, Verdict, Why};
use crate::object::{Kind, Target};
use crate::stakes::obstacles::Cause;
use crate::stakes::{World, approvals, may_destroy};

pub const APPROVALS: [&str; 3] = [keys::DELETION_POLICY, keys::MAY_DESTROY, keys::REINSTALL];

/// Gives each holder the approvals that a merge would, and binds its new entries as the sidecar then would.
pub fn anticipate(world: &mut World, merged: impl Fn(&Target) -> Option<BTreeMap<String, String>>) {
    let holders: Vec<Target> = (world.index.releases().keys().cloned().map(Target::release))
        .chain(world.kustomizations.keys().cloned().map(Target::kustomization))
        .chain(world.namespaces.keys().map(|name| Target::namespace(name)))
        .collect();
    for holder in &holders {
        let Some(new) = merged(holder) else { continue };
        for key in APPROVALS {
            annotate(world, holder, key, new.get(key).cloned());
        }
    }
    for holder in &holders {
        let Some(node) = world.node(holder).filter(|it| it.annotation(keys::MAY_DESTROY).is_some()) else {
            continue;
        };
        let mut bindings = may_destroy::stored(node);
        let bind = |entry: &str| (entry.to_owned(), approvals::bind_ahead(world, holder, entry));
        bindings.extend(may_destroy::unseen(node).into_iter().map(bind));
        annotate(world, holder, keys::MAY_DESTROY_UIDS, serde_json::to_string(&bindings).ok());
    }
}

fn annotate(world: &mut World, holder: &Target, key: &str, value: Option<String>) {
    if world.node(holder).and_then(|it| it.annotations.get(key)) == value.as_ref() {
        return;
    }
    let set = |annotations: &mut StringMap| match value {
        Some(value) => drop(annotations.insert(key.to_owned(), value)),
        None => drop(annotations.remove(key)),
    };
    if let Some(mut release) = world.release(holder).cloned() {
        set(&mut release.annotations);
        world.index.insert(Rc::new(release));
    } else if let Some(it) =
        world.kustomizations.get_mut(&holder.key).filter(|_| holder.kind == Kind::Kustomization)
    {
        set(&mut it.marked.annotations);
    } else if let Some(it) = world.namespaces.get_mut(&holder.key.name) {
        set(&mut it.annotations);
    }
}

pub fn note_on(verdict: &mut Verdict, world: &World) {
    let mut approved_releases = HashSet::new();
    for forecast in &mut verdict.releases {
        let target = Target::release(forecast.release.clone());
        let reinstall = world.node(&target).and_then(|it| it.annotation(keys::REINSTALL));
        let is_approved = is_given_up(world, &target)
            || matches!(&forecast.cause.why, Why::Edited { change, .. } if reinstall == Some(change));
        note_on_lists(&mut forecast.lists, world, is_approved);
        let destroys = &forecast.lists.destroys;
        let says_confirm = world.node(&target).is_some_and(|it| it.choice() == Choice::Confirm);
        let is_approved = is_approved
            || (!says_confirm && !destroys.is_empty() && destroys.iter().all(|it| it.approved == Some(true)));
        forecast.approved =
            matches!(forecast.action, Action::Uninstall | Action::Reinstall).then_some(is_approved);
        approved_releases.extend(is_approved.then_some(target));
    }
    note_on_lists(&mut verdict.objects, world, false);
    free_emptied_namespaces(verdict);

    let destroyed = verdict.lists().flat_map(|it| &it.destroys).filter(|it| it.approved == Some(true));
    let freed: HashSet<Target> =
        destroyed.map(|it| Target::of(&it.object)).chain(approved_releases).collect();
    let lift = |refusal: &mut Refusal| {
        let stands = |cause: &Cause| matches!(cause, Cause::Successor(_) | Cause::Dependent(_));
        refusal.obstacles.retain(|it| stands(&it.cause) || !freed.contains(&it.object));
    };
    verdict.releases.iter_mut().for_each(|it| lift(&mut it.refusal));
    let entries = verdict.lists_mut().flat_map(|lists| lists.destroys.iter_mut().chain(&mut lists.removes));
    entries.for_each(|it| lift(&mut it.refusal));
}

fn is_given_up(world: &World, target: &Target) -> bool {
    world.node(target).is_some_and(|it| it.choice() == Choice::Uninstall) || approvals::covers(world, target)
}

fn note_on_lists(lists: &mut Lists, world: &World, is_release_approved: bool) {
    let by_itself = |entry: &Entry| {
        let target = Target::of(&entry.object);
        let says_confirm = world.node(&target).is_some_and(|it| it.choice() == Choice::Confirm);
        let with = match (&entry.reason.why, &entry.reason.detail) {
            (Why::With(taker), _) => Some(Target::of(taker)),
            (_, Some(Detail::Unlocks(claim))) => Some(Kind::Claim.named(claim.clone())),
            _ => None,
        };
        is_given_up(world, &target)
            || (!says_confirm && (is_release_approved || with.is_some_and(|it| is_given_up(world, &it))))
    };
    lists.destroys.iter_mut().for_each(|entry| entry.approved = Some(by_itself(entry)));
    // An operator's claims have no mark of their own: they go with what is approved.
    let owners =
        lists.destroys.iter().filter(|it| it.approved == Some(true)).map(|it| Target::of(&it.object));
    let owned: HashSet<_> = owners.flat_map(|it| world.claims.going_with(&it)).collect();
    for entry in
        lists.destroys.iter_mut().filter(|it| it.object.is_claim() && owned.contains(&it.object.key()))
    {
        entry.approved = Some(true);
    }
}

/// A Namespace is guarded for the sake of its data alone.
fn free_emptied_namespaces(verdict: &mut Verdict) {
    let mut all_approved: BTreeMap<String, bool> = BTreeMap::new();
    for entry in verdict.lists().flat_map(|it| &it.destroys) {
        *all_approved.entry(entry.object.namespace.clone()).or_insert(true) &= entry.approved == Some(true);
    }
    for entry in verdict.lists_mut().flat_map(|it| &mut it.destroys) {
        if entry.object.is_namespace() && all_approved.get(&entry.object.name) == Some(&true) {
            entry.approved = Some(true);
        }
    }
}
