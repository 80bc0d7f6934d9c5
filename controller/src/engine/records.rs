//! Reports outcomes, and keeps their records. Letting a release go never waits for a record.

use std::collections::{HashMap, HashSet};

use helmrelease::identity::Identity;
use helmrelease::keys;
use kube::runtime::events::EventType;

use super::Engine;
use guard_client::{ApiError, ApiResult, records};
use guard_model::object::Target;
use guard_model::plan::{Ending, Outcome};
use guard_model::record::Record;
use guard_model::release::{Key, Release};

/// How many unwritten records are kept for another try. The log has them all.
const MOST_UNWRITTEN: usize = 1000;

/// The Event that says how a deletion ended.
pub(super) struct Announcement {
    type_: EventType,
    reason: &'static str,
    note: String,
}

impl Engine {
    pub async fn report(&self, release: &Release, ending: &Ending) {
        self.announce(release, self.account_for(release, ending).await).await;
    }

    pub(super) async fn announce(&self, release: &Release, announcement: Option<Announcement>) {
        if let Some(Announcement { type_, reason, note }) = announcement {
            self.events.about(release, type_, reason, &note).await;
        }
    }

    /// Logs and counts an outcome, once, and tries to record any but an uninstall that lost and left nothing.
    pub(super) async fn account_for(&self, release: &Release, ending: &Ending) -> Option<Announcement> {
        let earlier = self.reported.borrow().get(&release.uid).copied();
        if earlier.is_some_and(|earlier| earlier == ending.outcome || earlier != Outcome::Uninstalled) {
            return None;
        }
        let record = &self.record_of(release, ending).await;
        let (id, outcome, needs_record) = (release.id(), record.outcome.name(), record.is_worth_keeping());
        let written = if needs_record && !self.dry_run { self.write_once(record).await } else { Ok(true) };
        self.reported.borrow_mut().insert(release.uid.clone(), record.outcome);
        if matches!(written, Ok(false)) {
            return None;
        }
        self.outcomes.get_or_create(&[("outcome", outcome)]).inc();
        tracing::info!(release = id, uid = release.uid, outcome, reason = record.reason, "deletion ended");
        if self.dry_run {
            return None;
        }
        if !needs_record {
            return Some(Announcement {
                type_: EventType::Normal,
                reason: "Uninstalled",
                note: record.reason.clone(),
            });
        }
        self.recorded.notify_one();
        let place = match written {
            Ok(_) => format!("See ConfigMap {}/{}", self.lease.namespace, records::name(record)),
            Err(error) => {
                self.record_failures.inc();
                let record = serde_json::json!(record).to_string();
                tracing::error!(release = id, %error, record, "cannot write an outcome record");
                "Its outcome record could not be written, and is in the log".to_owned()
            }
        };
        let (type_, reason) = match record.outcome {
            Outcome::Orphaned => (EventType::Normal, "Orphaned"),
            Outcome::Abandoned => (EventType::Warning, "Abandoned"),
            Outcome::Leaked => (EventType::Warning, "Leaked"),
            Outcome::Unverified => (EventType::Warning, "Unverified"),
            Outcome::Uninstalled => (EventType::Normal, "Uninstalled"),
        };
        Some(Announcement { type_, reason, note: format!("{place}: {}", record.summary()) })
    }

    /// It raises no alert: suspending and deleting a Kustomization is also Flux's own way to hand its objects on.
    pub async fn report_kustomization(&self, record: &Record) {
        let target = Target::kustomization(record.release.clone());
        tracing::info!(
            object = target.to_string(),
            reason = record.reason,
            "a Kustomization has left its objects"
        );
        if self.dry_run {
            return;
        }
        if let Err(error) = self.write_once(record).await {
            self.record_failures.inc();
            let record = serde_json::json!(record).to_string();
            tracing::error!(%error, record, "cannot write an outcome record");
        }
        self.recorded.notify_one();
        let note = format!("{}. To see what it left: {}", record.reason, record.cleanup);
        self.events.tell((&target, &record.uid), EventType::Warning, "Leaked", &note).await;
    }

    /// False when the deletion has a record already. A try that a deadline cut short counts as the one try.
    async fn write_once(&self, record: &Record) -> ApiResult<bool> {
        let is_first_try = self.being_recorded.borrow_mut().insert(record.uid.clone());
        let written = match is_first_try {
            true => self.cluster.create_record(&self.lease.namespace, record).await,
            false => Err(ApiError::unanswered("the API server did not answer in time")),
        };
        self.being_recorded.borrow_mut().remove(&record.uid);
        if written.is_err() && self.unwritten.borrow().len() < MOST_UNWRITTEN {
            self.unwritten.borrow_mut().insert(record.uid.clone(), record.clone());
        }
        written
    }

    pub fn unwritten_record(&self, uid: &str) -> Option<Record> {
        self.unwritten.borrow().get(uid).cloned()
    }

    /// Tries the unwritten records again, up to the first failure. True once none is left.
    pub async fn write_late_records(&self) -> bool {
        let late: Vec<Record> = self.unwritten.borrow().values().cloned().collect();
        for record in &late {
            if self.cluster.create_record(&self.lease.namespace, record).await.is_err() {
                return false;
            }
            self.unwritten.borrow_mut().remove(&record.uid);
        }
        true
    }

    /// Deletes all but the newest `keep`. Without its record, an orphan would look like a leak, so that
    /// one stays while its Helm release is installed and no HelmRelease resolves to it.
    /// Without a whole cache to show that, every orphan's record stays.
    pub async fn prune_records(&self, keep: usize) {
        let prune = async {
            let namespace = &self.lease.namespace;
            let mut old = Vec::new();
            for label in records::LABELS {
                old.extend(self.cluster.old_records(namespace, label, keep).await?);
            }
            let (orphans, others): (Vec<_>, Vec<_>) = old.into_iter().partition(|stored| stored.is_orphaned);
            for stored in &others {
                self.cluster.delete_record(namespace, stored).await?;
            }
            if !orphans.is_empty() && self.cache.borrow().is_whole {
                let needed = self.records_of_standing_orphans().await?;
                for stored in orphans.iter().filter(|stored| !needed.contains(&stored.name)) {
                    self.cluster.delete_record(namespace, stored).await?;
                }
            }
            ApiResult::Ok(())
        };
        if let Err(error) = prune.await {
            tracing::warn!(%error, "cannot prune outcome records");
        }
    }

    /// By name: for each such Helm release, the newest record of each HelmRelease that left it.
    async fn records_of_standing_orphans(&self) -> ApiResult<HashSet<String>> {
        let (mut all, unreadable) = self.cluster.records(&self.lease.namespace, keys::OUTCOME_LABEL).await?;
        let is_unclaimed = |storage: &Key| {
            let index = &self.cache.borrow().world.releases;
            index.claimants(&Identity::local(storage.clone())).all(|it| it.deleting)
        };
        all.retain(|it| it.outcome == Outcome::Orphaned && !it.remote && is_unclaimed(&it.storage));
        let mut installed = HashSet::new();
        for namespace in all.iter().map(|record| &record.storage.namespace).collect::<HashSet<_>>() {
            let revisions = self.cluster.newest_revisions(Some(namespace), "", || ()).await?;
            installed.extend(revisions.into_values().filter(|it| it.is_live()).map(|it| it.storage));
        }
        let newest: HashMap<(&Key, &Key), String> = all
            .iter()
            .filter(|record| installed.contains(&record.storage))
            .map(|record| ((&record.storage, &record.release), records::name(record)))
            .collect();
        Ok(newest.into_values().chain(unreadable).collect())
    }
}
