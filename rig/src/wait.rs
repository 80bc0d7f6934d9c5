//! Waiting on conditions.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

/// Generous: it only bounds a failure.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Polls until `look` gives a value. An error counts as "not yet", and is shown at the timeout.
pub async fn wait_for<T>(what: &str, look: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    wait_up_to(PATIENCE, what, look).await
}

pub async fn wait_until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, async move || Ok(holds().await?.then_some(()))).await
}

pub async fn wait_up_to<T>(
    patience: Duration,
    what: &str,
    mut look: impl AsyncFnMut() -> Result<Option<T>>,
) -> Result<T> {
    let started = Instant::now();
    loop {
        match look().await {
            Ok(Some(value)) => return Ok(value),
            Ok(None) if started.elapsed() > patience => bail!("timed out waiting for {what}"),
            Err(error) if started.elapsed() > patience => bail!("timed out waiting for {what}: {error:#}"),
            _ => {
                sleep((started.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(300)))
                    .await
            }
        }
    }
}
