//! Notes on a verdict which of its losses are approved. [`approval::of`] decides, as it does for the marks.

use std::collections::{BTreeMap, HashSet};

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::report::{Action, Detail, Entry, Lists, Refusal, Verdict, Why};
use crate::object::memory::Memory;
use crate::object::{Kind, Target};
use crate::release::Release;
use crate::stakes::obstacles::Cause;
use crate::stakes::{approval, loss, owners};
use crate::world::World;

/// Gives each holder the approvals that a merge would. Git does not show whether an entry is older than its object, so
/// for an object that has no mark, every entry counts.
pub fn anticipate(world: &mut World, merged: impl Fn(&Target) -> Option<BTreeMap<String, String>>) {
    let all: Vec<Target> = world.targets().collect();
    let holders = all.iter().filter(|target| target.kind.is_a_holder());
    let changes = Vec::from_iter(holders.filter_map(|holder| Some((holder, merged(holder)?))));
    let has_entries = changes.iter().any(|(_, new)| new.contains_key(keys::MAY_DESTROY))
        || all
            .iter()
            .filter_map(|target| world.node(target))
            .any(|node| node.annotation(keys::MAY_DESTROY).is_some());
    for object in all.iter().filter(|_| has_entries) {
        let Some(node) = world.node(object).filter(|node| !Memory::of(object, *node).is_stored()) else {
            continue;
        };
        let mut memory = approval::memory_of(world, object, node);
        memory.spent.retain(|_| approval::has_any_mark(node));
        world.annotate(object, |annotations| {
            _ = annotations.insert(keys::MEMORY.to_owned(), memory.to_json())
        });
    }
    for (holder, new) in changes {
        let differs =
            |key: &&str| world.node(holder).is_some_and(|node| node.annotations.get(*key) != new.get(*key));
        for key in Vec::from_iter(approval::ANNOTATIONS.into_iter().filter(differs)) {
            world.annotate(holder, |annotations| match new.get(key) {
                Some(value) => _ = annotations.insert(key.to_owned(), value.clone()),
                None => _ = annotations.remove(key),
            });
        }
    }
}

pub fn note_on(verdict: &mut Verdict, world: &World) {
    let mut approved_releases = HashSet::new();
    for forecast in &mut verdict.releases {
        let Some(release) = world.releases.get(&forecast.release) else { continue };
        // The world has the release as it is before the edit, so it cannot tell that the approval matches.
        let approves_the_edit = matches!(&forecast.cause.why, Why::Edited { change, .. } if release.annotation(keys::REINSTALL) == Some(change));
        let is_uninstalled = matches!(forecast.action, Action::Uninstall | Action::Reinstall);
        let is_approved_whole = approves_the_edit || loss::is_approved_whole(world, release);
        let of_release = OfRelease { release, approves_the_edit, is_approved_whole };
        note_on_lists(&mut forecast.lists, world, Some(&of_release));
        let destroys = &forecast.lists.destroys;
        let is_approved = is_approved_whole
            || (loss::is_given_up(world, release)
                && !destroys.is_empty()
                && destroys.iter().all(|it| it.approved == Some(true)));
        forecast.approved = is_uninstalled.then_some(is_approved);
        approved_releases.extend(is_approved.then(|| release.target()));
    }
    note_on_lists(&mut verdict.objects, world, None);
    free_emptied_namespaces(verdict, world);

    let destroyed =
        verdict.lists().flat_map(|lists| &lists.destroys).filter(|entry| entry.approved == Some(true));
    let freed: HashSet<Target> =
        destroyed.map(|entry| Target::of(&entry.object)).chain(approved_releases).collect();
    let lift = |refusal: &mut Refusal| {
        refusal.obstacles.retain(|obstacle| match &obstacle.cause {
            Cause::Successor(_) | Cause::Dependent(_) => true,
            Cause::Shares(object, _) => !freed.contains(object),
            _ => !freed.contains(&obstacle.object),
        });
    };
    verdict.releases.iter_mut().for_each(|forecast| lift(&mut forecast.refusal));
    let entries = verdict.lists_mut().flat_map(|lists| lists.destroys.iter_mut().chain(&mut lists.removes));
    entries.for_each(|entry| lift(&mut entry.refusal));
}

/// The release that some losses are listed under.
struct OfRelease<'a> {
    release: &'a Release,
    approves_the_edit: bool,
    is_approved_whole: bool,
}

impl OfRelease<'_> {
    /// For the losses that the world cannot judge by themselves.
    fn covers(&self, world: &World, entry: &Entry) -> bool {
        let (object, release) = (Target::of(&entry.object), self.release);
        match (&entry.reason.detail, world.node(&object)) {
            (Some(Detail::Unlocks(_)), _) => {
                let mut locked = world
                    .summary(release)
                    .into_iter()
                    .flat_map(|summary| loss::locked_claims(world, summary));
                self.is_approved_whole
                    || locked.all(|claim| approval::of(world, &Kind::Claim.named(claim)).is_some())
            }
            // It is in another cluster, or cannot be read.
            (_, None) => self.is_approved_whole,
            (_, Some(node)) => {
                self.approves_the_edit
                    && node.choice() != Choice::Confirm
                    && owners::of(world, &object).is_none_or(|owner| owner == release.target())
                    && owners::wanting(world, &object, &release.target()).is_empty()
            }
        }
    }
}

fn note_on_lists(lists: &mut Lists, world: &World, release: Option<&OfRelease<'_>>) {
    for entry in &mut lists.destroys {
        let is_approved = approval::of(world, &Target::of(&entry.object)).is_some()
            || release.is_some_and(|release| release.covers(world, entry))
            || goes_with_an_approved_crd(world, entry);
        entry.approved = Some(is_approved);
    }
}

/// A CRD's approval frees none of its objects. But it is guarded only for those that are, and not at all against its own `uninstall`.
fn goes_with_an_approved_crd(world: &World, entry: &Entry) -> bool {
    let (Why::With(crd), object) = (&entry.reason.why, Target::of(&entry.object)) else { return false };
    let approval = approval::of(world, &Target::of(crd)).filter(|_| crd.is_crd());
    approval.is_some_and(|approval| {
        owners::of(world, &object).is_none() || approval.by == Target::of(crd).entry()
    }) && world.node(&object).is_none_or(|node| node.choice() != Choice::Confirm)
}

/// A Namespace is guarded for the sake of its data alone, unless it says `confirm` or an uninstall deletes it.
fn free_emptied_namespaces(verdict: &mut Verdict, world: &World) {
    let mut all_approved: BTreeMap<String, bool> = BTreeMap::new();
    for entry in verdict.lists().flat_map(|lists| &lists.destroys) {
        *all_approved.entry(entry.object.namespace.clone()).or_insert(true) &= entry.approved == Some(true);
    }
    for entry in
        verdict.lists_mut().flat_map(|lists| &mut lists.destroys).filter(|entry| entry.object.is_namespace())
    {
        let says_confirm =
            world.namespace(&entry.object.name).is_some_and(|it| it.node().choice() == Choice::Confirm);
        if !says_confirm
            && entry.reason.why != Why::InTheChart
            && all_approved.get(&entry.object.name) == Some(&true)
        {
            entry.approved = Some(true);
        }
    }
}
