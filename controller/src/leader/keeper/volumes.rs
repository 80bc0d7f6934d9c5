//! Keeps count of the kept volumes, lets each expire, and tidies one that is bound again.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolume;
use tokio::time::Instant;

use super::Keeper;
use guard_client::ApiResult;
use guard_model::clock::between;
use guard_model::undo::disk::Disk;
use guard_model::undo::kept::{self, Kept};

/// An unapproved loss is flagged for the last third of its wait, or for this long.
const LAST_CALL: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct Ledger {
    disks: HashMap<Box<str>, Disk>,
    kept: HashMap<String, Entry>,
    /// The namespace and the size of each that is being kept, until the watch shows it.
    promised: HashMap<String, (String, u64)>,
}

struct Entry {
    namespace: String,
    /// Zero once it is in use again.
    bytes: u64,
    is_approved: bool,
    needs_settling: bool,
    /// When it expires by the wall clock, and by one that cannot jump.
    expiry: Option<(Timestamp, Instant)>,
}

impl Ledger {
    /// Takes in a volume, or with `None` its end. Returns the kept ones to look at.
    pub fn note(&mut self, name: &str, volume: Option<&PersistentVolume>, keep: Duration) -> Vec<String> {
        let (disk_before, before) = (self.disks.remove(name), self.kept.remove(name));
        let Some(volume) = volume else {
            self.promised.remove(name);
            let shared_it = |other: &&String| {
                self.disks.get(other.as_str()).zip(disk_before).is_some_and(|(a, b)| a.may_be(b))
            };
            return self.kept.keys().filter(shared_it).cloned().collect();
        };
        self.disks.extend(Disk::of(volume).map(|disk| (name.into(), disk)));
        let Some(kept) = Kept::of(volume) else { return Vec::new() };
        self.promised.remove(name);
        // After a start with a clock that is far behind, it waits no longer than it would for a new one.
        let longest = keep.max(Duration::from_secs(kept.note.as_ref().map_or(0, |it| it.keep_seconds)));
        let steady = |at: Timestamp| {
            Some((at, Instant::now().checked_add(between(Timestamp::now(), at).min(longest))?))
        };
        let earlier = before.and_then(|it| it.expiry);
        let entry = Entry {
            namespace: kept.claim().namespace,
            bytes: if kept.is_idle() { kept::bytes(volume) } else { 0 },
            is_approved: kept.note.as_ref().is_some_and(|it| it.is_approved),
            needs_settling: !kept.is_idle() && !kept.is_a_copy,
            expiry: kept
                .expires_at(keep)
                .and_then(|at| earlier.filter(|(known, _)| *known == at).or_else(|| steady(at))),
        };
        self.kept.insert(name.to_owned(), entry);
        vec![name.to_owned()]
    }

    /// `None` takes the promise back.
    pub fn promise(&mut self, name: &str, namespace: &str, bytes: Option<u64>) {
        self.promised.remove(name);
        self.promised.extend(bytes.map(|bytes| (name.to_owned(), (namespace.to_owned(), bytes))));
    }

    pub fn kept(&self) -> impl Iterator<Item = String> {
        self.kept.keys().cloned()
    }

    pub fn bytes_in(&self, namespace: &str, but: &str) -> u64 {
        let kept = self.kept.iter().map(|(name, it)| (name, &it.namespace, it.bytes));
        let promised = self.promised.iter().map(|(name, (namespace, bytes))| (name, namespace, *bytes));
        let there = kept.chain(promised).filter(|(name, place, _)| *place == namespace && *name != but);
        there.fold(0, |sum, (.., bytes)| sum.saturating_add(bytes))
    }

    /// The bytes that are kept, and how many volumes are about to expire though nobody approved their loss.
    pub fn totals(&self, keep: Duration) -> (u64, usize) {
        let soon = Instant::now() + (keep / 3).min(LAST_CALL);
        let expiring =
            self.kept.values().filter(|it| !it.is_approved && it.expiry.is_some_and(|(_, at)| at <= soon));
        (self.kept.values().fold(0, |sum, it| sum.saturating_add(it.bytes)), expiring.count())
    }

    fn shares_its_disk(&self, name: &str) -> bool {
        self.disks
            .get(name)
            .is_some_and(|own| self.disks.iter().any(|(other, disk)| **other != *name && own.may_be(*disk)))
    }
}

impl Keeper<'_> {
    pub(super) async fn look_at_volume(&self, name: &str) -> ApiResult<Option<Duration>> {
        let (cluster, settings) = (&self.engine.cluster, &self.engine.settings);
        let is_due = match self.known.borrow().ledger.kept.get(name) {
            Some(Entry { needs_settling: true, .. }) => false,
            Some(Entry { expiry: Some((_, at)), .. }) if *at > Instant::now() => {
                return Ok(Some(*at - Instant::now()));
            }
            Some(Entry { expiry: Some(_), .. }) => true,
            _ => return Ok(None),
        };
        let Some(kept) = cluster.volume(name).await?.as_ref().and_then(Kept::of) else { return Ok(None) };
        if !kept.is_idle() && !kept.is_a_copy {
            return cluster.settle_volume(&kept, settings, true).await.map(|()| None);
        }
        let Some(due) = kept.expires_at(settings.undo.keep).filter(|_| is_due) else { return Ok(None) };
        let now = cluster.now().await?.min(Timestamp::now());
        if now < due {
            // The API server's time is in whole seconds.
            return Ok(Some(between(now, due).clamp(Duration::from_secs(1), LAST_CALL)));
        }
        if !self.is_in_doubt(&kept) {
            cluster.patch_volume(name, &kept.expire()).await?;
            tracing::info!(volume = name, claim = %kept.claim(), "expired");
        }
        Ok(None)
    }

    /// Its deletion might destroy another volume's data. Whatever ends that queues it again.
    fn is_in_doubt(&self, kept: &Kept) -> bool {
        let (known, class) =
            (self.known.borrow(), kept.volume.spec.as_ref().and_then(|it| it.storage_class_name.as_ref()));
        let may_share = known.ledger.shares_its_disk(&kept.name)
            || class.is_some_and(|it| known.classes_left_out.contains(it));
        if may_share {
            tracing::warn!(
                volume = kept.name,
                "a kept volume does not expire, since another may have the same disk"
            );
        }
        may_share || !known.listing.is_empty()
    }
}

#[test]
fn a_wall_clock_that_jumps_ahead_brings_no_expiry_forward() {
    let mut note: serde_json::Value =
        serde_json::from_str(include_str!("../../../../test_data/undo-note-v1.json")).unwrap();
    note["deletedAt"] = serde_json::json!(Timestamp::now());
    let volume: PersistentVolume = serde_json::from_value(serde_json::json!({
        "metadata": {"name": "pv", "uid": "u", "labels": {helmrelease::keys::UNDO: "u"}, "annotations": {helmrelease::keys::UNDO_NOTE: note.to_string()}},
        "spec": {"persistentVolumeReclaimPolicy": "Retain", "claimRef": {"namespace": "apps", "name": "data", "uid": "claim-1"}},
        "status": {"phase": "Released", "lastPhaseTransitionTime": "2026-01-01T00:00:00Z"},
    }))
    .unwrap();
    let mut ledger = Ledger::default();
    ledger.note("pv", Some(&volume), LAST_CALL);
    // As if it had been seen when the wall clock was a day behind where it is now.
    let first = ledger.kept.get_mut("pv").and_then(|it| it.expiry.as_mut()).unwrap();
    first.1 += LAST_CALL;
    let first = *first;
    ledger.note("pv", Some(&volume), LAST_CALL);
    assert_eq!(ledger.kept["pv"].expiry, Some(first));
}
