//! Brings one object's marks up to date.

use std::time::Duration;

use jiff::Timestamp;

use super::Marker;
use crate::clock::{after, between};
use crate::cluster::ApiResult;
use crate::cluster::objects::Finder;
use crate::marks::approval::Approval;
use crate::marks::shared::LONGEST_LAG;
use crate::marks::{self, Marks, held, protection};
use crate::object::{Kind, Marked, Target};
use crate::settings::Feature;
use crate::stakes::kept;

/// How often kept data that no watch shows is looked for.
const LOOK_FOR_KEPT_DATA: Duration = Duration::from_secs(60);

/// What an object has and should have, and when that may change by time alone.
pub type Wanted = Option<(Marked, Marks, Option<Timestamp>)>;

impl Marker<'_> {
    /// Says when to look again, if ever.
    pub(super) async fn mark(&self, target: &Target) -> ApiResult<Option<Duration>> {
        let left = match target.kind {
            Kind::Namespace => self.engine.cache.borrow().world.left.get(&target.key.name).cloned(),
            _ => None,
        };
        let wanted = match target.kind {
            Kind::Release => self.for_release(target),
            _ if !marks::writes_to(self.settings, target.kind) => None,
            Kind::Kustomization => self.for_kustomization(target),
            Kind::Namespace => self.for_namespace(target).await,
            Kind::Credential(kind) => self.for_credential(kind, target).await?,
        };
        let is_written = match &wanted {
            Some((current, wanted, _)) => self.write(target, current, wanted).await?,
            None => false,
        };
        // Once the watch shows that the Namespace lists what was left there, that list is the one memory of it.
        if let Some(left) = left.filter(|_| !is_written) {
            let all = &mut self.engine.cache.borrow_mut().world.left;
            all.retain(|name, now| *name != target.key.name || *now != left);
        }
        self.restore(target).await?;
        Ok(wanted.and_then(|(.., until)| until).map(|until| between(Timestamp::now(), until)))
    }

    /// False when it had these marks already.
    async fn write(&self, target: &Target, current: &Marked, wanted: &Marks) -> ApiResult<bool> {
        let Some(changes) = wanted.changes(current) else { return Ok(false) };
        let (object, marks) = (target.to_string(), changes.to_string());
        if self.engine.dry_run {
            tracing::info!(object, marks, "dry run: would mark");
        } else if self.engine.cluster.mark(target, current, changes).await? {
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
            (world.release(target).filter(|it| self.settings.is_ours(it) && !it.deleting)?, self.view(world));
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
        let it = world
            .kustomizations
            .get(&target.key)
            .filter(|it| self.settings.shard.matches(&it.labels) && !it.is_deleting())?;
        Some((it.marked.clone(), protection::on_kustomization(it, &self.view(world)), None))
    }

    async fn for_namespace(&self, target: &Target) -> Wanted {
        let (name, cache) = (&target.key.name, &self.engine.cache);
        let unwatched = {
            let world = &cache.borrow().world;
            kept::unwatched(world, name, protection::own_blockers(world.marked(target)?, self.settings))
        };
        let (finder, mut gone) = (Finder::new(&self.engine.cluster), Vec::new());
        for object in &unwatched {
            if finder.metadata(object).await.is_ok_and(|found| found.is_none()) {
                gone.push(object.clone());
            }
        }
        let until = (unwatched.len() > gone.len()).then(|| after(Timestamp::now(), LOOK_FOR_KEPT_DATA));

        let world = &mut cache.borrow_mut().world;
        world.vanished.retain(|object| object.namespace != *name);
        world.vanished.extend(gone);
        let (current, view) = (world.marked(target)?, self.view(world));
        let held = self.settings.has(Feature::Held).then(|| held::on_namespace(name, &view)).flatten();
        let stays_until = self.left_alone_until(target, current, held != Some(false));
        let wanted = Marks {
            held: held.filter(|_| stays_until.is_none()),
            ..protection::on_namespace(name, current, &view)
        };
        Some((current.clone(), wanted, until.into_iter().chain(stays_until).min()))
    }
}
