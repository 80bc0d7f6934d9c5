//! Prometheus metrics and readiness. No label holds an object's name.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};
use prometheus_client::registry::Registry;

use crate::engine::Engine;
use guard_client::ApiError;
use guard_model::clock::between;
use guard_model::enforcement::{State, Test};
use guard_model::kustomization::Kustomization;
use guard_model::plan::Outcome;
use guard_model::release::Release;

type Labelled = Family<[(&'static str, &'static str); 1], Gauge>;

pub struct Metrics {
    registry: Registry,
    ready: AtomicBool,
    has_started: AtomicBool,
    enforcement: Labelled,
    missing_rights: Gauge,
    data: Labelled,
    kept_bytes: Gauge,
    expiring: Gauge,
    not_kept: Counter,
    errors: Counter,
    leader: Gauge,
    fences: Gauge,
    suspended: Gauge,
    ownerless: Gauge,
    overdue: Gauge,
    overdue_kustomizations: Gauge,
    refused_prunes: Gauge,
    oldest_deletion: Gauge,
    oldest_credential_hold: Gauge,
    oldest_unwritten_mark: Gauge,
    left_behind: Gauge,
}

impl Metrics {
    pub fn new(engine: &Engine) -> Self {
        let outcomes = &engine.outcomes;
        let mut registry = Registry::with_prefix("helmrelease_guard");
        // A series that first appears at 1 shows no increase.
        for outcome in Outcome::ALL {
            outcomes.get_or_create(&[("outcome", outcome.name())]).inc_by(0);
        }
        registry.register("outcomes", "Deletions that ended, by outcome", outcomes.clone());
        let help = "Outcome records that could not be written when they were due, and were logged";
        registry.register("record_failures", help, engine.record_failures.clone());
        let errors = Counter::default();
        registry.register("errors", "Steps that failed and will be tried again", errors.clone());
        let not_kept = Counter::default();
        registry.register(
            "volumes_not_kept",
            "Volumes that undo should have kept, and did not",
            not_kept.clone(),
        );
        let (enforcement, data) = (Labelled::default(), Labelled::default());
        registry.register(
            "enforcement",
            "1 for the state that the last test of admission found",
            enforcement.clone(),
        );
        registry.register(
            "data_objects",
            "Bound claims and data objects, by whether a mark guards them",
            data.clone(),
        );
        let mut gauge = |name: &str, help: &str| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        Self {
            leader: gauge("leader", "1 while this process holds the Lease"),
            fences: gauge("fences", "Releases that hold the fence"),
            suspended: gauge("suspended_releases", "Suspended releases"),
            ownerless: gauge("ownerless_releases", "Suspended releases with no owner"),
            overdue: gauge("overdue_releases", "Suspended releases past their deadline"),
            overdue_kustomizations: gauge(
                "overdue_kustomizations",
                "Suspended Kustomizations past their deadline",
            ),
            refused_prunes: gauge("refused_prunes", "Objects that a Kustomization has been refused to prune"),
            oldest_deletion: gauge(
                "oldest_deletion_seconds",
                "Age of the oldest deletion that has not ended",
            ),
            oldest_credential_hold: gauge(
                "oldest_credential_hold_seconds",
                "How long ago the oldest credential that is still held was deleted",
            ),
            oldest_unwritten_mark: gauge(
                "oldest_unwritten_mark_seconds",
                "How long the sidecar has been failing to bring some mark up to date",
            ),
            left_behind: gauge(
                "left_behind_objects",
                "Objects that were dropped and saved, and that nothing uses",
            ),
            missing_rights: gauge("missing_rights", "Rights that the sidecar needs and lacks"),
            kept_bytes: gauge("kept_bytes", "The size of the volumes that undo keeps"),
            expiring: gauge(
                "unapproved_expiring_volumes",
                "Kept volumes that expire soon, and whose loss nobody approved",
            ),
            not_kept,
            ready: AtomicBool::new(false),
            has_started: AtomicBool::new(false),
            enforcement,
            data,
            errors,
            registry,
        }
    }

    /// Only the leader reports releases, so that a standby's stale counts raise no alert.
    pub fn set_leader(&self, leads: bool) {
        self.leader.set(leads.into());
        self.count(std::iter::empty(), &[]);
        self.count_kustomizations(std::iter::empty());
        self.set_oldest_hold(None);
        self.set_marks_behind(Duration::ZERO);
        self.set_left_behind(0);
        self.set_data(0, 0);
        self.set_kept(0, 0);
        self.set_state(None);
        self.missing_rights.set(0);
    }

    /// `None` when the test or its publishing failed.
    pub fn set_test(&self, test: Option<&Test>) {
        self.set_state(Some(test.map_or(State::Unknown, |it| it.state)));
        if let Some(test) = test {
            self.missing_rights.set(test.missing_rights.len().try_into().unwrap_or(i64::MAX));
        }
    }

    fn set_state(&self, current: Option<State>) {
        for state in State::ALL {
            self.enforcement.get_or_create(&[("state", state.name())]).set((current == Some(state)).into());
        }
    }

    pub fn set_data(&self, marked: usize, unmarked: usize) {
        for (label, count) in [("true", marked), ("false", unmarked)] {
            self.data.get_or_create(&[("marked", label)]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }

    pub fn set_kept(&self, bytes: u64, expiring: usize) {
        self.kept_bytes.set(bytes.try_into().unwrap_or(i64::MAX));
        self.expiring.set(expiring.try_into().unwrap_or(i64::MAX));
    }

    pub fn note_not_kept(&self) {
        self.not_kept.inc();
    }

    pub fn marks_behind(&self) -> Duration {
        Duration::from_secs(self.oldest_unwritten_mark.get().unsigned_abs())
    }

    pub fn set_started(&self) {
        self.has_started.store(true, Ordering::Relaxed);
    }

    pub fn has_started(&self) -> bool {
        self.has_started.load(Ordering::Relaxed)
    }

    pub fn set_left_behind(&self, count: usize) {
        self.left_behind.set(count.try_into().unwrap_or(i64::MAX));
    }

    pub fn set_oldest_hold(&self, since: Option<Timestamp>) {
        let held_for = since.map_or(0, |since| between(since, Timestamp::now()).as_secs());
        self.oldest_credential_hold.set(held_for.try_into().unwrap_or(i64::MAX));
    }

    pub fn set_marks_behind(&self, by: Duration) {
        self.oldest_unwritten_mark.set(by.as_secs().try_into().unwrap_or(i64::MAX));
    }

    /// Losing a race is ordinary, and no error to count.
    pub fn note_failure(&self, subject: &str, error: &ApiError) {
        if error.is_conflict() {
            tracing::debug!(release = subject, %error, "acted on an old version");
        } else {
            self.errors.inc();
            tracing::warn!(release = subject, %error, "a step failed, and will be tried again");
        }
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }

    pub fn count<'a>(&self, releases: impl Iterator<Item = &'a Release>, owner_annotations: &[String]) {
        let now = Timestamp::now();
        let (mut fences, mut suspended, mut ownerless, mut overdue, mut oldest) = (0, 0, 0, 0, now);
        for release in releases {
            fences += i64::from(release.is_fenced());
            suspended += i64::from(release.suspend);
            ownerless += i64::from(release.is_ownerless(owner_annotations));
            overdue += i64::from(release.is_overdue(now));
            oldest = oldest.min(release.deleted_at.unwrap_or(now));
        }
        self.fences.set(fences);
        self.suspended.set(suspended);
        self.ownerless.set(ownerless);
        self.overdue.set(overdue);
        self.oldest_deletion.set(between(oldest, now).as_secs().try_into().unwrap_or(i64::MAX));
    }

    pub fn count_kustomizations<'a>(&self, all: impl Iterator<Item = &'a Kustomization>) {
        let (now, mut overdue, mut refused) = (Timestamp::now(), 0, 0);
        for it in all {
            overdue += i64::from(it.pause(&[]).is_some_and(|pause| pause.is_overdue(now)));
            refused += it.refusals.named.len();
        }
        self.overdue_kustomizations.set(overdue);
        self.refused_prunes.set(refused.try_into().unwrap_or(i64::MAX));
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
