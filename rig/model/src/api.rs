//! The API server: admission, then the rules of generations and finalizers.

use std::sync::LazyLock;

use helmrelease::HelmRelease;
use helmrelease_guard::release::Release;
use helmrelease_guard_policy::rules::{self, Operation, Request, User, Verdict};
use helmrelease_guard_policy::settings::Settings;

use crate::world::{Version, World};
use crate::{Protocol, Removed, Setup};

static SETTINGS: LazyLock<Settings> = LazyLock::new(Settings::default);

impl Protocol {
    fn verdict(&self, operation: Operation) -> Verdict {
        if self.setup == Setup::SidecarOnly {
            return Verdict::Allow;
        }
        let is_deleting = matches!(&operation, Operation::Update { old, .. } if old.deleting);
        match rules::decide(&Request { operation, user: User::default() }, &SETTINGS, "1970-01-01T00:00:00Z")
        {
            Verdict::Deny { rule, .. } if self.removed == Some(Removed::Denial(rule)) => Verdict::Allow,
            Verdict::Change { .. } if is_deleting && self.removed == Some(Removed::Lift) => Verdict::Allow,
            verdict => verdict,
        }
    }

    /// In an outage the guard's rules refuse, and the bookkeeping's are skipped.
    fn admit(&self, world: &World, old: &HelmRelease, new: &HelmRelease) -> Option<HelmRelease> {
        match self.verdict(Operation::Update { old: old.clone(), new: new.clone() }) {
            Verdict::Allow => Some(new.clone()),
            Verdict::Change { release, .. } if !world.webhook_is_down => Some(release),
            Verdict::Change { release, .. } if !old.deleting && release.is_orphan() == new.is_orphan() => {
                Some(new.clone())
            }
            Verdict::Change { .. } | Verdict::Deny { .. } => None,
        }
    }

    /// `None` when it is refused, or the release is gone.
    pub(crate) fn update(&self, world: &World, change: impl FnOnce(&mut Release)) -> Option<World> {
        let old = world.object.as_ref()?;
        let mut new = Release::clone(old);
        change(&mut new);
        new.base = self.admit(world, old, &new)?;
        if old.deleting && new.finalizers.iter().any(|name| !old.finalizers.contains(name)) {
            return None;
        }
        new.generation += i64::from(new.suspend != old.suspend);
        Some(self.store(world, new))
    }

    pub(crate) fn delete(&self, world: &World) -> Option<World> {
        let old = world.object.as_ref().filter(|release| !release.deleting)?;
        if self.verdict(Operation::Delete(old.base.clone())) != Verdict::Allow {
            return None;
        }
        let mut new = Release::clone(old);
        (new.deleting, new.deleted_at) = (true, Some(world.now));
        new.generation += 1;
        let mut next = self.store(world, new);
        // Only the policy can refuse a later resume.
        next.notes.must_be_kept = old.is_orphan() && self.setup != Setup::SidecarOnly;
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
                next.notes.excused |= new.is_orphan();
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
