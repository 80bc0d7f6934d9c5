//! Reads each release's contents once, and keeps the summaries across restarts.

use std::cell::RefCell;
use std::collections::BTreeSet;

use kube::runtime::events::EventType;
use tokio::time::sleep;

use super::landscape::Landscape;
use super::{Marker, RETRY};
use crate::cluster::ApiResult;
use crate::cluster::contents::Reading;
use crate::cluster::objects::Finder;
use crate::engine::cache::Cache;
use crate::marks::Feature;
use crate::marks::summary::Summary;
use crate::release::{Key, Release, origin};

impl Marker<'_> {
    /// The stamp of contents that have yet to be read.
    pub(super) fn unread_stamp(&self, release: &Release, landscape: &Landscape) -> Option<String> {
        let known = landscape.known.summaries.get(&release.uid).map(|summary| &summary.stamp);
        let is_due = self.marking.needs_contents() && (!release.deleting || known.is_none());
        is_due.then(|| Summary::stamp(release, self.marking))?.filter(|stamp| Some(stamp) != known)
    }

    pub(super) async fn read(&self, key: &Key, cache: &RefCell<Cache>) -> ApiResult<()> {
        let Some(release) = cache.borrow().index.releases().get(key).cloned() else { return Ok(()) };
        let Some(stamp) = self.unread_stamp(&release, &self.landscape.borrow()) else { return Ok(()) };
        let reading = self.engine.cluster.read_contents(&release, &self.marking.data_kinds).await?;
        let protects = self.marking.has(Feature::Protection);
        let proven = self.proven_namespaces(&release, &reading).await?;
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
        for (namespace, witnesses) in
            Summary::witnesses(release, &reading.contents).into_iter().filter(|_| self.marking.refuses())
        {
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

    /// Without them, it reads the manifests again.
    pub(super) async fn load_summaries(&self) {
        for _ in 0..3 {
            match self.engine.cluster.summaries(&self.engine.lease).await {
                Ok(summaries) => return self.landscape.borrow_mut().known.summaries = summaries,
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
