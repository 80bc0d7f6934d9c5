//! The API server: admission, then the rules of generations and finalizers.

use std::sync::LazyLock;

use guard_model::release::Release;
use helmrelease::identity::{Names, Naming};
use helmrelease::intent::Choice;
use helmrelease::{HelmRelease, keys};
use helmrelease_guard_policy::rules::{self, Namings, Operation, Request, User, Verdict};
use helmrelease_guard_policy::settings::{AutoClaim, Settings};

use crate::world::{Version, World};
use crate::{Protocol, Removed, Setup};

/// The only user who has a claim.
pub const GIT: &str = "git";

/// By whether the policy awaits the sidecar, then by whether the claim stamps `confirm`.
static SETTINGS: LazyLock<[[Settings; 2]; 2]> = LazyLock::new(|| {
    [false, true].map(|await_sidecar| {
        [None, Some("confirm")].map(|deletion_policy| Settings {
            auto_claim: vec![AutoClaim { users: vec![GIT.to_owned()], groups: Vec::new(), deletion_policy }],
            await_sidecar,
            ..Settings::default()
        })
    })
});

impl Protocol {
    fn settings(&self) -> &'static Settings {
        let awaits = self.setup.protects() && self.removed != Some(Removed::AwaitSidecar);
        &SETTINGS[usize::from(awaits)][usize::from(self.removed != Some(Removed::Confirm))]
    }

    /// Uninstalling it would destroy data that no mark shows, and nobody has approved that.
    pub(crate) fn risks_unmarked_data(&self, world: &World, release: &HelmRelease) -> bool {
        self.setup == Setup::BothUnmarked && world.has_helm_record && release.choice() != Choice::Uninstall
    }

    fn verdict(&self, operation: Operation, user: &str) -> Verdict {
        if self.setup == Setup::SidecarOnly {
            return Verdict::Allow;
        }
        let is_deleting = matches!(&operation, Operation::Update { old, .. } if old.deleting);
        let user = User { name: user.to_owned(), ..User::default() };
        let request = Request { operation: self.blind(operation), user };
        match rules::decide(&request, &Namings::default(), self.settings(), "1970-01-01T00:00:00Z") {
            Verdict::Deny { rule, .. } if self.removed == Some(Removed::Denial(rule)) => Verdict::Allow,
            Verdict::Change { .. } if is_deleting && self.removed == Some(Removed::Lift) => Verdict::Allow,
            verdict => verdict,
        }
    }

    /// Takes a rule out by hiding what it reads.
    fn blind(&self, mut operation: Operation) -> Operation {
        if let Operation::Delete(old) = &mut operation
            && self.removed == Some(Removed::Holds)
        {
            old.annotations.remove(keys::HOLDS);
        }
        if let Operation::Update { old, new } = &mut operation {
            match self.removed {
                Some(Removed::LookFirst) => old.finalizers.retain(|name| name != keys::FENCE),
                Some(Removed::DoubtInTheLift) if old.deleting && old.choice() == Choice::Confirm => {
                    old.annotations.remove(keys::DELETION_POLICY);
                    new.annotations.remove(keys::DELETION_POLICY);
                }
                Some(Removed::ResumeKeepsTheMark) if !old.deleting && !new.suspend => {
                    new.annotations.remove(keys::DELETION_POLICY);
                }
                _ => {}
            }
        }
        operation
    }

    /// In an outage the guard's rules refuse, and the bookkeeping's are skipped.
    fn admit(&self, world: &World, old: &HelmRelease, new: &HelmRelease, user: &str) -> Option<HelmRelease> {
        let overwrites_a_stamp = old.choice_is_stamped()
            && new.choice_is_stamped()
            && new.choice().guards_data()
            && new.choice() != old.choice()
            && self.removed != Some(Removed::StampFailsClosed);
        let is_bookkeeping = |changed: &HelmRelease| {
            !old.deleting
                && user != GIT
                && !overwrites_a_stamp
                && (!new.suspend || changed.choice() == new.choice())
        };
        match self.verdict(Operation::Update { old: old.clone(), new: new.clone() }, user) {
            Verdict::Allow => Some(new.clone()),
            Verdict::Change { release, .. } if !world.webhook_is_down => Some(release),
            Verdict::Change { release, .. } if is_bookkeeping(&release) => Some(new.clone()),
            Verdict::Change { .. } | Verdict::Deny { .. } => None,
        }
    }

    /// `None` when it is refused, or the release is gone.
    pub(crate) fn update(&self, world: &World, change: impl FnOnce(&mut Release)) -> Option<World> {
        self.update_as("", world, change)
    }

    pub(crate) fn update_as(
        &self,
        user: &str,
        world: &World,
        change: impl FnOnce(&mut Release),
    ) -> Option<World> {
        let old = world.object.as_ref()?;
        let mut new = Release::clone(old);
        change(&mut new);
        let asks_to_resume = !new.suspend;
        new.base = self.admit(world, old, &new, user)?;
        if old.deleting && new.finalizers.iter().any(|name| !old.finalizers.contains(name)) {
            return None;
        }
        new.generation += i64::from(new.suspend != old.suspend);
        let is_lifted = old.deleting && old.suspend && !new.suspend && self.setup != Setup::SidecarOnly;
        let is_unconfirmed = world.notes.unconfirmed && new.choice() != Choice::Uninstall;
        // Otherwise the policy acts alone, and cannot see other releases. Nor does it stop a deliberate resume.
        let is_awaited = self.setup.protects() && new.choice() != Choice::Uninstall;
        let could_have_seen = (old.is_fenced() || is_awaited) && !asks_to_resume;
        let is_harmful = world.is_someone_elses() || self.risks_unmarked_data(world, &new);
        let mut next = self.store(world, new);
        next.notes.unjustified |=
            world.installed && is_lifted && (is_unconfirmed || (could_have_seen && is_harmful));
        Some(next)
    }

    /// Edits the release name of a live release that is not suspended, which Flux then uninstalls.
    pub(crate) fn rename(&self, world: &World) -> Option<World> {
        let old = world.object.as_ref().filter(|old| !old.deleting && !old.suspend && old.has_history())?;
        let naming = |name: &'static str| Naming {
            namespace: "apps",
            name: "db",
            spec: Names { release: name, ..Names::default() },
            installed: Names { release: "db", target_namespace: "apps", storage_namespace: "apps" },
            ..Naming::default()
        };
        let mut namings = Namings::default();
        if self.removed != Some(Removed::Reinstall) {
            (namings.old, namings.new) = (naming(""), naming("other"));
        }
        let operation = Operation::Update { old: old.base.clone(), new: old.base.clone() };
        let verdict =
            rules::decide(&Request { operation, user: User::default() }, &namings, self.settings(), "");
        (verdict == Verdict::Allow)
            .then(|| world.with(|next| (next.installed, next.has_helm_record) = (false, false)))
    }

    pub(crate) fn delete(&self, world: &World, is_checked: bool) -> Option<World> {
        let old = world.object.as_ref().filter(|release| !release.deleting)?;
        // Where admission would pass it anyway, going round admission is no different.
        if (self.verdict(Operation::Delete(old.base.clone()), "") == Verdict::Allow) != is_checked {
            return None;
        }
        let mut new = Release::clone(old);
        (new.deleting, new.deleted_at) = (true, Some(world.now));
        new.generation += 1;
        let mut next = self.store(world, new);
        // Only the policy can refuse a later resume. What a rename has already uninstalled was judged then.
        let can_be_kept = world.installed && self.setup != Setup::SidecarOnly;
        next.notes.must_be_kept = can_be_kept && old.is_orphan();
        next.notes.unjustified |= can_be_kept && is_checked && world.notes.promised && !old.suspend;
        // Flux uninstalls what is not suspended. Refusing to delete the Namespace or the CRD is not in the model.
        next.notes.protected &= is_checked || old.suspend;
        next.notes.excused |= !old.is_fenced() && self.needs_fence(old);
        Some(next)
    }

    /// Only the fence helps without the policy, or once Flux has forgotten the release.
    pub(crate) fn needs_fence(&self, release: &Release) -> bool {
        self.setup == Setup::SidecarOnly || !release.has_history()
    }

    fn store(&self, world: &World, new: Release) -> World {
        world.with(|next| {
            if new.deleting && new.finalizers.is_empty() {
                // The sidecar keeps a release by marking it, so the mark of this very write excuses nothing.
                let was_marked =
                    world.object.as_ref().is_some_and(|old| old.choice().guards_data() || old.is_protected());
                next.notes.excused |= was_marked || world.notes.unconfirmed || world.is_someone_elses();
                // A watch reports the last version that was stored, not the write that ended it.
                next.sidecar.departed = next.object.take().filter(|_| self.setup != Setup::PolicyOnly);
            } else {
                next.object = Some(Version::new(new));
            }
        })
    }
}

/// The status subresource has no admission and no generation.
pub fn update_status(world: &World, change: impl FnOnce(&mut Release)) -> Option<World> {
    let mut new = Release::clone(world.object.as_ref()?);
    change(&mut new);
    Some(world.with(|next| next.object = Some(Version::new(new))))
}
