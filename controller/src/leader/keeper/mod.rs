//! Undo, in the sidecar. It has watches and a queue of its own, so a deleted claim waits for no listing and no mark.

mod claims;
mod volumes;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::time::Duration;

use futures::stream::{self, FuturesUnordered, StreamExt};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use tokio::time::{Instant, interval};

use self::volumes::Ledger;
use super::metrics::Metrics;
use super::queue::Queue;
use crate::engine::Engine;
use guard_client::MetadataOnly;
use guard_client::watch::{Change, Scope};
use guard_model::object::Kind;
use guard_model::release::Key;
use guard_model::undo::claim::{Candidate, names_folders_after_claims};

const WORKERS: usize = 8;
const COUNT_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Job {
    Claim(Key),
    Volume(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Source {
    Claims,
    Volumes,
    Classes,
    Namespaces,
}

enum Seen {
    Claim(Box<PersistentVolumeClaim>),
    Volume(Box<PersistentVolume>),
    /// Whether it names folders after claims.
    Class(bool),
    Namespace,
}

#[derive(Default)]
struct Known {
    /// The sources whose listing is under way.
    listing: HashSet<Source>,
    claims: HashMap<Key, Candidate>,
    /// Those that name folders after claims.
    classes_left_out: HashSet<String>,
    /// Those that `undo.namespaceSelector` selects, unless that is all.
    namespaces: HashSet<String>,
    /// For each deleted claim whose volume could not be kept: since when.
    failing: HashMap<Key, Instant>,
    ledger: Ledger,
}

pub struct Keeper<'a> {
    engine: &'a Engine,
    metrics: &'a Metrics,
    known: RefCell<Known>,
    /// What is queued for this time goes before any backlog.
    began: Instant,
}

impl<'a> Keeper<'a> {
    pub fn new(engine: &'a Engine, metrics: &'a Metrics) -> Self {
        Self { engine, metrics, known: RefCell::default(), began: Instant::now() }
    }

    /// Never returns.
    pub async fn run(&self) {
        let (cluster, undo) = (&self.engine.cluster, &self.engine.settings.undo);
        let classes =
            Scope { api_version: "storage.k8s.io/v1", plural: "storageclasses", ..Scope::default() };
        let mut sources = vec![
            (
                Source::Claims,
                cluster
                    .watch(&Scope::of(&Kind::Claim))
                    .map(|it| it.map(|it| Seen::Claim(Box::new(it))))
                    .boxed_local(),
            ),
            (
                Source::Volumes,
                cluster
                    .watch(&Scope::of(&Kind::Volume))
                    .map(|it| it.map(|it| Seen::Volume(Box::new(it))))
                    .boxed_local(),
            ),
            (
                Source::Classes,
                cluster
                    .watch::<StorageClass>(&classes)
                    .map(|it| it.map(|it| Seen::Class(names_folders_after_claims(&it))))
                    .boxed_local(),
            ),
        ];
        if !undo.namespaces.selects_all() {
            let selected = cluster.watch::<MetadataOnly>(&Scope {
                labels: &undo.namespaces.to_string(),
                ..Scope::of(&Kind::Namespace)
            });
            sources.push((Source::Namespaces, selected.map(|it| it.map(|_| Seen::Namespace)).boxed_local()));
        }
        self.known.borrow_mut().listing = sources.iter().map(|(source, _)| *source).collect();
        let mut changes =
            stream::select_all(sources.into_iter().map(|(source, all)| all.map(move |it| (source, it))));
        let (mut queue, mut running, mut count) =
            (Queue::new(), FuturesUnordered::new(), interval(COUNT_EVERY));
        loop {
            // Most jobs make no request, so a backlog of them would keep the Lease from being renewed.
            tokio::task::yield_now().await;
            tokio::select! {
                Some((source, change)) = changes.next() => self.take_in(source, change, &mut queue),
                job = queue.next(), if running.len() < WORKERS => running.push(self.perform(job)),
                Some((job, result)) = running.next() => match result {
                    Ok(again_in) => queue.succeeded(job, again_in),
                    Err(()) => queue.failed(job),
                },
                _ = count.tick() => {
                    let (bytes, expiring) = self.known.borrow().ledger.totals(undo.keep);
                    self.metrics.set_kept(bytes, expiring);
                }
            }
        }
    }

    fn take_in(&self, source: Source, change: Change<Seen>, queue: &mut Queue<Job>) {
        let (known, settings) = (&mut *self.known.borrow_mut(), &self.engine.settings);
        let (key, seen) = match change {
            Change::Set(key, seen) => (key, Some(seen)),
            Change::Gone(key, _) => (key, None),
            Change::Listing => {
                known.listing.insert(source);
                return;
            }
            Change::Listed => {
                known.listing.remove(&source);
                return self.look_at_all(known, queue);
            }
            Change::Failed(_) => return,
        };
        let has_scope_changed = match (source, seen) {
            (_, Some(Seen::Claim(claim))) => {
                let claim = Candidate::of(&claim, settings);
                queue.add(
                    Job::Claim(key.clone()),
                    if claim.is_deleting { self.began } else { Instant::now() },
                );
                known.claims.insert(key, claim);
                return;
            }
            (Source::Claims, _) => {
                known.failing.remove(&key);
                known.claims.remove(&key);
                return;
            }
            (Source::Volumes, seen) => {
                let volume = if let Some(Seen::Volume(it)) = &seen { Some(it.as_ref()) } else { None };
                let due = known.ledger.note(&key.name, volume, settings.undo.keep);
                return due.into_iter().for_each(|name| queue.add(Job::Volume(name), Instant::now()));
            }
            (Source::Classes, Some(Seen::Class(true))) => known.classes_left_out.insert(key.name),
            (Source::Classes, _) => known.classes_left_out.remove(&key.name),
            (Source::Namespaces, Some(_)) => known.namespaces.insert(key.name),
            (Source::Namespaces, None) => known.namespaces.remove(&key.name),
        };
        if has_scope_changed {
            self.look_at_all(known, queue);
        }
    }

    fn look_at_all(&self, known: &Known, queue: &mut Queue<Job>) {
        if known.listing.is_empty() {
            let jobs =
                known.claims.keys().cloned().map(Job::Claim).chain(known.ledger.kept().map(Job::Volume));
            jobs.for_each(|job| queue.nudge(job, Instant::now()));
        }
    }

    /// Says when to run the job again, if ever.
    async fn perform(&self, job: Job) -> (Job, Result<Option<Duration>, ()>) {
        let (subject, result) = match &job {
            Job::Claim(key) => (key.to_string(), self.look_at_claim(key).await),
            Job::Volume(name) => (name.clone(), self.look_at_volume(name).await),
        };
        (job, result.map_err(|error| self.metrics.note_failure(&subject, &error)))
    }
}
