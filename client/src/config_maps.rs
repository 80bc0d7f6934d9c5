//! The ConfigMaps in the guard's own namespace.

use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{ApiResult, Cluster, Path, found};
use guard_model::release::Key;

fn collection(key: &Key) -> Path {
    Path::of("v1", Some(&key.namespace), "configmaps")
}

impl Cluster {
    pub async fn config_map(&self, key: &Key) -> ApiResult<Option<ConfigMap>> {
        self.get(&collection(key).join(&key.name)).await
    }

    /// Makes it, or replaces it.
    pub async fn put_config_map(&self, key: &Key, labels: &Value, data: &Value) -> ApiResult<()> {
        let body = json!({"metadata": {"name": key.name, "labels": labels}, "data": data});
        match self.write::<IgnoredAny>(Method::PUT, &collection(key).join(&key.name), &body).await {
            Err(error) if error.is_not_found() => self.write(Method::POST, &collection(key), &body).await,
            other => other,
        }
        .map(drop)
    }

    /// If it is there.
    pub async fn patch_config_map(&self, key: &Key, data: &Value) -> ApiResult<()> {
        found(self.patch(&collection(key).join(&key.name), &json!({"data": data})).await).map(drop)
    }

    pub async fn delete_config_map(&self, key: &Key) -> ApiResult<()> {
        self.delete_any(&collection(key).join(&key.name)).await
    }
}
