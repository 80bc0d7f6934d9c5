//! Reads each release's contents when Helm's revisions change, and keeps the summaries across restarts.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use kube::runtime::events::EventType;
use tokio::time::sleep;

use super::{Marker, RETRY};
use guard_client::ApiResult;
use guard_client::objects::Finder;
use guard_client::summaries::bucket;
use guard_model::object::Target;
use guard_model::release::{Key, Release, short_digest};
use guard_model::stakes::World;
use guard_model::stakes::contents::Unknown;
use guard_model::stakes::summary::Summary;

/// Changes when a summary gains something, so that the stored ones are read again.
const FORMAT: u8 = 2;

fn places(summary: &Summary) -> Vec<Target> {
    summary.places.keys().map(|name| Target::namespace(name)).collect()
}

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

    /// Returns the namespaces that its summary had before.
    pub(super) async fn read(&self, key: &Key) -> ApiResult<Vec<Target>> {
        let cache = &self.engine.cache;
        let Some(release) = cache.borrow().world.index.releases().get(key).cloned() else {
            return Ok(Vec::new());
        };
        let Some(stamp) = self.unread_stamp(&release, &cache.borrow().world) else { return Ok(Vec::new()) };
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
                .index
                .get(key)
                .is_some_and(|it| it.uid == release.uid && (!it.deleting || world.summary(it).is_none()))
        };
        if !is_wanted(&cache.borrow().world) {
            return Ok(Vec::new());
        }
        let before = self.set_summary(&release.uid, Some(&summary));
        if let Some(cause) =
            contents.unknown.filter(|it| self.settings.protects() && !matches!(it, Unknown::Missing(_)))
        {
            let note = format!("it counts as holding data, since its contents are unknown: {cause}");
            tracing::warn!(release = release.id(), event = "Unreadable", note, "needs attention");
            if !self.engine.dry_run {
                self.engine.events.about(&release, EventType::Warning, "Unreadable", &note).await;
            }
        }
        Ok(before.as_deref().map(places).unwrap_or_default())
    }

    fn set_summary(&self, uid: &str, summary: Option<&Summary>) -> Option<Rc<Summary>> {
        let (world, mut known) = (&mut self.engine.cache.borrow_mut().world, self.known.borrow_mut());
        for (name, release) in
            summary.iter().flat_map(|it| it.namespaces.iter().map(|name| (name, &it.release)))
        {
            known.owners.entry(name.clone()).or_default().insert(release.clone());
        }
        let before = world.set_summary(uid, summary);
        if before.as_ref() != world.summaries().get(uid) {
            known.unsaved.insert(bucket(uid));
        }
        before
    }

    /// A HelmRelease has gone with no uninstall. Returns the Namespaces that must now list its data.
    pub(super) fn note_kept(&self, uid: &str) -> Vec<Target> {
        let world = &mut self.engine.cache.borrow_mut().world;
        let Some(summary) = world.summaries().get(uid).cloned().filter(|_| self.settings.protects()) else {
            return Vec::new();
        };
        world.leave(&summary);
        places(&summary)
    }

    /// Returns the Namespaces that it had to do with.
    pub(super) fn drop_summary(&self, uid: &str, is_kept: bool) -> Vec<Target> {
        if is_kept {
            self.note_kept(uid);
        }
        self.set_summary(uid, None).as_deref().map(places).unwrap_or_default()
    }

    /// Gives each stored summary to its release. One that went while no sidecar led was kept, if Helm still has it.
    pub(super) fn match_summaries(&self) -> Vec<Target> {
        let (stored, releases) = {
            let world = &self.engine.cache.borrow().world;
            let releases: HashMap<String, Rc<Release>> =
                world.index.releases().values().map(|it| (it.uid.clone(), it.clone())).collect();
            (world.summaries().clone(), releases)
        };
        let mut namespaces = Vec::new();
        for (uid, summary) in stored {
            match releases.get(&uid) {
                Some(release) if self.settings.is_ours(release) => {
                    // Version 1 did not say whose it is.
                    let storage = if summary.release == release.key() {
                        summary.storage.clone()
                    } else {
                        release.storage()
                    };
                    self.set_summary(
                        &uid,
                        Some(&Summary { release: release.key(), storage, ..Summary::clone(&summary) }),
                    );
                }
                release => {
                    let is_installed = self
                        .known
                        .borrow()
                        .revisions
                        .get(&summary.storage)
                        .and_then(|all| all.last())
                        .is_some_and(|it| it.is_live);
                    namespaces.extend(self.drop_summary(&uid, release.is_none() && is_installed));
                }
            }
        }
        namespaces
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

    /// False when it stopped at a failure.
    pub async fn save_summaries(&self) -> bool {
        let data = |wanted: u8| -> BTreeMap<String, String> {
            let cache = self.engine.cache.borrow();
            let summaries = cache.world.summaries().iter().filter(|(uid, _)| bucket(uid) == wanted);
            summaries.map(|(uid, summary)| (uid.clone(), serde_json::json!(**summary).to_string())).collect()
        };
        let unsaved = self.known.borrow().unsaved.clone();
        for bucket in unsaved.into_iter().filter(|_| !self.engine.dry_run) {
            let saved = data(bucket);
            if let Err(error) =
                self.engine.cluster.store_summaries(&self.engine.lease, bucket, saved.clone()).await
            {
                tracing::warn!(%error, "cannot save summaries, so a restart would read some manifests again");
                return false;
            }
            if data(bucket) == saved {
                self.known.borrow_mut().unsaved.remove(&bucket);
            }
        }
        true
    }
}
