//! A work queue: each job waits once, runs once at a time, and backs off when it fails.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

pub struct Queue<Job> {
    order: BTreeSet<(Instant, Job)>,
    due: HashMap<Job, Instant>,
    /// Jobs that are running, and when each must run again.
    running: HashMap<Job, Option<Instant>>,
    failures: HashMap<Job, u32>,
}

impl<Job: Clone + Ord + Hash> Queue<Job> {
    pub fn new() -> Self {
        Self {
            order: BTreeSet::new(),
            due: HashMap::new(),
            running: HashMap::new(),
            failures: HashMap::new(),
        }
    }

    /// The earlier of two times wins.
    pub fn add(&mut self, job: Job, at: Instant) {
        if let Some(again) = self.running.get_mut(&job) {
            *again = Some(again.map_or(at, |again| again.min(at)));
        } else if self.due.get(&job).is_none_or(|due| at < *due) {
            if let Some(later) = self.due.insert(job.clone(), at) {
                self.order.remove(&(later, job.clone()));
            }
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
                        self.running.insert(job.clone(), None);
                        return job;
                    }
                    None => std::future::pending().await,
                },
            }
        }
    }

    pub fn succeeded(&mut self, job: Job, again_in: Option<Duration>) {
        self.failures.remove(&job);
        self.finish(job, again_in);
    }

    pub fn failed(&mut self, job: Job) {
        let failures = self.failures.entry(job.clone()).or_default();
        let backoff = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(*failures)).min(LONGEST_BACKOFF);
        *failures = failures.saturating_add(1);
        self.finish(job, Some(backoff));
    }

    fn finish(&mut self, job: Job, again_in: Option<Duration>) {
        let asked_for = self.running.remove(&job).flatten();
        let again = again_in.and_then(|delay| Instant::now().checked_add(delay));
        for at in [asked_for, again].into_iter().flatten() {
            self.add(job.clone(), at);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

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

    #[test]
    fn failures_back_off_up_to_a_limit() {
        let mut queue = Queue::new();
        for failures in 0..40 {
            let before = Instant::now();
            queue.failed("a");
            let backoff = (FIRST_BACKOFF * (1 << failures.min(7))).min(LONGEST_BACKOFF);
            assert!((before + backoff..=Instant::now() + backoff).contains(&queue.due["a"]));
            (queue.order, queue.due) = Default::default();
        }
    }
}
