//! The marker's I/O: reading a release's contents, and writing one object's marks.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use kube::runtime::events::EventType;
use tokio::time::sleep;

use super::landscape::Landscape;
use super::{Job, Marker, RETRY};
use crate::cluster::ApiResult;
use crate::cluster::contents::Reading;
use crate::cluster::objects::Finder;
use crate::engine::cache::Cache;
use crate::manifest::Reference;
use crate::marks::protection::{self, View};
use crate::marks::summary::{Datum, Summary};
use crate::marks::{Feature, Kind, Marked, Marks, Target};
use crate::release::{Key, Release, origin};

/// How often kept data that no watch shows is looked for.
const LOOK_FOR_KEPT_DATA: Duration = Duration::from_secs(60);

impl Marker<'_> {
    /// Says when to run the job again, if ever.
    pub(super) async fn perform(
        &self,
        job: Job,
        cache: &RefCell<Cache>,
    ) -> (Job, Result<Option<Duration>, ()>) {
        let (subject, result) = match &job {
            Job::Read(key) => (key.to_string(), self.read(key, cache).await.map(|()| None)),
            Job::Mark(target) => (target.to_string(), self.mark(target, cache).await),
        };
        (job, result.map_err(|error| self.metrics.note_failure(&subject, &error)))
    }

    async fn read(&self, key: &Key, cache: &RefCell<Cache>) -> ApiResult<()> {
        let Some(release) = cache.borrow().index.releases().get(key).cloned() else { return Ok(()) };
        let Some(stamp) = self.unread_stamp(&release, &self.landscape.borrow()) else { return Ok(()) };
        let reading = self.engine.cluster.read_contents(&release, &self.marking.data_kinds).await?;
        let protects = self.marking.has(Feature::Protection);
        let proven =
            if protects { self.proven_namespaces(&release, &reading).await? } else { BTreeSet::new() };
        let summary = Summary::of(stamp, &release, &reading.contents, reading.unknown.is_some(), &proven);
        if cache.borrow().index.releases().get(key).is_some_and(|current| current.uid == release.uid) {
            self.landscape.borrow_mut().set_summary(&release.uid, Some(summary));
        }
        if let Some(cause) = reading.unknown.filter(|_| protects) {
            let note = format!("it counts as holding data, since its contents are unknown: {cause}");
            tracing::warn!(release = release.id(), event = "Unreadable", note, "needs attention");
            if !self.engine.dry_run {
                self.engine.events.about(&release, EventType::Warning, "Unreadable", &note).await;
            }
        }
        Ok(())
    }

    /// A tenant can name any namespace in its spec or forge a manifest, but cannot label objects there.
    async fn proven_namespaces(&self, release: &Release, reading: &Reading) -> ApiResult<BTreeSet<String>> {
        let (finder, key, storage) = (Finder::new(&self.engine.cluster), release.key(), release.storage());
        let mut proven = BTreeSet::new();
        if reading.origin.as_ref() == Some(&key) && storage.namespace != release.namespace {
            proven.insert(storage.namespace);
        }
        for (namespace, witnesses) in Summary::witnesses(release, &reading.contents) {
            for witness in witnesses {
                if proven.contains(namespace) {
                    break;
                }
                let labels = match finder.metadata(witness).await {
                    Err(error) if error.is_refusal() && error.code != Some(429) => None,
                    found => found?.and_then(|metadata| metadata.labels),
                };
                proven.extend(
                    (labels.as_ref().and_then(origin) == Some(key.clone())).then(|| namespace.to_owned()),
                );
            }
        }
        Ok(proven)
    }

    async fn mark(&self, target: &Target, cache: &RefCell<Cache>) -> ApiResult<Option<Duration>> {
        let unwatched = self.unwatched_data(target, &cache.borrow());
        let (finder, mut gone) = (Finder::new(&self.engine.cluster), Vec::new());
        for object in &unwatched {
            if finder.metadata(object).await.is_ok_and(|found| found.is_none()) {
                gone.push(object.clone());
            }
        }
        let again_in = (unwatched.len() > gone.len()).then_some(LOOK_FOR_KEPT_DATA);
        let Some((current, wanted)) = self.wanted(target, &cache.borrow(), &gone) else { return Ok(None) };
        let Some(patch) = wanted.patch(&current) else { return Ok(again_in) };
        let (object, marks) = (target.to_string(), patch["metadata"]["annotations"].to_string());
        if self.engine.dry_run {
            tracing::info!(object, marks, "dry run: would mark");
        } else if self.engine.cluster.mark(target, &current, &wanted).await? {
            tracing::info!(object, marks, "marked");
        }
        Ok(again_in)
    }

    fn unwatched_data(&self, target: &Target, cache: &Cache) -> BTreeSet<Reference> {
        let landscape = self.landscape.borrow();
        let current = landscape.marked.get(target);
        current.map_or_else(BTreeSet::new, |it| {
            protection::unwatched(&target.key.name, it, &self.view(cache, &landscape))
        })
    }

    /// What the object has and what it should have, unless it is not this sidecar's to mark.
    fn wanted(&self, target: &Target, cache: &Cache, gone: &[Reference]) -> Option<(Marked, Marks)> {
        match target.kind {
            Kind::Release => {
                let release =
                    cache.index.releases().get(&target.key).filter(|it| self.is_ours(it) && !it.deleting)?;
                // With the feature off, a mark that was left would go on refusing.
                let wanted = match self.marking.has(Feature::Protection) {
                    true => protection::on_release(release, &self.view(cache, &self.landscape.borrow())),
                    false => protection::none_on_release(),
                };
                Some((Marked::of_release(release), wanted))
            }
            Kind::Namespace => {
                let name = &target.key.name;
                let mut releases = self.landscape.borrow_mut().related(name, &cache.index);
                releases.retain(|release| self.is_ours(release));
                let (landscape, none) = (self.landscape.borrow(), BTreeSet::new());
                let (current, claims) =
                    (landscape.marked.get(target)?, landscape.claims.get(name).unwrap_or(&none));
                let exists = |datum: &Datum| datum.exists(claims, gone);
                let wanted =
                    protection::on_namespace(name, current, &releases, exists, &self.view(cache, &landscape));
                Some((current.clone(), wanted))
            }
        }
    }

    fn view<'b>(&'b self, cache: &'b Cache, landscape: &'b Landscape) -> View<'b> {
        View {
            index: &cache.index,
            summaries: &landscape.summaries,
            marked: &landscape.marked,
            marking: self.marking,
            settings: self.settings,
        }
    }

    /// Without them, it reads the manifests again.
    pub(super) async fn load_summaries(&self) {
        for _ in 0..3 {
            match self.engine.cluster.summaries(&self.engine.lease).await {
                Ok(summaries) => return self.landscape.borrow_mut().summaries = summaries,
                Err(error) => tracing::warn!(%error, "cannot read the summaries of releases' contents"),
            }
            sleep(RETRY).await;
        }
    }

    /// False when it stopped at a failure.
    pub async fn save_summaries(&self) -> bool {
        let unsaved = self.landscape.borrow().unsaved.clone();
        for bucket in unsaved.into_iter().filter(|_| !self.engine.dry_run) {
            let data = self.landscape.borrow().bucket_data(bucket);
            if let Err(error) =
                self.engine.cluster.store_summaries(&self.engine.lease, bucket, data.clone()).await
            {
                tracing::warn!(%error, "cannot save summaries, so a restart would read some manifests again");
                return false;
            }
            let mut landscape = self.landscape.borrow_mut();
            if landscape.bucket_data(bucket) == data {
                landscape.unsaved.remove(&bucket);
            }
        }
        true
    }
}
