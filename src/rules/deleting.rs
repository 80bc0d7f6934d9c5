//! UPDATE of a release that is being deleted. The first match wins.
//!
//! The first UPDATE after a DELETE is Flux removing the last finalizer, so unsuspending alone
//! saves nothing. And a reconcile that read the suspended state can land its patch after someone
//! else has resumed, so restoring the finalizer once is not enough either.

use helmrelease::identity::Naming;
use helmrelease::intent::{Choice, Doubt, Intent, RequireDeletionPolicy};
use helmrelease::{HelmRelease, keys};

use super::verdict::{Rule, Verdict, change, deny};
use crate::messages;
use crate::request::{User, drops_flux_finalizer};
use crate::settings::Settings;

pub fn decide(
    old: &HelmRelease,
    new: &HelmRelease,
    naming: &Naming<'_>,
    user: &User,
    settings: &Settings,
) -> Verdict {
    if new.is_orphan() {
        return Verdict::Allow;
    }
    let (before, choice) = (old.choice(), new.choice());
    if choice == Choice::Unreadable && before != choice {
        return deny(Rule::Check, messages::unreadable_break_glass(old, user));
    }
    if choice == Choice::Orphan && before != choice {
        return deny(Rule::Half, messages::half_orphan(old, user));
    }
    // A repair tool's resume, or a stale manifest, must not uninstall what was to be kept.
    let keeps_waiting = new.suspend && choice == before;
    if old.suspend && before.guards_data() && choice != Choice::Uninstall && !keeps_waiting {
        return deny(Rule::Stay, messages::stays(old, user));
    }
    let is_unconfirmed = old.is_protected() && !old.is_uninstall_pending();
    if old.suspend && !new.suspend && is_unconfirmed && choice != Choice::Uninstall {
        return deny(Rule::Stay, messages::stays(old, user));
    }
    // Only the sidecar can see whether another HelmRelease needs this Helm release, and what data it holds.
    let is_undecided = settings.await_sidecar && !old.is_uninstall_pending() && choice != Choice::Uninstall;
    if (old.is_fenced() || is_undecided) && old.suspend && new.suspend {
        return match drops_flux_finalizer(old, new) {
            true => deny(Rule::Hold, messages::awaits_sidecar(old, user)),
            false => Verdict::Allow,
        };
    }
    if new.suspend && !old.is_uninstall_pending() && is_in_doubt(old, new, naming, settings) {
        return Verdict::Allow;
    }
    if old.suspend || new.suspend {
        return lift(old, new);
    }
    let lets_go = drops_flux_finalizer(old, new) || !new.is_uninstall_pending();
    // A denial, because a mutation that woke Flux again would loop with no backoff.
    if old.is_uninstall_pending() && lets_go && !old.flux_is_done() {
        return deny(Rule::Hold, messages::awaits_uninstall(old, user));
    }
    Verdict::Allow
}

/// Deleting a namespace or Flux's CRD gets past the rule for DELETE, so a doubt can come this far.
fn is_in_doubt(old: &HelmRelease, new: &HelmRelease, naming: &Naming<'_>, settings: &Settings) -> bool {
    let was_in_doubt = match settings.intent(old) {
        // Its objects go with its namespace anyway, and only cluster-scoped ones could be kept.
        Intent::InDoubt(Doubt::NoOwner | Doubt::ForeignOwner) => {
            settings.require_deletion_policy == RequireDeletionPolicy::Always || naming.installs_elsewhere()
        }
        Intent::InDoubt(Doubt::OrphanNotSuspended) => false,
        intent => intent != Intent::Uninstall,
    };
    match new.choice() {
        _ if old.successor().is_some() => true,
        Choice::Uninstall => false,
        Choice::Unset => was_in_doubt,
        _ => true,
    }
}

fn lift(old: &HelmRelease, new: &HelmRelease) -> Verdict {
    let mut release = new.clone();
    release.suspend = false;
    release.annotate(keys::UNINSTALL_PENDING, "true");
    if drops_flux_finalizer(old, new) {
        release.finalizers.push(keys::FLUX_FINALIZER.to_owned());
    }
    change(new, release, Some(messages::LIFTED.to_owned()))
}
