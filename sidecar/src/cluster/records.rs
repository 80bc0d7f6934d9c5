//! Outcome records, as ConfigMaps in the sidecar's namespace: one for each uid.

use helmrelease::keys;
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{ApiResult, Cluster, Path};
use crate::plan::Outcome;
use crate::record::Record;

const DATA_KEY: &str = "record.json";
/// A creation time has whole seconds only, which cannot order a burst.
const RECORDED_AT: &str = "internal.helmrelease-guard.io/recorded-at";

/// A record's ConfigMap.
pub struct Stored {
    pub name: String,
    uid: String,
    pub is_orphaned: bool,
}

fn collection(namespace: Option<&str>) -> Path {
    Path::of("v1", namespace, "configmaps")
}

pub fn name(uid: &str) -> String {
    format!("outcome-{uid}")
}

fn parse(config_map: ConfigMap) -> Option<Record> {
    serde_json::from_str(config_map.data?.get(DATA_KEY)?).ok()
}

impl Cluster {
    /// False when this deletion already has a record, which then stands.
    pub async fn create_record(&self, namespace: &str, record: &Record) -> ApiResult<bool> {
        let config_map = json!({
            "metadata": {
                "name": name(&record.uid),
                "labels": {keys::OUTCOME_LABEL: record.outcome.name()},
                "annotations": {RECORDED_AT: format!("{:.9}", record.recorded_at)},
            },
            "immutable": true,
            "data": {DATA_KEY: format!("{:#}\n", json!(record))},
        });
        match self.write::<IgnoredAny>(Method::POST, &collection(Some(namespace)), &config_map).await {
            Ok(_) => Ok(true),
            Err(error) if error.is_conflict() => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub async fn record(&self, namespace: &str, uid: &str) -> ApiResult<Option<Record>> {
        Ok(self.get(&collection(Some(namespace)).join(&name(uid))).await?.and_then(parse))
    }

    /// Oldest first, and the names of those that cannot be read.
    pub async fn records(&self, namespace: Option<&str>) -> ApiResult<(Vec<Record>, Vec<String>)> {
        let (mut records, mut unreadable) = (Vec::new(), Vec::new());
        self.list(&collection(namespace), keys::OUTCOME_LABEL, |config_map: ConfigMap| {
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
    pub async fn old_records(&self, namespace: &str, keep: usize) -> ApiResult<Vec<Stored>> {
        let mut records = Vec::new();
        self.list_metadata(&collection(Some(namespace)), keys::OUTCOME_LABEL, |metadata| {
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
        self.delete(&collection(Some(namespace)).join(&stored.name), &stored.uid, false).await
    }
}
