//! The order of deletions: the dependents that must be uninstalled before a release may go.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::clock::after;
use crate::release::Release;
use crate::world::View;
use crate::world::releases::Releases;

/// The two moments of a deletion.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Moment {
    Accepted,
    Gone,
}

/// The dependents that count, in the order of their names. Those of its children count too, or its
/// uninstall would be refused halfway.
pub fn dependents<'a>(release: &'a Release, view: &View<'a>) -> impl Iterator<Item = &'a Release> + use<'a> {
    let mut dependents = candidates(release, view);
    dependents.sort_unstable_by_key(|dependent| (&dependent.namespace, &dependent.name));
    dependents.dedup_by_key(|dependent| &dependent.uid);
    let view = *view;
    dependents.into_iter().filter(move |dependent| !waits_for(dependent, release, &view))
}

/// The dependents that deleting this namespace would take the release from under. One that goes with
/// the namespace can be harmed only through the release's CRDs.
pub fn harmed<'a>(
    release: &'a Release,
    namespace: &'a str,
    view: &View<'a>,
) -> impl Iterator<Item = &'a Release> + use<'a> {
    let has_crds =
        release.status.has_crds || view.world.summary(release).is_some_and(|summary| summary.has_crds);
    let is_inside = move |dependent: &Release| {
        dependent.namespace == namespace
            || (!dependent.is_remote() && dependent.target_namespace() == namespace)
    };
    dependents(release, view).filter(move |dependent| has_crds || !is_inside(dependent))
}

/// Of the releases in the world, those that a teardown deletes before this one. A cluster's releases go before the
/// release that provides it.
pub fn goes_after<'a>(release: &'a Release, view: &View<'a>) -> Vec<&'a Release> {
    let all = view.world.releases.all();
    let provided = all.filter(|it: &&Release| {
        it.namespace == release.namespace && view.settings.provider(it) == Some(&release.name)
    });
    dependents(release, view).chain(provided).collect()
}

/// All the releases in the world, in groups that can each go once the one before has gone, or those that wait for each other.
pub fn waves<'a>(view: &View<'a>) -> Result<Vec<Vec<&'a Release>>, Vec<String>> {
    let all = view.world.releases.all();
    let mut left: Vec<(&Release, Vec<&Release>)> = all.map(|it| (it, goes_after(it, view))).collect();
    left.sort_by_key(|(release, _)| release.key());
    let mut waves = Vec::new();
    while !left.is_empty() {
        let free: Vec<&Release> =
            left.extract_if(.., |(_, before)| before.is_empty()).map(|(release, _)| release).collect();
        if free.is_empty() {
            return Err(left.iter().map(|(release, _)| release.name.clone()).collect());
        }
        let gone: HashSet<&String> = free.iter().map(|release| &release.uid).collect();
        left.iter_mut().for_each(|(_, before)| before.retain(|it| !gone.contains(&it.uid)));
        waves.push(free);
    }
    Ok(waves)
}

/// The installed releases outside its family that depend on a member of it.
fn candidates<'a>(release: &'a Release, view: &View<'a>) -> Vec<&'a Release> {
    let family = view.world.releases.family(release);
    let members: HashSet<&String> = family.iter().map(|member| &member.uid).collect();
    let mut candidates = Vec::new();
    for member in family.iter().filter(|member| !member.deleting && member.waits_for_dependents()) {
        candidates.extend(view.world.releases.dependents(member.key()).filter(|dependent| {
            is_installed(dependent)
                && !members.contains(&dependent.uid)
                && !share_a_remediating_parent(release, dependent, &view.world.releases)
                && (view.settings.orders_across_namespaces || dependent.namespace == member.namespace)
                && counts_until(dependent, view).is_none_or(|until| view.now < until)
        }));
    }
    candidates
}

/// An upgrade that drops both would fail on the refusal, and Flux would roll it back: order is not worth that.
fn share_a_remediating_parent(one: &Release, other: &Release, index: &Releases) -> bool {
    let mut parents = index.lineage(one).skip(1).filter(|parent| parent.spec.remediates);
    parents.any(|parent| index.lineage(other).skip(1).any(|it| it.uid == parent.uid))
}

fn is_installed(release: &Release) -> bool {
    match release.deleting {
        false => release.has_history(),
        true => release.has_uninstall_ahead() && (release.has_history() || release.is_fenced()),
    }
}

/// When it stops counting by time alone. Its cluster may be dead, and only deleting the release that provides it
/// lets it be abandoned.
pub fn counts_until(dependent: &Release, view: &View<'_>) -> Option<Timestamp> {
    dependent
        .deleted_at
        .filter(|_| dependent.is_remote())
        .map(|since| after(since, view.settings.tenant_grace))
}

/// Whether `dependent` could not go before the deletion of `needed` is accepted. Waiting for it would never end.
fn waits_for<'a>(dependent: &'a Release, needed: &Release, view: &View<'a>) -> bool {
    let index = &view.world.releases;
    let (mut seen, mut next) = (HashSet::new(), vec![(Moment::Gone, dependent)]);
    while let Some((moment, release)) = next.pop() {
        if !seen.insert((moment, &release.uid)) {
            continue;
        }
        let gone = |other: &'a Release| (Moment::Gone, other);
        match moment {
            Moment::Gone => {
                next.extend(index.children(release.key()).map(gone).chain([(Moment::Accepted, release)]))
            }
            Moment::Accepted if release.uid == needed.uid => return true,
            Moment::Accepted if release.deleting => {}
            Moment::Accepted => {
                next.extend(candidates(release, view).into_iter().map(gone));
                next.extend(index.parent(release).map(|parent| (Moment::Accepted, parent)));
            }
        }
    }
    false
}
