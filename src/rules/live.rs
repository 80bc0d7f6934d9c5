//! CREATE and UPDATE of a release that is not being deleted.

use helmrelease::{DeletionPolicy, HelmRelease, keys, parse_until};

use super::{Rule, User, Verdict, deny, drops_flux_finalizer};
use crate::messages;
use crate::settings::Settings;

pub fn decide(
    old: Option<&HelmRelease>,
    sent: &HelmRelease,
    user: &User,
    settings: &Settings,
    now: &str,
) -> Verdict {
    let mut new = sent.clone();
    let old_suspension = old.filter(|old| old.suspend);
    match old_suspension {
        Some(old) if new.suspend => carry(old, &mut new, settings),
        Some(_) => clear(&mut new, settings),
        None => {}
    }
    if let Some(message) = check(old, &new) {
        return deny(Rule::Check, message);
    }

    let claim = settings.claim_for(user).filter(|_| new.suspend);
    let mut warning = None;
    if new.suspend && old_suspension.is_none() {
        if new.owner(&settings.owner_annotations).is_none() {
            if claim.is_some() {
                new.annotate(keys::SUSPENDED_BY, &user.name);
                warning = Some(messages::claimed(user));
            } else if settings.require_owner {
                return deny(Rule::Own, messages::no_owner(&new, old.is_some(), user));
            }
        }
        stamp(&mut new, user, now);
    }
    if let Some(policy) = claim.and_then(|claim| claim.deletion_policy)
        && new.deletion_policy() == DeletionPolicy::Unset
    {
        new.annotate(keys::DELETION_POLICY, policy);
        warning = Some(messages::claimed_with_policy(user, policy));
    }

    // Without Flux's finalizer, a DELETE would be over before any rule could act.
    if let Some(old) = old.filter(|old| drops_flux_finalizer(old, &new))
        && new.suspend
        && !new.is_orphan()
    {
        return deny(Rule::Keep, messages::finalizer_needed(old, user));
    }
    match new == *sent {
        true => Verdict::Allow,
        false => Verdict::Change { release: new, warning },
    }
}

/// Git appliers strip the annotations that kubectl set. Writers never choose the stamps.
fn carry(old: &HelmRelease, new: &mut HelmRelease, settings: &Settings) {
    for key in keys::record_keys(&settings.owner_annotations) {
        let is_stamp = key == keys::SUSPENDED_AT || key == keys::SUSPENDED_VIA;
        let is_lost = new.annotation(key).is_none() && old.annotation(key).is_some();
        if is_stamp || is_lost {
            match old.annotations.get(key) {
                Some(value) => new.annotate(key, value),
                None => drop(new.annotations.remove(key)),
            }
        }
    }
}

/// An old owner must not authorise the next suspension.
fn clear(new: &mut HelmRelease, settings: &Settings) {
    for key in keys::record_keys(&settings.owner_annotations) {
        new.annotations.remove(key);
    }
}

/// Only what this write sets is checked, so that a release with an old mistake stays editable.
fn check(old: Option<&HelmRelease>, new: &HelmRelease) -> Option<String> {
    let set = |key: &str| {
        new.annotation(key).filter(|value| old.and_then(|old| old.annotation(key)) != Some(value))
    };
    if set(keys::DELETION_POLICY).is_some() && new.deletion_policy() == DeletionPolicy::Unreadable {
        return Some(messages::unreadable_deletion_policy(new, old.is_some()));
    }
    set(keys::SUSPEND_UNTIL)
        .filter(|until| parse_until(until).is_none())
        .map(|_| messages::unreadable_until(new, old.is_some()))
}

fn stamp(new: &mut HelmRelease, user: &User, now: &str) {
    new.annotate(keys::SUSPENDED_AT, now);
    if user.name.is_empty() {
        new.annotations.remove(keys::SUSPENDED_VIA);
    } else {
        new.annotate(keys::SUSPENDED_VIA, &user.name);
    }
}
