//! What Flux reports of its work on a release.

use std::cmp::Ordering;

use helmrelease::keys;

use super::Release;

impl Release {
    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.status == "True")
    }

    /// Flux has not yet answered the newest request to reconcile.
    pub fn request_is_pending(&self) -> bool {
        let requested = self.annotations.get(keys::REQUESTED_AT);
        requested.is_some() && requested != self.status.last_handled_reconcile_at.as_ref()
    }

    /// Why Flux's last try at an uninstall failed.
    pub fn uninstall_error(&self) -> Option<&str> {
        let failed = self.conditions.iter().find(|condition| condition.reason == "UninstallFailed");
        failed.filter(|_| !self.reports_uninstalled()).map(|condition| condition.message.as_str())
    }

    /// Helm could not delete some object, and says no more than that.
    pub fn was_refused_a_deletion(&self) -> bool {
        self.uninstall_error().is_some_and(|error| error.contains("failed to delete release"))
    }

    pub fn is_at_work(&self) -> bool {
        self.condition("Ready").is_none_or(|ready| ready.status == "Unknown")
    }

    /// Its last upgrade failed on a refusal of the guard's.
    pub fn upgrade_was_refused(&self) -> bool {
        self.condition("Released")
            .is_some_and(|it| it.reason == "UpgradeFailed" && it.message.contains("helmrelease-guard"))
    }

    /// Flux tries again after a deletion or a change of identity, and not after a remediation.
    pub fn is_retrying_an_uninstall(&self) -> bool {
        self.uninstall_error().is_some() && (self.deleting || !self.has_baffled_flux())
    }

    /// As when its newest revision is `uninstalling`.
    pub fn has_baffled_flux(&self) -> bool {
        self.condition("Ready").is_some_and(|ready| ready.reason == "StateError")
    }

    /// The reason of the last thing that went wrong for Flux. Its message may quote values.
    pub fn flux_failure(&self) -> Option<&str> {
        let ready = self.condition("Ready");
        let failed = ready.filter(|ready| ready.status == "False" && ready.reason != "UninstallSucceeded");
        self.uninstall_error()
            .map(|_| "UninstallFailed")
            .or(failed.map(|condition| condition.reason.as_str()))
    }

    /// Flux has run out of retries, and waits for a change.
    pub fn is_stalled(&self) -> bool {
        self.condition("Stalled").is_some_and(|stalled| stalled.status == "True")
    }

    /// Flux may yet undo this failed revision, and so clean up what it made.
    pub fn may_undo_failure(&self, revision: u64) -> bool {
        self.may_undo(revision, self.spec.undoes_failures)
    }

    /// Flux may yet undo this deployed revision, for the sake of its Helm tests.
    pub fn may_undo_for_tests(&self, revision: u64) -> bool {
        let (newest, spec) = (&self.status.newest, &self.spec);
        let has_passed = newest.version == revision && newest.has_passed_tests;
        !has_passed
            && self.may_undo(
                revision,
                [0, 1].map(|action| spec.heeds_tests[action] && spec.undoes_failures[action]),
            )
    }

    fn may_undo(&self, revision: u64, [after_an_install, after_an_upgrade]: [bool; 2]) -> bool {
        let newest = &self.status.newest;
        match newest.version.cmp(&revision) {
            _ if self.suspend => false,
            // Flux has not yet said which of the two it was.
            Ordering::Less => after_an_install || after_an_upgrade,
            Ordering::Equal => {
                !self.is_stalled() && if newest.is_an_install { after_an_install } else { after_an_upgrade }
            }
            Ordering::Greater => false,
        }
    }

    /// Flux has tried its present spec, and has not failed at it for a reason of its own.
    pub fn has_acted(&self) -> bool {
        self.status.last_attempted_generation.max(self.observed_generation) == Some(self.generation)
            && !(self.suspend || self.is_at_work() || self.request_is_pending())
            && (self.is_ready() || self.upgrade_was_refused())
    }

    /// Flux has undone a failed upgrade.
    pub fn is_remediated(&self) -> bool {
        self.condition("Remediated").is_some_and(|it| it.status == "True")
    }

    fn reports_uninstalled(&self) -> bool {
        self.condition("Released").is_some_and(|released| released.reason == "UninstallSucceeded")
    }
}
