//! Brings one object's marks up to date.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use helmrelease::keys;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::Marker;
use crate::cluster::objects::Finder;
use crate::cluster::{ApiResult, marks};
use crate::engine::cache::Cache;
use crate::manifest::Reference;
use crate::marks::credentials::{self, Hold};
use crate::marks::summary::Datum;
use crate::marks::{Feature, Kind, Marked, Marks, Target, held, order, protection};
use crate::release::Release;
use crate::timing::{after, age, between};

/// How often kept data that no watch shows is looked for.
const LOOK_FOR_KEPT_DATA: Duration = Duration::from_secs(60);

/// What an object has and should have, and when that may change by time alone.
type Wanted = Option<(Marked, Marks, Option<Timestamp>)>;

impl Marker<'_> {
    /// Says when to look again, if ever.
    pub(super) async fn mark(&self, target: &Target, cache: &RefCell<Cache>) -> ApiResult<Option<Duration>> {
        let wanted = match target.kind {
            Kind::Release => self.for_release(target, &cache.borrow()),
            Kind::Namespace => self.for_namespace(target, cache).await,
            _ => self.for_credential(target, cache).await?,
        };
        let Some((current, wanted, until)) = wanted else { return Ok(None) };
        if let Some(mut patch) = wanted.patch(&current) {
            patch["metadata"].as_object_mut().map(|metadata| metadata.remove("resourceVersion"));
            let (object, marks) = (target.to_string(), patch["metadata"].to_string());
            if self.engine.dry_run {
                tracing::info!(object, marks, "dry run: would mark");
            } else if self.engine.cluster.mark(target, &current, &wanted).await? {
                tracing::info!(object, marks, "marked");
                if wanted.in_use == Some(false) {
                    self.restore(target, &current).await?;
                }
            }
        }
        Ok(until.map(|until| between(Timestamp::now(), until)))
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
        let (landscape, none) = (self.landscape.borrow(), BTreeSet::new());
        let (current, claims) =
            (landscape.known.marked.get(target)?, landscape.claims.get(name).unwrap_or(&none));
        let (view, exists) = (self.view(&cache, &landscape), |datum: &Datum| datum.exists(claims, &gone));
        let held = self.marking.has(Feature::Held).then(|| held::on_namespace(name, &view)).flatten();
        Some((
            current.clone(),
            Marks { held, ..protection::on_namespace(name, current, &releases, exists, &view) },
            until,
        ))
    }

    async fn for_credential(&self, target: &Target, cache: &RefCell<Cache>) -> ApiResult<Wanted> {
        let Some(current) = self.credential(target, cache).await? else { return Ok(None) };
        let (in_use, until, cut_off) = {
            let (cache, landscape) = (cache.borrow(), self.landscape.borrow());
            match credentials::hold(target, &current, &self.view(&cache, &landscape)) {
                Hold::Live(in_use) => (in_use, None, Vec::new()),
                Hold::Until(until) => (None, Some(until), Vec::new()),
                Hold::Over => (Some(false), None, Vec::new()),
                Hold::TimedOut(releases) => (Some(false), None, releases.into_iter().cloned().collect()),
            }
        };
        for release in cut_off.iter().filter(|_| current.is_in_use() && !self.engine.dry_run) {
            self.note_timeout(release, target).await;
        }
        Ok(Some((current, Marks { in_use, ..Marks::default() }, until)))
    }

    /// A kubeconfig that was there before its release has not been kept, and is read now.
    async fn credential(&self, target: &Target, cache: &RefCell<Cache>) -> ApiResult<Option<Marked>> {
        {
            let (cache, landscape) = (cache.borrow(), self.landscape.borrow());
            let known = landscape.known.marked.get(target).cloned();
            let users = || credentials::users(target, &Marked::default(), &self.view(&cache, &landscape));
            if known.is_some()
                || !target.kind.is_kubeconfig()
                || !users().iter().any(|it| self.marking.is_ours(it))
            {
                return Ok(known);
            }
        }
        let metadata = self.engine.cluster.get_metadata(&marks::path(target)).await?;
        Ok(metadata.map(|metadata| Marked::of(target.kind, metadata).1))
    }

    /// On the release, so that `why` and its outcome record can say it. A revocation never waits for this.
    async fn note_timeout(&self, release: &Release, credential: &Target) {
        let note = format!(
            "{credential} was let go after {}, before the uninstall ended",
            age(self.marking.credential_timeout)
        );
        tracing::warn!(release = release.id(), event = "CredentialTimedOut", note, "needs attention");
        if release.deleting && release.annotation(keys::TIMED_OUT).is_none() {
            let patch = serde_json::json!({"metadata": {"uid": release.uid, "annotations": {keys::TIMED_OUT: credential.to_string()}}});
            if let Err(error) =
                self.engine.cluster.patch(&marks::path(&Target::release(release.key())), &patch).await
            {
                self.metrics.note_failure(&release.id(), &error);
            }
        }
        self.engine.events.about(release, EventType::Warning, "CredentialTimedOut", &note).await;
    }
}
