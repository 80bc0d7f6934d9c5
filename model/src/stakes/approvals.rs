//! Approvals that stand above an object: `uninstall` on a Kustomization or a Namespace, and `may-destroy`.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::may_destroy::{self, Unbound};
use super::{View, World, custody, graph};
use crate::object::{Kind, Node, Target};
use crate::release::Key;

/// It, and all that `step` leads to. Labels can be forged into a ring, and Flux's first Kustomization applies itself.
pub fn reach<T: Ord + Clone>(target: &T, step: impl Fn(&T) -> Vec<T>) -> BTreeSet<T> {
    let (mut seen, mut next) = (BTreeSet::from([target.clone()]), vec![target.clone()]);
    while let Some(target) = next.pop() {
        next.extend(step(&target).into_iter().filter(|it| seen.insert(it.clone())));
    }
    seen
}

/// Those that its own labels and marks name, and its Namespace. So only who may write an object can put it beneath another.
fn owners(world: &World, target: &Target) -> Vec<Target> {
    let mut owners = Vec::from_iter(target.home());
    owners.extend(world.release(target).into_iter().flat_map(Target::above));
    if let Some(it) = world.marked(target) {
        owners.extend(it.above().chain(it.node().owner()).chain(custody::applier(world, target)));
    }
    owners
}

/// The objects whose entries may name it. That is itself too.
fn approvers(world: &World, target: &Target) -> BTreeSet<Target> {
    let mut all = reach(target, |it| owners(world, it));
    all.retain(|it| it.kind.is_a_holder());
    all
}

/// The uids that the entries above it are bound to.
fn bound_above(world: &World, target: &Target) -> Vec<String> {
    let approvers = approvers(world, target);
    let nodes = approvers.iter().filter_map(|it| world.node(it));
    nodes.flat_map(|node| may_destroy::stored(node).into_values().flatten()).collect()
}

/// An entry names this very object.
pub fn is_named(world: &World, target: &Target) -> bool {
    world.node(target).is_some_and(|node| bound_above(world, target).iter().any(|uid| uid == node.uid))
}

/// Its loss is approved by name, or with that of something whose deletion deletes it.
pub fn covers(world: &World, target: &Target) -> bool {
    let bound = bound_above(world, target);
    let says_confirm = |it: &Target| world.node(it).is_some_and(|it| it.choice() == Choice::Confirm);
    // Each step notes whether it has passed a `confirm`. Only the namespace controller is not stopped by one.
    let is_approved = |(it, is_past_a_confirm): &(Target, bool)| {
        world.node(it).is_some_and(|node| {
            let says_uninstall = matches!(it.kind, Kind::Kustomization | Kind::Namespace)
                && node.choice() == Choice::Uninstall;
            // What approved it may have gone first.
            let was_approved = it.kind.is_a_holder() && node.is_deleting && node.is_freed();
            let is_named = bound.iter().any(|uid| uid == node.uid) && !is_past_a_confirm && !says_confirm(it);
            says_uninstall || was_approved || is_named || (node.is_deleting && loses_its_crd(world, &it.kind))
        })
    };
    let takers = |(it, is_past_a_confirm): &(Target, bool)| {
        let is_stopped = *is_past_a_confirm || says_confirm(it);
        let release = (!it.kind.is_a_holder())
            .then(|| custody::owner(world, it))
            .flatten()
            .filter(|it| it.kind == Kind::Release);
        let mut owners = owners(world, it);
        owners
            .retain(|owner| (!is_stopped || owner.kind == Kind::Namespace) && graph::takes(world, owner, it));
        let step = |owner: Target| {
            let is_past =
                is_stopped || (owner.kind == Kind::Namespace && release.as_ref().is_some_and(says_confirm));
            (owner, is_past)
        };
        owners.into_iter().map(step).collect()
    };
    reach(&(target.clone(), false), takers).iter().any(is_approved)
}

/// The CRD of HelmReleases or Kustomizations was approved and deleted, and so deletes them all.
pub fn loses_its_crd(world: &World, kind: &Kind) -> bool {
    let crd = Kind::Crd.named(Key::new("", &format!("{}.{}", kind.plural(), kind.group())));
    kind.is_a_holder() && world.marked(&crd).is_some_and(|it| it.deleted_at.is_some() && it.is_approved())
}

/// It is protected or blocked, or would be but for another approval. A `confirm` comes with the object, and so
/// would let an old entry bind in a rebuilt cluster.
fn is_at_stake(node: Node<'_>) -> bool {
    [keys::HOLDS, keys::BLOCKED_BY].iter().any(|key| node.annotation(key).is_some())
        || node.stamped(keys::PROTECTED).is_some()
        || node.is_freed()
}

/// The uid that a new entry is bound to. Another's object is treated as one that is not there.
pub fn bind(world: &World, approver: &Target, entry: &str) -> Result<String, Unbound> {
    bind_among(world, approver, entry, is_at_stake)
}

/// The same before a merge, where no mark may say yet what is at stake.
pub fn bind_ahead(world: &World, approver: &Target, entry: &str) -> Option<String> {
    bind_among(world, approver, entry, |_| true).ok()
}

fn bind_among(
    world: &World,
    approver: &Target,
    entry: &str,
    counts: fn(Node<'_>) -> bool,
) -> Result<String, Unbound> {
    let named = may_destroy::named_by(world, entry)?;
    let beneath = named.iter().filter(|it| approvers(world, it).contains(approver));
    match beneath.filter_map(|it| world.node(it)).filter(|it| counts(*it)).collect::<Vec<Node<'_>>>()[..] {
        [] => Err(Unbound::NotAtStake),
        [node] => Ok(node.uid.to_owned()),
        _ => Err(Unbound::Ambiguous),
    }
}

/// Its first mark must wait until an entry that names it has been seen. Otherwise an old approval in Git would bind to
/// a namesake in a rebuilt cluster.
pub fn awaits_binding(view: &View<'_>, target: &Target) -> bool {
    let world = view.world;
    let names_it = |approver: &Target| {
        let unseen = world.node(approver).map(may_destroy::unseen).unwrap_or_default();
        unseen.iter().any(|entry| may_destroy::named_by(world, entry).is_ok_and(|all| all.contains(target)))
    };
    world.node(target).is_some_and(|node| !is_at_stake(node))
        && approvers(world, target)
            .iter()
            .any(|it| it != target && view.looks_after(it) == Some(true) && names_it(it))
}
