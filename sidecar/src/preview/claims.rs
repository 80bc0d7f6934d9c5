//! PersistentVolumeClaims: listed once for each namespace, and described.

use std::rc::Rc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::Walk;
use super::report::Entry;
use crate::cluster::{ApiResult, Path};
use crate::manifest::Reference;

pub struct Claim {
    pub object: Reference,
    /// By uid. The garbage collector deletes it once they are all gone.
    pub owners: Vec<String>,
    size: Option<String>,
    volume: Option<String>,
}

impl Walk<'_> {
    /// In the order of their names.
    pub(super) async fn claims_in(&mut self, namespace: &str) -> ApiResult<Rc<[Claim]>> {
        if let Some(known) = self.claims.get(namespace) {
            return known.clone();
        }
        let mut claims = Vec::new();
        let keep = |PersistentVolumeClaim { metadata, spec, status }: PersistentVolumeClaim| {
            let spec = spec.unwrap_or_default();
            let sizes =
                status.and_then(|status| status.capacity).or(spec.resources.and_then(|it| it.requests));
            claims.push(Claim {
                object: Reference::new(
                    "v1",
                    "PersistentVolumeClaim",
                    namespace,
                    &metadata.name.unwrap_or_default(),
                ),
                owners: metadata.owner_references.into_iter().flatten().map(|owner| owner.uid).collect(),
                size: sizes.and_then(|mut sizes| sizes.remove("storage")).map(|quantity| quantity.0),
                volume: spec.volume_name.filter(|name| !name.is_empty()),
            });
        };
        let listed = self
            .finder
            .cluster
            .list(&Path::of("v1", Some(namespace), "persistentvolumeclaims"), "", keep)
            .await;
        claims.sort_by(|a, b| a.object.name.cmp(&b.object.name));
        self.claims.entry(namespace.to_owned()).or_insert(listed.map(|()| claims.into())).clone()
    }

    pub(super) async fn describe_claim(&mut self, entry: &mut Entry) {
        let claims = self.claims_in(&entry.object.namespace).await.unwrap_or_default();
        let Ok(place) = claims.binary_search_by(|claim| claim.object.name.cmp(&entry.object.name)) else {
            return entry.add("its size and its volume are unknown");
        };
        let Claim { size, volume, .. } = &claims[place];
        entry.size.clone_from(size);
        let size = size.as_deref().unwrap_or("of unknown size");
        let Some(name) = volume else { return entry.add(&format!("{size}, bound to no volume")) };
        let volume = self
            .finder
            .cluster
            .get::<PersistentVolume>(&Path::of("v1", None, "persistentvolumes").join(name))
            .await;
        entry.reclaim_policy =
            volume.ok().flatten().and_then(|volume| volume.spec?.persistent_volume_reclaim_policy);
        let policy = entry.reclaim_policy.clone().unwrap_or_else(|| "unknown".to_owned());
        entry.add(&format!("{size} on volume {name}, whose reclaim policy is {policy}"));
    }
}
