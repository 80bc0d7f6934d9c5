//! Keeps summaries in ConfigMaps in the sidecar's namespace, so that a restart reads no manifest again.
//! On a release, a tenant could forge its own. Losing one only costs a read.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::{ApiResult, Cluster, Path, WHOLE};
use guard_model::contents::summary::Summary;
use guard_model::release::Key;

const LABEL: &str = "internal.helmrelease-guard.io/summaries-of";
const PER_PAGE: u32 = 8;

fn collection(lease: &Key) -> Path {
    Path::of("v1", Some(&lease.namespace), "configmaps")
}

/// Which ConfigMap holds a release's summary: one of 64, which is 150 releases each at 10,000.
pub fn bucket(uid: &str) -> u8 {
    uid.bytes().fold(0_u8, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte)) % 64
}

impl Cluster {
    /// Hands over each with its release's uid. A ConfigMap may have a megabyte of them.
    pub async fn summaries(&self, lease: &Key, mut each: impl FnMut(&str, Summary)) -> ApiResult<()> {
        let open = |config_map: ConfigMap| {
            for (uid, json) in config_map.data.into_iter().flatten() {
                serde_json::from_str(&json).into_iter().for_each(|summary| each(&uid, summary));
            }
        };
        let selector = format!("{LABEL}={}", lease.name);
        self.pages(&collection(lease), ("labelSelector", &selector), WHOLE, PER_PAGE, open).await
    }

    pub async fn store_summaries(
        &self,
        lease: &Key,
        bucket: u8,
        data: BTreeMap<String, String>,
    ) -> ApiResult<()> {
        let key = Key::new(&lease.namespace, &format!("{}-summaries-{bucket}", lease.name));
        self.put_config_map(&key, &json!({LABEL: lease.name}), &json!(data)).await
    }

    pub async fn delete_summaries(&self, lease: &Key) -> ApiResult<()> {
        let mut found = Vec::new();
        let keep = |metadata: ObjectMeta| found.extend(metadata.name.zip(metadata.uid));
        self.list_metadata(&collection(lease), &format!("{LABEL}={}", lease.name), keep).await?;
        for (name, uid) in found {
            self.delete(&collection(lease).join(&name), &uid, false).await?;
        }
        Ok(())
    }
}
