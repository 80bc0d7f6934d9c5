//! Flux's Kustomizations, which apply and prune HelmReleases.

use std::collections::BTreeMap;

use helmrelease::Condition;
use helmrelease::identity::KubeConfigRef;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::{ApiResult, Cluster, Path, found};
use crate::manifest::Reference;
use crate::release::{Inventory, Key};

pub const GROUP: &str = "kustomize.toolkit.fluxcd.io";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Kustomization {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub prune: bool,
    pub suspend: bool,
    pub deletion_policy: String,
    pub target_namespace: String,
    pub kube_config: Option<KubeConfigRef>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
    inventory: Inventory,
}

fn collection(namespace: Option<&str>) -> Path {
    Path::of(&format!("{GROUP}/v1"), namespace, "kustomizations")
}

/// The Kustomization that an object's labels name.
pub fn applier(labels: &BTreeMap<String, String>) -> Option<Key> {
    Some(Key::new(labels.get(&format!("{GROUP}/namespace"))?, labels.get(&format!("{GROUP}/name"))?))
}

/// The label or annotation for whose sake no prune deletes this object.
pub fn exemption(metadata: &ObjectMeta) -> Option<String> {
    let maps = || metadata.labels.iter().chain(&metadata.annotations);
    [("prune", "disabled"), ("reconcile", "disabled"), ("ssa", "Ignore")].into_iter().find_map(
        |(name, value)| {
            let key = format!("{GROUP}/{name}");
            maps()
                .any(|map| map.get(&key).is_some_and(|it| it.eq_ignore_ascii_case(value)))
                .then(|| format!("{key}: {value}"))
        },
    )
}

impl Kustomization {
    pub fn has_inventory(&self) -> bool {
        self.status.inventory.entries.is_some()
    }

    /// Why it deletes nothing, when it is itself deleted or else when Git changes.
    pub fn spares_all(&self, is_deleted: bool) -> Option<&'static str> {
        match (is_deleted, self.spec.deletion_policy.as_str()) {
            _ if self.spec.suspend => Some("is suspended"),
            (true, "Orphan") => Some("has deletionPolicy: Orphan"),
            (true, "Delete" | "WaitForTermination") => None,
            _ => (!self.spec.prune).then_some("has prune: false"),
        }
    }

    pub fn key(&self) -> Key {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        Key::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }

    pub fn inventory(&self) -> impl Iterator<Item = Reference> {
        let entries = self.status.inventory.entries.iter().flatten();
        entries.filter_map(|entry| Reference::from_inventory(&entry.id, &entry.version))
    }

    /// What the guard would not let it prune, as `Kind/namespace/name` or `Kind/name`.
    pub fn refused_prunes(&self) -> Vec<&str> {
        let failed =
            self.status.conditions.iter().find(|it| it.kind == "Ready" && it.reason == "PruneFailed");
        let parts: Vec<&str> = failed.map_or("", |it| &it.message).split(" delete failed: ").collect();
        let refusals = parts.windows(2).filter(|pair| pair[1].contains("helmrelease-guard"));
        refusals.filter_map(|pair| pair[0].rsplit([' ', ';']).next()).collect()
    }
}

impl Cluster {
    pub async fn kustomization(&self, key: &Key) -> ApiResult<Option<Kustomization>> {
        self.get(&collection(Some(&key.namespace)).join(&key.name)).await
    }

    /// None where the cluster has no kustomize-controller.
    pub async fn each_kustomization(
        &self,
        namespace: Option<&str>,
        each: impl FnMut(Kustomization),
    ) -> ApiResult<()> {
        found(self.list(&collection(namespace), "", each).await).map(drop)
    }
}
