//! What one deletion leads to.

use std::collections::BTreeSet;

use super::index::Link;
use super::{World, kept};
use crate::kustomization::Kustomization;
use crate::object::{Kind, Marked, Target, exemption};
use crate::release::{Key, Release};

/// The HelmReleases, Kustomizations and Namespaces that Flux sends a DELETE for, once this has been deleted. For a
/// Namespace, the releases that lose their HelmRelease, their revisions or their objects with it.
pub fn beneath(world: &World, target: &Target) -> Vec<Target> {
    match target.kind {
        Kind::Release => world.index.get(&target.key).map(|it| in_the_chart(world, it)).unwrap_or_default(),
        Kind::Kustomization => {
            world.kustomizations.get(&target.key).map(|it| applied_by(world, it)).unwrap_or_default()
        }
        Kind::Namespace => {
            residents(world, &target.key.name).into_iter().map(|it| Target::release(it.key())).collect()
        }
        Kind::Credential(_) => Vec::new(),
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

/// A tenant can forge a manifest, so a child counts only if its own labels agree.
fn in_the_chart(world: &World, release: &Release) -> Vec<Target> {
    let (key, summary) = (release.key(), world.summary(release));
    let is_listed = |child: &Key| summary.is_none_or(|it| it.is_partial || it.children.contains(child));
    let children =
        world.index.children(key.clone()).map(Release::key).filter(|child| *child != key && is_listed(child));
    let is_its_own =
        |it: &&Key| world.kustomizations.get(it).is_some_and(|it| it.marked.origin.as_deref() == Some(&key));
    let others = summary.into_iter().flat_map(|summary| {
        let kustomizations =
            summary.kustomizations.iter().filter(is_its_own).cloned().map(Target::kustomization);
        kustomizations.chain(summary.namespaces.iter().map(|name| Target::namespace(name)))
    });
    children.map(Target::release).chain(others).collect::<BTreeSet<Target>>().into_iter().collect()
}

/// An object counts for the Kustomization that its live labels name.
fn applied_by(world: &World, kustomization: &Kustomization) -> Vec<Target> {
    let key = &kustomization.key;
    let is_pruned = |target: &&Target| match world.release(target) {
        Some(release) => {
            release.applier().as_ref() == Some(key)
                && exemption(&release.labels, &release.annotations).is_none()
        }
        None => world
            .marked(target)
            .is_some_and(|it: &Marked| it.applier.as_deref() == Some(key) && !it.is_exempt),
    };
    let is_local = kustomization.spec.kube_config.is_none();
    kustomization.targets.iter().filter(|_| is_local).filter(is_pruned).cloned().collect()
}
