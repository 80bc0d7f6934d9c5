//! Brings one object's marks up to date.

use std::time::Duration;

use guard_client::{ApiResult, Path};
use guard_model::clock::{after, between};
use guard_model::contents::words::MOST_NAMED;
use guard_model::marks::shared::LONGEST_LAG;
use guard_model::marks::{self, Wanted};
use guard_model::object::{Kind, Marked, Target};
use guard_model::stakes::left_behind;
use guard_model::world::View;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::{Job, Marker};

/// How often it looks whether a workload has begun or ceased to use a claim that was dropped.
const LOOK_FOR_WORKLOADS: Duration = Duration::from_secs(300);

enum Written {
    /// It had its marks already.
    Needless,
    Done,
    PutOff(Duration),
}

impl Marker<'_> {
    /// Says when to look again, if ever.
    pub(super) async fn mark(&self, target: &Target) -> ApiResult<Option<Duration>> {
        let (wanted, owners) = match target.kind {
            Kind::Credential(kind) => (self.for_credential(kind, target).await?, None),
            _ => {
                self.for_object(target).await?.map_or((None, None), |(wanted, owners)| (Some(wanted), owners))
            }
        };
        if wanted.as_ref().is_some_and(|wanted| wanted.is_left_behind) {
            self.left_behind.borrow_mut().entry(target.clone()).or_default();
        } else {
            self.left_behind.borrow_mut().remove(target);
        }
        let written = match &wanted {
            Some(wanted) => self.write(target, wanted).await?,
            None => Written::Needless,
        };
        self.restore(target).await?;
        let Wanted { current, until, ignored, is_left_behind, .. } = wanted.unwrap_or_default();
        for entry in ignored.iter().take(MOST_NAMED) {
            self.tell(target, EventType::Warning, "ApprovalIgnored", &entry.to_string()).await;
        }
        match (written, owners) {
            (Written::PutOff(pause), _) => return Ok(Some(pause)),
            (Written::Done, _) if is_left_behind && !current.node().is_left_behind() => {
                self.tell_of_left_behind(target).await
            }
            (Written::Needless, Some(owners)) => self.finish_deletion(target, &current, &owners).await?,
            _ => {}
        }
        Ok(until.map(|until| between(Timestamp::now(), until)))
    }

    /// Also returns the owners above an object that the sidecar is to delete.
    async fn for_object(&self, target: &Target) -> ApiResult<Option<(Wanted, Option<Vec<Target>>)>> {
        // Only workloads can say whether a dropped claim is still used, and no watch shows them.
        let is_a_dropped_claim = target.kind == Kind::Claim
            && marks::may_be_left_behind(&self.view(&self.engine.cache.borrow().world), target);
        let is_mounted = is_a_dropped_claim && self.engine.cluster.is_mounted(&target.key).await?;
        let decision = |view: &View<'_>| {
            let wanted = marks::of(view, target, is_mounted)?;
            let owners = wanted.is_left_behind.then(|| left_behind::to_be_finished(view, target)).flatten();
            Some((wanted, owners))
        };
        let mut decided = self.decide(Job::Mark(target.clone()), decision);
        if let Some((wanted, _)) = &mut decided {
            // One that is mounted and guarded waits for nothing, and must cost no request.
            if is_a_dropped_claim && (!is_mounted || wanted.current.node().is_freed()) {
                wanted.until = Some(after(Timestamp::now(), LOOK_FOR_WORKLOADS));
            }
            if target.kind == Kind::Namespace {
                wanted.until =
                    self.left_alone_until(target, &wanted.current, wanted.marks.held != Some(false));
                wanted.marks.held = wanted.marks.held.filter(|_| wanted.until.is_none());
            }
        }
        // Once the watch shows that a Namespace lists what was left there, that list is the one memory of it.
        if target.kind == Kind::Namespace
            && decided.as_ref().is_none_or(|(wanted, _)| wanted.marks.changes(&wanted.current).is_none())
        {
            self.engine.cache.borrow_mut().world.left.set(target.key.name.clone(), None);
        }
        Ok(decided)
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

    async fn write(
        &self,
        target: &Target,
        Wanted { current, marks: wanted, .. }: &Wanted,
    ) -> ApiResult<Written> {
        let Some((changes, path)) = wanted.changes(current).and_then(|it| Some((it, self.path(target)?)))
        else {
            return Ok(Written::Needless);
        };
        let (object, marks) = (target.to_string(), changes.to_string());
        if let Some((pause, left)) = self.repeats.borrow().pause(&current.uid, &marks) {
            tracing::warn!(
                object,
                pause_ms = pause.as_millis() as u64,
                "something keeps undoing these marks"
            );
            return Ok(Written::PutOff(left));
        }
        if self.engine.dry_run {
            tracing::info!(object, marks, "dry run: would mark");
            return Ok(Written::Needless);
        }
        if self.engine.cluster.mark(&path, current, wanted).await? {
            tracing::info!(object, marks, "marked");
            self.repeats.borrow_mut().count(&current.uid, &marks);
            if let Some((applier, deleted_at)) = current.applier.as_deref().zip(current.deleted_at)
                && wanted.in_use == Some(false)
            {
                self.freed.borrow_mut().insert(target.clone(), (applier.clone(), deleted_at));
            }
        }
        Ok(Written::Done)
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
}
