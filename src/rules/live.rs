//! CREATE and UPDATE of a release that is not being deleted.

use helmrelease::intent::Choice;
use helmrelease::write::Write;
use helmrelease::{HelmRelease, keys, parse_until};

use super::verdict::{Rule, Verdict, change, deny};
use crate::messages;
use crate::request::{User, drops_flux_finalizer};
use crate::settings::Settings;

pub fn decide(
    old: Option<&HelmRelease>,
    sent: &HelmRelease,
    user: &User,
    settings: &Settings,
    now: &str,
) -> Verdict {
    let mut new = sent.clone();
    let claim = settings.claim_for(user).filter(|_| new.suspend);
    let claimed_choice = Choice::parse(claim.and_then(|claim| claim.deletion_policy).unwrap_or_default());
    let mut warning = None;

    if old.is_some_and(|old| overwrites_stamped_choice(old, &new, user, claimed_choice)) {
        new.annotations.remove(keys::DELETION_POLICY_VIA);
    }
    let old_suspension = old.filter(|old| old.suspend);
    match old_suspension {
        Some(old) if new.suspend => {
            carry(old, &mut new, settings);
            if new.annotation(keys::SUSPENDED_BY) != old.annotation(keys::SUSPENDED_BY) {
                stamp_user(&mut new, user);
            }
        }
        Some(_) => {
            Write::end_suspension(&new, &settings.owner_annotations).apply(&mut new);
            warning = new.is_marked_orphan().then(|| messages::RESUMED_ORPHAN.to_owned());
        }
        None => {}
    }
    if let Some(message) = check(old, &new) {
        return deny(Rule::Check, message);
    }

    let mut claims_now = false;
    if new.suspend && old_suspension.is_none() {
        if new.owner(&settings.owner_annotations).is_none() {
            claims_now = claim.is_some();
            if claims_now {
                new.annotate(keys::SUSPENDED_BY, &user.name);
                warning = Some(messages::claimed(user));
            } else if settings.require_owner {
                return deny(Rule::Own, messages::no_owner(&new, old.is_some(), user, settings));
            }
        }
        stamp(&mut new, user, now);
    }
    if let Some(word) = claimed_choice.word().filter(|_| takes(&new, claimed_choice, claims_now)) {
        new.annotate(keys::DELETION_POLICY, word);
        new.annotate(keys::DELETION_POLICY_VIA, &user.name);
        warning = Some(messages::claimed_with_policy(user, claimed_choice));
    }
    stamp_approval(old, &mut new, user);

    // Without Flux's finalizer, a DELETE would be over before any rule could act.
    if let Some(old) = old.filter(|old| drops_flux_finalizer(old, &new))
        && new.suspend
        && !new.is_orphan()
    {
        if !user.is_helm_controller() {
            return deny(Rule::Keep, messages::finalizer_needed(old, user));
        }
        // A rollback makes the parent's apply the owner of the finalizer, so a refusal would fail every later upgrade.
        new.finalizers.push(keys::FLUX_FINALIZER.to_owned());
    }
    change(sent, new, warning)
}

/// Whether a claim stamps its deletion policy in this write.
fn takes(release: &HelmRelease, claimed: Choice, claims_now: bool) -> bool {
    match (claimed, release.choice()) {
        (Choice::Confirm, Choice::Unset) => claims_now,
        (_, Choice::Unset) => true,
        (Choice::Orphan, Choice::Confirm) => release.choice_is_stamped(),
        _ => false,
    }
}

/// The writer puts its own `orphan` or `confirm` where a claim's choice stood, and leaves the stamp.
/// Under an `uninstall` the stamp stays, so that withdrawing it brings `confirm` back.
fn overwrites_stamped_choice(old: &HelmRelease, new: &HelmRelease, user: &User, claimed: Choice) -> bool {
    let (stamp, choice) = (new.annotation(keys::DELETION_POLICY_VIA), new.choice());
    // The second registration sees what the first one wrote.
    let is_our_own = (choice == claimed && stamp == Some(user.name.trim()))
        || (choice == Choice::Confirm && old.choice() == Choice::Uninstall);
    stamp == old.annotation(keys::DELETION_POLICY_VIA)
        && choice.guards_data()
        && choice != old.choice()
        && !is_our_own
}

/// Git appliers strip the annotations that kubectl set. Writers never choose the stamps.
fn carry(old: &HelmRelease, new: &mut HelmRelease, settings: &Settings) {
    for key in keys::suspension_keys(&settings.owner_annotations) {
        let is_stamp = key == keys::SUSPENDED_AT || key == keys::SUSPENDED_VIA;
        // No applier blanks an annotation, so that is how a deadline is cleared.
        let is_cleared = key == keys::SUSPEND_UNTIL && new.annotations.contains_key(key);
        if is_stamp || (new.annotation(key).is_none() && old.annotation(key).is_some() && !is_cleared) {
            restore(old, new, key);
        }
    }
    match (old.choice(), new.choice()) {
        (Choice::Uninstall, Choice::Unset) if old.choice_is_stamped() => {
            new.annotate(keys::DELETION_POLICY, "confirm");
            restore(old, new, keys::DELETION_POLICY_VIA);
        }
        // Reverting an approval withdraws it.
        (Choice::Uninstall | Choice::Unset, _) => {}
        (_, Choice::Unset) => {
            restore(old, new, keys::DELETION_POLICY);
            restore(old, new, keys::DELETION_POLICY_VIA);
        }
        _ => {}
    }
}

/// Writers never choose this stamp either.
fn stamp_approval(old: Option<&HelmRelease>, new: &mut HelmRelease, user: &User) {
    match (old.filter(|old| old.choice() == Choice::Uninstall), new.choice()) {
        (Some(old), Choice::Uninstall) => restore(old, new, keys::APPROVED_VIA),
        (None, Choice::Uninstall) if !user.name.is_empty() => new.annotate(keys::APPROVED_VIA, &user.name),
        _ => drop(new.annotations.remove(keys::APPROVED_VIA)),
    }
}

fn restore(old: &HelmRelease, new: &mut HelmRelease, key: &str) {
    match old.annotations.get(key) {
        Some(value) => new.annotate(key, value),
        None => drop(new.annotations.remove(key)),
    }
}

/// Only what this write sets is checked, so that a release with an old mistake stays editable.
fn check(old: Option<&HelmRelease>, new: &HelmRelease) -> Option<String> {
    let set = |key: &str| {
        new.annotation(key).filter(|value| old.and_then(|old| old.annotation(key)) != Some(value))
    };
    if set(keys::DELETION_POLICY).is_some() && new.choice() == Choice::Unreadable {
        return Some(messages::unreadable_deletion_policy(new, old.is_some()));
    }
    set(keys::SUSPEND_UNTIL)
        .filter(|until| parse_until(until).is_none())
        .map(|_| messages::unreadable_until(new, old.is_some()))
}

fn stamp(new: &mut HelmRelease, user: &User, now: &str) {
    new.annotate(keys::SUSPENDED_AT, now);
    stamp_user(new, user);
}

fn stamp_user(new: &mut HelmRelease, user: &User) {
    if user.name.is_empty() {
        new.annotations.remove(keys::SUSPENDED_VIA);
    } else {
        new.annotate(keys::SUSPENDED_VIA, &user.name);
    }
}
