//! Brings one object's marks up to date.

use std::time::Duration;

use helmrelease::keys;
use helmrelease::text::clipped;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::Marker;
use guard_client::{ApiResult, Path};
use guard_model::clock::{after, between};
use guard_model::marks::approval::Approval;
use guard_model::marks::shared::LONGEST_LAG;
use guard_model::marks::{self, Marks, data, held, protection};
use guard_model::object::{Kind, Marked, Target};
use guard_model::settings::Feature;
use guard_model::stakes::may_destroy::Unbound;
use guard_model::stakes::words::MOST_NAMED;
use guard_model::stakes::{approvals, left_behind};

/// How often it looks whether a workload has begun or ceased to use a claim that was dropped.
const LOOK_FOR_WORKLOADS: Duration = Duration::from_secs(300);

/// What an object has and should have, and when that may change by time alone.
pub type Wanted = Option<(Marked, Marks, Option<Timestamp>)>;

impl Marker<'_> {
    /// Says when to look again, if ever.
    pub(super) async fn mark(&self, target: &Target) -> ApiResult<Option<Duration>> {
        let is_left_behind = self.settings.protects() && self.is_left_behind(target).await?;
        match is_left_behind {
            true => self.known.borrow_mut().left_behind.insert(target.clone()),
            false => self.known.borrow_mut().left_behind.remove(target),
        };
        let left = match target.kind {
            Kind::Namespace => self.engine.cache.borrow().world.left.get(&target.key.name).cloned(),
            _ => None,
        };
        let mut wanted = match target.kind {
            Kind::Release => self.for_release(target),
            _ if !marks::writes_to(self.settings, &target.kind) => None,
            Kind::Kustomization => self.for_kustomization(target),
            Kind::Namespace => self.for_namespace(target),
            Kind::Credential(kind) => self.for_credential(kind, target).await?,
            _ => {
                self.engine.cache.borrow().world.marked(target).map(|it| (it.clone(), Marks::default(), None))
            }
        };
        let unbound = self.guard_data(target, &mut wanted, is_left_behind);
        let is_written = match &wanted {
            Some((current, wanted, _)) => self.write(target, current, wanted).await?,
            None => false,
        };
        for (entry, cause) in unbound.iter().take(MOST_NAMED) {
            let note = format!("The may-destroy entry {} {cause}", clipped(entry, 400));
            self.tell(target, EventType::Warning, "ApprovalIgnored", &note).await;
        }
        match wanted.as_ref().map(|(current, ..)| current).filter(|_| is_left_behind) {
            Some(current) if !is_written => self.finish_deletion(target, current).await?,
            Some(current) if !current.node().is_left_behind() => self.tell_of_left_behind(target).await,
            _ => {}
        }
        // Once the watch shows that the Namespace lists what was left there, that list is the one memory of it.
        if let Some(left) = left.filter(|_| !is_written) {
            let all = &mut self.engine.cache.borrow_mut().world.left;
            all.retain(|name, now| *name != target.key.name || *now != left);
        }
        self.restore(target).await?;
        Ok(wanted.and_then(|(.., until)| until).map(|until| between(Timestamp::now(), until)))
    }

    /// Adds the marks of the data guard. Returns the entries of its `may-destroy` that have just failed to bind.
    fn guard_data(
        &self,
        target: &Target,
        wanted: &mut Wanted,
        is_left_behind: bool,
    ) -> Vec<(String, Unbound)> {
        let world = &self.engine.cache.borrow().world;
        let view = self.view(world);
        let is_ours = view.looks_after(target) == Some(true);
        let Some((current, marks, until)) =
            wanted.as_mut().filter(|_| self.settings.protects() && world.node(target).is_some())
        else {
            return Vec::new();
        };
        if approvals::awaits_binding(&view, target) {
            marks.annotations.clear();
        } else if !world.node(target).is_some_and(|it| it.is_deleting)
            && (is_ours || !target.kind.is_a_holder() || current.node().owner().is_some())
        {
            *marks = data::on_object(&view, target, std::mem::take(marks), is_left_behind);
        }
        // One that is mounted and guarded waits for nothing, and must cost no request.
        if target.kind == Kind::Claim
            && (is_left_behind || (current.node().is_freed() && left_behind::is_dropped(world, target)))
        {
            *until = Some(after(view.now, LOOK_FOR_WORKLOADS));
        }
        if !target.kind.is_a_holder() || !is_ours {
            return Vec::new();
        }
        let (bindings, unbound) = data::bindings(world, target);
        marks.annotations.insert(keys::MAY_DESTROY_UIDS.to_owned(), bindings);
        unbound
    }

    /// `None` when its kind has gone.
    pub(super) fn path(&self, target: &Target) -> Option<Path> {
        match target.kind {
            Kind::Other(_) => self
                .kinds
                .borrow()
                .served(&target.kind)
                .map(|it| it.path(&target.key.namespace).join(&target.key.name)),
            _ => Some(guard_client::marks::path(target)),
        }
    }

    /// False when it had these marks already.
    async fn write(&self, target: &Target, current: &Marked, wanted: &Marks) -> ApiResult<bool> {
        let Some((changes, path)) = wanted.changes(current).and_then(|it| Some((it, self.path(target)?)))
        else {
            return Ok(false);
        };
        let (object, marks) = (target.to_string(), changes.to_string());
        if self.engine.dry_run {
            tracing::info!(object, marks, "dry run: would mark");
        } else if self.engine.cluster.mark(&path, current, wanted).await? {
            tracing::info!(object, marks, "marked");
            if let Some((applier, deleted_at)) = current.applier.as_deref().zip(current.deleted_at)
                && wanted.in_use == Some(false)
            {
                self.freed.borrow_mut().insert(target.clone(), (applier.clone(), deleted_at));
            }
        }
        Ok(!self.engine.dry_run)
    }

    /// Until when a shared mark stays for another shard's sake, though no release is known to need it.
    pub(super) fn left_alone_until(
        &self,
        target: &Target,
        current: &Marked,
        is_needed: bool,
    ) -> Option<Timestamp> {
        let causes = &mut self.known.borrow_mut().causes;
        match (is_needed, current.has_shared_mark()) {
            _ if self.settings.shard.selects_all() => {}
            (true, _) => causes.note(target),
            (false, false) => {}
            (false, true) => {
                let is_revoked = current.is_in_use() && current.deleted_at.is_some();
                let limit = if is_revoked { self.settings.credential_timeout } else { Duration::MAX };
                return causes.stays_until(target, LONGEST_LAG.min(limit), Timestamp::now());
            }
        }
        None
    }

    fn for_release(&self, target: &Target) -> Wanted {
        let world = &self.engine.cache.borrow().world;
        let (release, view) =
            (world.release(target).filter(|it| self.settings.is_ours(it))?, self.view(world));
        // A deletion that is stuck can still be approved.
        if release.deleting {
            return Some((Marked::of_release(release), Marks::default(), None));
        }
        let (mut wanted, mut until) = protection::on_release(release, &view);
        match Approval::on(release) {
            Some(approval) if approval.stands(release, &view) => {
                until = until.into_iter().chain((view.now < approval.until).then_some(approval.until)).min()
            }
            Some(approval) => wanted.annotations.extend(approval.withdraw(release).annotations),
            None => {}
        }
        Some((Marked::of_release(release), wanted, until))
    }

    fn for_kustomization(&self, target: &Target) -> Wanted {
        let world = &self.engine.cache.borrow().world;
        let it =
            world.kustomizations.get(&target.key).filter(|it| self.settings.shard.matches(&it.labels))?;
        let mut marks = if it.is_deleting() {
            Marks::default()
        } else {
            protection::on_kustomization(it, &self.view(world))
        };
        // `flux resume` leaves these, and the next `flux suspend` would seem to be that old owner's.
        if !it.spec.suspend && it.marked.annotation(keys::SUSPENDED_AT).is_some() {
            marks.annotations.extend(keys::suspension_keys(&[]).map(|key| (key.to_owned(), None)));
        }
        Some((it.marked.clone(), marks, None))
    }

    fn for_namespace(&self, target: &Target) -> Wanted {
        let (name, world) = (&target.key.name, &self.engine.cache.borrow().world);
        let (current, view) = (world.marked(target)?, self.view(world));
        let held = self.settings.has(Feature::Held).then(|| held::on_namespace(name, &view)).flatten();
        let stays_until = self.left_alone_until(target, current, held != Some(false));
        let wanted = Marks {
            held: held.filter(|_| stays_until.is_none()),
            ..protection::on_namespace(name, current, &view)
        };
        Some((current.clone(), wanted, stays_until))
    }
}
