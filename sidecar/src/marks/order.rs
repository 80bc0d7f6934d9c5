//! `needed-by`: the dependents that must be uninstalled before a release may be deleted.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{Known, MOST_NAMED, Marking, View, some_of};
use crate::clock::after;
use crate::index::Index;
use crate::plan::Settings;
use crate::release::{Key, Release};

/// The two moments of a deletion.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Moment {
    Accepted,
    Gone,
}

/// The mark, and when it may change by time alone.
pub fn needed_by(release: &Release, view: &View<'_>) -> (Option<String>, Option<Timestamp>) {
    let named: Vec<&Release> = dependents(release, view).take(MOST_NAMED + 1).collect();
    let until = named.iter().filter_map(|dependent| counts_until(dependent, view)).min();
    (some_of(named.iter().map(|dependent| dependent.key().to_string())), until)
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

/// For a caller with no sidecar's settings: the dependents that would still count once those that `go` have gone.
pub fn staying(
    release: &Release,
    index: &Index,
    settings: &Settings,
    now: Timestamp,
    goes: impl Fn(&Release) -> bool,
) -> Vec<Key> {
    // Only the mark shows whether the sidecar counts dependents in other namespaces.
    let mark = release.needed_by().unwrap_or_default();
    let is_elsewhere = |name: &str| !name.starts_with(&format!("{}/", release.namespace));
    let marking =
        Marking { orders_across_namespaces: mark.split(", ").any(is_elsewhere), ..Marking::default() };
    let view = View { index, known: &Known::default(), marking: &marking, settings, now };
    dependents(release, &view)
        .filter(|dependent| !dependent.deleting && !goes(dependent))
        .map(Release::key)
        .collect()
}

/// Whether deleting this namespace would take the release from under a dependent. One that goes with
/// the namespace can be harmed only through the release's CRDs.
pub fn blocks(release: &Release, namespace: &str, view: &View<'_>) -> bool {
    let has_crds = release.status.has_crds || view.summary(release).is_some_and(|summary| summary.has_crds);
    let is_inside = |dependent: &Release| {
        dependent.namespace == namespace
            || (!dependent.is_remote() && dependent.target_namespace() == namespace)
    };
    release.needed_by().is_some()
        && dependents(release, view).any(|dependent| has_crds || !is_inside(dependent))
}

/// The releases whose mark a change of this one may affect: all that wait for it, however indirectly.
pub fn affected(release: &Release, index: &Index) -> HashSet<Key> {
    let (mut seen, mut next) = (HashSet::new(), vec![release]);
    while let Some(release) = next.pop() {
        let needed = release.dependencies().filter_map(|key| index.releases().get(&key)).map(AsRef::as_ref);
        let is_waited_on = |child: &&Release| {
            index.dependents(child.key()).chain(index.children(child.key())).next().is_some()
        };
        let around =
            needed.chain(index.parent(release)).chain(index.children(release.key()).filter(is_waited_on));
        next.extend(around.filter(|other| seen.insert(other.key())));
    }
    seen
}

/// The installed releases outside its family that depend on a member of it.
fn candidates<'a>(release: &'a Release, view: &View<'a>) -> Vec<&'a Release> {
    let family = view.index.family(release);
    let members: HashSet<&String> = family.iter().map(|member| &member.uid).collect();
    let mut candidates = Vec::new();
    for member in family.iter().filter(|member| !member.deleting && member.waits_for_dependents()) {
        candidates.extend(view.index.dependents(member.key()).filter(|dependent| {
            is_installed(dependent)
                && !members.contains(&dependent.uid)
                && (view.marking.orders_across_namespaces || dependent.namespace == member.namespace)
                && counts_until(dependent, view).is_none_or(|until| view.now < until)
        }));
    }
    candidates
}

fn is_installed(release: &Release) -> bool {
    match release.deleting {
        false => release.has_history(),
        true => release.has_uninstall_ahead() && (release.has_history() || release.is_fenced()),
    }
}

/// Its cluster may be dead, and only deleting the release that provides it lets it be abandoned.
fn counts_until(dependent: &Release, view: &View<'_>) -> Option<Timestamp> {
    dependent
        .deleted_at
        .filter(|_| dependent.is_remote())
        .map(|since| after(since, view.settings.tenant_grace))
}

/// Whether `dependent` could not go before the deletion of `needed` is accepted. Waiting for it would never end.
fn waits_for<'a>(dependent: &'a Release, needed: &Release, view: &View<'a>) -> bool {
    let index = view.index;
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
