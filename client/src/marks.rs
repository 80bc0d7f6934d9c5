//! Writes marks onto objects of any kind.

use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::Deserialize;
use serde_json::json;

use super::watch::{Watched, version_of};
use super::{ApiError, ApiResult, Cluster, Path, found};
use guard_model::marks::Marks;
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Key;
use guard_model::world::grants::Binding;

#[derive(Clone, Debug, Deserialize)]
pub struct WholeBinding {
    pub metadata: ObjectMeta,
    #[serde(flatten)]
    pub binding: Binding,
}

impl Watched for WholeBinding {
    fn version(&self) -> (Key, Option<String>) {
        version_of(&self.metadata)
    }
}

pub fn path(target: &Target) -> Path {
    collection(&target.kind, &target.key.namespace).join(&target.key.name)
}

/// In one namespace, or with "" in all or in none.
pub fn collection(kind: &Kind, namespace: &str) -> Path {
    Path::of(kind.api_version(), Some(namespace).filter(|name| !name.is_empty()), kind.plural())
}

impl Cluster {
    /// Changes the metadata of the very version that was read. False when the object is gone.
    pub async fn mark(&self, path: &Path, current: &Marked, wanted: &Marks) -> ApiResult<bool> {
        let Some(mut changes) = wanted.changes(current) else { return Ok(true) };
        if wanted.detaches
            && let Some(owners) = self.owners_less_lost_sets(path).await?
        {
            changes["ownerReferences"] = json!(owners);
        }
        changes["resourceVersion"] = json!(current.resource_version);
        match found(self.patch(path, &json!({"metadata": changes})).await) {
            // RBAC takes an outdated version of a role or binding for an edit, and refuses it as an escalation.
            Err(error) if error.is_forbidden() => match self.get_metadata(path).await? {
                Some(now) if now.resource_version.as_ref() == Some(&current.resource_version) => Err(error),
                _ => Err(ApiError { code: Some(409), ..error }),
            },
            result => Ok(result?.is_some()),
        }
    }

    /// A claim's owners, if a StatefulSet among them is gone or going. They are read afresh, since a watch may lag.
    async fn owners_less_lost_sets(&self, claim: &Path) -> ApiResult<Option<Vec<OwnerReference>>> {
        let claim = self.get_metadata(claim).await?.unwrap_or_default();
        let (all, mut staying) = (claim.owner_references.unwrap_or_default(), Vec::new());
        for owner in &all {
            let set = collection(&Kind::StatefulSet, claim.namespace.as_deref().unwrap_or_default())
                .join(&owner.name);
            let is_there =
                |it: ObjectMeta| it.uid.as_ref() == Some(&owner.uid) && it.deletion_timestamp.is_none();
            if owner.kind != Kind::StatefulSet.name() || self.get_metadata(&set).await?.is_some_and(is_there)
            {
                staying.push(owner.clone());
            }
        }
        Ok((staying.len() < all.len()).then_some(staying))
    }

    /// Asks Flux to reconcile a Kustomization or a release now. With `reset`, as that token, it also forgets its failures.
    pub async fn request_reconcile(&self, target: &Target, reset: Option<&str>) -> ApiResult<()> {
        let annotations = match reset {
            Some(token) => json!({keys::REQUESTED_AT: token, keys::RESET_AT: token}),
            None => json!({keys::REQUESTED_AT: Timestamp::now()}),
        };
        found(self.patch(&path(target), &json!({"metadata": {"annotations": annotations}})).await).map(drop)
    }
}
