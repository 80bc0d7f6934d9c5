//! Which data objects are guarded, and for which owner.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::claims::{self, identify};
use super::contents::Applied;
use super::summary::Datum;
use super::{View, World, approvals, graph, kept};
use crate::object::{Kind, Marked, Node, Target};
use crate::release::{Key, Release};

#[derive(Clone, Debug, PartialEq)]
pub enum Custody {
    /// It is no data, or not Flux's.
    Nobody,
    /// With no owner, it is guarded for the sake of what its deletion would delete.
    Protected(Option<Target>),
    Freed(Target),
}

/// `None` when it is not for this shard to say.
pub fn of(view: &View<'_>, target: &Target) -> Option<Custody> {
    let world = view.world;
    let node = world.node(target).filter(|it| !it.is_deleting && is_ours(view, target))?;
    if !is_in_scope(world, target, node.owner().or_else(|| applier(world, target)).as_ref()) {
        return Some(Custody::Nobody);
    }
    let heir = kept::heir(view, target).map(Target::release);
    let is_bound = target.kind != Kind::Claim || world.claims.get(&target.key).is_some_and(|it| it.is_bound);
    let owner = (applier(world, target).filter(|_| is_bound).or(heir.clone()).or(node.owner()))
        .filter(|_| counts(world, target));
    let guards_others =
        target.kind != Kind::Namespace && graph::beneath(world, target).iter().any(|it| world.is_guarded(it));
    // Another shard may have other kinds.
    let is_blind = target.kind == Kind::Crd
        && (world.data.unlisted.contains(&target.key.name)
            || !(world.data.kinds.contains_key(&target.key.name) || view.settings.shard.selects_all()));
    match owner {
        owner if guards_others => Some(Custody::Protected(owner)),
        Some(owner) if is_given_up(world, target, &owner, heir.is_some()) => Some(Custody::Freed(owner)),
        Some(owner) => Some(Custody::Protected(Some(owner))),
        None => (!is_blind).then_some(Custody::Nobody),
    }
}

/// It goes by the first owner that is there. One that has none is every shard's.
fn is_ours(view: &View<'_>, target: &Target) -> bool {
    let (world, marked) = (view.world, view.world.marked(target));
    let (applier, recorded) = (applier(world, target), marked.and_then(|it| it.node().owner()));
    let labelled =
        marked.into_iter().flat_map(Marked::above).filter(|it| view.looks_after(it) == Some(false));
    let first = applier.iter().chain(&recorded).cloned().chain(labelled).find_map(|it| view.looks_after(&it));
    first.unwrap_or_else(|| is_in_scope(world, target, recorded.as_ref()))
}

/// A cluster-scoped object goes by its owner's namespace.
pub fn is_in_scope(world: &World, target: &Target, owner: Option<&Target>) -> bool {
    let namespace = match target.kind {
        Kind::Namespace => &target.key.name,
        _ if target.key.namespace.is_empty() => &owner.unwrap_or(target).key.namespace,
        _ => &target.key.namespace,
    };
    !world.out_of_scope.contains(namespace)
}

/// The release or the Kustomization that has applied it with success. Both must say so.
pub fn applier(world: &World, target: &Target) -> Option<Target> {
    let marked = world.marked(target)?;
    let by_helm = charts_of(world, target).find(|(release, _)| is_past_its_tests(world, release));
    let by_git = || {
        let it = world.kustomizations.get(marked.applier.as_deref()?)?;
        (it.spec.kube_config.is_none() && it.targets.contains(target))
            .then(|| Target::kustomization(it.key.clone()))
    };
    let by_its_set = || applier(world, &set_of(world, target)?);
    by_helm.map(|(release, _)| Target::release(release.key())).or_else(by_git).or_else(by_its_set)
}

/// Its applier, or else the owner that its mark names.
pub fn owner(world: &World, target: &Target) -> Option<Target> {
    applier(world, target).or_else(|| world.node(target)?.owner())
}

fn is_past_its_tests(world: &World, release: &Release) -> bool {
    world
        .summary(release)
        .and_then(|it| it.deployed.as_ref())
        .is_some_and(|it| !release.is_testing(it.revision))
}

/// The releases whose last deployed revision has it, and that it names in turn.
pub fn charts_of<'a>(
    world: &'a World,
    target: &'a Target,
) -> impl Iterator<Item = (&'a Release, &'a Applied)> {
    world.listers(target).filter_map(move |release| {
        let summary = world.summary(release)?;
        let is_it = |it: &&Applied| it.object.name == target.key.name && Target::of(&it.object) == *target;
        let applied = summary.deployed.as_ref()?.objects.iter().find(is_it)?;
        let is_its_own = match (world.release(target), world.marked(target)) {
            (Some(child), _) => child.parent() == Some(release.key()),
            (_, Some(Marked { origin: Some(origin), .. })) => **origin == release.key(),
            // Flux labels neither a hook nor what the Helm CLI made, so those count only where the release is known to be.
            (_, marked) => marked.is_some_and(|it| {
                let helm_release = Key::new(release.target_namespace(), &summary.storage.name);
                (summary.places.contains_key(&target.key.namespace)
                    || target.key.namespace == release.namespace)
                    && ((it.is_hook && applied.is_hook) || it.helm_release.as_deref() == Some(&helm_release))
            }),
        };
        is_its_own.then_some((release, applied))
    })
}

/// The StatefulSet that a claim belongs to, by name and selector.
pub fn set_of(world: &World, target: &Target) -> Option<Target> {
    let claim = world.claims.get(&target.key).filter(|_| target.kind == Kind::Claim)?;
    let has_it = |set: &Key| world.data.sets.get(set).is_some_and(|it| it.has(&target.key.name, claim));
    claims::namesakes(&target.key).find(has_it).map(|key| Kind::StatefulSet.named(key))
}

/// The StatefulSet that the garbage collector would delete it with is gone or going.
pub fn has_lost_its_set(world: &World, target: &Target) -> bool {
    let Some(uid) = world
        .claims
        .get(&target.key)
        .filter(|_| target.kind == Kind::Claim)
        .and_then(|it| it.goes_with.as_ref())
    else {
        return false;
    };
    let mut sets =
        claims::namesakes(&target.key).filter_map(|key| world.data.get(&Kind::StatefulSet.named(key)));
    !sets.any(|set| set.uid == *uid && set.deleted_at.is_none())
}

/// Whether it is data at all.
pub fn counts(world: &World, target: &Target) -> bool {
    match target.kind {
        Kind::Claim => {
            world.claims.get(&target.key).is_none_or(|it| !it.is_scratch) && !is_static(world, target)
        }
        Kind::Namespace => claims_at_stake(world, &target.key.name).next().is_some(),
        _ => target.kind.may_be_data() && !is_static(world, target),
    }
}

/// Git can make it again, on the same disk.
pub fn is_static(world: &World, target: &Target) -> bool {
    let volume = match target.kind {
        Kind::Claim => world.claims.get(&target.key).and_then(|it| it.volume.as_ref()),
        Kind::Volume => Some(&target.key.name),
        _ => None,
    };
    volume.is_some_and(|name| world.data.static_volumes.contains(name))
}

/// The bound claims of a namespace, whoever made them, that nobody has given up.
pub fn claims_at_stake<'a>(world: &'a World, namespace: &'a str) -> impl Iterator<Item = Target> + 'a {
    let given_up = std::cell::LazyCell::new(move || going_with_the_approved(world, namespace));
    world.claims.named(namespace, &Datum::AnyClaim).filter_map(move |(name, claim)| {
        let target = Kind::Claim.named(Key::new(namespace, name));
        let is_free = |node: Node<'_>| {
            let release = node.owner().and_then(|owner| world.release(&owner));
            node.is_freed()
                || node.choice() == Choice::Uninstall
                || release.is_some_and(Release::gives_up_its_data)
        };
        let is_at_stake = claim.is_bound
            && !claim.is_going
            && counts(world, &target)
            && !world.node(&target).is_some_and(is_free)
            && (claim.owners.is_empty() || !given_up.contains(&target.key));
        is_at_stake.then_some(target)
    })
}

/// An operator's claims have no mark to take off: they go with what is approved.
fn going_with_the_approved<'a>(world: &'a World, namespace: &str) -> BTreeSet<&'a Key> {
    let approved = graph::residents(world, namespace)
        .into_iter()
        .filter(|it| it.gives_up_its_data() || Node::of_release(it).is_freed());
    let mut all = going_with_the_freed(world, namespace);
    all.extend(approved.filter_map(|it| world.summary(it)).flat_map(|it| world.claims.owned_by(&it.owners)));
    all
}

/// The claims that freed data objects own.
pub fn going_with_the_freed<'a>(world: &'a World, namespace: &str) -> BTreeSet<&'a Key> {
    let freed = world
        .data
        .inside(namespace)
        .filter(|(kind, _, it)| matches!(kind, Kind::Other(_)) && it.node().is_freed());
    let mut ids: Vec<u64> = freed.map(|(kind, key, _)| identify(kind.name(), namespace, &key.name)).collect();
    ids.sort_unstable();
    world.claims.owned_by(&ids)
}

/// `is_inherited`: its release went with no uninstall, which ends any approval.
fn is_given_up(world: &World, target: &Target, owner: &Target, is_inherited: bool) -> bool {
    let Some(node) = world.node(target).filter(|it| it.choice() != Choice::Confirm) else { return false };
    let release = world.release(owner);
    let owner_is_going = world.node(owner).is_none_or(|it| it.is_deleting)
        && !release.is_some_and(|it| it.is_orphan())
        && !world.spares_all(owner);
    let is_approved = release.is_some_and(Release::gives_up_its_data)
        || (node.is_freed() && owner_is_going && !is_inherited)
        || approvals::covers(world, target);
    node.choice() == Choice::Uninstall
        || (is_approved && !release.is_some_and(|it| must_go_last(world, target, it)))
}

/// Helm cannot retry an uninstall once the chart's own CRD is gone, so that is freed only when nothing else could be refused.
fn must_go_last(world: &World, target: &Target, release: &Release) -> bool {
    let is_marked = world.node(target).is_some_and(|it| it.stamped(keys::PROTECTED).is_some());
    if target.kind != Kind::Crd || !is_marked {
        return false;
    }
    let mut data = graph::data_of(world, release);
    let is_deleted_with_it = data.contains(target);
    data.retain(|it| it.kind != Kind::Crd);
    is_deleted_with_it
        && match release.deleting {
            // Helm may have been refused these a moment ago, and be on its way to the CRD.
            true => {
                data.iter().filter_map(|it| world.node(it)).any(|it| !it.is_deleting && it.owner().is_some())
            }
            false => data.iter().any(|it| world.is_guarded(it)) && !approvals::is_named(world, target),
        }
}
