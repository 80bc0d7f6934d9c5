//! Notices when the sidecar does the same thing again and again, as against a controller that strips annotations.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use guard_model::timing::backoff;
use tokio::time::Instant;

/// A tool may replace an object a few times, and its marks must be back at once.
const FREE_REPEATS: u32 = 3;
const REMEMBERED: Duration = Duration::from_secs(120);

/// By a hash of the subject.
#[derive(Default)]
pub struct Repeats(HashMap<u64, Last>);

struct Last {
    deed: u64,
    repeats: u32,
    at: Instant,
}

impl Repeats {
    /// Notes a deed, and returns how often in a row the subject has had that very one before.
    pub fn count(&mut self, subject: impl Hash, deed: impl Hash) -> u32 {
        let (subject, deed) = (self.0.hasher().hash_one(subject), self.0.hasher().hash_one(deed));
        let repeats =
            self.0.get(&subject).filter(|last| last.deed == deed).map_or(0, |last| last.repeats + 1);
        self.0.insert(subject, Last { deed, repeats, at: Instant::now() });
        repeats
    }

    /// The pause that this deed must keep from the last one, and what is left of it. `None` when it may be done now.
    pub fn pause(&self, subject: impl Hash, deed: impl Hash) -> Option<(Duration, Duration)> {
        let last = self
            .0
            .get(&self.0.hasher().hash_one(subject))
            .filter(|last| last.deed == self.0.hasher().hash_one(deed))?;
        let pause = backoff(last.repeats.checked_sub(FREE_REPEATS)?);
        Some((pause, pause.checked_sub(last.at.elapsed())?))
    }

    pub fn forget_old_ones(&mut self) {
        self.0.retain(|_, last| last.at.elapsed() < REMEMBERED);
        self.0.shrink_to(2 * self.0.len());
    }
}
