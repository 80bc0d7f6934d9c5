//! Reports outcomes, and keeps their records. Letting a release go never waits for a record.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};

use helmrelease::identity::Identity;
use helmrelease::keys;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use super::Engine;
use super::cache::Cache;
use crate::aftermath::{Aftermath, FullRecord, leak_among};
use crate::cluster::objects::Finder;
use crate::cluster::{ApiError, ApiResult, records};
use crate::plan::{Ending, Outcome};
use crate::record::Record;
use crate::release::{Key, Release};

/// How many unwritten records are kept for another try. The log has them all.
const MOST_UNWRITTEN: usize = 1000;

impl Engine {
    /// Logs and counts an outcome, once, and tries to record any but an uninstall that lost and left nothing.
    pub async fn report(&self, release: &Release, ending: &Ending) {
        let earlier = self.reported.borrow().get(&release.uid).copied();
        if earlier.is_some_and(|earlier| earlier == ending.outcome || earlier != Outcome::Uninstalled) {
            return;
        }
        let (ending, aftermath) = self.look_back(release, ending).await;
        let (id, outcome) = (release.id(), ending.outcome.name());
        let full = FullRecord {
            record: Record::new(release, &ending, &self.owner_annotations, Timestamp::now()),
            aftermath,
        };
        let (record, needs_record) = (&full.record, full.is_worth_keeping());
        let written = if needs_record && !self.dry_run { self.write_once(&full).await } else { Ok(true) };
        self.reported.borrow_mut().insert(release.uid.clone(), ending.outcome);
        if matches!(written, Ok(false)) {
            return;
        }
        self.outcomes.get_or_create(&[("outcome", outcome)]).inc();
        tracing::info!(release = id, uid = release.uid, outcome, reason = record.reason, "deletion ended");
        if self.dry_run {
            return;
        }
        if !needs_record {
            return self.events.about(release, EventType::Normal, "Uninstalled", &record.reason).await;
        }
        self.recorded.notify_one();
        let place = match written {
            Ok(_) => format!("See ConfigMap {}/{}", self.lease.namespace, records::name(record)),
            Err(error) => {
                self.record_failures.inc();
                let record = serde_json::json!(full).to_string();
                tracing::error!(release = id, %error, record, "cannot write an outcome record");
                "Its outcome record could not be written, and is in the log".to_owned()
            }
        };
        let (type_, event) = match ending.outcome {
            Outcome::Orphaned => (EventType::Normal, "Orphaned"),
            Outcome::Abandoned => (EventType::Warning, "Abandoned"),
            Outcome::Leaked => (EventType::Warning, "Leaked"),
            Outcome::Unverified => (EventType::Warning, "Unverified"),
            Outcome::Uninstalled => (EventType::Normal, "Uninstalled"),
        };
        self.events.about(release, type_, event, &format!("{place}: {}", record.reason)).await;
    }

    /// What an uninstall destroyed and left, and its outcome in the light of that.
    async fn look_back(&self, release: &Release, ending: &Ending) -> (Ending, Aftermath) {
        let contents = self.expected.borrow().get(&release.uid).cloned();
        let Some(contents) = contents.filter(|_| ending.outcome == Outcome::Uninstalled) else {
            return (ending.clone(), Aftermath::default());
        };
        let mut survivors = Finder::new(&self.cluster).survivors(contents.leaves.iter()).await;
        let namespaces: BTreeSet<String> =
            survivors.iter().map(|item| item.object.namespace.clone()).collect();
        for name in namespaces.iter().filter(|name| !name.is_empty()) {
            if self.cluster.is_terminating_or_gone(name).await.unwrap_or(false) {
                survivors.retain(|item| item.object.namespace != *name);
            }
        }
        let was_lifted = release.is_uninstall_pending() || self.resumed.borrow().contains(&release.uid);
        let ending = leak_among(&survivors).unwrap_or_else(|| ending.clone());
        (ending, Aftermath::new(&contents.destroys, &survivors, was_lifted))
    }

    /// False when the deletion has a record already. A try that a deadline cut short counts as the one try.
    async fn write_once(&self, full: &FullRecord) -> ApiResult<bool> {
        let record = &full.record;
        let is_first_try = self.being_recorded.borrow_mut().insert(record.uid.clone());
        let written = match is_first_try {
            true => self.cluster.create_record(&self.lease.namespace, full).await,
            false => Err(ApiError::unanswered("the API server did not answer in time")),
        };
        self.being_recorded.borrow_mut().remove(&record.uid);
        if written.is_err() && self.unwritten.borrow().len() < MOST_UNWRITTEN {
            self.unwritten.borrow_mut().insert(record.uid.clone(), full.clone());
        }
        written
    }

    pub fn unwritten_record(&self, uid: &str) -> Option<FullRecord> {
        self.unwritten.borrow().get(uid).cloned()
    }

    /// Tries the unwritten records again, up to the first failure. True once none is left.
    pub async fn write_late_records(&self) -> bool {
        let late: Vec<FullRecord> = self.unwritten.borrow().values().cloned().collect();
        for full in &late {
            if self.cluster.create_record(&self.lease.namespace, full).await.is_err() {
                return false;
            }
            self.unwritten.borrow_mut().remove(&full.record.uid);
        }
        true
    }

    /// Deletes all but the newest `keep`. Without its record, an orphan would look like a leak, so that
    /// one stays while its Helm release is installed and no HelmRelease resolves to it.
    /// Without a cache to show that, every orphan's record stays.
    pub async fn prune_records(&self, keep: usize, cache: Option<&RefCell<Cache>>) {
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
            if let Some(cache) = cache.filter(|_| !orphans.is_empty()) {
                let needed = self.records_of_standing_orphans(cache).await?;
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
    async fn records_of_standing_orphans(&self, cache: &RefCell<Cache>) -> ApiResult<HashSet<String>> {
        let (all, unreadable) = self.cluster.records(&self.lease.namespace, keys::OUTCOME_LABEL).await?;
        let mut all: Vec<Record> = all.into_iter().map(|full| full.record).collect();
        all.retain(|record| {
            record.outcome == Outcome::Orphaned
                && !record.remote
                && cache
                    .borrow()
                    .index
                    .claimants(&Identity::local(record.storage.clone()))
                    .iter()
                    .all(|it| it.deleting)
        });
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
