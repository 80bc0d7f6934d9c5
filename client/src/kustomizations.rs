//! Flux's Kustomizations.

use serde_json::Value;

use super::marks::{collection, path};
use super::{ApiResult, Cluster, Path, found};
use guard_model::kustomization::{Kustomization, Source};
use guard_model::object::{Kind, Target};
use guard_model::release::Key;

impl Cluster {
    pub async fn kustomization(&self, key: &Key) -> ApiResult<Option<Kustomization>> {
        self.get(&path(&Target::kustomization(key.clone()))).await
    }

    /// The revision that its source has now.
    pub async fn source_revision(&self, kustomization: &Kustomization) -> ApiResult<Option<String>> {
        let Source { kind, namespace, name } = &kustomization.spec.source_ref;
        let namespace = if namespace.is_empty() { &kustomization.key.namespace } else { namespace };
        let plural = kind.to_lowercase().replace("repository", "repositorie") + "s";
        let source: Option<Value> =
            self.get(&Path::of("source.toolkit.fluxcd.io/v1", Some(namespace), &plural).join(name)).await?;
        Ok(source.and_then(|it| it["status"]["artifact"]["revision"].as_str().map(String::from)))
    }

    /// None where the cluster has no kustomize-controller.
    pub async fn each_kustomization(
        &self,
        namespace: Option<&str>,
        labels: &str,
        each: impl FnMut(Kustomization),
    ) -> ApiResult<()> {
        found(self.list(&collection(&Kind::Kustomization, namespace.unwrap_or_default()), labels, each).await)
            .map(drop)
    }
}
