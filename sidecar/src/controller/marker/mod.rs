//! Keeps the marks on every kind in step. It has a queue of its own, so no fence or deletion waits for it.

mod jobs;
mod landscape;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, LocalBoxStream, StreamExt};
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, PartialObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep};

use self::landscape::{Landscape, Watched};
use super::metrics::Metrics;
use super::queue::Queue;
use crate::cluster::PAGE_SIZE;
use crate::engine::Engine;
use crate::engine::cache::Cache;
use crate::marks::summary::Summary;
use crate::marks::{Feature, Kind, Marking, Target};
use crate::plan::Settings;
use crate::release::{Key, Release};

const WORKERS: usize = 4;
/// A namespace's marks depend on all its releases, so a burst of changes is taken as one.
const GATHER: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Job {
    Read(Key),
    Mark(Target),
}

/// From the loop that watches HelmReleases.
pub enum News {
    /// A version that came or went.
    Release(Rc<Release>),
    Listed,
}

type Event = watcher::Event<PartialObjectMeta<DynamicObject>>;

pub struct Marker<'a> {
    engine: &'a Engine,
    settings: &'a Settings,
    marking: &'a Marking,
    metrics: &'a Metrics,
    landscape: RefCell<Landscape>,
}

impl<'a> Marker<'a> {
    pub fn new(
        engine: &'a Engine,
        settings: &'a Settings,
        marking: &'a Marking,
        metrics: &'a Metrics,
    ) -> Self {
        Self { engine, settings, marking, metrics, landscape: RefCell::default() }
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

    pub fn records_uninstalls(&self) -> bool {
        self.marking.records_uninstalls
    }

    pub fn summary(&self, uid: &str) -> Option<Rc<Summary>> {
        self.landscape.borrow().summaries.get(uid).cloned()
    }

    async fn work(&self, cache: &RefCell<Cache>, mut news: UnboundedReceiver<News>) {
        let kinds = self.watched_kinds();
        let mut events = futures::stream::select_all(kinds.iter().map(|kind| self.watch(*kind)));
        // For each kind that is being listed: what is known, and the listing has not shown yet.
        let mut unseen: HashMap<Watched, HashSet<Key>> =
            kinds.iter().map(|kind| (*kind, HashSet::new())).collect();
        let (mut queue, mut running, started) = (Queue::new(), FuturesUnordered::new(), Instant::now());
        loop {
            // A mark must never come off because its cause has not been listed yet.
            let sees_all = unseen.is_empty() && news.is_empty() && cache.borrow().is_whole;
            tokio::select! {
                Some(news) = news.recv() => match news {
                    // What has just changed goes before the backlog of a first listing.
                    News::Release(release) => {
                        let at = if cache.borrow().is_whole { started } else { Instant::now() };
                        self.schedule(&release, &cache.borrow(), at, &mut queue);
                    }
                    News::Listed => self.forget_the_departed(&cache.borrow()),
                },
                Some((kind, event)) = events.next() => {
                    for target in self.take_in(kind, event, &mut unseen) {
                        self.schedule_around(target, &mut queue);
                    }
                }
                job = queue.next(), if sees_all && running.len() < WORKERS => running.push(self.perform(job, cache)),
                Some((job, result)) = running.next() => {
                    let release = if let Job::Read(key) = &job { cache.borrow().index.releases().get(key).cloned() } else { None };
                    match result {
                        Ok(again_in) => queue.succeeded(job, again_in),
                        Err(()) => {
                            queue.failed(job);
                            continue;
                        }
                    }
                    if let Some(release) = release {
                        self.schedule(&release, &cache.borrow(), started, &mut queue);
                    }
                }
            }
        }
    }

    /// Queues whatever this version of a release may affect.
    fn schedule(&self, release: &Release, cache: &Cache, at: Instant, queue: &mut Queue<Job>) {
        queue.add(Job::Mark(Target::release(release.key())), at);
        let protects = self.marking.has(Feature::Protection);
        if let Some(parent) = release.parent().filter(|_| protects) {
            queue.add(Job::Mark(Target::release(parent)), at);
        }
        let mut landscape = self.landscape.borrow_mut();
        if protects && self.is_ours(release) {
            for namespace in landscape.relate(release) {
                queue.add(Job::Mark(namespace), Instant::now() + GATHER);
            }
        }
        let current =
            cache.index.releases().get(&release.key()).filter(|it| it.uid == release.uid && self.is_ours(it));
        match current {
            Some(current) if self.unread_stamp(current, &landscape).is_some() => {
                queue.add(Job::Read(release.key()), at)
            }
            Some(_) => {}
            None => landscape.set_summary(&release.uid, None),
        }
    }

    /// Queues a target that has changed, and the releases whose uninstall deletes it.
    fn schedule_around(&self, target: Target, queue: &mut Queue<Job>) {
        let landscape = self.landscape.borrow();
        let owners = landscape.owners.get(&target).into_iter().flatten().cloned().map(Target::release);
        for target in owners.chain([target.clone()]) {
            queue.add(Job::Mark(target), Instant::now() + GATHER);
        }
    }

    /// The stamp of contents that have yet to be read.
    fn unread_stamp(&self, release: &Release, landscape: &Landscape) -> Option<String> {
        let known = landscape.summaries.get(&release.uid).map(|summary| &summary.stamp);
        let is_due = self.marking.needs_contents() && (!release.deleting || known.is_none());
        is_due.then(|| Summary::stamp(release, self.marking))?.filter(|stamp| Some(stamp) != known)
    }

    fn forget_the_departed(&self, cache: &Cache) {
        let ours = cache.index.releases().values().filter(|release| self.is_ours(release));
        let uids: HashSet<&String> = ours.map(|release| &release.uid).collect();
        let mut landscape = self.landscape.borrow_mut();
        let departed: Vec<String> =
            landscape.summaries.keys().filter(|uid| !uids.contains(uid)).cloned().collect();
        for uid in departed {
            landscape.set_summary(&uid, None);
        }
    }

    fn is_ours(&self, release: &Release) -> bool {
        self.marking.shard.matches(&release.labels)
    }

    fn watched_kinds(&self) -> Vec<Watched> {
        let marked =
            Kind::ALL.into_iter().filter(|kind| *kind != Kind::Release && self.marking.writes_to(*kind));
        marked
            .map(Watched::Marked)
            .chain(self.marking.has(Feature::Protection).then_some(Watched::Claims))
            .collect()
    }

    fn watch(&self, kind: Watched) -> LocalBoxStream<'static, (Watched, Event)> {
        let (api_version, plural) = match kind {
            Watched::Marked(kind) => (kind.api_version(), kind.plural()),
            Watched::Claims => ("v1", "persistentvolumeclaims"),
        };
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural);
        let api =
            Api::<PartialObjectMeta<DynamicObject>>::all_with(self.engine.cluster.client.clone(), &resource);
        let events = watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff();
        let log = move |error: watcher::Error| tracing::warn!(kind = plural, %error, "a watch failed, and will start again");
        events
            .filter_map(move |event| std::future::ready(event.map_err(log).ok().map(|event| (kind, event))))
            .boxed_local()
    }

    /// Returns the targets whose marks the event may affect.
    fn take_in(
        &self,
        kind: Watched,
        event: Event,
        unseen: &mut HashMap<Watched, HashSet<Key>>,
    ) -> Vec<Target> {
        let mut landscape = self.landscape.borrow_mut();
        match event {
            Event::Init => {
                unseen.insert(kind, landscape.keys(kind));
                Vec::new()
            }
            Event::Apply(object) | Event::InitApply(object) => {
                let ObjectMeta { namespace, name, .. } = &object.metadata;
                let key =
                    Key::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default());
                unseen.get_mut(&kind).map(|unseen| unseen.remove(&key));
                vec![landscape.note(kind, object.metadata, false)]
            }
            Event::Delete(object) => vec![landscape.note(kind, object.metadata, true)],
            Event::InitDone => {
                let named = |Key { namespace, name }: Key| ObjectMeta {
                    namespace: Some(namespace),
                    name: Some(name),
                    ..ObjectMeta::default()
                };
                unseen
                    .remove(&kind)
                    .into_iter()
                    .flatten()
                    .map(|key| landscape.note(kind, named(key), true))
                    .collect()
            }
        }
    }
}
