//! DELETE. It cannot be mutated, and a wrong guess destroys volumes, so doubt is denied.

use helmrelease::HelmRelease;
use helmrelease::intent::{Doubt, Intent};

use super::verdict::{Rule, Verdict, deny};
use crate::messages;
use crate::request::User;
use crate::settings::Settings;

pub fn decide(old: &HelmRelease, user: &User, settings: &Settings) -> Verdict {
    match settings.intent(old) {
        _ if old.deleting => Verdict::Allow,
        // It cannot choose, and refusing it would leave the namespace stuck.
        Intent::InDoubt(Doubt::NoOwner | Doubt::NoPolicy | Doubt::Unconfirmed | Doubt::HoldsData)
            if user.is_namespace_controller() =>
        {
            Verdict::Allow
        }
        Intent::InDoubt(doubt) => deny(Rule::Intent, messages::unclear_deletion(old, doubt, user)),
        _ if old.blocked_by().is_some() && !user.is_namespace_controller() => {
            deny(Rule::Intent, messages::blocked(old, "deleted", user))
        }
        _ => Verdict::Allow,
    }
}
