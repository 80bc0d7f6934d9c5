//! `helmrelease-guard sweep`: stop the sidecar, take its Lease, and leave no fence behind.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use crate::cluster::lease::Election;
use crate::cluster::{Path, found};
use crate::drain::{Drain, Entry, Standing, by};
use crate::engine::Engine;
use crate::plan::Config;
use crate::timing::{LEASE_POLL, SWEEP_CLOSING, between};

pub struct Options {
    pub deployment: Option<String>,
    pub job: Option<String>,
    pub timeout: Duration,
    pub keep_records: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub fences: Vec<Fence>,
    /// `None` when the last listing failed.
    pub remaining: Option<usize>,
    pub problems: Vec<String>,
}

#[derive(Serialize)]
pub struct Fence {
    pub namespace: String,
    pub name: String,
    /// An outcome, `unfenced`, `released` or `remaining`.
    pub result: &'static str,
    pub reason: String,
    pub attempts: u32,
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.remaining == Some(0) && self.problems.is_empty()
    }
}

pub async fn run(engine: &Engine, config: &Config, options: &Options) -> Report {
    let closing = SWEEP_CLOSING.min(options.timeout / 2);
    let started = Instant::now();
    let spent = timeout_at(started + closing / 4, job_age(engine, options)).await.unwrap_or_default();
    let patience = options.timeout.saturating_sub(spent).saturating_sub(closing);
    // A retry that starts past the Job's deadline still has to let go.
    let stop_waiting = (started + patience).max(Instant::now() + closing / 8);
    let end = stop_waiting + closing;

    let drain = Drain::new(engine, config);
    let mut election = Election::new(&engine.cluster, engine.lease.clone());
    let mut problems = Vec::new();
    let take_over_by = Instant::now() + stop_waiting.saturating_duration_since(Instant::now()) * 2 / 3;
    // Before the sidecar drains, so that the report has its fences too.
    let _ = drain.list(take_over_by.min(Instant::now() + closing / 4)).await;
    let mut stopped = Err("there was no time to stop the sidecar".to_owned());
    let mut leads = false;
    let _ =
        timeout_at(take_over_by, take_over(engine, options, &mut election, &mut stopped, &mut leads)).await;

    let work = async {
        if !drain.work_until(stop_waiting).await {
            let _ = drain.list(stop_waiting + closing / 4).await;
            drain.let_go(end - closing / 3).await;
        }
        drain.list(end - closing / 8).await
    };
    // It goes on without the Lease: every write has preconditions, and fences must not outlive the chart.
    let keep_leading = async {
        loop {
            take_over(engine, options, &mut election, &mut stopped, &mut leads).await;
            election.hold().await;
            leads = false;
        }
    };
    let last_listing = tokio::select! {
        listing = work => listing,
        never = keep_leading => never,
    };
    problems.extend(stopped.err());
    if !leads {
        problems
            .push(format!("could not take Lease {}, so a sidecar may fence releases again", engine.lease));
    }
    let remaining = last_listing
        .map_err(|error| problems.push(format!("could not list HelmReleases at the end: {error}")))
        .map(|fences| fences.len())
        .ok();

    let mut entries = drain.entries();
    entries.sort_by(|a, b| a.key.cmp(&b.key));
    let mut fences = Vec::new();
    for entry in entries {
        fences.push(account_for(engine, entry, end).await);
    }
    let _ = timeout_at(end, engine.prune_records(options.keep_records)).await;
    election.release().await;
    Report { fences, remaining, problems }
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

/// Returns once it holds the Lease. It may be cut short, so it reports through `stopped` and `leads`.
async fn take_over(
    engine: &Engine,
    options: &Options,
    election: &mut Election,
    stopped: &mut Result<(), String>,
    leads: &mut bool,
) {
    loop {
        if stopped.is_err() {
            *stopped = scale_down(engine, options).await;
        }
        *leads = *leads || election.try_to_lead().await.unwrap_or(false);
        if *leads {
            return;
        }
        sleep(LEASE_POLL).await;
    }
}

async fn scale_down(engine: &Engine, options: &Options) -> Result<(), String> {
    let Some(name) = &options.deployment else { return Ok(()) };
    let scale = Path::of("apps/v1", Some(&engine.lease.namespace), "deployments").join(name).join("scale");
    let result = found(engine.cluster.patch(&scale, &json!({"spec": {"replicas": 0}})).await);
    result.map(drop).map_err(|error| format!("could not stop Deployment {name}: {error}"))
}

async fn account_for(engine: &Engine, entry: Entry, deadline: Instant) -> Fence {
    let (result, reason) = match entry.state {
        Standing::Held(reason) => ("remaining", reason),
        Standing::Unfenced => ("unfenced", "it is not being deleted".to_owned()),
        Standing::Ended(ending) => (ending.outcome.name(), ending.reason),
        Standing::Vanished => {
            match by(deadline, engine.cluster.record(&engine.lease.namespace, &entry.uid)).await {
                Ok(Some(record)) => (record.outcome.name(), record.reason),
                Ok(None) if entry.deleting => (
                    "released",
                    "the stopping sidecar or someone else removed the fence, and recorded no leak".to_owned(),
                ),
                Ok(None) => ("released", "the stopping sidecar or someone else removed the fence".to_owned()),
                Err(error) => {
                    ("released", format!("the fence is gone, and its outcome record cannot be read: {error}"))
                }
            }
        }
    };
    Fence { namespace: entry.key.namespace, name: entry.key.name, result, reason, attempts: entry.attempts }
}
