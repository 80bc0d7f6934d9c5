//! Keeps asking for what only the policy refuses, to see whether enforcement ever lapses.

use std::time::Duration;

use anyhow::{Result, ensure};
use rig::api::path_of;
use serde_json::json;

use crate::database;
use crate::site::{Site, step};

const PACE: Duration = Duration::from_millis(250);

/// The status code for a dry run of renaming the database's Helm release, which would reinstall it.
pub async fn try_a_reinstall(site: &Site) -> Result<u16> {
    let path = format!("{}?dryRun=All", path_of(&database::manifest()));
    Ok(site.api.patch(&path, json!({"spec": {"releaseName": "other"}})).await?.code)
}

/// Fails if one try passes while the work goes on.
pub async fn during(site: &Site, work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut codes = Vec::new();
    let keep_trying = async {
        let mut pace = tokio::time::interval(PACE);
        loop {
            pace.tick().await;
            codes.push(try_a_reinstall(site).await?);
        }
    };
    tokio::select! {
        result = work => result?,
        failure = keep_trying => return failure,
    }
    let count = |code: u16| codes.iter().filter(|it| **it == code).count();
    step(&format!(
        "  Of {} reinstalls, the policy refused {}, and {} passed",
        codes.len(),
        count(403),
        count(200)
    ));
    ensure!(count(200) == 0 && count(403) > 0, "enforcement lapsed");
    Ok(())
}
