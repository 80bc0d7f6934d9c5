//! What one deletion deletes, and why. [`edge`] decides, and the other functions only find the pairs to ask it about.

use std::collections::{BTreeSet, HashSet};

use helmrelease::intent::Choice;

use super::owners::{self, Targets};
use crate::object::{Kind, Target};
use crate::release::Release;
use crate::world::releases::Link;
use crate::world::{Group, World, blockers};

/// How many objects a walk upwards visits. Labels can be forged into a ring of any length.
const MOST_ABOVE: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edge {
    /// A release's uninstall or a Kustomization's prune deletes it.
    Deletes,
    /// It is a release's data that the uninstall leaves. A delete hook may still take it.
    Leaves,
    /// It is in the Namespace. For a release: it lives, stores or installs there.
    Contains,
    /// It is of the kind that the CRD defines.
    Defines,
    /// The garbage collector deletes the claim with its owner.
    Owns,
}

/// How deleting `from` reaches `to` directly, as if no owner spared all.
pub fn edge(world: &World, from: &Target, to: &Target) -> Option<Edge> {
    let name = &from.key.name;
    match (&from.kind, owners::get(world, from)) {
        (_, Some(owner)) if owner.deletes(world, to) => Some(Edge::Deletes),
        (Kind::Release, Some(_)) => (owners::of(world, to).as_ref() == Some(from)).then_some(Edge::Leaves),
        (Kind::Namespace, _) => {
            let is_resident = || world.release(to).is_some_and(|release| resides_in(world, release, name));
            (to.key.namespace == *name || is_resident()).then_some(Edge::Contains)
        }
        (Kind::Crd, _) => (world.kind_defined_by(name) == Some(&to.kind)).then_some(Edge::Defines),
        (Kind::StatefulSet | Kind::Other(_), _) => {
            (to.kind == Kind::Claim && world.claims.goes_with(&to.key, from)).then_some(Edge::Owns)
        }
        _ => None,
    }
}

/// The owners, Namespaces and data objects that deleting `object` deletes directly. They are found one at a time, so
/// that a caller who needs only a few does not read them all.
pub fn beneath<'a>(world: &'a World, object: &'a Target) -> impl Iterator<Item = Target> + 'a {
    let name = &object.key.name;
    let candidates: Targets<'a> = match (&object.kind, owners::get(world, object)) {
        (_, Some(owner)) => owner.candidates(world),
        (Kind::Namespace, _) => {
            let others = world.members(&Group::Inside(name.clone())).cloned();
            Box::new(residents(world, name).map(Release::target).chain(others))
        }
        (Kind::Crd, _) => {
            let kind = world.kind_defined_by(name).into_iter();
            Box::new(kind.flat_map(|kind| world.members(&Group::OfKind(kind.clone()))).cloned())
        }
        (Kind::StatefulSet | Kind::Other(_), _) => Box::new(
            world.claims.going_with(object).into_iter().map(|claim| Kind::Claim.named(claim.clone())),
        ),
        _ => Box::new(std::iter::empty()),
    };
    candidates.filter(move |next| edge(world, object, next).is_some_and(|edge| edge != Edge::Leaves))
}

/// The edges that lead to an object from [what it names](named_by).
pub fn into(world: &World, object: &Target) -> Vec<(Target, Edge)> {
    let with_edge = |from: Target| edge(world, &from, object).map(|edge| (from, edge));
    named_by(world, object).into_iter().filter_map(with_edge).collect()
}

/// What an object's own namespace, labels, memory and owner references name. So only someone who may write an object
/// can put it beneath another.
pub fn named_by(world: &World, object: &Target) -> BTreeSet<Target> {
    let mut named = BTreeSet::from_iter(owners::labelled(world, object));
    named.extend(object.home().into_iter().chain(owners::of(world, object)));
    let references = (object.kind == Kind::Claim).then(|| world.claims.all_owners(&object.key));
    for owner in references.into_iter().flatten() {
        match world.marked(owner) {
            Some(_) => _ = named.insert(owner.clone()),
            // Only a release's manifest can say whose an object of a kind that is not watched is.
            None => {
                let releases = residents(world, &object.key.namespace).map(Release::target);
                named.extend(releases.filter(|release| edge(world, release, object) == Some(Edge::Deletes)));
            }
        }
    }
    named
}

/// Returns `start` and the objects that can be reached from it, the nearest first.
pub fn walk_up<I: IntoIterator<Item = Target>>(start: &Target, step: impl Fn(&Target) -> I) -> Vec<Target> {
    let (mut reached, mut next) = (vec![start.clone()], 0);
    while let Some(object) = reached.get(next).filter(|_| reached.len() < MOST_ABOVE) {
        for above in step(object) {
            if !reached.contains(&above) {
                reached.push(above);
            }
        }
        next += 1;
    }
    reached
}

/// The HelmReleases, Kustomizations and Namespaces above an object, and the object itself if it is one. Some may be gone.
pub fn holders(world: &World, object: &Target) -> Vec<Target> {
    let mut above = walk_up(object, |next| named_by(world, next));
    above.retain(|target| target.kind.is_a_holder());
    above
}

/// The data objects that a release's uninstall deletes, and that are there.
pub fn data_of(world: &World, release: &Release) -> Vec<Target> {
    beneath(world, &release.target()).filter(|object| object.kind.may_be_data()).collect()
}

/// The release is being deleted, or something above it is, in a way that leads to it.
pub fn is_doomed(world: &World, release: &Release) -> bool {
    let step = |object: &Target| match owners::get(world, object) {
        Some(owner) if !owner.spares_all() => {
            [owners::labelled(world, object), Vec::from_iter(object.home())].concat()
        }
        _ => Vec::new(),
    };
    let is_deleted = |object: &Target| {
        !owners::spares_all(world, object) && world.node(object).is_some_and(|it| it.is_deleting)
    };
    walk_up(&release.target(), step).iter().any(is_deleted)
}

/// The releases that live, store or install in a namespace.
pub fn residents<'a>(world: &'a World, name: &'a str) -> impl Iterator<Item = &'a Release> {
    let own = world
        .releases
        .with(&Link::Namespace(name.to_owned()))
        .filter(move |release| release.namespace == name);
    let mut seen = HashSet::new();
    own.chain(
        world
            .visitors(name)
            .chain(listed_in(world, name))
            .filter(move |release| release.namespace != name && seen.insert(&release.uid)),
    )
}

/// Those of the residents that say `orphan` or `confirm`.
pub fn residents_with_a_policy<'a>(world: &'a World, name: &'a str) -> impl Iterator<Item = &'a Release> {
    let visitors = world.visitors(name).filter(|release| release.choice().guards_data());
    world.releases.with(&Link::GuardsDataIn(name.to_owned())).chain(visitors)
}

/// What says `confirm`, and would go with a Namespace or a CRD where admission could not stop that.
pub fn confirmed_beneath(world: &World, object: &Target) -> Vec<Target> {
    let name = &object.key.name;
    let (releases, group) = match (&object.kind, world.kind_defined_by(name)) {
        (Kind::Namespace, _) => {
            (Some(residents_with_a_policy(world, name)), Group::ConfirmedInside(name.clone()))
        }
        (Kind::Crd, Some(kind)) => (None, Group::ConfirmedOfKind(kind.clone())),
        _ => return Vec::new(),
    };
    // The `confirm` that a pause has stamped is about deleting the release by itself.
    let says_confirm =
        |it: &&Release| it.choice() == Choice::Confirm && !it.choice_is_stamped() && !it.deleting;
    let data = world.members(&group).filter(|member| world.is_guarded(member)).cloned();
    releases.into_iter().flatten().filter(says_confirm).map(Release::target).chain(data).collect()
}

fn resides_in(world: &World, release: &Release, name: &str) -> bool {
    world.summary(release).is_some_and(|summary| summary.places.contains_key(name))
        || listed_in(world, name).any(|listed| listed.uid == release.uid)
}

/// The releases that a Namespace lists as its blockers, and whose contents are another shard's or have yet to be read.
fn listed_in<'a>(world: &'a World, name: &str) -> impl Iterator<Item = &'a Release> + use<'a> {
    let listed =
        world.namespace(name).map(|namespace| blockers::listed(namespace, |_| true)).unwrap_or_default();
    let releases = listed.into_iter().filter_map(|blocker| world.releases.get(&blocker.release));
    releases.filter(|release| world.summary(release).is_none_or(|summary| summary.is_partial))
}
