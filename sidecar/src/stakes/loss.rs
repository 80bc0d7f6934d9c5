//! Whether an uninstall destroys data.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::contents::Contents;
use super::summary::Summary;
use super::{View, World, claims, words};
use crate::object::Target;
use crate::release::{Key, Release};

/// The data that its uninstall destroys, in a few words. What is not known takes no mark away.
pub fn holds(view: &View<'_>, release: &Release) -> Option<String> {
    let summary = view.world.summary(release).filter(|_| view.settings.protects());
    let marked = || {
        release.annotation(keys::HOLDS).filter(|_| summary.is_none_or(|it| it.is_partial)).map(String::from)
    };
    summary.and_then(|summary| at_stake(view.world, summary)).or_else(marked)
}

fn at_stake(world: &World, summary: &Summary) -> Option<String> {
    let owns_claims = || {
        owned_claims(world, summary).iter().any(|key| world.claims.get(key).is_some_and(|it| !it.is_going))
    };
    (summary.holds.clone())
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
    release.choice() != Choice::Uninstall && (loses || is_unseen || release.blocked_by().is_some())
}
