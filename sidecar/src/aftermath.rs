//! What an uninstall destroyed and left. It adds to an outcome record, and can make a leak of an uninstall.

use helmrelease::text::clipped;
use serde::{Deserialize, Serialize};

use crate::contents::{Item, Spared};
use crate::plan::{Ending, Outcome, Remedy};
use crate::record::Record;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Aftermath {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroyed: Vec<String>,
    /// Each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<String>,
    /// It was suspended, so plain Flux would have kept it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lifted: bool,
}

/// An outcome record as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FullRecord {
    #[serde(flatten)]
    pub record: Record,
    #[serde(flatten)]
    pub aftermath: Aftermath,
}

impl Aftermath {
    pub fn new(destroyed: &[String], survivors: &[Item], lifted: bool) -> Self {
        const MOST_LEFT: usize = 100;
        let left = survivors
            .iter()
            .take(MOST_LEFT)
            .filter_map(|item| Some(clipped(&format!("{item}: {}", item.spared?), 500)));
        Self { destroyed: destroyed.to_vec(), left: left.collect(), lifted }
    }
}

/// Nobody chose to keep what a failed upgrade stranded.
pub fn leak_among(survivors: &[Item]) -> Option<Ending> {
    let stranded = survivors.iter().filter(|item| item.spared == Some(Spared::Stranded));
    let objects: Vec<String> = stranded.map(Item::to_string).collect();
    let reason =
        "Helm uninstalled its newest revision, and a failed upgrade had stranded objects of an earlier one";
    (!objects.is_empty()).then(|| Ending {
        outcome: Outcome::Leaked,
        reason: reason.to_owned(),
        remedy: Remedy::FindObjects,
        objects,
    })
}

impl FullRecord {
    /// A clean uninstall that lost and left nothing is not worth one.
    pub fn is_worth_keeping(&self) -> bool {
        self.record.outcome != Outcome::Uninstalled || self.aftermath != Aftermath::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../test_data/record-v1.json");
        let record: FullRecord = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::json!(record), serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }
}
