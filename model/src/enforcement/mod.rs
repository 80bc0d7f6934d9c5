//! Whether admission really enforces: what the sidecar's test found, and what that covers. No I/O.

pub mod cover;
pub mod judge;
mod qualify;
pub mod rights;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};

use crate::clock::between;
use crate::timing::TEST_LASTS;

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Enforced,
    NothingInScope,
    Monitoring,
    Absent,
    Unreachable,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mechanism {
    /// Kubewarden serves it as a webhook.
    ClusterAdmissionPolicy,
    ValidatingAdmissionPolicy,
}

/// One admission object, as it was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rule {
    pub kind: Mechanism,
    pub name: String,
    pub state: State,
    pub fault: Option<Fault>,
    /// It acts where all of these match.
    pub namespace_selectors: Vec<LabelSelector>,
    pub object_selectors: Vec<LabelSelector>,
}

/// Every user may read it, so it quotes no message of the API server and names no release.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: String,
    pub fix: Fix,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fix {
    /// Apply the chart again.
    Restore,
    /// See to the Pods of this PolicyServer.
    Server(String),
    /// See to the sidecar, or read its log.
    Sidecar,
    Enforce,
}

/// What the leader publishes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Test {
    pub tested_at: Timestamp,
    pub state: State,
    pub rules: Vec<Rule>,
    /// Each is a verb and a resource.
    pub missing_rights: Vec<String>,
    pub marks_behind_seconds: u64,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Enforced,
        Self::NothingInScope,
        Self::Monitoring,
        Self::Absent,
        Self::Unreachable,
        Self::Unknown,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Enforced => "enforced",
            Self::NothingInScope => "nothing-in-scope",
            Self::Monitoring => "monitoring",
            Self::Absent => "absent",
            Self::Unreachable => "unreachable",
            Self::Unknown => "unknown",
        }
    }

    pub fn is_on(self) -> bool {
        self <= Self::NothingInScope
    }

    pub fn of(rules: &[Rule]) -> Self {
        rules.iter().map(|rule| rule.state).max().unwrap_or(Self::Absent)
    }
}

impl Test {
    /// A time in the future is as doubtful as an old one.
    pub fn is_fresh(&self, now: Timestamp) -> bool {
        between(self.tested_at, now).max(between(now, self.tested_at)) < TEST_LASTS
    }
}
