//! The times that the binary and the chart must agree on, and how durations are written.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// The deadline of one API call.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A leader that cannot renew for this long stops, well before a standby may take over.
pub const LEASE_STEP_DOWN: Duration = Duration::from_secs(10);
pub const LEASE_RENEW: Duration = Duration::from_secs(2);
pub const LEASE_POLL: Duration = Duration::from_secs(1);
/// The deadline of one attempt to take, renew or release the Lease.
pub const LEASE_ATTEMPT: Duration = Duration::from_secs(3);

pub const DEFAULT_DRAIN_TIMEOUT: &str = "60s";
pub const DRAIN_PAUSE: Duration = Duration::from_millis(500);
/// What a stopping process may need beyond its drain, to release the Lease and exit.
pub const EXIT_MARGIN: Duration = Duration::from_secs(10);

/// What a sweep keeps back to let go of the rest and to list once more. One that starts late still takes it.
pub const SWEEP_CLOSING: Duration = Duration::from_secs(20);
/// What the Job's deadline leaves beyond the sweep's own.
pub const SWEEP_MARGIN: Duration = Duration::from_secs(30);

const _: () = assert!(3 * LEASE_ATTEMPT.as_secs() <= EXIT_MARGIN.as_secs());
const _: () = assert!(SWEEP_CLOSING.as_secs() + LEASE_ATTEMPT.as_secs() <= SWEEP_MARGIN.as_secs());
const _: () = assert!(LEASE_STEP_DOWN.as_secs() < LEASE_DURATION.as_secs());

const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 3650);

/// Reads a positive duration such as `90s`, `1h30m` or `2d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = text
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .map_err(|_| "write a number and a unit, such as 90s, 1h30m or 2d")?;
    if !duration.is_positive() || duration > LONGEST {
        return Err("it must be more than zero, and at most ten years".to_owned());
    }
    Ok(duration.unsigned_abs())
}

/// `time + duration`. Times come from annotations, so they may lie at the end of the range.
pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// Zero when `later` is not later.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}

/// An age in one unit, as kubectl shows it.
pub fn age(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_go_durations_and_days() {
        for (text, seconds) in [("90s", 90), ("5m0s", 300), ("1h30m", 5400), ("1.5h", 5400), ("2d", 172_800)]
        {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn refuses_the_rest() {
        for text in ["", "5", "0s", "-5s", "soon", "1mo", "99999d"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
