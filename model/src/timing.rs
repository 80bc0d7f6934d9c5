//! The times that the binary and the chart must agree on.

use std::time::Duration;

/// The deadline of one API call.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub const LEASE_DURATION: Duration = Duration::from_secs(15);
/// A leader that cannot renew for this long stops, well before a standby may take over.
pub const LEASE_STEP_DOWN: Duration = Duration::from_secs(10);
pub const LEASE_RENEW: Duration = Duration::from_secs(2);
pub const LEASE_POLL: Duration = Duration::from_secs(1);
/// The deadline of one attempt to take, renew or release the Lease.
pub const LEASE_ATTEMPT: Duration = Duration::from_secs(3);

/// Between the leader's tests of admission.
pub const TEST_EVERY: Duration = Duration::from_secs(45);
/// The same after one that failed.
pub const TEST_AGAIN: Duration = Duration::from_secs(5);
/// After this, a test proves nothing.
pub const TEST_LASTS: Duration = Duration::from_mins(2);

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

pub const FIRST_BACKOFF: Duration = Duration::from_millis(250);
pub const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// The pause before the next try, which doubles with each earlier one in a row.
pub fn backoff(earlier: u32) -> Duration {
    FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(earlier)).min(LONGEST_BACKOFF)
}
