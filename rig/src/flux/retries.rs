//! How often an install or an upgrade has failed, and may.

use serde_json::Value;

pub fn retries(release: &Value, action: &str) -> i64 {
    release["spec"][action]["remediation"]["retries"].as_i64().unwrap_or(0)
}

pub fn failures(release: &Value, action: &str) -> i64 {
    release["status"][format!("{action}Failures")].as_i64().unwrap_or(0)
}

pub fn is_exhausted(release: &Value, action: &str) -> bool {
    (0..failures(release, action)).contains(&retries(release, action))
}
