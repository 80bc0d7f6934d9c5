//! Flux's Kustomizations.

use super::marks::{collection, path};
use super::{ApiResult, Cluster, found};
use crate::kustomization::Kustomization;
use crate::object::{Kind, Target};
use crate::release::Key;

impl Cluster {
    pub async fn kustomization(&self, key: &Key) -> ApiResult<Option<Kustomization>> {
        self.get(&path(&Target::kustomization(key.clone()))).await
    }

    /// None where the cluster has no kustomize-controller.
    pub async fn each_kustomization(
        &self,
        namespace: Option<&str>,
        each: impl FnMut(Kustomization),
    ) -> ApiResult<()> {
        found(self.list(&collection(&Kind::Kustomization, namespace.unwrap_or_default()), "", each).await)
            .map(drop)
    }
}
