//! DELETE. It cannot be mutated, and a wrong guess destroys volumes, so doubt is denied.

use helmrelease::HelmRelease;
use helmrelease::intent::Doubt;
use helmrelease::refusal::Refusal;

use super::verdict::{Rule, Verdict, deny};
use crate::messages;
use crate::request::User;
use crate::settings::Settings;

pub fn decide(old: &HelmRelease, user: &User, settings: &Settings) -> Verdict {
    match old.deletion_refusal(&settings.owner_annotations, settings.require_deletion_policy) {
        None => Verdict::Allow,
        Some(Refusal::InDoubt(doubt @ (Doubt::OrphanNotSuspended | Doubt::UnreadablePolicy))) => {
            deny(Rule::Intent, messages::unclear_deletion(old, doubt, user))
        }
        // It cannot choose, and refusing it would leave the namespace stuck.
        Some(_) if user.is_namespace_controller() => Verdict::Allow,
        Some(Refusal::InDoubt(doubt)) => deny(Rule::Intent, messages::unclear_deletion(old, doubt, user)),
        Some(Refusal::Needed) => deny(Rule::Intent, messages::needed(old, user)),
        Some(_) => deny(Rule::Intent, messages::blocked(old, "deleted", user)),
    }
}
