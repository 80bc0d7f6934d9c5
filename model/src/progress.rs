//! The sidecar's own tries and timers. They live in one annotation on the release, so that any
//! process can carry on from any other.

use helmrelease::keys;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::release::Release;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// A restore copies annotations onto a new object, which must start afresh.
    pub uid: String,
    /// Makes each request to Flux differ from the last.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub flux_left_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub rearms: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub repair: Option<Repair>,
    /// Stands for what the user had asked for when an uninstall that the guard refused was last repaired.
    #[serde(skip_serializing_if = "is_default")]
    pub repaired_for: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Vec<Evidence>,
    /// The request whose echo shows that Flux tried the tenant after the grace.
    #[serde(skip_serializing_if = "is_default")]
    pub probe: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub told_secret_is_gone: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    pub secret_uid: String,
    pub attempts: u32,
    /// Flux has not been told yet.
    pub pending: bool,
}

/// An object that was seen being deleted, and whose end means the end of the tenant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    pub source: Source,
    pub name: String,
    pub uid: String,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    HelmRelease,
    /// The kubeconfig: a Secret, or a ConfigMap.
    Secret,
    Cluster,
    Namespace,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Progress {
    /// Starting afresh is always safe: it only makes the sidecar wait or try again.
    pub fn of(release: &Release) -> Self {
        let stored =
            release.annotation(keys::PROGRESS).and_then(|json| serde_json::from_str::<Self>(json).ok());
        stored
            .filter(|progress| progress.uid == release.uid)
            .unwrap_or_else(|| Self { uid: release.uid.clone(), ..Self::default() })
    }

    pub fn noted(&self, source: Source) -> Option<&Evidence> {
        self.evidence.iter().find(|evidence| evidence.source == source)
    }

    /// Counts one more request to Flux, and returns the value that makes it.
    pub fn next_request(&mut self, now: Timestamp) -> String {
        self.requests = self.requests.wrapping_add(1);
        format!("{now}#{}", self.requests)
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}
