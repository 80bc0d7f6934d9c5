//! Data objects: volumes, StatefulSets, the kinds that CRDs define, and the workloads that mount a claim.

use http::Method;
use k8s_openapi::api::core::v1::PersistentVolume;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::marks::collection;
use super::objects::Served;
use super::watch::{Watched, version_of};
use super::{ApiResult, Cluster, Path, found};
use guard_model::object::{Kind, Marked};
use guard_model::release::Key;
use guard_model::world::workload::Workload;

#[derive(Deserialize)]
struct Crd {
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    group: String,
    scope: String,
    names: CrdNames,
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize)]
struct CrdNames {
    kind: String,
    plural: String,
}

#[derive(Deserialize)]
struct CrdVersion {
    name: String,
    served: bool,
    storage: bool,
}

impl Watched for Workload {
    fn version(&self) -> (Key, Option<String>) {
        version_of(&self.metadata)
    }
}

impl Watched for PersistentVolume {
    fn version(&self) -> (Key, Option<String>) {
        version_of(&self.metadata)
    }
}

impl Cluster {
    /// Discovery lags behind a new CRD. The stored version needs no conversion webhook, so it comes first.
    pub async fn defined_by(&self, crd: &str) -> ApiResult<Option<Served>> {
        let Some(Crd { spec }) = self.get(&collection(&Kind::Crd, "").join(crd)).await? else {
            return Ok(None);
        };
        let version = spec.versions.into_iter().filter(|it| it.served).max_by_key(|it| it.storage);
        Ok(version.map(|version| Served {
            api_version: format!("{}/{}", spec.group, version.name),
            kind: spec.names.kind,
            plural: spec.names.plural,
            is_namespaced: spec.scope == "Namespaced",
        }))
    }

    /// Pods would not do: those of the last revision are still there when an upgrade ends.
    pub async fn is_mounted(&self, claim: &Key) -> ApiResult<bool> {
        let mut is_mounted = false;
        for (api_version, plural) in [
            ("apps/v1", "deployments"),
            ("apps/v1", "statefulsets"),
            ("apps/v1", "daemonsets"),
            ("batch/v1", "cronjobs"),
        ] {
            let look = |it: Workload| {
                is_mounted |= it.metadata.deletion_timestamp.is_none() && it.mounts(&claim.name)
            };
            self.list(&Path::of(api_version, Some(&claim.namespace), plural), "", look).await?;
        }
        Ok(is_mounted)
    }

    /// Deletes the very version that was read. False when it has gone already.
    pub async fn delete_as_read(&self, path: &Path, read: &Marked) -> ApiResult<bool> {
        let options = json!({"preconditions": {"uid": read.uid, "resourceVersion": read.resource_version}});
        Ok(found(self.write::<IgnoredAny>(Method::DELETE, path, &options).await)?.is_some())
    }
}
