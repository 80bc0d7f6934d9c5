//! `check`, the test of admission behind it, and what the other commands say when that fails.

mod claims;
mod coverage;
mod enforcement;

use std::time::Duration;

use rig::wait::wait_up_to;

use crate::support::*;

/// Waits, for as long as is promised, until `check` exits so and prints that.
async fn check_says(rig: &Rig, code: i32, part: &str) -> Result<String> {
    wait_up_to(Duration::from_mins(3), &format!("check to exit {code} with {part:?}"), async || {
        let said = rig.cli("check").await?;
        anyhow::ensure!(said.code == code && said.stdout.contains(part), "{said:?}");
        Ok(Some(said.stdout))
    })
    .await
}
