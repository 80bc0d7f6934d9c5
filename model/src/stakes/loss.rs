//! Whether an uninstall destroys data.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::contents::{Contents, Item};
use super::summary::{Datum, Summary};
use super::{View, World, approvals, claims, custody, graph, words};
use crate::object::{Kind, Node, Target};
use crate::release::{Key, Release};

/// The data that its uninstall destroys, in a few words. What is not known takes no mark away.
pub fn holds(view: &View<'_>, release: &Release) -> Option<String> {
    holds_unless(view, release, Node::of_release(release).is_freed())
}

/// The same, for a release that an approval from above `is_covering`, or is not.
pub fn holds_unless(view: &View<'_>, release: &Release, is_covering: bool) -> Option<String> {
    let (world, own) = (view.world, Some(Target::release(release.key())));
    // Its data goes free first, or the uninstall would be refused halfway.
    let is_still_marked = |it: &Target| {
        world.node(it).is_some_and(|it| it.stamped(keys::PROTECTED).is_some() && it.owner() == own)
    };
    if is_covering && !graph::data_of(world, release).iter().any(is_still_marked) {
        return None;
    }
    let summary = world.summary(release).filter(|_| view.settings.protects());
    let marked = || {
        release.annotation(keys::HOLDS).filter(|_| summary.is_none_or(|it| it.is_partial)).map(String::from)
    };
    summary.and_then(|summary| at_stake(world, release, summary)).or_else(marked)
}

fn at_stake(world: &World, release: &Release, summary: &Summary) -> Option<String> {
    // The release's own approval frees its data too, and must leave `holds` on for when it is withdrawn. A command
    // sees no approvals from above, and goes by the sidecar's finding.
    let was_found_free = release.annotation(keys::HOLDS).is_none() && !release.gives_up_its_data();
    let is_approved = |target: &Target| {
        world.node(target).is_some_and(|it| {
            it.is_freed()
                && (was_found_free || it.choice() == Choice::Uninstall || approvals::covers(world, target))
        })
    };
    let is_lost = |target: Target| !custody::is_static(world, &target) && !is_approved(&target);
    let is_at_stake = |item: &&Item| {
        let (namespace, datum) = (&item.object.namespace, Datum::of(item));
        let mut series = world.claims.named(namespace, &datum).filter(|_| item.is_series).peekable();
        match series.peek() {
            Some(_) => series.any(|(name, _)| is_lost(Kind::Claim.named(Key::new(namespace, name)))),
            None => is_lost(Target::of(&item.object)),
        }
    };
    let owns_claims = || {
        let mut owned = owned_claims(world, summary);
        owned.retain(|key| world.claims.get(key).is_some_and(|it| !it.is_going && !it.is_scratch));
        if owned.is_empty() {
            return false;
        }
        let approved = graph::data_of(world, release).into_iter().filter(is_approved);
        let given_up: BTreeSet<&Key> = approved.flat_map(|it| world.claims.going_with(&it)).collect();
        owned.difference(&given_up).any(|key| is_lost(Kind::Claim.named((*key).clone())))
    };
    let listed = match summary.data.is_empty() || summary.is_partial {
        true => summary.holds.clone(),
        false => words::counted(summary.data.iter().filter(is_at_stake)),
    };
    listed
        .or_else(|| owns_claims().then(|| words::OWNED_CLAIMS.to_owned()))
        .or_else(|| (!locked_claims(world, summary).is_empty()).then(|| words::A_PASSWORD.to_owned()))
}

/// What uninstalling a Helm release by hand would or might destroy. No command offers that unless this is empty.
pub fn of_uninstall(world: &World, summary: Option<&Summary>) -> Vec<String> {
    let Some(summary) = summary.filter(|it| !it.is_partial) else {
        return vec![words::UNKNOWN_DATA.to_owned()];
    };
    let owned = owned_claims(world, summary).into_iter().map(|key| claims::reference(key).to_string());
    let locked = locked_claims(world, summary).into_iter().map(|key| words::password_of(&key));
    let holders = (summary.children.iter().cloned().map(Target::release))
        .chain(summary.kustomizations.iter().cloned().map(Target::kustomization));
    summary
        .destroys
        .iter()
        .cloned()
        .chain(owned)
        .chain(locked)
        .chain(holders.map(|it| words::with_its_data(&it)))
        .collect()
}

/// Those that go with an object of the release, less those that its manifest accounts for.
pub fn owned_claims<'a>(world: &'a World, summary: &Summary) -> BTreeSet<&'a Key> {
    let mut owned = world.claims.owned_by(&summary.owners);
    owned.retain(|key| {
        let listed = summary.places.get(&key.namespace).into_iter().flat_map(|place| &place.destroyed);
        !listed.flat_map(|datum| world.claims.named(&key.namespace, datum)).any(|(name, _)| *name == key.name)
    });
    owned
}

/// Those of [`Contents::locked`] that exist.
fn locked_claims(world: &World, summary: &Summary) -> BTreeSet<Key> {
    let data =
        summary.places.iter().flat_map(|(name, place)| place.locked.iter().map(move |datum| (name, datum)));
    data.flat_map(|(namespace, datum)| {
        let staying = world.claims.named(namespace, datum).filter(|(_, claim)| !claim.is_going);
        staying.map(|(name, _)| Key::new(namespace, name))
    })
    .collect()
}

/// Whether the guard must leave a release that plain Flux would leave: uninstalling it would destroy data that nobody has
/// given up. A namespace that is `going` gives up what is in it, and no more.
pub fn is_unapproved(release: &Release, contents: &Contents, going: Option<&str>) -> bool {
    let is_outside =
        |namespace: &str, name: &str| Some(if namespace.is_empty() { name } else { namespace }) != going;
    // The mark also knows of claims that any of its objects may own or unlock.
    let is_marked = release.annotation(keys::HOLDS).is_some();
    let mut deleted = contents.items.iter().filter(|item| item.spared.is_none());
    let loses = deleted.any(|item| match (item.object.is_namespace(), item.object.namespace.is_empty()) {
        (true, _) => is_outside("", &item.object.name),
        (false, true) => item.is_data,
        (false, false) => (item.is_data || is_marked) && is_outside(&item.object.namespace, ""),
    });
    let is_unseen = contents.unknown.is_some() || (is_marked && going.is_none());
    let is_covered = Node::of_release(release).is_freed() && !is_marked;
    release.choice() != Choice::Uninstall
        && ((!is_covered && (loses || is_unseen)) || release.blocked_by().is_some())
}
