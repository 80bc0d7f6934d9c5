//! Holds a credential, lets it go, and has Flux bring it back after a revert.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use helmrelease::keys;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::Marker;
use super::write::Wanted;
use crate::clock::after;
use crate::cluster::{ApiResult, kustomizations, marks};
use crate::duration::age;
use crate::engine::cache::Cache;
use crate::index::Index;
use crate::marks::credentials::{self, Hold};
use crate::marks::{Known, Marked, Marks, Target, View};
use crate::release::{Key, Release};

const READS_AT_ONCE: usize = 16;
/// For when the watches are known to be behind.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

impl Marker<'_> {
    pub(super) async fn for_credential(&self, target: &Target, cache: &RefCell<Cache>) -> ApiResult<Wanted> {
        let Some(current) = self.credential(target, cache).await? else { return Ok(None) };
        let (mut unconfirmed, mut cut_off) = (BTreeSet::new(), Vec::new());
        let (in_use, until) = {
            let (cache, landscape) = (cache.borrow(), self.landscape.borrow());
            match credentials::hold(target, &current, &self.view(&cache, &landscape)) {
                Hold::Live(in_use) => (in_use, None),
                Hold::Until(until) => (None, Some(until)),
                Hold::Over => (Some(false), None),
                Hold::Revoked(users) => {
                    let lineages = users.into_iter().flat_map(|user| cache.index.lineage(user));
                    unconfirmed.extend(lineages.map(|release| (release.key(), release.applier())));
                    (Some(false), None)
                }
                Hold::TimedOut(releases) => {
                    cut_off.extend(releases.into_iter().cloned());
                    (Some(false), None)
                }
            }
        };
        let is_used = in_use != Some(false) || !unconfirmed.is_empty() || !cut_off.is_empty();
        if let Some(until) = self.left_alone_until(target, &current, is_used) {
            return Ok(Some((current, Marks::default(), Some(until))));
        }
        if current.is_in_use() && self.any_is_going(&unconfirmed).await? {
            return Ok(Some((current, Marks::default(), Some(after(Timestamp::now(), LOOK_AGAIN)))));
        }
        for release in cut_off.iter().filter(|_| current.is_in_use() && !self.engine.dry_run) {
            self.note_timeout(release, target).await;
        }
        Ok(Some((current, Marks { in_use, ..Marks::default() }, until)))
    }

    /// Reads these releases and their Kustomizations afresh, since letting go cannot be undone. Each watch lags on
    /// its own: one may show that a prune has ended, and the other not yet what it deleted.
    async fn any_is_going(&self, releases: &BTreeSet<(Key, Option<Key>)>) -> ApiResult<bool> {
        let (cluster, mut known, mut index) = (&self.engine.cluster, Known::default(), Index::default());
        // First, so that whatever a prune that reads as over has deleted reads as deleted.
        let appliers: BTreeSet<&Key> = releases.iter().filter_map(|(_, applier)| applier.as_ref()).collect();
        let mut reads =
            stream::iter(appliers).map(|key| cluster.kustomization(key)).buffer_unordered(READS_AT_ONCE);
        while let Some(found) = reads.try_next().await? {
            let watched = &self.landscape.borrow().known.prunes;
            known.prunes.extend(found.map(|it| (it.key(), it.prune(watched.get(&it.key()), false))));
        }
        let mut reads =
            stream::iter(releases).map(|(key, _)| cluster.release(key)).buffer_unordered(READS_AT_ONCE);
        while let Some(found) = reads.try_next().await? {
            found.into_iter().for_each(|release| _ = index.insert(Rc::new(release)));
        }
        let (marking, settings) = (self.marking, self.settings);
        let view = View { index: &index, known: &known, marking, settings, now: Timestamp::now() };
        Ok(index.releases().values().any(|release| credentials::is_going(release, &view)))
    }

    /// A revert that Flux applied onto a held credential changed nothing, so Flux must apply it again now that it
    /// has gone. One that was revoked by hand stays away until Flux's own next run, as it would with no guard.
    pub(super) async fn restore(&self, target: &Target) -> ApiResult<()> {
        let Some((key, deleted_at)) = self.freed.borrow().get(target).cloned() else { return Ok(()) };
        let cluster = &self.engine.cluster;
        if cluster.kustomization(&key).await?.is_some_and(|it| it.has_applied_since(target, deleted_at)) {
            cluster.request_reconcile(&kustomizations::path(&key), false).await?;
            tracing::info!(object = target.to_string(), "asked Flux to apply it again");
        }
        self.freed.borrow_mut().remove(target);
        Ok(())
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
