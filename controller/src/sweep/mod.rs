//! `helmrelease-guard sweep`: stop the sidecar, take its Lease, and leave no fence or mark behind.

pub mod history;
mod takeover;
mod undo;
mod unmark;
pub mod unmarked;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use serde::Serialize;
use tokio::time::{Instant, timeout_at};

use self::takeover::Takeover;
use crate::drain::{Drain, Entry, Standing};
use crate::engine::Engine;
use guard_client::lease::Election;
use guard_client::{Path, by, marks};
use guard_model::clock::between;
use guard_model::marks::removal::Removal;
use guard_model::object::Credential;
use guard_model::plan::Outcome;
use guard_model::release::Key;
use guard_model::timing::SWEEP_CLOSING;

pub struct Options {
    pub deployment: Option<String>,
    pub job: Option<String>,
    pub timeout: Duration,
    pub keep_records: usize,
    /// Those that Helm does not own, and that nothing needs afterwards.
    pub config_maps: Vec<Key>,
    /// The name of the ClusterRole and its binding that stay for the rollback hook.
    pub rollback_rights: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub fences: Vec<Fence>,
    /// `None` when the last listing failed.
    pub remaining: Option<usize>,
    /// Each object whose marks were removed.
    pub unmarked: Vec<String>,
    /// Each object that still has the sidecar's `helm.sh/resource-policy: keep`.
    pub kept: Vec<String>,
    /// Each object whose deletion was being refused, and that Flux has been told to leave alone.
    pub spared: Vec<String>,
    /// Each volume that undo still keeps.
    pub kept_volumes: Vec<String>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Fence {
    pub namespace: String,
    pub name: String,
    pub result: Fate,
    pub reason: String,
    pub attempts: u32,
}

/// What became of a fence.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Unfenced,
    Released,
    Remaining,
    #[serde(untagged)]
    Ended(Outcome),
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.remaining == Some(0) && self.problems.is_empty()
    }
}

pub async fn run(engine: &Engine, options: &Options) -> Report {
    let closing = SWEEP_CLOSING.min(options.timeout / 2);
    let started = Instant::now();
    let spent = timeout_at(started + closing / 4, job_age(engine, options)).await.unwrap_or_default();
    let patience = options.timeout.saturating_sub(spent).saturating_sub(closing);
    // A retry that starts past the Job's deadline still has to let go.
    let stop_waiting = (started + patience).max(Instant::now() + closing / 8);
    let end = stop_waiting + closing;

    let drain = Drain::new(engine);
    let mut election = Election::new(&engine.cluster, engine.lease.clone());
    let takeover = Takeover::new(engine, options.deployment.as_deref());
    let take_over_by = Instant::now() + stop_waiting.saturating_duration_since(Instant::now()) * 2 / 3;
    // Before the sidecar drains, so that the report has its fences too.
    let _ = drain.list(take_over_by.min(Instant::now() + closing / 4)).await;

    let work = async {
        // It goes on without the Lease: every write has preconditions, and fences must not outlive the chart.
        takeover.wait_to_lead(take_over_by).await;
        if !drain.work_until(stop_waiting).await {
            let _ = drain.list(stop_waiting + closing / 4).await;
            drain.let_go(end - closing / 3).await;
        }
        takeover.wait_for_the_stop(stop_waiting).await;
        // After the fences: what is protected must still look so when its deletion is judged.
        let unmarked = unmark::unmark(
            &engine.cluster,
            &engine.settings,
            Removal::All { with_keeps: false },
            end - closing / 4,
        )
        .await;
        (unmarked, drain.list(end - closing / 8).await)
    };
    let (unmarked, last_listing) = takeover.during(&mut election, work).await;
    let mut problems = takeover.problems();
    problems.extend(unmarked.problems);
    let remaining = last_listing
        .map_err(|error| problems.push(format!("could not list HelmReleases at the end: {error}")))
        .map(|fences| fences.len())
        .ok();

    let _ = timeout_at(end, engine.write_late_records()).await;
    let mut entries = drain.entries();
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    let mut fences = Vec::new();
    for entry in entries {
        fences.push(account_for(engine, entry, end).await);
    }
    let _ = timeout_at(end, engine.prune_records(options.keep_records)).await;
    let _ = timeout_at(end, engine.cluster.delete_summaries(&engine.lease)).await;
    for key in &options.config_maps {
        let _ = timeout_at(end, engine.cluster.delete_config_map(key)).await;
    }
    for kind in [Credential::ClusterRoleBinding, Credential::ClusterRole] {
        if let Some(name) = &options.rollback_rights {
            let _ = timeout_at(end, engine.cluster.delete_any(&marks::path(&kind.named(Key::new("", name)))))
                .await;
        }
    }
    election.release().await;
    Report {
        fences,
        remaining,
        unmarked: unmarked.removed,
        kept: Vec::from_iter(unmarked.kept),
        spared: Vec::from_iter(unmarked.spared),
        kept_volumes: unmarked.kept_volumes,
        problems,
    }
}

/// The Job's deadline counts from its start, and this may be its second Pod.
async fn job_age(engine: &Engine, options: &Options) -> Duration {
    let Some(name) = &options.job else { return Duration::ZERO };
    let path = Path::of("batch/v1", Some(&engine.lease.namespace), "jobs").join(name);
    match engine.cluster.get::<Job>(&path).await {
        Ok(job) => {
            let start = job.and_then(|job| {
                job.status.and_then(|status| status.start_time).or(job.metadata.creation_timestamp)
            });
            start.map_or(Duration::ZERO, |start| between(start.0, Timestamp::now()))
        }
        Err(error) => {
            tracing::warn!(%error, "cannot read the Job, so the deadline counts from now");
            Duration::ZERO
        }
    }
}

async fn account_for(engine: &Engine, entry: Entry, deadline: Instant) -> Fence {
    let (result, reason) = match entry.state {
        Standing::Fenced(reason) => (Fate::Remaining, reason),
        Standing::Unfenced if entry.deleting => {
            (Fate::Unfenced, "its uninstall is the one that runs this sweep".to_owned())
        }
        Standing::Unfenced => (Fate::Unfenced, "it is not being deleted".to_owned()),
        Standing::Ended(ending) => match engine.unwritten_record(&entry.uid) {
            Some(_) => (
                Fate::Ended(ending.outcome),
                ending.reason + ". Its outcome record could not be written, and is in the log",
            ),
            None => (Fate::Ended(ending.outcome), ending.reason),
        },
        Standing::Vanished => {
            match by(deadline, engine.cluster.record(&engine.lease.namespace, &entry.uid)).await {
                Ok(Some(record)) => (Fate::Ended(record.outcome), record.reason),
                Ok(None) if entry.deleting => (
                    Fate::Released,
                    "the stopping sidecar or someone else removed the fence, and recorded no leak".to_owned(),
                ),
                Ok(None) => {
                    (Fate::Released, "the stopping sidecar or someone else removed the fence".to_owned())
                }
                Err(error) => (
                    Fate::Released,
                    format!("the fence is gone, and its outcome record cannot be read: {error}"),
                ),
            }
        }
    };
    Fence { namespace: entry.key.namespace, name: entry.key.name, result, reason, attempts: entry.attempts }
}
