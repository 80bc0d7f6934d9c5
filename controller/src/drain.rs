//! Gives up every fence of a shard before a deadline, and accounts for each one.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::events::EventType;
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::engine::{Engine, Observer};
use guard_client::releases::Fenced;
use guard_client::{ApiError, ApiResult, by};
use guard_model::plan::{self, Ending, Step};
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;
use guard_model::timing::{CALL_TIMEOUT, DRAIN_PAUSE};

const AT_ONCE: usize = 16;
const SHORTEST_TURN: Duration = Duration::from_secs(1);
/// What a shutdown keeps back, at most, for its last listing and its Warning.
const CLOSING: Duration = Duration::from_secs(10);

pub struct Drain<'a> {
    engine: &'a Engine,
    settings: Settings,
    /// By uid: every fence that a listing has shown.
    ledger: RefCell<BTreeMap<String, Entry>>,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Key,
    pub uid: String,
    pub deleting: bool,
    pub attempts: u32,
    pub state: Standing,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Standing {
    /// Still fenced, and what it last waited for or failed at.
    Fenced(String),
    /// A live release, or the guard's own, that this process unfenced.
    Unfenced,
    Ended(Ending),
    /// Something else removed the fence.
    Vanished,
}

impl<'a> Drain<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            settings: Settings { draining: true, ..engine.settings.clone() },
            ledger: RefCell::default(),
        }
    }

    /// What it cannot finish stays fenced, for the next leader.
    pub async fn on_shutdown(&self, deadline: Instant) {
        tracing::info!("draining");
        let closing = CLOSING.min(deadline.saturating_duration_since(Instant::now()) / 4);
        let listed = match self.work_until(deadline - closing).await {
            true => Ok(()),
            false => self.list(deadline - closing / 2).await.map(drop),
        };
        let mut names: Vec<String> = self.engine.unconfirmed_fences();
        names.extend(self.fenced().iter().map(|entry| entry.key.to_string()));
        let (event, note) = match listed {
            Err(error) => {
                let mut note = format!("could not list HelmReleases, so fences may be left behind: {error}");
                if !names.is_empty() {
                    note += &format!("; last seen: {}", names.join(", "));
                }
                ("FencesUnknown", note)
            }
            Ok(()) if names.is_empty() => {
                return tracing::info!(fences = self.ledger.borrow().len(), "drained");
            }
            Ok(()) => (
                "FencesLeft",
                format!("fences left behind for the next leader or a sweep: {}", names.join(", ")),
            ),
        };
        tracing::warn!(event, note, "the drain did not finish");
        let _ = timeout_at(deadline, self.engine.events.warn(event, &note)).await;
    }

    /// True once a listing has shown no fence, with none still on its way.
    pub async fn work_until(&self, deadline: Instant) -> bool {
        while Instant::now() < deadline {
            let settled = by(turn_end(deadline, 1), self.engine.settle_fences()).await.is_ok();
            match self.list(deadline).await {
                Ok(fenced) if fenced.is_empty() && settled => return true,
                Ok(fenced) => self.pass(fenced, deadline, false).await,
                Err(error) => tracing::warn!(%error, "could not list HelmReleases"),
            }
            sleep_until(deadline.min(Instant::now() + DRAIN_PAUSE)).await;
        }
        false
    }

    /// Records and unfences whatever is still fenced, without waiting for it.
    pub async fn let_go(&self, deadline: Instant) {
        while Instant::now() < deadline {
            let fenced = self.fenced();
            if fenced.is_empty() {
                return;
            }
            self.pass(fenced, deadline, true).await;
            sleep_until(deadline.min(Instant::now() + DRAIN_PAUSE)).await;
        }
    }

    /// The fences that stand now. It brings the ledger up to date.
    pub async fn list(&self, deadline: Instant) -> ApiResult<Vec<Entry>> {
        let fenced =
            by(deadline, self.engine.cluster.fenced_releases(&self.settings.shard.to_string())).await?;
        let mut ledger = self.ledger.borrow_mut();
        let mut standing = HashSet::new();
        for Fenced { key, uid, deleting } in fenced {
            let not_tried = || Standing::Fenced("it has not been tried".to_owned());
            let entry = ledger.entry(uid.clone()).or_insert_with(|| Entry {
                key,
                uid: uid.clone(),
                deleting: false,
                attempts: 0,
                state: not_tried(),
            });
            entry.deleting = deleting;
            if !entry.is_fenced() {
                entry.state = not_tried();
            }
            standing.insert(uid);
        }
        for entry in ledger.values_mut().filter(|entry| entry.is_fenced() && !standing.contains(&entry.uid)) {
            entry.state = Standing::Vanished;
        }
        drop(ledger);
        Ok(self.fenced())
    }

    /// The fences that stood when they were last seen.
    fn fenced(&self) -> Vec<Entry> {
        self.ledger.borrow().values().filter(|entry| entry.is_fenced()).cloned().collect()
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.ledger.borrow().values().cloned().collect()
    }

    /// The least tried go first, and each turn is bounded, so that slow releases starve no others.
    async fn pass(&self, mut fenced: Vec<Entry>, deadline: Instant, force: bool) {
        fenced.sort_by(|a, b| (a.attempts, &a.key).cmp(&(b.attempts, &b.key)));
        let rounds = fenced.len().div_ceil(AT_ONCE);
        let take_turn = async |entry: Entry| {
            if Instant::now() < deadline {
                self.take_turn(entry, turn_end(deadline, rounds), force).await;
            }
        };
        futures::stream::iter(fenced).for_each_concurrent(AT_ONCE, take_turn).await;
    }

    async fn take_turn(&self, mut entry: Entry, end: Instant, force: bool) {
        entry.attempts += 1;
        let mut subject = None;
        let result = by(end, self.attempt(&entry, force, &mut subject)).await;
        entry.deleting = subject.as_ref().map_or(entry.deleting, |release| release.deleting);
        let failure = result.as_ref().err().filter(|error| !error.is_conflict()).cloned();
        entry.state = match result {
            Ok(state) => state,
            // What it last waited for says more than a turn that was cut short or lost a race.
            Err(error) if entry.attempts > 1 && (error.is_conflict() || Instant::now() >= end) => entry.state,
            Err(error) => Standing::Fenced(error.message),
        };
        self.ledger.borrow_mut().insert(entry.uid.clone(), entry);
        if let Some((error, release)) = failure.zip(subject) {
            tracing::warn!(release = release.id(), %error, "cannot give up a fence yet");
            let event = self.engine.events.about(&release, EventType::Warning, "DrainFailed", &error.message);
            let _ = timeout_at(end, event).await;
        }
    }

    async fn attempt(
        &self,
        entry: &Entry,
        force: bool,
        subject: &mut Option<Release>,
    ) -> ApiResult<Standing> {
        let release = self.engine.cluster.release(&entry.key).await?;
        *subject = release.filter(|release| release.uid == entry.uid && release.is_fenced());
        let Some(release) = subject.as_ref() else { return Ok(Standing::Vanished) };
        let observer = Observer { settings: &self.settings, ..self.engine.observer() };
        let mut plan = observer.plan(release).await;
        if force && !matches!(plan.step, Step::Unfence | Step::Conclude(_) | Step::Abandon(_)) {
            let cause = match &entry.state {
                Standing::Fenced(cause) => cause.clone(),
                _ => plan.reason.to_string(),
            };
            plan = observer.decide(release, |facts| plan::out_of_time(release, facts, &cause)).await;
        }
        if !matches!(plan.step, Step::Wait(_)) {
            self.engine.apply(release, &plan).await.map_err(|error| match plan.step {
                Step::Resume => {
                    ApiError { message: format!("its suspension could not be lifted: {error}"), ..error }
                }
                _ => error,
            })?;
        }
        Ok(match plan.step {
            Step::Unfence => Standing::Unfenced,
            Step::Conclude(ending) | Step::Abandon(ending) => Standing::Ended(ending),
            _ => Standing::Fenced(plan.reason.to_string()),
        })
    }
}

impl Entry {
    fn is_fenced(&self) -> bool {
        matches!(self.state, Standing::Fenced(_))
    }
}

/// A share of the time that lets every round of a pass run twice.
fn turn_end(deadline: Instant, rounds: usize) -> Instant {
    let now = Instant::now();
    let share =
        deadline.saturating_duration_since(now) / u32::try_from(2 * rounds.max(1)).unwrap_or(u32::MAX);
    deadline.min(now + share.clamp(SHORTEST_TURN, CALL_TIMEOUT))
}
