//! An edit that makes Flux uninstall a live release, to install it under another identity.

use helmrelease::HelmRelease;
use helmrelease::refusal::Refusal;

use super::verdict::{Rule, Verdict, deny};
use crate::messages;
use crate::request::{Namings, User};

/// `new` is the object as it would be stored.
pub fn refusal(old: &HelmRelease, new: &HelmRelease, namings: &Namings<'_>, user: &User) -> Option<Verdict> {
    let change = namings.old.reinstall_as(&namings.new, old.suspend && !new.suspend)?;
    let message = match old.reinstall_refusal(new, &change)? {
        Refusal::Succeeded => messages::succeeded(old, "reinstalled", user),
        Refusal::Blocked => messages::blocked(old, "reinstalled", user),
        _ => messages::reinstall(old, &change, user),
    };
    Some(deny(Rule::Intent, message))
}
