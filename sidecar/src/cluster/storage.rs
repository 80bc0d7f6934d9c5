//! Helm's revisions. They are listed as metadata, fetched one at a time, and never cached.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;

use super::{ApiError, ApiResult, Cluster, Path};
use crate::helm::{self, Contents, Details, RecordError, Revision};
use crate::release::Key;
use crate::selector::is_label_text;

pub fn secrets(namespace: Option<&str>) -> Path {
    Path::of("v1", namespace, "secrets")
}

fn path(revision: &Revision) -> Path {
    secrets(Some(&revision.storage.namespace)).join(&revision.secret)
}

fn unreadable(revision: &Revision, error: RecordError) -> ApiError {
    ApiError::unanswered(format!("Secret {}/{}: {error}", revision.storage.namespace, revision.secret))
}

impl Cluster {
    /// The highest revision of each Helm release. `seen` is called once for every revision.
    pub async fn newest_revisions(
        &self,
        namespace: Option<&str>,
        labels: &str,
        mut seen: impl FnMut(),
    ) -> ApiResult<BTreeMap<Key, Revision>> {
        let labels = if labels.is_empty() { "owner=helm".to_owned() } else { format!("owner=helm,{labels}") };
        let mut newest: BTreeMap<Key, Revision> = BTreeMap::new();
        self.list_metadata(&secrets(namespace), &labels, |metadata| {
            seen();
            if let Some(revision) = Revision::from_metadata(metadata)
                && newest.get(&revision.storage).is_none_or(|known| known.number < revision.number)
            {
                newest.insert(revision.storage.clone(), revision);
            }
        })
        .await?;
        Ok(newest)
    }

    pub async fn newest_revision(&self, storage: &Key) -> ApiResult<Option<Revision>> {
        Ok(self.revisions(storage).await?.pop())
    }

    /// Oldest first. The API server reads every Secret of the namespace for this.
    pub async fn revisions(&self, storage: &Key) -> ApiResult<Vec<Revision>> {
        let mut revisions = Vec::new();
        // Helm could not have stored such a name, and it must not extend the selector.
        if is_label_text(&storage.name) {
            let labels = format!("owner=helm,name={}", storage.name);
            let keep = |metadata: ObjectMeta| revisions.extend(Revision::from_metadata(metadata));
            self.list_metadata(&secrets(Some(&storage.namespace)), &labels, keep).await?;
        }
        revisions.sort_by_key(|revision| revision.number);
        Ok(revisions)
    }

    /// One revision and its payload, by the name that Helm gives it.
    pub async fn numbered(&self, storage: &Key, number: u64) -> ApiResult<Option<(Revision, Vec<u8>)>> {
        let name = format!("sh.helm.release.v1.{}.v{number}", storage.name);
        let secret: Option<Secret> = self.get(&secrets(Some(&storage.namespace)).join(&name)).await?;
        Ok(secret.and_then(|secret| {
            Some((Revision::from_metadata(secret.metadata)?, secret.data?.remove("release")?.0))
        }))
    }

    /// `None` when the revision has gone since it was listed.
    pub async fn contents(&self, revision: &Revision) -> ApiResult<Option<(Contents, Details)>> {
        let payload = self.payload(revision).await?;
        payload.map(|payload| helm::read(&payload).map_err(|error| unreadable(revision, error))).transpose()
    }

    /// Rewrites the very version that was listed, in payload and label.
    pub async fn mark_failed(&self, revision: &Revision) -> ApiResult<()> {
        let payload = self.payload(revision).await?.unwrap_or_default();
        let payload = helm::mark_failed(&payload).map_err(|error| unreadable(revision, error))?;
        let patch = json!({
            "metadata": {
                "uid": revision.uid,
                "resourceVersion": revision.resource_version,
                "labels": {"status": "failed"},
            },
            "data": {"release": STANDARD.encode(payload)},
        });
        self.patch(&path(revision), &patch).await
    }

    pub async fn payload(&self, revision: &Revision) -> ApiResult<Option<Vec<u8>>> {
        let secret: Option<Secret> = self.get(&path(revision)).await?;
        Ok(secret.map(|secret| secret.data.and_then(|mut data| data.remove("release")).unwrap_or_default().0))
    }
}
