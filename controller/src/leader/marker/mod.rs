//! Keeps the marks on every kind in step. It has a queue of its own, so no fence or deletion waits for it.

mod credentials;
mod kinds;
mod left_behind;
mod repeats;
mod requests;
mod schedule;
mod summaries;
mod watch;
mod write;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use self::kinds::{Events, Kinds};
use self::repeats::Repeats;
use self::schedule::Queues;
use self::watch::{Known, Source};
use super::metrics::Metrics;
use crate::engine::Engine;
use guard_client::watch::Change;
use guard_model::object::Target;
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;
use guard_model::world::table::Readers;
use guard_model::world::{View, World};
use kube::runtime::events::EventType;

/// For reading contents, and as many again for writing, so that no mark waits behind a backlog of reads.
const WORKERS: usize = 4;
const SAVE_EVERY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Job {
    Mark(Target),
    /// Ask an owner to try again, if the deletions that it was refused would now pass.
    Ask(Target),
    /// Record the suspended Kustomizations that have gone.
    Report,
}

/// From the loop that watches HelmReleases and Namespaces.
pub enum News {
    Release {
        latest: Rc<Release>,
        is_gone: bool,
    },
    Namespace(String),
    Listed,
    /// A release that has gone has its outcome, so its summary is no longer needed.
    Judged {
        uid: String,
        is_kept: bool,
    },
}

pub struct Marker<'a> {
    engine: &'a Engine,
    settings: &'a Settings,
    metrics: &'a Metrics,
    known: RefCell<Known>,
    kinds: RefCell<Kinds>,
    readers: RefCell<Readers<Job>>,
    requests: RefCell<HashMap<Target, requests::Request>>,
    left_behind: RefCell<HashMap<Target, left_behind::Progress>>,
    repeats: RefCell<Repeats>,
    /// Credentials that were let go, and that Flux may have to apply again: who applied each, and when it was deleted.
    freed: RefCell<HashMap<Target, (Key, Timestamp)>>,
    /// Since when it has been waiting for a listing, or failing at a read or a write.
    behind_since: Cell<Option<Instant>>,
}

impl<'a> Marker<'a> {
    pub fn new(engine: &'a Engine, metrics: &'a Metrics) -> Self {
        Self {
            engine,
            settings: &engine.settings,
            metrics,
            known: RefCell::default(),
            kinds: RefCell::default(),
            readers: RefCell::default(),
            requests: RefCell::default(),
            left_behind: RefCell::default(),
            repeats: RefCell::default(),
            freed: RefCell::default(),
            behind_since: Cell::new(Some(Instant::now())),
        }
    }

    /// Never returns.
    pub async fn run(&self, news: UnboundedReceiver<News>) {
        if self.settings.needs_contents() {
            self.load_summaries().await;
        }
        let save = async {
            loop {
                self.repeats.borrow_mut().forget_old_ones();
                sleep(if self.save_summaries().await { SAVE_EVERY } else { 12 * RETRY }).await;
            }
        };
        tokio::join!(self.work(news), save);
    }

    /// When the credential that has been held longest was deleted.
    pub fn oldest_hold(&self) -> Option<Timestamp> {
        let known = self.known.borrow();
        known.lingering.iter().filter_map(|target| known.credentials.get(target)?.deleted_at).min()
    }

    pub fn left_behind(&self) -> usize {
        self.left_behind.borrow().len()
    }

    pub fn behind_by(&self) -> Duration {
        self.behind_since.get().map_or(Duration::ZERO, |since| since.elapsed())
    }

    async fn work(&self, mut news: UnboundedReceiver<News>) {
        let sources = Source::all(self.settings);
        let mut changes = Source::watch_all(&sources, &self.engine.cluster);
        let (mut listing, mut queues) = (HashSet::<Source>::from_iter(sources), Queues::new());
        let (mut reading, mut running) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut blind_since, mut failing_since, mut of_kinds) = (None, None, Events::new());
        // Fences wait for the first listing of HelmReleases, so these listings do not compete with it.
        let mut may_list = false;
        loop {
            // Most jobs make no request, so a backlog of them would keep the Lease from being renewed.
            tokio::task::yield_now().await;
            // A mark must never come off because its cause has not been listed yet.
            let is_listed =
                listing.is_empty() && self.kinds.borrow().are_listed() && self.engine.cache.borrow().is_whole;
            may_list |= self.engine.cache.borrow().is_whole;
            let sees_all = is_listed && news.is_empty();
            blind_since = (!is_listed).then(|| blind_since.unwrap_or_else(Instant::now));
            self.behind_since.set(
                blind_since.into_iter().chain(failing_since).chain(self.kinds.borrow().failing_since()).min(),
            );
            if sees_all && !self.known.borrow().has_started {
                self.start(&mut queues);
            }
            self.queue_readers(false, &mut queues);
            tokio::select! {
                Some(news) = news.recv() => self.hear(news, &mut queues),
                Some((source, change)) = changes.next(), if may_list => match change {
                    Change::Listing => _ = listing.insert(source),
                    Change::Listed => _ = listing.remove(&source),
                    Change::Failed(_) => {}
                    Change::Set(key, seen) => self.take_in(source, key, Some(seen), &mut of_kinds, &mut queues),
                    Change::Gone(key, _) => self.take_in(source, key, None, &mut of_kinds, &mut queues),
                },
                Some((crd, event)) = of_kinds.next() => self.take_in_kind(&crd, event, &mut of_kinds, &mut queues),
                key = queues.reads.next(), if sees_all && reading.len() < WORKERS => reading.push(async {
                    let result = self.read(&key).await;
                    (key, result)
                }),
                job = queues.jobs.next(), if sees_all && running.len() < WORKERS => running.push(self.perform(job)),
                Some((key, result)) = reading.next() => {
                    // New data is unguarded until it is marked, so it goes before any backlog.
                    self.queue_readers(true, &mut queues);
                    match result {
                        Ok(()) => queues.reads.succeeded(key, None),
                        Err(error) => {
                            self.metrics.note_failure(&key.to_string(), &error);
                            queues.reads.failed(key);
                        }
                    }
                    failing_since = queues.failing_since();
                }
                Some((job, result)) = running.next() => {
                    match result {
                        Ok(again_in) => queues.jobs.succeeded(job, again_in),
                        Err(()) => queues.jobs.failed(job),
                    }
                    failing_since = queues.failing_since();
                }
            }
        }
    }

    /// Says when to run the job again, if ever.
    async fn perform(&self, job: Job) -> (Job, Result<Option<Duration>, ()>) {
        let (subject, result) = match &job {
            Job::Mark(target) => (target.to_string(), self.mark(target).await),
            Job::Report => {
                let records = std::mem::take(&mut self.known.borrow_mut().unreported);
                for record in &records {
                    self.engine.report_kustomization(record).await;
                }
                return (job, Ok(None));
            }
            Job::Ask(owner) => (owner.to_string(), self.ask(owner).await.map(|()| None)),
        };
        (job, result.map_err(|error| self.metrics.note_failure(&subject, &error)))
    }

    /// Runs a decision, and has `job` run again when anything that it has read changes. A decision of `None` depends
    /// on nothing, since only a change of the job's own object can make it another.
    fn decide<T>(&self, job: Job, decision: impl FnOnce(&View<'_>) -> Option<T>) -> Option<T> {
        let world = &self.engine.cache.borrow().world;
        let (decided, topics) = world.journal.record(|| decision(&self.view(world)));
        self.readers.borrow_mut().set(&job, if decided.is_some() { topics } else { Vec::new() });
        decided
    }

    fn view<'b>(&'b self, world: &'b World) -> View<'b> {
        View { world, settings: self.settings, now: Timestamp::now() }
    }

    async fn tell(&self, holder: &Target, type_: EventType, reason: &str, note: &str) {
        let uid = self.engine.cache.borrow().world.node(holder).map(|node| node.uid.to_owned());
        if type_ == EventType::Warning && self.repeats.borrow_mut().count((&uid, note), reason) > 0 {
            return;
        }
        tracing::info!(
            object = holder.to_string(),
            event = reason,
            note = helmrelease::text::printable(note),
            "told"
        );
        if let Some(uid) = uid.filter(|_| !self.engine.dry_run) {
            self.engine.events.tell((holder, &uid), type_, reason, note).await;
        }
    }
}
