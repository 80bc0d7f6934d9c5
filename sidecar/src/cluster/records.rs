//! Outcome records, as ConfigMaps in the sidecar's namespace: one for each uid.

use helmrelease::keys;
use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{ApiResult, Cluster, Path};
use crate::record::Record;

const DATA_KEY: &str = "record.json";
/// A creation time has whole seconds only, which cannot order a burst.
const RECORDED_AT: &str = "internal.helmrelease-guard.io/recorded-at";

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

    pub async fn prune_records(&self, namespace: &str, keep: usize) -> ApiResult<()> {
        let path = collection(Some(namespace));
        let mut records = Vec::new();
        self.list_metadata(&path, keys::OUTCOME_LABEL, |metadata| {
            let recorded_at =
                metadata.annotations.and_then(|mut annotations| annotations.remove(RECORDED_AT));
            // Whatever else carries the label is not ours to delete.
            records.extend(recorded_at.zip(metadata.name.zip(metadata.uid)));
        })
        .await?;
        records.sort();
        for (_, (name, uid)) in records.iter().rev().skip(keep) {
            self.delete(&path.join(name), uid, false).await?;
        }
        Ok(())
    }
}
