//! An edit that makes Flux uninstall a live release, to install it under another identity.

use helmrelease::intent::Choice;
use helmrelease::{HelmRelease, keys};

use super::verdict::{Rule, Verdict, deny};
use crate::messages;
use crate::request::{Namings, User};

/// Whether an uninstall of it could be refused.
pub fn is_at_stake(release: &HelmRelease) -> bool {
    is_kept(release) || release.annotation(keys::BLOCKED_BY).is_some()
}

fn is_kept(release: &HelmRelease) -> bool {
    release.is_protected() || release.is_marked_orphan()
}

/// `new` is the object as it would be stored. Dropping the protection in the same write approves nothing.
pub fn refusal(old: &HelmRelease, new: &HelmRelease, namings: &Namings<'_>, user: &User) -> Option<Verdict> {
    let change = namings.old.reinstall_as(&namings.new, old.suspend && !new.suspend)?;
    let is_approved = new.choice() == Choice::Uninstall || new.annotation(keys::REINSTALL) == Some(&change);
    // A claim that this very write makes guards a deletion, and not the edit that came with it.
    let is_guarded = is_kept(old) || (is_kept(new) && !new.choice_is_stamped());
    let message = if old.annotation(keys::BLOCKED_BY).is_some() {
        messages::blocked(old, "reinstalled", user)
    } else if is_guarded && !is_approved {
        messages::reinstall(old, &change, user)
    } else {
        return None;
    };
    Some(deny(Rule::Intent, message))
}
