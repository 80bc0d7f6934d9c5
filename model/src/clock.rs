//! Arithmetic on times that cannot overflow.

use std::time::Duration;

use jiff::Timestamp;

/// `time + duration`. Times come from annotations, so they may lie at the end of the range.
pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Zero when `later` is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}
