//! Outcome records, as ConfigMaps in the sidecar's namespace: one for each uid.

use helmrelease::keys;
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{ApiResult, Cluster, Path, found};
use guard_model::plan::Outcome;
use guard_model::record::Record;
use guard_model::selector::is_label_text;

/// Records of uninstalls have a label of their own, so that they never push the others out.
pub const LABELS: [&str; 2] = [keys::OUTCOME_LABEL, keys::UNINSTALL_LABEL];
const LEFT_IN: &str = "internal.helmrelease-guard.io/left-in";
const DATA_KEY: &str = "record.json";
/// A creation time has whole seconds only, which cannot order a burst.
const RECORDED_AT: &str = "internal.helmrelease-guard.io/recorded-at";

/// A record's ConfigMap.
pub struct Stored {
    pub name: String,
    uid: String,
    pub is_orphaned: bool,
}

fn collection(namespace: &str) -> Path {
    Path::of("v1", Some(namespace), "configmaps")
}

pub fn name(record: &Record) -> String {
    format!("{}-{}", if record.outcome == Outcome::Uninstalled { "uninstall" } else { "outcome" }, record.uid)
}

fn parse(config_map: ConfigMap) -> Option<Record> {
    serde_json::from_str(config_map.data?.get(DATA_KEY)?).ok()
}

/// A record that names leftovers in the target namespace may have to be amended. No other ever changes.
fn config_map(record: &Record) -> Value {
    let label =
        if record.outcome == Outcome::Uninstalled { keys::UNINSTALL_LABEL } else { keys::OUTCOME_LABEL };
    let mut labels = json!({label: record.outcome.name()});
    let is_final = record.left.is_empty()
        || !is_label_text(&record.target_namespace)
        || record.target_namespace.len() > 63;
    if !is_final {
        labels[LEFT_IN] = json!(record.target_namespace);
    }
    json!({
        "metadata": {"name": name(record), "labels": labels, "annotations": {RECORDED_AT: format!("{:.9}", record.recorded_at)}},
        "immutable": is_final,
        "data": {DATA_KEY: format!("{:#}\n", json!(record))},
    })
}

impl Cluster {
    /// The records of uninstalls that left something in the namespace `target`.
    pub async fn records_left_in(&self, namespace: &str, target: &str) -> ApiResult<Vec<Record>> {
        Ok(self.records(namespace, &format!("{LEFT_IN}={target}")).await?.0)
    }

    pub async fn amend_record(&self, namespace: &str, record: &Record) -> ApiResult<()> {
        let path = collection(namespace).join(&name(record));
        found(self.write::<IgnoredAny>(Method::PUT, &path, &config_map(record)).await).map(drop)
    }

    /// False when this deletion already has a record, which then stands.
    pub async fn create_record(&self, namespace: &str, record: &Record) -> ApiResult<bool> {
        match self.write::<IgnoredAny>(Method::POST, &collection(namespace), &config_map(record)).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_conflict() => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// The record of a deletion that did not end in an uninstall.
    pub async fn record(&self, namespace: &str, uid: &str) -> ApiResult<Option<Record>> {
        let stored = self.get(&collection(namespace).join(&format!("outcome-{uid}"))).await?;
        Ok(stored.and_then(parse))
    }

    /// Those with one of [`LABELS`], oldest first, and the names of those that cannot be read.
    pub async fn records(&self, namespace: &str, label: &str) -> ApiResult<(Vec<Record>, Vec<String>)> {
        let (mut records, mut unreadable) = (Vec::new(), Vec::new());
        self.list(&collection(namespace), label, |config_map: ConfigMap| {
            let name = config_map.metadata.name.clone().unwrap_or_default();
            match parse(config_map) {
                Some(record) => records.push(record),
                None => unreadable.push(name),
            }
        })
        .await?;
        records.sort_by_key(|record| record.recorded_at);
        Ok((records, unreadable))
    }

    /// All but the newest `keep`, newest first.
    pub async fn old_records(&self, namespace: &str, label: &str, keep: usize) -> ApiResult<Vec<Stored>> {
        let mut records = Vec::new();
        self.list_metadata(&collection(namespace), label, |metadata| {
            let recorded_at =
                metadata.annotations.and_then(|mut annotations| annotations.remove(RECORDED_AT));
            let outcome = metadata.labels.as_ref().and_then(|labels| labels.get(keys::OUTCOME_LABEL));
            let is_orphaned = outcome.is_some_and(|outcome| outcome == Outcome::Orphaned.name());
            let stored = metadata.name.zip(metadata.uid).map(|(name, uid)| Stored { name, uid, is_orphaned });
            // Whatever else carries the label is not ours to delete.
            records.extend(recorded_at.zip(stored));
        })
        .await?;
        records.sort_by(|(a, _), (b, _)| b.cmp(a));
        Ok(records.into_iter().skip(keep).map(|(_, stored)| stored).collect())
    }

    pub async fn delete_record(&self, namespace: &str, stored: &Stored) -> ApiResult<()> {
        self.delete(&collection(namespace).join(&stored.name), &stored.uid, false).await
    }
}
