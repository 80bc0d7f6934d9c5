//! Keeps the marks on every kind in step. It has a queue of its own, so no fence or deletion waits for it.

mod contents;
mod credentials;
mod landscape;
mod requests;
mod watch;
mod write;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use self::landscape::Landscape;
use self::watch::{Event, Watched};
use super::metrics::Metrics;
use super::queue::Queue;
use crate::engine::Engine;
use crate::engine::cache::Cache;
use crate::index::Link;
use crate::marks::summary::Summary;
use crate::marks::{self, Feature, Marking, Target, View, order};
use crate::plan::Settings;
use crate::release::{Key, Release};

/// For reading contents, and as many again for writing, so that no mark waits behind a backlog of reads.
const WORKERS: usize = 4;
/// A namespace's marks depend on all its releases, so a burst of changes is taken as one.
const GATHER: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Job {
    Mark(Target),
    /// Ask the owners of refused deletions that would now pass to try again.
    Request,
}

struct Queues {
    reads: Queue<Key>,
    jobs: Queue<Job>,
}

/// From the loop that watches HelmReleases.
pub enum News {
    /// A version that came or went.
    Release(Rc<Release>),
    Listed,
}

pub struct Marker<'a> {
    engine: &'a Engine,
    settings: &'a Settings,
    marking: &'a Marking,
    metrics: &'a Metrics,
    landscape: RefCell<Landscape>,
    requested: RefCell<requests::Requested>,
    /// Credentials that were let go, and that Flux may have to apply again: who applied each, and when it was deleted.
    freed: RefCell<HashMap<Target, (Key, Timestamp)>>,
}

impl<'a> Marker<'a> {
    pub fn new(
        engine: &'a Engine,
        settings: &'a Settings,
        marking: &'a Marking,
        metrics: &'a Metrics,
    ) -> Self {
        Self {
            engine,
            settings,
            marking,
            metrics,
            landscape: RefCell::default(),
            requested: RefCell::default(),
            freed: RefCell::default(),
        }
    }

    /// Never returns.
    pub async fn run(&self, cache: &RefCell<Cache>, news: UnboundedReceiver<News>) {
        if self.marking.needs_contents() {
            self.load_summaries().await;
        }
        let save = async {
            loop {
                sleep(if self.save_summaries().await { SAVE_EVERY } else { 12 * RETRY }).await;
            }
        };
        tokio::join!(self.work(cache, news), save);
    }

    pub fn summary(&self, uid: &str) -> Option<Rc<Summary>> {
        self.landscape.borrow().known.summaries.get(uid).cloned()
    }

    /// When the credential that has been held longest was deleted.
    pub fn oldest_hold(&self) -> Option<Timestamp> {
        let landscape = self.landscape.borrow();
        landscape.lingering.iter().filter_map(|target| landscape.known.marked.get(target)?.deleted_at).min()
    }

    async fn work(&self, cache: &RefCell<Cache>, mut news: UnboundedReceiver<News>) {
        let kinds = Watched::all(self.marking);
        let mut events =
            futures::stream::select_all(kinds.iter().map(|kind| kind.events(&self.engine.cluster)));
        // For each kind that is being listed: what is known, and the listing has not shown yet.
        let mut unseen: HashMap<Watched, HashSet<Key>> =
            kinds.iter().map(|kind| (*kind, HashSet::new())).collect();
        let (mut queues, started) = (Queues { reads: Queue::new(), jobs: Queue::new() }, Instant::now());
        let (mut reading, mut running) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            // A mark must never come off because its cause has not been listed yet.
            let sees_all = unseen.is_empty() && news.is_empty() && cache.borrow().is_whole;
            self.landscape.borrow_mut().has_started |= sees_all;
            tokio::select! {
                Some(news) = news.recv() => match news {
                    // What has just changed goes before the backlog of a first listing.
                    News::Release(release) => {
                        let at = if cache.borrow().is_whole { started } else { Instant::now() };
                        self.schedule(&release, &cache.borrow(), at, &mut queues);
                    }
                    News::Listed => self.forget_the_departed(&cache.borrow(), &mut queues),
                },
                Some((kind, event)) = events.next() => {
                    let targets = self.take_in(kind, event, &cache.borrow(), &mut unseen);
                    self.schedule_around(targets, &mut queues.jobs);
                }
                key = queues.reads.next(), if sees_all && reading.len() < WORKERS => reading.push(async {
                    let result = self.read(&key, cache).await;
                    (key, result)
                }),
                job = queues.jobs.next(), if sees_all && running.len() < WORKERS => running.push(self.perform(job, cache)),
                Some((key, result)) = reading.next() => match result {
                    Ok(()) => {
                        queues.reads.succeeded(key.clone(), None);
                        if let Some(release) = cache.borrow().index.releases().get(&key) {
                            self.schedule(release, &cache.borrow(), started, &mut queues);
                        }
                    }
                    Err(error) => {
                        self.metrics.note_failure(&key.to_string(), &error);
                        queues.reads.failed(key);
                    }
                },
                Some((job, result)) = running.next() => match result {
                    Ok(again_in) => queues.jobs.succeeded(job, again_in),
                    Err(()) => queues.jobs.failed(job),
                },
            }
        }
    }

    /// Says when to run the job again, if ever.
    async fn perform(&self, job: Job, cache: &RefCell<Cache>) -> (Job, Result<Option<Duration>, ()>) {
        let (subject, result) = match &job {
            Job::Mark(target) => (target.to_string(), self.mark(target, cache).await),
            Job::Request => ("a refused prune".to_owned(), self.request(cache).await.map(|()| None)),
        };
        (job, result.map_err(|error| self.metrics.note_failure(&subject, &error)))
    }

    /// Queues whatever this version of a release may affect.
    fn schedule(&self, release: &Release, cache: &Cache, at: Instant, queues: &mut Queues) {
        queues.jobs.add(Job::Mark(Target::release(release.key())), at);
        let (marking, mut landscape) = (self.marking, self.landscape.borrow_mut());
        let mut around = Vec::new();
        around.extend(release.parent().filter(|_| marking.refuses()).map(Target::release));
        if marking.refuses() && marking.is_ours(release) {
            around.extend(landscape.relate(release));
        }
        // During a listing, each release's own turn covers what its neighbours would ask for.
        if marking.has(Feature::Ordering) && cache.is_whole {
            let affected = order::affected(release, &cache.index);
            for other in affected.iter().filter_map(|key| cache.index.releases().get(key)) {
                around.push(Target::release(other.key()));
                let blocks = other.needed_by().is_some() && marking.is_ours(other);
                around.extend(if blocks { landscape.relate(other) } else { Vec::new() });
            }
        }
        if marking.has(Feature::Held) {
            let namespace = |link: Link| {
                if let Link::Namespace(name) = link { Some(Target::namespace(&name)) } else { None }
            };
            around.extend(Link::all_of(release).into_iter().filter_map(namespace));
        }
        if marking.has(Feature::Credentials) {
            around.extend(marks::credentials::of(release, &self.view(cache, &landscape)));
        }

        let current = cache.index.releases().get(&release.key());
        match current.filter(|it| it.uid == release.uid && marking.is_ours(it)) {
            Some(current) if self.unread_stamp(current, &landscape).is_some() => {
                queues.reads.add(release.key(), at)
            }
            Some(_) => {}
            None => landscape.set_summary(&release.uid, None),
        }
        self.gather(around, &landscape, &mut queues.jobs);
    }

    /// Queues targets that have changed, and the releases whose uninstall deletes them.
    fn schedule_around(&self, mut targets: Vec<Target>, queue: &mut Queue<Job>) {
        let landscape = self.landscape.borrow();
        targets.retain(|target| landscape.known.marked.contains_key(target) || !target.kind.is_kubeconfig());
        let owners = targets.iter().filter_map(|target| landscape.owners.get(target)).flatten();
        let owners: Vec<Target> = owners.cloned().map(Target::release).collect();
        targets.extend(owners);
        self.gather(targets, &landscape, queue);
    }

    /// Any change may also end a hold, or let a refused deletion pass.
    fn gather(&self, targets: Vec<Target>, landscape: &Landscape, queue: &mut Queue<Job>) {
        let at = Instant::now() + GATHER;
        for target in targets.into_iter().chain(landscape.lingering.iter().cloned()) {
            queue.add(Job::Mark(target), at);
        }
        if self.marking.refuses() {
            queue.add(Job::Request, at + GATHER);
        }
    }

    fn forget_the_departed(&self, cache: &Cache, queues: &mut Queues) {
        let ours = || cache.index.releases().values().filter(|release| self.marking.is_ours(release));
        let uids: HashSet<&String> = ours().map(|release| &release.uid).collect();
        let mut landscape = self.landscape.borrow_mut();
        let departed: Vec<String> =
            landscape.known.summaries.keys().filter(|uid| !uids.contains(uid)).cloned().collect();
        for uid in departed {
            landscape.set_summary(&uid, None);
        }
        // A release that changed while the watch was down may have affected any other.
        for release in ours().filter(|_| self.marking.has(Feature::Ordering)) {
            queues.jobs.add(Job::Mark(Target::release(release.key())), Instant::now());
        }
    }

    fn view<'b>(&'b self, cache: &'b Cache, landscape: &'b Landscape) -> View<'b> {
        let (marking, settings) = (self.marking, self.settings);
        View { index: &cache.index, known: &landscape.known, marking, settings, now: Timestamp::now() }
    }

    /// Returns the targets whose marks the event may affect.
    fn take_in(
        &self,
        kind: Watched,
        event: Event,
        cache: &Cache,
        unseen: &mut HashMap<Watched, HashSet<Key>>,
    ) -> Vec<Target> {
        let (mut landscape, index) = (self.landscape.borrow_mut(), &cache.index);
        match event {
            Event::Listing => {
                unseen.insert(kind, landscape.keys(kind));
                Vec::new()
            }
            Event::Present(seen) => {
                let (namespace, name) = (seen.metadata().namespace.clone(), seen.metadata().name.clone());
                let key = Key { namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
                unseen.get_mut(&kind).map(|unseen| unseen.remove(&key));
                landscape.note(kind, *seen, false, index, self.marking)
            }
            Event::Gone(seen) => landscape.note(kind, *seen, true, index, self.marking),
            Event::Listed => {
                let vanished = unseen.remove(&kind).into_iter().flatten();
                vanished.flat_map(|key| landscape.forget(kind, key, index, self.marking)).collect()
            }
        }
    }
}
