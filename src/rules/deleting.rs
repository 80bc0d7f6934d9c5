//! UPDATE of a release that is being deleted. The first match wins.
//!
//! The first UPDATE after a DELETE is Flux removing the last finalizer, so unsuspending alone
//! saves nothing. And a reconcile that read the suspended state can land its patch after someone
//! else has resumed, so restoring the finalizer once is not enough either.

use helmrelease::{DeletionPolicy, HelmRelease, keys};

use super::{Rule, User, Verdict, deny, drops_flux_finalizer};
use crate::messages;

pub fn decide(old: &HelmRelease, new: &HelmRelease, user: &User) -> Verdict {
    if new.is_orphan() {
        return Verdict::Allow;
    }
    let policy = new.deletion_policy();
    if policy == DeletionPolicy::Unreadable && old.deletion_policy() != policy {
        return deny(Rule::Check, messages::unreadable_break_glass(old, user));
    }
    // A repair tool's resume, or a stale manifest, must not uninstall what was to be kept.
    if old.is_orphan() && policy != DeletionPolicy::Uninstall {
        return deny(Rule::Stay, messages::orphan_stays(old));
    }
    if new.is_marked_orphan() && !old.is_marked_orphan() {
        return deny(Rule::Half, messages::half_orphan(old, user));
    }
    if old.suspend || new.suspend {
        return lift(old, new);
    }
    let lets_go = drops_flux_finalizer(old, new) || !new.is_uninstall_pending();
    // A denial, because a mutation that woke Flux again would loop with no backoff.
    if old.is_uninstall_pending() && lets_go && !old.flux_is_done() {
        return deny(Rule::Hold, messages::held(old, user));
    }
    Verdict::Allow
}

fn lift(old: &HelmRelease, new: &HelmRelease) -> Verdict {
    let mut release = new.clone();
    release.suspend = false;
    release.annotate(keys::UNINSTALL_PENDING, "true");
    if drops_flux_finalizer(old, new) {
        release.finalizers.push(keys::FLUX_FINALIZER.to_owned());
    }
    match release == *new {
        true => Verdict::Allow,
        false => Verdict::Change { release, warning: Some(messages::LIFTED.to_owned()) },
    }
}
