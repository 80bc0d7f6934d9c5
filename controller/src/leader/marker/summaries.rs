//! Reads each release's contents when Helm's revisions change, and keeps the summaries across restarts.

use std::collections::{BTreeMap, HashMap};

use kube::runtime::events::EventType;
use tokio::time::sleep;

use super::{Marker, RETRY};
use guard_client::ApiResult;
use guard_client::objects::Finder;
use guard_client::summaries::bucket;
use guard_model::contents::Unknown;
use guard_model::contents::summary::Summary;
use guard_model::release::{Key, Release, short_digest};
use guard_model::world::World;

/// Changes when a summary gains something, so that the stored ones are read again.
const FORMAT: u8 = 3;
/// A ConfigMap holds a mebibyte. The summaries that do not fit are read again after a restart.
const MOST_BYTES: usize = 900_000;

impl Marker<'_> {
    /// What its summary has to be made from, if it has not been. This takes no request, so a release at rest costs none.
    pub(super) fn unread_stamp(&self, release: &Release, world: &World) -> Option<String> {
        let (settings, summary, storage) = (self.settings, world.summary(release), release.storage());
        // Helm purges its own copy, and the record needs what was there before.
        if !settings.needs_contents() || !settings.is_ours(release) || (release.deleting && summary.is_some())
        {
            return None;
        }
        let known = self.known.borrow();
        // Until Flux has run, a tenant would learn what a Helm release holds just by naming it.
        let may_look = !release.is_remote()
            && (release.has_run() || release.has_history() || storage.namespace == release.namespace);
        let stored =
            known.revisions.get(&storage).filter(|_| may_look).map(Vec::as_slice).unwrap_or_default();
        if stored.is_empty() && !release.has_history() && summary.is_none() {
            return None;
        }
        let versions: Vec<u64> = stored.iter().map(|it| it.version).collect();
        let unstored =
            release.remembered_revision().filter(|number| stored.iter().all(|it| it.number < *number));
        let flux = (
            unstored,
            release.has_run(),
            release.is_remediated(),
            release.spec.orphans_dependents,
            release.is_remote(),
        );
        let rules = (FORMAT, &settings.data_kinds, settings.marks_namespaces());
        Some(short_digest(&format!("{storage} {versions:?} {flux:?} {rules:?}")))
            .filter(|stamp| summary.is_none_or(|it| it.stamp != *stamp))
    }

    pub(super) async fn read(&self, key: &Key) -> ApiResult<()> {
        let cache = &self.engine.cache;
        let Some(release) = cache.borrow().world.releases.shared(key) else {
            return Ok(());
        };
        let Some(stamp) = self.unread_stamp(&release, &cache.borrow().world) else { return Ok(()) };
        let numbers: Vec<u64> = self
            .known
            .borrow()
            .revisions
            .get(&release.storage())
            .into_iter()
            .flatten()
            .map(|it| it.number)
            .collect();
        let finder = Finder::new(&self.engine.cluster);
        let contents = finder.contents(&release, &numbers, self.settings).await?;
        let proven = finder.proven_namespaces(&release, &contents, self.settings).await?;
        let summary = Summary { stamp, ..Summary::of(&release, &contents, &proven) }
            .after(cache.borrow().world.summary(&release));
        // Once it is being deleted, what was read may be what the uninstall has left.
        let is_wanted = |world: &World| {
            world
                .releases
                .get(key)
                .is_some_and(|it| it.uid == release.uid && (!it.deleting || world.summary(it).is_none()))
        };
        if !is_wanted(&cache.borrow().world) {
            return Ok(());
        }
        self.set_summary(&release.uid, Some(&summary));
        if let Some(cause) =
            contents.unknown.filter(|it| self.settings.protects() && !matches!(it, Unknown::Missing(_)))
        {
            let note = format!("it counts as holding data, since its contents are unknown: {cause}");
            tracing::warn!(release = release.id(), event = "Unreadable", note, "needs attention");
            if !self.engine.dry_run {
                self.engine.events.about(&release, EventType::Warning, "Unreadable", &note).await;
            }
        }
        Ok(())
    }

    fn set_summary(&self, uid: &str, summary: Option<&Summary>) {
        if self.engine.cache.borrow_mut().world.set_summary(uid, summary).as_deref() != summary {
            self.known.borrow_mut().unsaved.insert(bucket(uid));
        }
    }

    /// A HelmRelease has gone with no uninstall.
    pub(super) fn note_kept(&self, uid: &str) {
        let world = &mut self.engine.cache.borrow_mut().world;
        if let Some(summary) = world.summaries().get(uid).cloned().filter(|_| self.settings.protects()) {
            world.leave(&summary);
        }
    }

    pub(super) fn drop_summary(&self, uid: &str, is_kept: bool) {
        if is_kept {
            self.note_kept(uid);
        }
        self.set_summary(uid, None);
    }

    /// Drops the stored summaries of releases that are not this shard's. One that went while no sidecar led was kept,
    /// if Helm still has it.
    pub(super) fn match_summaries(&self) {
        let stale: Vec<(String, bool)> = {
            let (world, known) = (&self.engine.cache.borrow().world, self.known.borrow());
            let is_ours = HashMap::<_, _>::from_iter(
                world.releases.all().map(|it| (&it.uid, self.settings.is_ours(it))),
            );
            let is_installed = |summary: &Summary| {
                known.revisions.get(&summary.storage).and_then(|all| all.last()).is_some_and(|it| it.is_live)
            };
            let stale = world.summaries().iter().filter(|(uid, _)| is_ours.get(uid) != Some(&true));
            stale
                .map(|(uid, summary)| (uid.clone(), !is_ours.contains_key(uid) && is_installed(summary)))
                .collect()
        };
        stale.into_iter().for_each(|(uid, is_kept)| self.drop_summary(&uid, is_kept));
    }

    /// Without them, it reads the manifests again.
    pub(super) async fn load_summaries(&self) {
        for _ in 0..3 {
            let keep = |uid: &str, summary: Summary| {
                self.engine.cache.borrow_mut().world.set_summary(uid, Some(&summary));
            };
            match self.engine.cluster.summaries(&self.engine.lease, keep).await {
                Ok(()) => return,
                Err(error) => tracing::warn!(%error, "cannot read the summaries of releases' contents"),
            }
            sleep(RETRY).await;
        }
    }

    /// False when any could not be saved.
    pub async fn save_summaries(&self) -> bool {
        let unsaved = self.known.borrow().unsaved.clone();
        let mut are_saved = true;
        for bucket in unsaved.into_iter().filter(|_| !self.engine.dry_run) {
            let saved = self.contents_of(bucket);
            if let Err(error) =
                self.engine.cluster.store_summaries(&self.engine.lease, bucket, saved.clone()).await
            {
                tracing::warn!(%error, "cannot save summaries, so a restart would read some manifests again");
                are_saved = false;
            } else if self.contents_of(bucket) == saved {
                self.known.borrow_mut().unsaved.remove(&bucket);
            }
        }
        are_saved
    }

    fn contents_of(&self, wanted: u8) -> BTreeMap<String, String> {
        let cache = self.engine.cache.borrow();
        let summaries = cache.world.summaries().iter().filter(|(uid, _)| bucket(uid) == wanted);
        let mut all = Vec::from_iter(
            summaries.map(|(uid, summary)| (uid.clone(), serde_json::json!(**summary).to_string())),
        );
        all.sort_by_key(|(_, json)| json.len());
        let mut bytes = 0;
        let fits = |(uid, json): &(String, String)| {
            bytes += uid.len() + json.len();
            bytes <= MOST_BYTES
        };
        all.into_iter().take_while(fits).collect()
    }
}
