//! `holds` and `blocked-by`.

use std::collections::BTreeSet;

use helmrelease::identity::Identity;
use helmrelease::intent::{Choice, Intent};
use helmrelease::keys;
use serde::{Deserialize, Serialize};

use super::summary::Datum;
use super::{Feature, MOST_NAMED, Marked, Marking, Marks, Target, View, order, some_of};
use crate::manifest::Reference;
use crate::release::{Key, Release};

/// How many Helm releases' kept data one shard lists on a Namespace. Any one of them blocks it.
const MOST_KEPT: usize = 32;

/// One reason why a Namespace may not be deleted. Each shard keeps its own list on the Namespace, where
/// tenants cannot write and where it outlasts both the HelmRelease and the sidecar.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub release: Key,
    /// Data that its uninstall would leave. With none, it is the release itself that is protected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
    /// It only waits for its dependents.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    /// The Helm release, so that a successor takes this over.
    pub storage: Key,
    pub data: Vec<Datum>,
}

/// The marks of a live release. Until its contents have been read, it keeps those that it has.
pub fn on_release(release: &Release, view: &View<'_>) -> Marks {
    if !view.marking.has(Feature::Protection) {
        return Marks::default().set(keys::HOLDS, None).set(keys::BLOCKED_BY, None);
    }
    let Some(summary) = view.summary(release) else { return Marks::default() };
    let key = release.key();
    let children = summary.children.iter().filter(|child| **child != key);
    let children = children.filter_map(|child| view.index.releases().get(child)).filter(|child| {
        let is_refused =
            matches!(view.settings.intent(child), Intent::InDoubt(_)) || child.blocked_by().is_some();
        is_refused && !child.deleting && child.parent().as_ref() == Some(&key)
    });
    let namespaces = summary.namespaces.iter().map(|name| Target::namespace(name)).filter(|target| {
        view.known.marked.get(target).is_some_and(|namespace| {
            let choice = namespace.annotations.get(keys::DELETION_POLICY).map(|text| Choice::parse(text));
            // A needed release's dependents may be this one's children, which go only with it.
            choice != Some(Choice::Uninstall)
                && all_blockers(namespace, "").any(|blocker| blocker.release != key && !blocker.needed)
        })
    });
    let blockers = children.map(|child| child.key().to_string()).chain(namespaces.map(|it| it.to_string()));
    Marks::default().set(keys::HOLDS, summary.holds.clone()).set(keys::BLOCKED_BY, some_of(blockers))
}

/// This shard's blockers, as the Namespace has them.
pub fn own_blockers(namespace: &Marked, marking: &Marking) -> Vec<Blocker> {
    let stored = namespace.annotations.get(&marking.own_key(keys::BLOCKERS));
    stored.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The marks of the Namespace `name`. `releases` are this shard's that may have to do with it, in order.
pub fn on_namespace(
    name: &str,
    current: &Marked,
    releases: &[&Release],
    exists: impl Fn(&Datum) -> bool,
    view: &View<'_>,
) -> Marks {
    let before = own_blockers(current, view.marking);
    let is_there = |release: &Release| match view.summary(release) {
        _ if release.namespace == name => true,
        Some(summary) => summary.places.contains_key(name),
        None => before.iter().any(|blocker| blocker.release == release.key()),
    };
    let live = || releases.iter().filter(|release| !release.deleting && is_there(release));
    let protects = view.marking.has(Feature::Protection);
    let protected = live().filter_map(|release| {
        let is_protected = protects && (release.is_protected() || release.blocked_by().is_some());
        (is_protected || order::blocks(release, name, view)).then(|| Blocker {
            release: release.key(),
            kept: None,
            needed: !is_protected,
        })
    });
    // A parent is blocked only by the protected ones, so those must not be crowded out.
    let (mut needed, mut protected): (Vec<Blocker>, Vec<Blocker>) = protected.partition(|it| it.needed);
    protected.append(&mut needed);
    protected.truncate(MOST_NAMED + 1);

    let current_data = live().filter_map(|release| Some((release.key(), kept_by(release, name, view)?)));
    // What a release has left stays on the list until the data goes, or a release speaks for it again.
    let earlier_data =
        before.iter().filter_map(|blocker| Some((blocker.release.clone(), blocker.kept.clone()?)));
    let earlier_data = earlier_data.filter(|(_, kept)| !is_spoken_for(kept, name, view));
    let kept = earlier_data.chain(current_data).filter(|_| protects).filter_map(|(release, mut kept)| {
        kept.data.retain(&exists);
        (!kept.data.is_empty()).then_some(Blocker { release, kept: Some(kept), needed: false })
    });
    let mut kept: Vec<Blocker> = kept.take(MOST_KEPT).collect();
    kept.sort_by(|a, b| a.release.cmp(&b.release));
    let blockers: Vec<Blocker> = protected.into_iter().chain(kept).collect();
    with_blockers(current, &view.marking.own_key(keys::BLOCKERS), &blockers)
}

/// The data there that deleting this release would keep, and that the namespace would take.
fn kept_by(release: &Release, namespace: &str, view: &View<'_>) -> Option<Kept> {
    let place = view.summary(release)?.places.get(namespace)?;
    let data = match release.choice() {
        Choice::Uninstall => return None,
        Choice::Orphan => [place.destroyed.as_slice(), &place.left].concat(),
        _ => place.left.clone(),
    };
    Some(Kept { storage: release.storage(), data })
}

/// A live release has taken the Helm release over, and was seen to be in this namespace.
fn is_spoken_for(kept: &Kept, namespace: &str, view: &View<'_>) -> bool {
    view.index.claimants(&Identity::local(kept.storage.clone())).iter().any(|release| {
        let summary = view.summary(release);
        !release.deleting
            && release.storage() == kept.storage
            && summary.is_some_and(|summary| {
                release.namespace == namespace || summary.places.contains_key(namespace)
            })
    })
}

/// The objects on the list that no live release speaks for, and that no watch would show to be gone.
pub fn unwatched(name: &str, current: &Marked, view: &View<'_>) -> BTreeSet<Reference> {
    let kept = own_blockers(current, view.marking).into_iter().filter_map(|blocker| blocker.kept);
    let data = kept.filter(|kept| !is_spoken_for(kept, name, view)).flat_map(|kept| kept.data);
    data.filter_map(|datum| if let Datum::Object(object) = datum { Some(object) } else { None }).collect()
}

/// Every shard's blockers, but for those under the key `except`.
fn all_blockers<'a>(namespace: &'a Marked, except: &'a str) -> impl Iterator<Item = Blocker> + 'a {
    let lists = namespace
        .annotations
        .iter()
        .filter(move |(key, _)| key.starts_with(keys::BLOCKERS) && *key != except);
    lists.flat_map(|(_, json)| serde_json::from_str::<Vec<Blocker>>(json).unwrap_or_default())
}

/// The Namespace without what these features and this shard have listed.
pub fn without_blockers(current: &Marked, marking: &Marking) -> Marks {
    let mut own = own_blockers(current, marking);
    own.retain(|blocker| !marking.has(if blocker.needed { Feature::Ordering } else { Feature::Protection }));
    with_blockers(current, &marking.own_key(keys::BLOCKERS), &own)
}

/// The Namespace with this list under `key`, and a `blocked-by` that is made from every shard's.
fn with_blockers(current: &Marked, key: &str, own: &[Blocker]) -> Marks {
    if own.is_empty() && !current.annotations.contains_key(key) {
        return Marks::default();
    }
    let all: Vec<Blocker> = all_blockers(current, key).chain(own.iter().cloned()).collect();
    let names = all.iter().map(|Blocker { release, .. }| {
        match all.iter().find(|other| other.release == *release && other.kept.is_none()) {
            Some(Blocker { needed: true, .. }) => format!("{release} (other releases need it)"),
            Some(_) => release.to_string(),
            None => format!("{release} (its kept data)"),
        }
    });
    let list = (!own.is_empty()).then(|| serde_json::json!(own).to_string());
    Marks::default().set(key, list).set(keys::BLOCKED_BY, some_of(names))
}
