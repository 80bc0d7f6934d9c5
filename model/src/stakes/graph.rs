//! What one deletion leads to.

use std::collections::BTreeSet;

use super::index::Link;
use super::{World, custody, kept};
use crate::object::{Kind, Target, exemption};
use crate::release::{Key, Release};

/// The HelmReleases, Kustomizations, Namespaces and data objects that are deleted once this has been. For a Namespace,
/// also the releases that lose their revisions or their objects with it, and of its data only what is guarded.
pub fn beneath(world: &World, target: &Target) -> Vec<Target> {
    let name = &target.key.name;
    match target.kind {
        Kind::Release => {
            let release = world.index.get(&target.key).into_iter();
            let all = release.flat_map(|it| [in_the_chart(world, it), data_of(world, it)]).flatten();
            Vec::from_iter(all.collect::<BTreeSet<Target>>())
        }
        Kind::Kustomization => {
            let targets = world.kustomizations.get(&target.key).into_iter().flat_map(|it| &it.targets);
            targets.filter(|it| prunes(world, &target.key, it)).cloned().collect()
        }
        Kind::Namespace => {
            let releases = residents(world, name).into_iter().map(|it| Target::release(it.key()));
            let kustomizations: BTreeSet<&Key> =
                world.kustomizations.keys().filter(|key| key.namespace == *name).collect();
            let data =
                world.data.inside(name).filter(|(kind, _, it)| kind.may_be_data() && it.node().is_guarded());
            (releases.chain(kustomizations.into_iter().cloned().map(Target::kustomization)))
                .chain(data.map(|(kind, key, _)| kind.named(key.clone())))
                .collect()
        }
        Kind::Crd => {
            let kind = world.data.kinds.get(name).into_iter();
            kind.flat_map(|kind| world.data.of_kind(kind).map(|(key, _)| kind.named(key.clone()))).collect()
        }
        Kind::StatefulSet | Kind::Other(_) => as_targets(world.claims.going_with(target)).collect(),
        Kind::Credential(_) | Kind::Claim | Kind::Volume => Vec::new(),
    }
}

fn as_targets<'a>(claims: impl IntoIterator<Item = &'a Key>) -> impl Iterator<Item = Target> {
    claims.into_iter().map(|key| Kind::Claim.named(key.clone()))
}

/// The data objects that its uninstall deletes, and that are there.
pub fn data_of(world: &World, release: &Release) -> Vec<Target> {
    let Some(summary) = world.summary(release) else { return Vec::new() };
    let listed = summary.data.iter().filter(|it| !it.is_series).map(|it| Target::of(&it.object));
    // A tenant can forge a manifest, and must not learn from its marks what is elsewhere.
    let is_within_reach = |it: &Target| {
        let namespace = &it.key.namespace;
        world.marked(it).is_some_and(|marked| {
            *namespace == release.namespace
                || summary.places.contains_key(namespace)
                || marked.origin.as_deref() == Some(&summary.release)
        })
    };
    listed.chain(as_targets(world.claims.owned_by(&summary.owners))).filter(is_within_reach).collect()
}

/// Whether approving the deletion of `owner` approves that of `target`, which names it as an owner. A release gives up
/// the data that its uninstall leaves too, since a delete hook may want it.
pub fn takes(world: &World, owner: &Target, target: &Target) -> bool {
    match (&owner.kind, world.release(owner)) {
        // Plain Flux keeps a suspended release whose Namespace goes, with all that it has elsewhere.
        (Kind::Namespace, _) => world.release(target).is_none_or(|it| !it.suspend),
        (_, Some(release)) if release.is_orphan() => false,
        (_, Some(release)) if target.kind.is_a_holder() => is_in_the_chart(world, release, target),
        (_, Some(_)) => custody::owner(world, target).as_ref() == Some(owner),
        (Kind::Kustomization, _) if !world.spares_all(owner) => {
            let goes_with_a_set = world.claims.get(&target.key).is_some_and(|it| it.goes_with.is_some());
            let set = custody::set_of(world, target).filter(|_| goes_with_a_set);
            prunes(world, &owner.key, set.as_ref().unwrap_or(target))
        }
        _ => false,
    }
}

/// It is being deleted, or something above it is, in a way that leads to it.
pub fn is_doomed(world: &World, release: &Release) -> bool {
    let (mut seen, mut next) = (BTreeSet::new(), vec![Target::release(release.key())]);
    while let Some(target) = next.pop() {
        let (is_deleted, above): (bool, Vec<Target>) =
            match (world.release(&target), world.kustomizations.get(&target.key)) {
                (Some(it), _) if !it.is_orphan() => (it.deleting, Target::above(it).collect()),
                (None, Some(it)) if target.kind == Kind::Kustomization && it.spares_all(true).is_none() => {
                    (it.is_deleting(), it.marked.above().collect())
                }
                _ => continue,
            };
        if is_deleted || world.namespaces.get(&target.key.namespace).is_some_and(|it| it.deleted_at.is_some())
        {
            return true;
        }
        next.extend(above.into_iter().filter(|it| seen.insert(it.clone())));
    }
    false
}

/// The releases that live, store or install in a namespace, in the order of their names.
pub fn residents<'a>(world: &'a World, name: &str) -> Vec<&'a Release> {
    let own = world.index.with(&Link::Namespace(name.to_owned())).filter(|release| release.namespace == name);
    let visiting = world.visitors(name).filter_map(|key| world.index.get(key));
    let visiting =
        visiting.filter(|it| world.summary(it).is_some_and(|summary| summary.places.contains_key(name)));
    // Another shard's, or one whose contents have yet to be read.
    let listed = world.namespaces.get(name).map(|it| kept::listed(it, |_| true)).unwrap_or_default();
    let listed = listed.iter().filter_map(|blocker| world.index.get(&blocker.release));
    let mut all: Vec<&Release> = own
        .chain(visiting)
        .chain(listed.filter(|it| world.summary(it).is_none_or(|it| it.is_partial)))
        .collect();
    all.sort_unstable_by_key(|release| (&release.namespace, &release.name));
    all.dedup_by_key(|release| &release.uid);
    all
}

fn in_the_chart(world: &World, release: &Release) -> Vec<Target> {
    let children = world.index.children(release.key()).map(|it| Target::release(it.key()));
    let others = world.summary(release).into_iter().flat_map(|summary| {
        let kustomizations = summary.kustomizations.iter().cloned().map(Target::kustomization);
        kustomizations.chain(summary.namespaces.iter().map(|name| Target::namespace(name)))
    });
    children.chain(others).filter(|it| is_in_the_chart(world, release, it)).collect()
}

/// A tenant can forge a manifest, so a child counts only if its own labels agree.
fn is_in_the_chart(world: &World, release: &Release, target: &Target) -> bool {
    let (key, summary) = (release.key(), world.summary(release));
    match target.kind {
        Kind::Release => {
            world.release(target).is_some_and(|it| it.parent().as_ref() == Some(&key) && target.key != key)
                && summary.is_none_or(|it| it.is_partial || it.children.contains(&target.key))
        }
        Kind::Kustomization => {
            world.marked(target).is_some_and(|it| it.origin.as_deref() == Some(&key))
                && summary.is_some_and(|it| it.kustomizations.contains(&target.key))
        }
        _ => summary.is_some_and(|it| it.namespaces.contains(&target.key.name)),
    }
}

/// An object counts for the Kustomization that its live labels name. One of a kind that is not watched is taken to.
pub fn prunes(world: &World, key: &Key, target: &Target) -> bool {
    let is_listed = world
        .kustomizations
        .get(key)
        .is_some_and(|it| it.spec.kube_config.is_none() && it.targets.contains(target));
    is_listed
        && match (world.release(target), world.marked(target)) {
            (Some(it), _) => {
                it.applier().as_ref() == Some(key) && exemption(&it.labels, &it.annotations).is_none()
            }
            (_, Some(it)) => it.applier.as_deref() == Some(key) && !it.is_exempt,
            _ => matches!(target.kind, Kind::Other(_)),
        }
}
