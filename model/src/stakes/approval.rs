//! Whether the loss of an object is meant. [`of`] is the one answer, for the marks, the planner and every command.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::edges::{self, Edge};
use super::owners;
use crate::object::memory::{Approval, ApprovalKind, Memory};
use crate::object::{Kind, Node, Target, entries};
use crate::release::Key;
use crate::world::World;

/// Those by which people approve.
pub const ANNOTATIONS: [&str; 3] = [keys::DELETION_POLICY, keys::MAY_DESTROY, keys::REINSTALL];

/// An entry of `may-destroy` above an object, which names that object or one of its holders.
pub struct Entry {
    pub on: Target,
    pub names: Target,
    /// It did not come after the object, and so approves nothing.
    pub is_spent: bool,
}

/// Who has given the object up, and how.
pub fn of(world: &World, object: &Target) -> Option<Approval> {
    let node = world.node(object)?;
    match node.choice() {
        Choice::Uninstall => return Some(Approval::new(object, node, ApprovalKind::Uninstall)),
        Choice::Confirm => return None,
        Choice::Unset | Choice::Orphan | Choice::Unreadable => {}
    }
    let owner = owners::of(world, object);
    if owner.is_none() && !object.kind.is_a_holder() {
        return of_what_deletes_it(world, object);
    }
    // Most objects have nothing above them that could approve.
    let is_silent = |holder: &Target| {
        let has_no_words = |node: Node<'_>| ANNOTATIONS.iter().all(|key| node.annotation(key).is_none());
        world.node(holder).is_none_or(|node| !node.is_deleting && has_no_words(node))
    };
    let holders = edges::holders(world, object);
    if holders.iter().all(is_silent) && Memory::of(object, node).approval.is_none() {
        return None;
    }
    let takers = takers(world, object, owner.as_ref());
    by_an_entry(world, object, entries_on(world, object, &holders), &takers)
        .or_else(|| takers.iter().find_map(|taker| standing_on(world, taker)))
        .or_else(|| word_of_release(world, owner.as_ref().filter(|owner| takers.contains(owner))?))
        .or_else(|| under_which_it_began(world, object, owner.as_ref(), &takers))
}

/// What gets no mark, such as an operator's claim, is approved with whatever deletes it.
fn of_what_deletes_it(world: &World, object: &Target) -> Option<Approval> {
    let mut takers =
        edges::into(world, object).into_iter().filter(|(taker, _)| !owners::spares_all(world, taker));
    takers.find_map(|(taker, _)| of(world, &taker).or_else(|| word_of_release(world, &taker)))
}

/// The object, and what is above it such that approving the deletion of that approves the object's.
fn takers(world: &World, object: &Target, owner: Option<&Target>) -> Vec<Target> {
    let says_confirm =
        |target: &Target| world.node(target).is_some_and(|node| node.choice() == Choice::Confirm);
    if owner.is_some_and(|owner| owner.kind == Kind::Release && says_confirm(owner)) {
        return vec![object.clone()];
    }
    let is_shared = owner.is_some_and(|owner| !still_wanted_by(world, object, owner).is_empty());
    edges::walk_up(object, |to| {
        let passes_approvals = |(from, edge): &(Target, Edge)| match edge {
            _ if says_confirm(from) || owners::spares_all(world, from) => false,
            // Plain Flux keeps a suspended release whose Namespace goes, with all that it has elsewhere.
            Edge::Contains => world.release(to).is_none_or(|release| !release.suspend),
            _ if is_shared && to == object => false,
            Edge::Deletes | Edge::Leaves => {
                from.kind != Kind::Release || to.kind.is_a_holder() || Some(from) == owner
            }
            // An object that Flux has applied is not given up with another that happens to own or define it.
            Edge::Owns => from.kind == Kind::StatefulSet,
            Edge::Defines => false,
        };
        Vec::from_iter(edges::into(world, to).into_iter().filter(passes_approvals).map(|(from, _)| from))
    })
}

/// The owners that share an object, and whose own deletion is not approved. While there is one, approving another
/// frees nothing of the object.
pub fn still_wanted_by(world: &World, object: &Target, owner: &Target) -> Vec<Target> {
    let mut sharers = owners::wanting(world, object, owner);
    if !sharers.is_empty() {
        sharers.extend(world.node(owner).filter(|node| !node.is_deleting).map(|_| owner.clone()));
        sharers.retain(|sharer| of(world, sharer).or_else(|| word_of_release(world, sharer)).is_none());
    }
    sharers
}

fn by_an_entry(
    world: &World,
    object: &Target,
    mut entries: Vec<Entry>,
    takers: &[Target],
) -> Option<Approval> {
    entries.retain(|entry| !entry.is_spent && takers.contains(&entry.names));
    let entry = entries.into_iter().min_by_key(|entry| entry.names != *object)?;
    Some(Approval::new(&entry.on, world.node(&entry.on)?, ApprovalKind::MayDestroy(entry.names.entry())))
}

/// The `uninstall` of a Kustomization or a Namespace covers all that its deletion deletes. So does that of the CRD of
/// HelmReleases or Kustomizations, once that has been deleted.
fn standing_on(world: &World, taker: &Target) -> Option<Approval> {
    let uninstall_on = |target: &Target| {
        let node = world.node(target).filter(|node| node.choice() == Choice::Uninstall)?;
        Some((Approval::new(target, node, ApprovalKind::Uninstall), node.is_deleting))
    };
    let by_its_crd = || {
        world.node(taker).filter(|node| node.is_deleting && taker.kind.is_a_holder())?;
        let crd = Kind::Crd.named(Key::new("", &format!("{}.{}", taker.kind.plural(), taker.kind.group())));
        uninstall_on(&crd).filter(|(_, is_deleting)| *is_deleting)
    };
    let own =
        matches!(taker.kind, Kind::Kustomization | Kind::Namespace).then(|| uninstall_on(taker)).flatten();
    own.or_else(by_its_crd).map(|(approval, _)| approval)
}

/// A release's own `uninstall` or `reinstall` covers its data, and not its children.
fn word_of_release(world: &World, owner: &Target) -> Option<Approval> {
    let release = world.release(owner).filter(|release| release.gives_up_its_data())?;
    let kind =
        if release.choice() == Choice::Uninstall { ApprovalKind::Uninstall } else { ApprovalKind::Reinstall };
    Some(Approval::new(owner, release.node(), kind))
}

/// The remembered approval stands while the deletion that it allowed is under way, since the approver may go first.
/// What an uninstall has left afterwards stays approved until an approver that is still there takes its word back.
fn under_which_it_began(
    world: &World,
    object: &Target,
    owner: Option<&Target>,
    takers: &[Target],
) -> Option<Approval> {
    let approval = Memory::of(object, world.node(object)?).approval?;
    let is_under_way = || takers.iter().any(|taker| world.node(taker).is_some_and(|node| node.is_deleting));
    let has_ended = |owner: &Target| {
        let is_being_collected =
            || world.claims.get(&object.key).is_some_and(|claim| claim.goes_with.is_some());
        world.node(owner).is_none() && (owner.kind == Kind::Release || is_being_collected())
    };
    // A command that may not read the approver goes by what the sidecar has found.
    let is_out_of_sight = || {
        !world.unread.is_empty()
            && edges::holders(world, object).iter().any(|holder| world.unread.contains(holder))
    };
    let stands = is_under_way()
        || (owner.is_some_and(has_ended) && !is_withdrawn(world, object, &approval))
        || is_out_of_sight();
    (stands && owners::orphaned_by(world, object).is_none()).then_some(approval)
}

fn is_withdrawn(world: &World, object: &Target, approval: &Approval) -> bool {
    let target =
        |entry: &str| if entry == object.entry() { Some(object.clone()) } else { Target::from_entry(entry) };
    let approver =
        target(&approval.by).and_then(|by| world.node(&by)).filter(|node| node.uid == approval.uid);
    approver.is_some_and(|approver| match &approval.kind {
        ApprovalKind::MayDestroy(named) => {
            target(named).is_none_or(|named| entries::naming(approver, &named).is_empty())
        }
        ApprovalKind::Uninstall | ApprovalKind::Reinstall => approver.choice() != Choice::Uninstall,
    })
}

/// The entries above an object that name it or a holder between, each with whether it is spent for this object.
pub fn entries_above(world: &World, object: &Target) -> Vec<Entry> {
    entries_on(world, object, &edges::holders(world, object))
}

fn entries_on(world: &World, object: &Target, holders: &[Target]) -> Vec<Entry> {
    let mut found = Vec::new();
    let Some(node) = world.node(object) else { return found };
    let with_nodes = || holders.iter().filter_map(|holder| Some((holder, world.node(holder)?)));
    for (on, approver) in with_nodes().filter(|(_, holder)| holder.annotation(keys::MAY_DESTROY).is_some()) {
        let memory = Memory::of(object, node);
        for (names, named) in with_nodes().filter(|(holder, _)| *holder != object).chain([(object, node)]) {
            let mut typed = entries::naming(approver, names);
            typed.retain(|entry| !is_ambiguous(world, entry, names));
            if typed.is_empty() || !(names == object || edges::holders(world, names).contains(on)) {
                continue;
            }
            let has_met = |other: Node<'_>| other.uid == node.uid || memory.holders.contains(other.uid);
            let came_after = match memory.is_stored() {
                true => has_met(approver) && has_met(named) && !memory.spent.contains(&names.entry()),
                false => was_bound(approver, &typed, named) && (names == object || has_any_mark(node)),
            };
            found.push(Entry { on: on.clone(), names: names.clone(), is_spent: !came_after });
        }
    }
    // The memory has one answer for all the copies of an entry.
    let spent = Vec::from_iter(found.iter().filter(|entry| entry.is_spent).map(|entry| entry.names.clone()));
    found.iter_mut().for_each(|entry| entry.is_spent = spent.contains(&entry.names));
    found
}

/// An object that 0.3.0 has marked, or whose annotations a tool has replaced, has no memory. For it, an entry counts if
/// `may-destroy-uids` binds that to the very object that it names.
fn was_bound(approver: Node<'_>, typed: &[&str], named: Node<'_>) -> bool {
    let bindings = entries::bindings(approver);
    typed.iter().any(|entry| bindings.get(*entry).is_some_and(|uid| uid.as_deref() == Some(named.uid)))
}

pub fn has_any_mark(node: Node<'_>) -> bool {
    [keys::PROTECTED, keys::FREED].iter().any(|key| node.stamped(key).is_some())
        || [keys::HOLDS, keys::BLOCKED_BY].iter().any(|key| node.annotation(key).is_some())
}

fn is_ambiguous(world: &World, entry: &str, named: &Target) -> bool {
    matches!(named.kind, Kind::Other(_)) && objects_named_by(world, entry).len() > 1
}

/// The objects that an entry could mean. Several API groups may have a kind of one name.
pub fn objects_named_by(world: &World, entry: &str) -> Vec<Target> {
    let Some((typed, key)) = entries::parse(entry) else { return Vec::new() };
    let kinds = BTreeSet::from_iter(Kind::all().chain(world.data_kinds.values().flatten().cloned()));
    let objects = kinds.iter().filter(|kind| kind.is_spelt(typed)).map(|kind| kind.named(key.clone()));
    objects.filter(|object| world.node(object).is_some()).collect()
}

/// What the sidecar should remember of an object now. A spent entry stays spent while any holder above has it.
pub fn memory_of(world: &World, object: &Target, node: Node<'_>) -> Memory {
    let mut memory = Memory::new(object, node);
    memory.owner = owners::of(world, object);
    let sharers = memory.owner.iter().flat_map(|owner| owners::wanting(world, object, owner));
    memory.sharers = sharers.filter(|sharer| sharer.kind == Kind::Release).map(|sharer| sharer.key).collect();
    let holders = edges::holders(world, object);
    let others = holders.iter().filter(|holder| *holder != object);
    memory.holders = others.filter_map(|holder| Some(world.node(holder)?.uid.to_owned())).collect();
    let spent = entries_on(world, object, &holders).into_iter().filter(|entry| entry.is_spent);
    memory.spent = spent.map(|entry| entry.names.entry()).collect();
    // The deletion of an orphan deletes nothing, so no approval has to outlast it.
    let may_be_deleted = memory.owner.as_ref().is_none_or(|owner| !owners::spares_all(world, owner));
    memory.approval = of(world, object).filter(|_| may_be_deleted && node.choice() != Choice::Uninstall);
    memory
}
