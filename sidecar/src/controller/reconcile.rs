//! The leader's loop. kube-rs's controller never shows an object that is gone, and this one
//! must judge it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use kube::runtime::events::EventType;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, interval, sleep};

use super::inspections::Inspections;
use super::marker::{Marker, News};
use super::metrics::Metrics;
use super::queue::Queue;
use super::watch::{self, Departure, Tracker};
use crate::clock::between;
use crate::cluster::{ApiError, ApiResult};
use crate::engine::cache::Cache;
use crate::engine::{Engine, Observer};
use crate::helm::Revision;
use crate::marks::Marking;
use crate::plan::{self, Findings, Lookup, Outcome, Plan, Reason, Settings, Step};
use crate::release::{Key, Release};

const WORKERS: usize = 8;
const INSPECTORS: usize = 2;
/// The watch reports a write at once, unless something in admission undid it.
const AFTER_WRITE: Duration = Duration::from_secs(5);
const COUNT_EVERY: Duration = Duration::from_secs(1);
const PRUNE_AT_MOST_EVERY: Duration = Duration::from_secs(5);
/// How long a departed release's Helm revisions may be unreadable before it is recorded as unverified.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(60);
const PRUNE_TAKES: Duration = Duration::from_secs(3);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Job {
    Look(Key),
    /// By uid.
    Judge(String),
}

/// What follows a job.
enum Next {
    /// When to look again, if ever.
    Look(Option<Duration>),
    /// Its next step depends on Helm's revisions, in this namespace.
    Inspect(String),
}

pub struct Reconciler<'a> {
    engine: &'a Engine,
    config: &'a Settings,
    marking: &'a Marking,
    metrics: &'a Metrics,
    keep_records: usize,
    marker: Marker<'a>,
    /// By uid: releases that are gone and not yet judged.
    departed: RefCell<HashMap<String, (Departure, Instant)>>,
    /// By uid: what has been warned of, so that it is said once.
    warned: RefCell<HashMap<String, HashSet<String>>>,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        engine: &'a Engine,
        config: &'a Settings,
        marking: &'a Marking,
        metrics: &'a Metrics,
        keep_records: usize,
    ) -> Self {
        Self {
            engine,
            config,
            marking,
            metrics,
            keep_records,
            marker: Marker::new(engine, config, marking, metrics),
            departed: RefCell::default(),
            warned: RefCell::default(),
        }
    }

    /// Never returns.
    pub async fn run(&self, cache: &RefCell<Cache>) {
        let (to_marker, news) = unbounded_channel();
        tokio::join!(self.work(cache, &to_marker), self.marker.run(cache, news), self.keep_records(cache));
    }

    pub async fn finish_departures(&self, cache: &RefCell<Cache>) {
        let uids: Vec<String> = self.departed.borrow().keys().cloned().collect();
        let judge = async |uid: String| {
            if let Err(error) = self.judge(&uid, cache, Duration::ZERO).await {
                tracing::warn!(uid, %error, "cannot record a deletion before stopping");
            }
        };
        futures::stream::iter(uids).for_each_concurrent(WORKERS, judge).await;
        self.engine.write_late_records().await;
    }

    pub async fn save_summaries(&self) {
        self.marker.save_summaries().await;
    }

    async fn work(&self, cache: &RefCell<Cache>, to_marker: &UnboundedSender<News>) {
        let mut updates = watch::updates(&self.engine.cluster, self.config.namespace_teardown);
        let (mut tracker, mut queue, mut running) =
            (Tracker::default(), Queue::new(), FuturesUnordered::new());
        let (mut inspections, mut inspecting) = (Inspections::new(), FuturesUnordered::new());
        let mut count = interval(COUNT_EVERY);
        loop {
            tokio::select! {
                Some(update) = updates.next() => {
                    let was_whole = cache.borrow().is_whole;
                    let changes = tracker.apply(update, &mut cache.borrow_mut(), self.config);
                    let versions = changes.versions.iter().chain(changes.departed.iter().map(|gone| &gone.release));
                    let listed = (cache.borrow().is_whole && !was_whole).then_some(News::Listed);
                    // The marker runs for as long as this does.
                    versions.cloned().map(News::Release).chain(listed).for_each(|news| drop(to_marker.send(news)));
                    self.enqueue(changes, &mut queue);
                    self.metrics.set_ready(tracker.has_listed);
                }
                job = queue.next(), if cache.borrow().is_whole && running.len() < WORKERS => {
                    running.push(self.perform(job, cache));
                }
                Some((job, result)) = running.next() => match (job, result) {
                    (Job::Look(key), Ok(Next::Inspect(namespace))) => {
                        inspections.add(namespace, key.clone());
                        queue.succeeded(Job::Look(key), None);
                    }
                    (job, Ok(Next::Look(again_in))) => queue.succeeded(job, again_in),
                    (job, _) => queue.failed(job),
                },
                (namespace, keys) = inspections.next(), if cache.borrow().is_whole && inspecting.len() < INSPECTORS => {
                    inspecting.push(self.inspect(namespace, keys, cache));
                }
                Some((namespace, listed, again)) = inspecting.next() => {
                    inspections.finished(namespace, listed);
                    for (key, again_in) in again {
                        queue.add(Job::Look(key), Instant::now() + again_in);
                    }
                }
                _ = count.tick() => {
                    let cache = cache.borrow();
                    let ours = cache.index.releases().values().map(Rc::as_ref).filter(|release| self.marking.is_ours(release));
                    self.metrics.count(ours, &self.config.owner_annotations);
                    self.metrics.set_oldest_hold(self.marker.oldest_hold());
                }
            }
        }
    }

    fn enqueue(&self, changes: watch::Changes, queue: &mut Queue<Job>) {
        let now = Instant::now();
        // The marker drops a summary as soon as it hears that the release is gone.
        let going = changes
            .versions
            .iter()
            .filter(|it| it.deleting)
            .chain(changes.departed.iter().map(|it| &it.release));
        for release in
            going.filter(|release| self.marking.records_uninstalls && self.marking.is_ours(release))
        {
            self.engine.expect(&release.uid, self.marker.summary(&release.uid));
        }
        for key in changes.look_at {
            queue.add(Job::Look(key), now);
        }
        for gone in changes.departed.into_iter().filter(|gone| self.marking.is_ours(&gone.release)) {
            queue.add(Job::Judge(gone.release.uid.clone()), now);
            self.departed.borrow_mut().insert(gone.release.uid.clone(), (gone, now));
        }
    }

    async fn perform(&self, job: Job, cache: &RefCell<Cache>) -> (Job, Result<Next, ()>) {
        let (subject, result) = match &job {
            Job::Look(key) => (key.to_string(), self.look(key, cache).await),
            Job::Judge(uid) => {
                (uid.clone(), self.judge(uid, cache, LOOKUP_PATIENCE).await.map(|()| Next::Look(None)))
            }
        };
        (job, result.map_err(|error| self.metrics.note_failure(&subject, &error)))
    }

    async fn look(&self, key: &Key, cache: &RefCell<Cache>) -> ApiResult<Next> {
        let release = cache.borrow().index.releases().get(key).cloned();
        let Some(release) = release.filter(|release| self.marking.is_ours(release)) else {
            return Ok(Next::Look(None));
        };
        match self.observer(cache).plan_if_urgent(&release).await {
            Some(plan) => self.act(&release, plan, cache).await.map(Next::Look),
            None => Ok(Next::Inspect(release.storage().namespace)),
        }
    }

    /// Looks at live releases with one listing of the namespace that they store in. Returns how many
    /// revisions that read, and when to look at each release again.
    async fn inspect(
        &self,
        namespace: String,
        keys: BTreeSet<Key>,
        cache: &RefCell<Cache>,
    ) -> (String, u32, Vec<(Key, Duration)>) {
        // Before the listing, so that it is no older than any of them.
        let releases: Vec<Rc<Release>> =
            keys.iter().filter_map(|key| cache.borrow().index.releases().get(key).cloned()).collect();
        let (mut listed, mut again) = (0, Vec::new());
        let revisions = self.engine.cluster.newest_revisions(Some(&namespace), "", || listed += 1).await;
        for release in releases
            .iter()
            .filter(|it| self.marking.is_ours(it) && !it.deleting && it.storage().namespace == namespace)
        {
            let newest: Lookup<Option<Revision>> = revisions
                .as_ref()
                .map(|all| all.get(&release.storage()).cloned())
                .map_err(ToString::to_string);
            let plan = self.observer(cache).plan_given(release, newest).await;
            let again_in = self.act(release, plan, cache).await.unwrap_or_else(|error| {
                self.metrics.note_failure(&release.id(), &error);
                Some(AFTER_WRITE)
            });
            again.extend(again_in.map(|again_in| (release.key(), again_in)));
        }
        (namespace, listed, again)
    }

    /// Takes one step, and says when to look again.
    async fn act(
        &self,
        release: &Rc<Release>,
        plan: Plan,
        cache: &RefCell<Cache>,
    ) -> ApiResult<Option<Duration>> {
        // The watch moved on during the look-ups, and has queued what follows. If the release is
        // gone it may be judged already, and this plan would count it again.
        if !cache
            .borrow()
            .index
            .releases()
            .get(&release.key())
            .is_some_and(|current| Rc::ptr_eq(current, release))
        {
            return Ok(None);
        }
        let Step::Wait(until) = plan.step else {
            self.engine.apply(release, &plan).await?;
            if !self.engine.dry_run {
                return Ok(Some(if matches!(plan.step, Step::Repair(_)) {
                    Duration::ZERO
                } else {
                    AFTER_WRITE
                }));
            }
            return Ok(None);
        };
        let now = Timestamp::now();
        self.warn_of_trouble(release, &plan.reason, now).await;
        let deadline = release.suspended_until().filter(|deadline| *deadline > now);
        Ok(until.into_iter().chain(deadline).min().map(|at| between(now, at)))
    }

    async fn warn_of_trouble(&self, release: &Release, reason: &Reason, now: Timestamp) {
        let mut warnings = Vec::new();
        match reason {
            Reason::RepairsExhausted => warnings.push(("RecoveryFailed", reason.to_string())),
            Reason::Unreadable(_) | Reason::LookupFailed(_) => {
                warnings.push(("Unreadable", reason.to_string()))
            }
            _ => {}
        }
        if let Some(deadline) = release.suspended_until().filter(|_| release.is_overdue(now)) {
            let owner = release.owner(&self.config.owner_annotations).unwrap_or("nobody");
            let note = format!(
                "the suspension was due to end at {deadline}. Ask its owner whether it is still needed: {owner}"
            );
            warnings.push(("SuspensionOverdue", note));
        }
        for (event, note) in warnings {
            if self.warned.borrow_mut().entry(release.uid.clone()).or_default().insert(note.clone()) {
                tracing::warn!(release = release.id(), event, note, "needs attention");
                if !self.engine.dry_run {
                    self.engine.events.about(release, EventType::Warning, event, &note).await;
                }
            }
        }
    }

    /// Gives a release that is gone its outcome, unless it got one at the fence.
    async fn judge(&self, uid: &str, cache: &RefCell<Cache>, patience: Duration) -> ApiResult<()> {
        let Some((Departure { release, witnessed }, since)) = self.departed.borrow().get(uid).cloned() else {
            return Ok(());
        };
        if !self.engine.has_reported(uid) {
            let judge =
                |facts: &Findings| Ok((plan::ending(&release, facts)?, facts.failure().map(String::from)));
            let (ending, failure) = self.observer(cache).decide(&release, judge).await;
            if let Some(cause) = failure.filter(|_| since.elapsed() < patience) {
                return Err(ApiError::unanswered(cause));
            }
            // A prune deletes a Namespace last, a moment after it has taken the release's credentials.
            let is_a_loss = matches!(ending.outcome, Outcome::Leaked | Outcome::Unverified);
            if is_a_loss && release.is_confined_to_its_target() && since.elapsed() < patience.min(PRUNE_TAKES)
            {
                return Err(ApiError { code: Some(409), message: "its namespace may follow".to_owned() });
            }
            let ending = if witnessed { ending } else { ending.unwitnessed() };
            self.engine.report(&release, &ending).await;
        }
        self.departed.borrow_mut().remove(uid);
        self.warned.borrow_mut().remove(uid);
        self.engine.forget(uid);
        Ok(())
    }

    async fn keep_records(&self, cache: &RefCell<Cache>) {
        if self.engine.dry_run {
            return;
        }
        loop {
            self.engine.prune_records(self.keep_records, Some(cache)).await;
            sleep(PRUNE_AT_MOST_EVERY).await;
            if self.engine.write_late_records().await {
                self.engine.recorded.notified().await;
            }
        }
    }

    fn observer<'b>(&'b self, cache: &'b RefCell<Cache>) -> Observer<'b> {
        Observer { cache: Some(cache), ..self.engine.observer(self.config) }
    }
}
