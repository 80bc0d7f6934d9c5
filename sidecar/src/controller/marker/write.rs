//! Brings one object's marks up to date.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;

use super::Marker;
use crate::clock::{after, between};
use crate::cluster::ApiResult;
use crate::cluster::objects::Finder;
use crate::engine::cache::Cache;
use crate::manifest::Reference;
use crate::marks::shared::LONGEST_LAG;
use crate::marks::summary::Datum;
use crate::marks::{Feature, Kind, Marked, Marks, Target, held, order, protection};

/// How often kept data that no watch shows is looked for.
const LOOK_FOR_KEPT_DATA: Duration = Duration::from_secs(60);

/// What an object has and should have, and when that may change by time alone.
pub type Wanted = Option<(Marked, Marks, Option<Timestamp>)>;

impl Marker<'_> {
    /// Says when to look again, if ever.
    pub(super) async fn mark(&self, target: &Target, cache: &RefCell<Cache>) -> ApiResult<Option<Duration>> {
        let wanted = match target.kind {
            Kind::Release => self.for_release(target, &cache.borrow()),
            Kind::Namespace => self.for_namespace(target, cache).await,
            _ => self.for_credential(target, cache).await?,
        };
        if let Some((current, wanted, _)) = &wanted {
            self.write(target, current, wanted).await?;
        }
        self.restore(target).await?;
        Ok(wanted.and_then(|(.., until)| until).map(|until| between(Timestamp::now(), until)))
    }

    async fn write(&self, target: &Target, current: &Marked, wanted: &Marks) -> ApiResult<()> {
        let Some(changes) = wanted.changes(current) else { return Ok(()) };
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
        Ok(())
    }

    /// Until when a shared mark stays for another shard's sake, though no release is known to need it.
    pub(super) fn left_alone_until(
        &self,
        target: &Target,
        current: &Marked,
        is_needed: bool,
    ) -> Option<Timestamp> {
        let causes = &mut self.landscape.borrow_mut().causes;
        match (is_needed, current.has_shared_mark()) {
            _ if self.marking.shard.selects_all() => {}
            (true, _) => causes.note(target),
            (false, false) => {}
            (false, true) => {
                let is_revoked = current.is_in_use() && current.deleted_at.is_some();
                let limit = if is_revoked { self.marking.credential_timeout } else { Duration::MAX };
                return causes.stays_until(target, LONGEST_LAG.min(limit), Timestamp::now());
            }
        }
        None
    }

    /// With a feature off, a mark that was left would go on refusing, so it is removed.
    fn for_release(&self, target: &Target, cache: &Cache) -> Wanted {
        let release =
            cache.index.releases().get(&target.key).filter(|it| self.marking.is_ours(it) && !it.deleting)?;
        let landscape = self.landscape.borrow();
        let view = self.view(cache, &landscape);
        let (needed_by, until) =
            if self.marking.has(Feature::Ordering) { order::needed_by(release, &view) } else { (None, None) };
        let wanted = protection::on_release(release, &view).set(keys::NEEDED_BY, needed_by);
        Some((Marked::of_release(release), wanted, until))
    }

    async fn for_namespace(&self, target: &Target, cache: &RefCell<Cache>) -> Wanted {
        let name = &target.key.name;
        let unwatched = {
            let (cache, landscape) = (cache.borrow(), self.landscape.borrow());
            protection::unwatched(name, landscape.known.marked.get(target)?, &self.view(&cache, &landscape))
        };
        let (finder, mut gone) = (Finder::new(&self.engine.cluster), Vec::<Reference>::new());
        for object in &unwatched {
            if finder.metadata(object).await.is_ok_and(|found| found.is_none()) {
                gone.push(object.clone());
            }
        }
        let until = (unwatched.len() > gone.len()).then(|| after(Timestamp::now(), LOOK_FOR_KEPT_DATA));

        let cache = cache.borrow();
        let mut releases = self.landscape.borrow_mut().related(name, &cache.index);
        releases.retain(|release| self.marking.is_ours(release));
        let (current, mut wanted) = {
            let (landscape, none) = (self.landscape.borrow(), BTreeSet::new());
            let (current, claims) =
                (landscape.known.marked.get(target)?, landscape.claims.get(name).unwrap_or(&none));
            let (view, exists) = (self.view(&cache, &landscape), |datum: &Datum| datum.exists(claims, &gone));
            let held = self.marking.has(Feature::Held).then(|| held::on_namespace(name, &view)).flatten();
            (
                current.clone(),
                Marks { held, ..protection::on_namespace(name, current, &releases, exists, &view) },
            )
        };
        let stays_until = self.left_alone_until(target, &current, wanted.held != Some(false));
        wanted.held = wanted.held.filter(|_| stays_until.is_none());
        Some((current, wanted, until.into_iter().chain(stays_until).min()))
    }
}
