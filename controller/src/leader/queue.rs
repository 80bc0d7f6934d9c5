//! A work queue: each job waits once, runs once at a time, and backs off when it fails.
//!
//! kube-rs's scheduler cannot put one job before a backlog, nor keep a backoff when a neighbour changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;
use std::time::Duration;

use guard_model::timing;
use tokio::time::Instant;

/// A burst of changes around a job is taken as one.
pub const SETTLE: Duration = Duration::from_millis(100);

pub struct Queue<Job> {
    order: BTreeSet<(Instant, Rc<Job>)>,
    due: HashMap<Rc<Job>, Instant>,
    /// Jobs that are running, and when each must run again.
    running: HashMap<Job, Option<Instant>>,
    nudged: HashSet<Job>,
    failures: HashMap<Job, Failures>,
}

struct Failures {
    count: u32,
    since: Instant,
    backs_off_until: Instant,
}

impl<Job: Clone + Ord + Hash> Queue<Job> {
    pub fn new() -> Self {
        Self {
            order: BTreeSet::new(),
            due: HashMap::new(),
            running: HashMap::new(),
            nudged: HashSet::new(),
            failures: HashMap::new(),
        }
    }

    /// For a change of something else, which is no reason to think that a failing job would now succeed.
    pub fn nudge(&mut self, job: Job, at: Instant) {
        match self.running.get(&job) {
            Some(_) => _ = self.nudged.insert(job),
            None if self.failures.get(&job).is_some_and(|it| at < it.backs_off_until) => {}
            None => self.add(job, at),
        }
    }

    /// When the job that has been failing longest first failed.
    pub fn failing_since(&self) -> Option<Instant> {
        self.failures.values().map(|it| it.since).min()
    }

    /// For a change of the job's own object. The earlier of two times wins.
    pub fn add(&mut self, job: Job, at: Instant) {
        if let Some(again) = self.running.get_mut(&job) {
            *again = Some(again.map_or(at, |again| again.min(at)));
        } else if self.due.get(&job).is_none_or(|due| at < *due) {
            if let Some((job, later)) = self.due.remove_entry(&job) {
                self.order.remove(&(later, job));
            }
            let job = Rc::new(job);
            self.due.insert(job.clone(), at);
            self.order.insert((at, job));
        }
    }

    /// Waits for a job to be due. Safe to cancel.
    pub async fn next(&mut self) -> Job {
        loop {
            match self.order.first() {
                Some((at, _)) if *at > Instant::now() => tokio::time::sleep_until(*at).await,
                _ => match self.order.pop_first() {
                    Some((_, job)) => {
                        self.due.remove(&job);
                        let job = Rc::unwrap_or_clone(job);
                        self.running.insert(job.clone(), None);
                        return job;
                    }
                    None => std::future::pending().await,
                },
            }
        }
    }

    pub fn succeeded(&mut self, job: Job, again_in: Option<Duration>) {
        self.finish(&job);
        self.went_well(job, again_in);
    }

    pub fn failed(&mut self, job: Job) {
        self.went_wrong(job.clone());
        self.finish(&job);
    }

    /// It has stopped running. If its work goes on elsewhere, one of the next two says how that went.
    pub fn finish(&mut self, job: &Job) {
        if let Some(at) = self.running.remove(job).flatten() {
            self.add(job.clone(), at);
        }
        if self.nudged.remove(job) {
            self.add(
                job.clone(),
                self.failures.get(job).map_or(Instant::now() + SETTLE, |it| it.backs_off_until),
            );
        }
    }

    pub fn went_well(&mut self, job: Job, again_in: Option<Duration>) {
        self.failures.remove(&job);
        if let Some(at) = again_in.and_then(|delay| Instant::now().checked_add(delay)) {
            self.add(job, at);
        }
    }

    pub fn went_wrong(&mut self, job: Job) {
        let now = Instant::now();
        let failures = self.failures.entry(job.clone()).or_insert(Failures {
            count: 0,
            since: now,
            backs_off_until: now,
        });
        let until = now + timing::backoff(failures.count);
        (failures.count, failures.backs_off_until) = (failures.count.saturating_add(1), until);
        self.add(job, until);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use guard_model::timing::{FIRST_BACKOFF, LONGEST_BACKOFF};

    use super::*;

    #[tokio::test]
    async fn a_job_never_runs_beside_itself_and_misses_no_change() {
        let mut queue = Queue::new();
        queue.add("a", Instant::now() + LONGEST_BACKOFF);
        queue.add("a", Instant::now());
        assert_eq!(queue.next().now_or_never(), Some("a"));
        queue.add("a", Instant::now());
        assert_eq!(queue.next().now_or_never(), None);
        queue.succeeded("a", None);
        assert_eq!(queue.next().now_or_never(), Some("a"));
        queue.succeeded("a", None);
        assert!(queue.order.is_empty());
    }

    #[tokio::test]
    async fn only_a_jobs_own_change_cuts_its_backoff_short() {
        let mut queue = Queue::new();
        (0..10).for_each(|_| queue.went_wrong("a"));
        (queue.order, queue.due) = Default::default();
        queue.add("a", Instant::now());
        assert_eq!(queue.next().now_or_never(), Some("a"));
        queue.nudge("a", Instant::now());
        queue.failed("a");
        queue.nudge("a", Instant::now());
        assert_eq!(queue.due[&"a"], queue.failures["a"].backs_off_until);
        queue.add("a", Instant::now());
        assert_eq!(queue.next().now_or_never(), Some("a"));
    }

    #[test]
    fn failures_back_off_up_to_a_limit() {
        let mut queue = Queue::new();
        for failures in 0..40 {
            let before = Instant::now();
            queue.failed("a");
            let backoff = (FIRST_BACKOFF * (1 << failures.min(7))).min(LONGEST_BACKOFF);
            assert!((before + backoff..=Instant::now() + backoff).contains(&queue.due[&"a"]));
            (queue.order, queue.due) = Default::default();
        }
    }
}
