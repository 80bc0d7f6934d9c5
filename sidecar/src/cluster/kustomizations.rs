//! Flux's Kustomizations, which apply and prune HelmReleases.

use helmrelease::Condition;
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
    pub status: Status,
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

impl Kustomization {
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
    /// None where the cluster has no kustomize-controller.
    pub async fn each_kustomization(
        &self,
        namespace: Option<&str>,
        each: impl FnMut(Kustomization),
    ) -> ApiResult<()> {
        found(self.list(&collection(namespace), "", each).await).map(drop)
    }
}
