//! What Flux lists as applied, in the status of a HelmRelease or a Kustomization.

use serde::Deserialize;

use crate::manifest::Reference;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Inventory {
    pub entries: Option<Vec<InventoryEntry>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct InventoryEntry {
    /// `namespace_name_group_kind`
    pub id: String,
    #[serde(rename = "v")]
    pub version: String,
}

impl Inventory {
    /// `None` where Flux keeps none.
    pub fn references(&self) -> Option<Vec<Reference>> {
        let entries = self.entries.as_ref()?.iter();
        Some(entries.filter_map(|it| Reference::from_inventory(&it.id, &it.version)).collect())
    }
}
