//! What stands in the way of uninstalling a live release. The policy enforces this, and `preview` foretells it.

use crate::intent::{Choice, Doubt, Intent, RequireDeletionPolicy};
use crate::keys;
use crate::release::HelmRelease;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Another HelmRelease has taken over its Helm release, which Flux would uninstall by name.
    Succeeded,
    InDoubt(Doubt),
    /// Its uninstall would be refused halfway, at a child release or a Namespace.
    Blocked,
    /// A reinstall that nobody has approved.
    Unapproved,
    /// Releases that depend on it are still installed.
    Needed,
}

/// In each refusal that ends when a mark comes off. The sidecar looks for it in Flux's conditions.
pub const NOT_YET: &str = "cannot be deleted yet";

/// How the policy begins its answer to a probe. Its `revision` setting follows.
pub const PROBE_ANSWER: &str =
    "helmrelease-guard refuses each dry run that has its probe annotation. Revision: ";

impl HelmRelease {
    pub fn deletion_refusal(
        &self,
        owner_annotations: &[String],
        required: RequireDeletionPolicy,
    ) -> Option<Refusal> {
        match self.intent(owner_annotations, required) {
            _ if self.deleting => None,
            _ if self.successor().is_some() && !self.is_orphan() => Some(Refusal::Succeeded),
            Intent::InDoubt(doubt) => Some(Refusal::InDoubt(doubt)),
            _ => self.blocked_by().map(|_| Refusal::Blocked).or(self.needed_by().map(|_| Refusal::Needed)),
        }
    }

    /// The HelmRelease that has taken over its Helm release. It counts only beside `blocked-by`.
    pub fn successor(&self) -> Option<&str> {
        self.annotation(keys::BLOCKED_BY).and(self.annotation(keys::SUCCESSOR))
    }

    /// The dependents that its deletion waits for.
    pub fn needed_by(&self) -> Option<&str> {
        self.annotation(keys::NEEDED_BY).filter(|_| self.waits_for_dependents())
    }

    /// An orphan stays installed, so its dependents lose nothing.
    pub fn waits_for_dependents(&self) -> bool {
        let ignores =
            self.annotation(keys::IGNORE_DEPENDENTS).is_some_and(|it| it.eq_ignore_ascii_case("true"));
        !ignores && !self.is_orphan()
    }

    /// For an edit that makes it `new`, as that would be stored, and causes the reinstall `change`.
    /// Dropping the protection in the same write approves nothing.
    pub fn reinstall_refusal(&self, new: &Self, change: &str) -> Option<Refusal> {
        let is_approved =
            new.choice() == Choice::Uninstall || new.annotation(keys::REINSTALL) == Some(change);
        // A claim that this very write makes guards a deletion, and not the edit that came with it.
        let is_guarded = self.is_kept() || (new.is_kept() && !new.choice_is_stamped());
        match self.annotation(keys::BLOCKED_BY) {
            Some(_) if self.successor().is_some() => Some(Refusal::Succeeded),
            Some(_) => Some(Refusal::Blocked),
            None => (is_guarded && !is_approved).then_some(Refusal::Unapproved),
        }
    }

    /// Whether a reinstall of it could be refused.
    pub fn is_at_stake(&self) -> bool {
        self.is_kept() || self.annotation(keys::BLOCKED_BY).is_some()
    }

    fn is_kept(&self) -> bool {
        self.is_protected() || self.is_marked_orphan()
    }
}
