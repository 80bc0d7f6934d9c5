//! DELETE. It cannot be mutated, and a wrong guess destroys volumes, so doubt is denied.

use helmrelease::HelmRelease;
use helmrelease::intent::{Doubt, Intent};
use helmrelease::refusal::Refusal;

use super::verdict::{Rule, Verdict, deny};
use crate::messages;
use crate::request::User;
use crate::settings::Settings;

pub fn decide(old: &HelmRelease, user: &User, settings: &Settings) -> Verdict {
    let is_mistaken =
        matches!(settings.intent(old), Intent::InDoubt(Doubt::OrphanNotSuspended | Doubt::UnreadablePolicy));
    let message = match old.deletion_refusal(&settings.owner_annotations, settings.require_deletion_policy) {
        None => return Verdict::Allow,
        // It cannot choose, and refusing it would leave the namespace stuck.
        Some(_) if user.is_namespace_controller() && !is_mistaken => return Verdict::Allow,
        Some(Refusal::Succeeded) => messages::succeeded(old, "deleted", user),
        Some(Refusal::InDoubt(doubt)) => messages::unclear_deletion(old, doubt, user),
        Some(Refusal::Needed) => messages::needed(old, user),
        Some(Refusal::Blocked | Refusal::Unapproved) => messages::blocked(old, "deleted", user),
    };
    deny(Rule::Intent, message)
}
