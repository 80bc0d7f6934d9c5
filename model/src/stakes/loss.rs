//! Whether an uninstall destroys data that nobody has given up.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::{approval, custody, edges};
use crate::contents::summary::{Datum, Summary};
use crate::contents::{Item, words};
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::world::{View, World, claims};

/// The data that a release's uninstall destroys, in a few words, as `holds` has it. The release's own approval does not
/// count, so that the mark is still there when that is withdrawn. What is not known takes no mark away.
pub fn holds(view: &View<'_>, release: &Release) -> Option<String> {
    let (world, own) = (view.world, release.target());
    let is_approved =
        |object: &Target| approval::of(world, object).is_some_and(|it| !it.is_the_word_of(&own));
    // Its data goes free first, or the uninstall would be refused halfway.
    let is_marked_as_its_own = |object: &Target| {
        world.node(object).is_some_and(|node| {
            node.stamped(keys::PROTECTED).is_some() && node.owner().as_ref() == Some(&own)
        })
    };
    if is_approved(&own) && !edges::data_of(world, release).iter().any(is_marked_as_its_own) {
        return None;
    }
    let summary = world.summary(release).filter(|_| view.settings.protects());
    let marked = release.annotation(keys::HOLDS).filter(|_| summary.is_none_or(|summary| summary.is_partial));
    let is_free = |object: &Target| !world.is_guarded(object) && is_approved(object);
    summary.and_then(|summary| at_stake(world, summary, is_free)).or(marked.map(String::from))
}

/// An entry that names a release is spent for the data that came after it.
pub fn is_approved_whole(world: &World, release: &Release) -> bool {
    let is_approved = |object: &Target| approval::of(world, object).is_some();
    is_approved(&release.target())
        && edges::data_of(world, release).iter().filter(|it| world.is_guarded(it)).all(is_approved)
}

/// The release is approved as a whole, or each piece of data that its uninstall destroys is.
pub fn is_given_up(world: &World, release: &Release) -> bool {
    let is_approved = |object: &Target| approval::of(world, object).is_some();
    let has_nothing_left =
        |summary: &Summary| !summary.is_partial && at_stake(world, summary, is_approved).is_none();
    is_approved_whole(world, release)
        || (release.choice() != Choice::Confirm && world.summary(release).is_some_and(has_nothing_left))
}

fn at_stake(world: &World, summary: &Summary, is_free: impl Fn(&Target) -> bool) -> Option<String> {
    let is_lost = |object: Target| !custody::is_static(world, &object) && !is_free(&object);
    let is_at_stake = |item: &&Item| {
        let mut series = world
            .claims
            .named(&item.object.namespace, &Datum::of(item))
            .filter(|_| item.is_series)
            .peekable();
        match series.peek() {
            Some(_) => series.any(|(claim, _)| is_lost(Kind::Claim.named(claim))),
            None => is_lost(Target::of(&item.object)),
        }
    };
    let listed = match summary.data.is_empty() || summary.is_partial {
        true => summary.holds.clone(),
        false => words::counted(summary.data.iter().filter(is_at_stake)),
    };
    let owns_claims = || {
        let is_kept =
            |key: &&Key| world.claims.get(key).is_some_and(|claim| !claim.is_going && !claim.is_scratch);
        owned_claims(world, summary)
            .into_iter()
            .filter(is_kept)
            .any(|claim| is_lost(Kind::Claim.named(claim.clone())))
    };
    let locks_claims =
        || locked_claims(world, summary).into_iter().any(|claim| !is_free(&Kind::Claim.named(claim)));
    listed
        .or_else(|| owns_claims().then(|| "claims that its objects own".to_owned()))
        .or_else(|| locks_claims().then(|| "a Secret that a claim which stays may need".to_owned()))
}

/// What uninstalling a Helm release by hand would or might destroy. No command offers that unless this is empty.
pub fn of_uninstall(world: &World, summary: Option<&Summary>) -> Vec<String> {
    let Some(summary) = summary.filter(|summary| !summary.is_partial) else {
        return vec![words::UNKNOWN_DATA.to_owned()];
    };
    let owned = owned_claims(world, summary).into_iter().map(|claim| claims::reference(claim).to_string());
    let locked = locked_claims(world, summary).into_iter();
    let holders = (summary.children.iter().cloned().map(Target::release))
        .chain(summary.kustomizations.iter().cloned().map(Target::kustomization));
    (summary.destroys.iter().cloned().chain(owned))
        .chain(locked.map(|claim| format!("a Secret that the workload of the claim {claim} reads")))
        .chain(holders.map(|holder| format!("{holder}, with any data of its own")))
        .collect()
}

/// The claims that go with an object of the release, less those that its manifest accounts for.
pub fn owned_claims<'a>(world: &'a World, summary: &Summary) -> BTreeSet<&'a Key> {
    let mut owned = world.claims.owned_by(&summary.owners);
    owned.retain(|key| {
        let listed = summary.places.get(&key.namespace).into_iter().flat_map(|place| &place.destroyed);
        !listed.flat_map(|datum| world.claims.named(&key.namespace, datum)).any(|(claim, _)| claim == **key)
    });
    owned
}

/// The claims that stay, while the uninstall deletes a Secret that their workload reads.
pub fn locked_claims(world: &World, summary: &Summary) -> BTreeSet<Key> {
    let data =
        summary.places.iter().flat_map(|(name, place)| place.locked.iter().map(move |datum| (name, datum)));
    let claims = data.flat_map(|(namespace, datum)| world.claims.named(namespace, datum));
    claims.filter(|(_, claim)| !claim.is_going).map(|(key, _)| key).collect()
}
