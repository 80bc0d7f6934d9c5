//! The leader's loop. kube-rs's controller never shows an object that is gone, and this one
//! must judge it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use jiff::Timestamp;
use kube::runtime::events::EventType;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, interval, sleep};

use super::inspections::Inspections;
use super::marker::{Marker, News};
use super::metrics::Metrics;
use super::queue::{Queue, SETTLE};
use super::watch::{self, Departure, Tracker};
use crate::engine::{Engine, Observer};
use guard_client::{ApiError, ApiResult};
use guard_model::clock::between;
use guard_model::helm::Revision;
use guard_model::plan::{self, Facts, Lookup, Outcome, Plan, Reason, Step};
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;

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
    /// The records of what was left in this namespace.
    Amend(String),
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
    settings: &'a Settings,
    metrics: &'a Metrics,
    keep_records: usize,
    marker: Marker<'a>,
    to_marker: UnboundedSender<News>,
    news: RefCell<Option<UnboundedReceiver<News>>>,
    /// By uid: releases that are gone and not yet judged.
    departed: RefCell<HashMap<String, (Departure, Instant)>>,
    /// By uid: what has been warned of, so that it is said once.
    warned: RefCell<HashMap<String, HashSet<String>>>,
}

impl<'a> Reconciler<'a> {
    pub fn new(engine: &'a Engine, metrics: &'a Metrics, keep_records: usize) -> Self {
        let (to_marker, news) = unbounded_channel();
        Self {
            engine,
            settings: &engine.settings,
            metrics,
            keep_records,
            marker: Marker::new(engine, metrics),
            to_marker,
            news: RefCell::new(Some(news)),
            departed: RefCell::default(),
            warned: RefCell::default(),
        }
    }

    /// Never returns.
    pub async fn run(&self) {
        let marker = OptionFuture::from(self.news.take().map(|news| self.marker.run(news)));
        tokio::join!(self.work(), marker, self.keep_records());
    }

    pub async fn finish_departures(&self) {
        let uids: Vec<String> = self.departed.borrow().keys().cloned().collect();
        let judge = async |uid: String| {
            if let Err(error) = self.judge(&uid, Duration::ZERO).await {
                tracing::warn!(uid, %error, "cannot record a deletion before stopping");
            }
        };
        futures::stream::iter(uids).for_each_concurrent(WORKERS, judge).await;
        self.engine.write_late_records().await;
    }

    pub async fn save_summaries(&self) {
        self.marker.save_summaries().await;
    }

    async fn work(&self) {
        let mut updates = watch::updates(&self.engine.cluster, self.settings);
        let (mut tracker, mut queue, mut running) =
            (Tracker::default(), Queue::new(), FuturesUnordered::new());
        let (mut inspections, mut inspecting) = (Inspections::new(), FuturesUnordered::new());
        let (mut count, cache) = (interval(COUNT_EVERY), &self.engine.cache);
        loop {
            tokio::select! {
                Some(update) = updates.next() => {
                    let was_whole = cache.borrow().is_whole;
                    let changes = tracker.apply(update, &mut cache.borrow_mut(), self.settings);
                    if cache.borrow().is_whole && !was_whole {
                        self.tell(News::Listed);
                    }
                    self.enqueue(changes, &mut queue);
                    self.metrics.set_ready(tracker.has_listed);
                }
                job = queue.next(), if cache.borrow().is_whole && running.len() < WORKERS => {
                    running.push(self.perform(job));
                }
                Some((job, result)) = running.next() => match (job, result) {
                    (Job::Look(key), Ok(Next::Inspect(namespace))) => {
                        inspections.add(namespace, key.clone());
                        queue.finish(&Job::Look(key));
                    }
                    (job, Ok(Next::Look(again_in))) => queue.succeeded(job, again_in),
                    (job, _) => queue.failed(job),
                },
                (namespace, keys) = inspections.next(), if cache.borrow().is_whole && inspecting.len() < INSPECTORS => {
                    inspecting.push(self.inspect(namespace, keys));
                }
                Some((namespace, listed, again)) = inspecting.next() => {
                    inspections.finished(namespace, listed);
                    for (key, result) in again {
                        match result {
                            Ok(again_in) => queue.went_well(Job::Look(key), again_in),
                            Err(()) => queue.went_wrong(Job::Look(key)),
                        }
                    }
                }
                _ = count.tick() => {
                    let cache = cache.borrow();
                    let ours = cache.world.releases.all().filter(|release| self.settings.is_ours(release));
                    self.metrics.count(ours, &self.settings.owner_annotations);
                    let kustomizations = cache.world.kustomizations();
                    self.metrics.count_kustomizations(kustomizations.filter(|it| self.settings.shard.matches(&it.labels)));
                    self.metrics.set_oldest_hold(self.marker.oldest_hold());
                    self.metrics.set_marks_behind(self.marker.behind_by());
                    self.metrics.set_left_behind(self.marker.left_behind());
                }
            }
        }
    }

    /// Once the marker has stopped, the next leader finds out for itself.
    fn tell(&self, news: News) {
        let _ = self.to_marker.send(news);
    }

    fn enqueue(&self, changes: watch::Changes, queue: &mut Queue<Job>) {
        let now = Instant::now();
        // Flux answers such a deletion with a write at once. A resume that is sent first would only lose that race.
        let awaits_flux = changes.versions[1].as_ref().filter(|it| {
            it.deleting && it.suspend && it.has_flux_finalizer() && !it.flux_handled_generation()
        });
        let awaits_flux = awaits_flux.map(|it| it.key());
        match changes.versions {
            [_, Some(latest)] => self.tell(News::Release { latest, is_gone: false }),
            [Some(latest), None] => self.tell(News::Release { latest, is_gone: true }),
            [None, None] => {}
        }
        if let Some((name, begins_to_go)) = changes.namespace {
            if begins_to_go && self.settings.records_uninstalls && !self.engine.dry_run {
                // A record that is being written just now has not seen this.
                queue.add(Job::Amend(name.clone()), now + Duration::from_secs(1));
            }
            self.tell(News::Namespace(name));
        }
        for key in changes.look_at {
            let at = if awaits_flux.as_ref() == Some(&key) { now + SETTLE } else { now };
            queue.add(Job::Look(key), at);
        }
        if let Some(gone) = changes.departed.filter(|gone| self.settings.is_ours(&gone.release)) {
            queue.add(Job::Judge(gone.release.uid.clone()), now);
            self.departed.borrow_mut().insert(gone.release.uid.clone(), (gone, now));
        }
    }

    async fn perform(&self, job: Job) -> (Job, Result<Next, ()>) {
        let (subject, result) = match &job {
            Job::Look(key) => (key.to_string(), self.look(key).await),
            Job::Judge(uid) => {
                (uid.clone(), self.judge(uid, LOOKUP_PATIENCE).await.map(|()| Next::Look(None)))
            }
            Job::Amend(name) => {
                (name.clone(), self.engine.amend_records(name).await.map(|()| Next::Look(None)))
            }
        };
        (job, result.map_err(|error| self.metrics.note_failure(&subject, &error)))
    }

    async fn look(&self, key: &Key) -> ApiResult<Next> {
        let release = self.engine.cache.borrow().world.releases.shared(key);
        let Some(release) = release.filter(|release| self.settings.is_ours(release)) else {
            return Ok(Next::Look(None));
        };
        let revision = OptionFuture::from(release.deleting.then(|| self.engine.revision_behind(&release)));
        let observer = self.observer();
        match tokio::join!(observer.plan_if_urgent(&release), revision).0 {
            Some(plan) => self.act(&release, plan).await.map(Next::Look),
            None => Ok(Next::Inspect(release.storage().namespace)),
        }
    }

    /// Looks at live releases with one listing of the namespace that they store in. Returns how many
    /// revisions that read, and when to look at each release again.
    async fn inspect(
        &self,
        namespace: String,
        keys: BTreeSet<Key>,
    ) -> (String, u32, Vec<(Key, Result<Option<Duration>, ()>)>) {
        // Before the listing, so that it is no older than any of them.
        let releases: Vec<Rc<Release>> =
            keys.iter().filter_map(|key| self.engine.cache.borrow().world.releases.shared(key)).collect();
        let (mut listed, mut again) = (0, Vec::new());
        let revisions = self.engine.cluster.newest_revisions(Some(&namespace), "", || listed += 1).await;
        for release in releases
            .iter()
            .filter(|it| self.settings.is_ours(it) && !it.deleting && it.storage().namespace == namespace)
        {
            let newest: Lookup<Option<Revision>> = revisions
                .as_ref()
                .map(|all| all.get(&release.storage()).cloned())
                .map_err(ToString::to_string);
            let plan = self.observer().plan_given(release, newest).await;
            let result = self.act(release, plan).await;
            again.push((
                release.key(),
                result.map_err(|error| self.metrics.note_failure(&release.id(), &error)),
            ));
        }
        (namespace, listed, again)
    }

    /// Takes one step, and says when to look again.
    async fn act(&self, release: &Rc<Release>, plan: Plan) -> ApiResult<Option<Duration>> {
        // The watch moved on during the look-ups, and has queued what follows. If the release is
        // gone it may be judged already, and this plan would count it again.
        let current = self.engine.cache.borrow().world.releases.shared(&release.key());
        if !current.is_some_and(|current| Rc::ptr_eq(&current, release)) {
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
            let owner = release.owner(&self.settings.owner_annotations).unwrap_or("nobody");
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
    async fn judge(&self, uid: &str, patience: Duration) -> ApiResult<()> {
        let Some((Departure { release, witnessed }, since)) = self.departed.borrow().get(uid).cloned() else {
            return Ok(());
        };
        if self.engine.reported(uid).is_none() {
            let judge =
                |facts: &Facts| Ok((plan::ending(&release, facts)?, facts.failure().map(String::from)));
            let (ending, failure) = self.observer().decide(&release, judge).await;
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
        let is_kept = self.engine.reported(uid) != Some(Outcome::Uninstalled);
        self.tell(News::Judged { uid: uid.to_owned(), is_kept });
        self.departed.borrow_mut().remove(uid);
        self.warned.borrow_mut().remove(uid);
        self.engine.forget(uid);
        Ok(())
    }

    async fn keep_records(&self) {
        if self.engine.dry_run {
            return;
        }
        loop {
            self.engine.prune_records(self.keep_records).await;
            sleep(PRUNE_AT_MOST_EVERY).await;
            if self.engine.write_late_records().await {
                self.engine.recorded.notified().await;
            }
        }
    }

    fn observer(&self) -> Observer<'_> {
        Observer { cache: Some(&self.engine.cache), ..self.engine.observer() }
    }
}
