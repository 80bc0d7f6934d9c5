//! The live releases that wait for a look at Helm's revisions. The API server reads a whole namespace for
//! any listing of Secrets, so they wait by namespace and share one. No fence or deletion queues here.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::queue::Queue;
use guard_model::release::Key;

/// A namespace rests this long for each revision that was listed, which caps the rate of reads.
const REST_PER_REVISION: Duration = Duration::from_millis(5);

pub struct Inspections {
    queue: Queue<String>,
    waiting: HashMap<String, BTreeSet<Key>>,
}

impl Inspections {
    pub fn new() -> Self {
        Self { queue: Queue::new(), waiting: HashMap::new() }
    }

    pub fn add(&mut self, namespace: String, key: Key) {
        // One that is running or resting has an entry, and its next turn is set already.
        if !self.waiting.contains_key(&namespace) {
            self.queue.add(namespace.clone(), Instant::now());
        }
        self.waiting.entry(namespace).or_default().insert(key);
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> (String, BTreeSet<Key>) {
        loop {
            let namespace = self.queue.next().await;
            let keys = self.waiting.get_mut(&namespace).map(std::mem::take).unwrap_or_default();
            if !keys.is_empty() {
                return (namespace, keys);
            }
            self.waiting.remove(&namespace);
            self.queue.succeeded(namespace, None);
        }
    }

    pub fn finished(&mut self, namespace: String, listed: u32) {
        self.queue.succeeded(namespace, Some(REST_PER_REVISION * listed));
    }
}
