//! Holds a credential, lets it go, and has Flux bring it back after a revert.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use helmrelease::keys;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::{Job, Marker};
use guard_client::{ApiResult, marks};
use guard_model::clock::after;
use guard_model::duration::age;
use guard_model::marks::credentials::{self, Hold};
use guard_model::marks::{Marks, Wanted};
use guard_model::object::{Credential, Marked, Target};
use guard_model::release::{Key, Release};
use guard_model::world::{View, World};

const READS_AT_ONCE: usize = 16;
/// How many Kustomizations, each applied by the next, are followed.
const DEEPEST: usize = 8;
/// For when the watches are known to be behind.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

impl Marker<'_> {
    pub(super) async fn for_credential(
        &self,
        kind: Credential,
        target: &Target,
    ) -> ApiResult<Option<Wanted>> {
        let current = self.credential(kind, target).await?;
        let (mut unconfirmed, mut cut_off) = (BTreeSet::new(), Vec::new());
        let decision = |view: &View<'_>| {
            Some(match credentials::hold(target, current.as_ref()?, view) {
                Hold::Live(in_use) => (in_use, None),
                Hold::Until(until) => (None, Some(until)),
                Hold::Over => (Some(false), None),
                Hold::Revoked(users) => {
                    let lineages = users.into_iter().flat_map(|user| view.world.releases.lineage(user));
                    unconfirmed.extend(lineages.map(|release| (release.key(), release.applier())));
                    (Some(false), None)
                }
                Hold::TimedOut(releases) => {
                    cut_off.extend(releases.into_iter().cloned());
                    (Some(false), None)
                }
            })
        };
        let Some(((mut in_use, mut until), current)) =
            self.decide(Job::Mark(target.clone()), decision).zip(current)
        else {
            return Ok(None);
        };
        let is_used = in_use != Some(false) || !unconfirmed.is_empty() || !cut_off.is_empty();
        if let Some(end) = self.left_alone_until(target, &current, is_used) {
            (in_use, until) = (None, Some(end));
        } else if current.is_in_use() && self.any_is_going(&unconfirmed).await? {
            (in_use, until) = (None, Some(after(Timestamp::now(), LOOK_AGAIN)));
        } else if current.is_in_use() && !self.engine.dry_run {
            for release in &cut_off {
                self.note_timeout(release, target).await;
            }
        }
        Ok(Some(Wanted { current, marks: Marks { in_use, ..Marks::default() }, until, ..Wanted::default() }))
    }

    /// Reads these releases and their Kustomizations afresh, since letting go cannot be undone. Each watch lags on
    /// its own: one may show that a prune has ended, and the other not yet what it deleted.
    async fn any_is_going(&self, releases: &BTreeSet<(Key, Option<Key>)>) -> ApiResult<bool> {
        let (cluster, mut fresh) = (&self.engine.cluster, World::default());
        // First, and from the top, so that whatever a prune that reads as over has deleted reads as deleted.
        let mut generations: Vec<BTreeSet<Key>> =
            vec![releases.iter().filter_map(|(_, applier)| applier.clone()).collect()];
        while let Some(last) = generations.last().filter(|it| !it.is_empty() && generations.len() < DEEPEST) {
            let watched = &self.engine.cache.borrow().world;
            let above = last.iter().filter_map(|key| {
                watched.kustomization(key)?.marked.applier.as_deref().filter(|it| *it != key).cloned()
            });
            generations.push(above.collect());
        }
        for keys in generations.iter().rev() {
            let mut reads =
                stream::iter(keys).map(|key| cluster.kustomization(key)).buffer_unordered(READS_AT_ONCE);
            while let Some(found) = reads.try_next().await? {
                if let Some(found) = found {
                    let key = found.key.clone();
                    fresh.insert_kustomization(
                        found.after(self.engine.cache.borrow().world.kustomization(&key)),
                    );
                }
            }
        }
        let mut reads =
            stream::iter(releases).map(|(key, _)| cluster.release(key)).buffer_unordered(READS_AT_ONCE);
        while let Some(found) = reads.try_next().await? {
            if let Some(release) = found {
                fresh.set_summary(&release.uid, self.engine.cache.borrow().world.summary(&release));
                fresh.releases.insert(release);
            }
        }
        Ok(fresh.releases.all().any(|release| credentials::is_going(&fresh, release)))
    }

    /// A revert that Flux applied onto a held credential changed nothing, so Flux must apply it again now that it
    /// has gone. One that was revoked by hand stays away until Flux's own next run, as it would with no guard.
    pub(super) async fn restore(&self, target: &Target) -> ApiResult<()> {
        let Some((key, deleted_at)) = self.freed.borrow().get(target).cloned() else { return Ok(()) };
        let cluster = &self.engine.cluster;
        if cluster.kustomization(&key).await?.is_some_and(|it| it.has_applied_since(target, deleted_at)) {
            cluster.request_reconcile(&Target::kustomization(key), None).await?;
            tracing::info!(object = target.to_string(), "asked Flux to apply it again");
        }
        self.freed.borrow_mut().remove(target);
        Ok(())
    }

    /// A kubeconfig that was there before its release has not been kept, and is read now.
    async fn credential(&self, kind: Credential, target: &Target) -> ApiResult<Option<Marked>> {
        {
            let (cache, known) = (self.engine.cache.borrow(), self.known.borrow());
            let (kept, managed) =
                (known.credentials.get(target).cloned(), Marked { is_managed: true, ..Marked::default() });
            let users = || credentials::users(target, &managed, &self.view(&cache.world));
            if kept.is_some() || !kind.is_kubeconfig() || !users().iter().any(|it| self.settings.is_ours(it))
            {
                return Ok(kept);
            }
        }
        Ok(self.engine.cluster.get_metadata(&marks::path(target)).await?.map(Marked::of))
    }

    /// On the release, so that `why` and its outcome record can say it. A revocation never waits for this.
    async fn note_timeout(&self, release: &Release, credential: &Target) {
        let note = format!(
            "{credential} was let go after {}, before the uninstall ended",
            age(self.settings.credential_timeout)
        );
        tracing::warn!(release = release.id(), event = "CredentialTimedOut", note, "needs attention");
        if release.deleting && release.annotation(keys::TIMED_OUT).is_none() {
            let patch = serde_json::json!({"metadata": {"uid": release.uid, "annotations": {keys::TIMED_OUT: credential.to_string()}}});
            if let Err(error) = self.engine.cluster.patch(&marks::path(&release.target()), &patch).await {
                self.metrics.note_failure(&release.id(), &error);
            }
        }
        self.engine.events.about(release, EventType::Warning, "CredentialTimedOut", &note).await;
    }
}
