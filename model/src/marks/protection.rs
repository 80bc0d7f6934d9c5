//! `holds`, `blocked-by` and `needed-by`: the obstacles, as admission will see them.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::keys;
use jiff::Timestamp;

use super::patch::{Mark, Marks};
use crate::contents::words::{MOST_NAMED, some_of};
use crate::kustomization::Kustomization;
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::{Feature, Settings};
use crate::stakes::obstacles::{self, Cause, Extent};
use crate::stakes::{loss, order, orphans, words};
use crate::world::View;
use crate::world::blockers::{self, Blocker};

/// How many Helm releases' kept data one shard lists on a Namespace. Any one of them blocks it.
const MOST_KEPT: usize = 32;

/// The marks of a live release, and when they may change by time alone. With a feature off, a mark that was left would
/// go on refusing, so it is removed.
pub fn on_release(release: &Release, view: &View<'_>) -> (Marks, Option<Timestamp>) {
    let is_ordered = view.settings.has(Feature::Ordering);
    let dependents: Vec<&Release> =
        if is_ordered { order::dependents(release, view).take(MOST_NAMED + 1).collect() } else { Vec::new() };
    let until = dependents.iter().filter_map(|dependent| order::counts_until(dependent, view)).min();
    let marks =
        Marks::default().set(Mark::NeededBy, some_of(dependents.iter().map(|it| it.key().to_string())));
    let [holds, blocked_by, successor] = match view.world.summary(release) {
        _ if !view.settings.protects() => [None, None, None],
        // Until its contents have been read, it keeps those that it has.
        None => return (marks, until),
        Some(_) => [
            loss::holds(view, release),
            blocked_by(view, &release.target()),
            obstacles::successor(view, release).as_ref().and_then(Cause::successor).map(Key::to_string),
        ],
    };
    (marks.set(Mark::Holds, holds).set(Mark::BlockedBy, blocked_by).set(Mark::Successor, successor), until)
}

fn blocked_by(view: &View<'_>, owner: &Target) -> Option<String> {
    words::blockers(obstacles::blocking(view, owner, Extent::ForAMark(&|_| true)).iter())
}

pub fn on_kustomization(kustomization: &Kustomization, view: &View<'_>) -> Marks {
    Marks::default().set(Mark::BlockedBy, blocked_by(view, &kustomization.target()))
}

/// This shard's blockers, as the Namespace has them.
pub fn own_blockers(namespace: &Marked, settings: &Settings) -> Vec<Blocker> {
    let own = settings.own_key(keys::BLOCKERS);
    blockers::listed(namespace, |key| key == own)
}

pub fn on_namespace(name: &str, current: &Marked, view: &View<'_>) -> Marks {
    let settings = view.settings;
    // For each release there that stands in the way: whether that is only for its dependents' sake.
    let mut only_needed: BTreeMap<Key, bool> = BTreeMap::new();
    let mut others: BTreeSet<Target> = BTreeSet::new();
    // Data goes by its mark, whichever shard wrote that.
    let is_ours = |via: &Target| {
        if via.kind.may_be_data() {
            view.world.is_in_scope(name)
        } else {
            view.looks_after(via) == Some(true)
        }
    };
    let namespace = Target::namespace(name);
    for obstacle in obstacles::unless_waived(view, &namespace, Extent::ForAMark(&is_ours)) {
        match obstacle.via.filter(is_ours) {
            Some(Target { kind: Kind::Release, key }) => {
                *only_needed.entry(key).or_insert(true) &= matches!(obstacle.cause, Cause::Dependent(_))
            }
            via => others.extend(via),
        }
    }
    let blocker = |(release, needed): (Key, bool)| Blocker {
        release,
        needed,
        confirm: !needed && !settings.protects(),
        ..Blocker::default()
    };
    let mut blockers: Vec<Blocker> = only_needed.into_iter().map(blocker).collect();
    // Other shards know only those that are listed, so the lasting ones must not be crowded out.
    blockers.sort_by_key(|blocker| blocker.needed);
    blockers.truncate(MOST_NAMED + 1);
    if settings.protects() {
        let ours = others.iter().filter(|_| view.world.is_in_scope(name)).take(MOST_NAMED + 1);
        blockers.extend(ours.map(|it| Blocker { object: Some(it.to_string()), ..Blocker::default() }));
        blockers.extend(
            orphans::unmarked(view.world, name, own_blockers(current, settings)).into_iter().take(MOST_KEPT),
        );
    }
    let confirmed =
        obstacles::confirmed_beneath(view, &namespace).into_iter().filter(is_ours).take(MOST_NAMED + 1);
    blockers.extend(confirmed.map(|object| Blocker {
        object: Some(object.to_string()),
        stops: true,
        confirm: !settings.protects(),
        ..Blocker::default()
    }));
    with_blockers(current, &settings.own_key(keys::BLOCKERS), &blockers)
}

/// The Namespace without what these features and this shard have listed.
pub fn without_blockers(current: &Marked, settings: &Settings) -> Marks {
    let mut own = own_blockers(current, settings);
    own.retain(|blocker| {
        !blocker.confirm
            && !settings.has(if blocker.needed { Feature::Ordering } else { Feature::Protection })
    });
    with_blockers(current, &settings.own_key(keys::BLOCKERS), &own)
}

/// The Namespace with this list under `key`, and the marks that are made from every shard's.
pub fn with_blockers(current: &Marked, key: &str, own: &[Blocker]) -> Marks {
    if own.is_empty() && !current.annotations.contains_key(key) {
        return Marks::default();
    }
    let all = [blockers::listed(current, |other| other != key).as_slice(), own].concat();
    let (stopping, all): (Vec<Blocker>, Vec<Blocker>) = all.into_iter().partition(|blocker| blocker.stops);
    let names = all.iter().map(|Blocker { release, object, .. }| {
        match all.iter().find(|other| other.release == *release && other.kept.is_none()) {
            _ if object.is_some() => object.clone().unwrap_or_default(),
            Some(Blocker { needed: true, .. }) => format!("{release} (other releases need it)"),
            Some(_) => release.to_string(),
            None => format!("{release} (its kept data)"),
        }
    });
    let list = (!own.is_empty()).then(|| serde_json::json!(own).to_string());
    Marks::default()
        .set(Mark::Blockers(key.to_owned()), list)
        .set(Mark::BlockedBy, some_of(names))
        .set(Mark::Confirms, some_of(stopping.into_iter().filter_map(|blocker| blocker.object)))
}
