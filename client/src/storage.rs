//! Helm's revisions. They are listed as metadata, fetched one at a time, and never cached.

use std::collections::{BTreeMap, HashMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::sync::Semaphore;

use super::{ApiError, ApiResult, Cluster, Path};
use guard_model::helm::{self, Header, RecordError, Revision};
use guard_model::object::key_of;
use guard_model::release::Key;
use guard_model::selector::is_label_text;

/// Selects them by what no edit can change.
pub const REVISIONS: &str = "type=helm.sh/release.v1";
/// For reading and rewriting a revision's header, so that no deletion waits behind the parsing of manifests.
static TURN: Semaphore = Semaphore::const_new(1);

/// A tenant's revision can keep a thread busy for a second, so that must not be the one that renews the Lease. Taking
/// turns bounds the memory.
pub async fn off_thread<T: Send + 'static>(
    turns: &'static Semaphore,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    let turn = turns.acquire().await;
    let task = tokio::task::spawn_blocking(move || (work(), drop(turn)).0);
    task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

pub async fn header(revision: &Revision, payload: Vec<u8>) -> ApiResult<Header> {
    off_thread(&TURN, move || helm::decode(&payload)).await.map_err(|error| unreadable(revision, error))
}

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

    /// The API server reads every Secret of the namespace for this.
    pub async fn newest_revision(&self, storage: &Key) -> ApiResult<Option<Revision>> {
        let mut revisions = Vec::new();
        // Helm could not have stored such a name, and it must not extend the selector.
        if is_label_text(&storage.name) {
            let labels = format!("owner=helm,name={}", storage.name);
            let keep = |metadata: ObjectMeta| revisions.extend(Revision::from_metadata(metadata));
            self.list_metadata(&secrets(Some(&storage.namespace)), &labels, keep).await?;
        }
        Ok(revisions.into_iter().max_by_key(|revision| revision.number))
    }

    /// For each Helm release of a namespace, the numbers of its revisions.
    pub async fn revision_numbers(&self, namespace: &str) -> ApiResult<HashMap<Key, Vec<u64>>> {
        let mut numbers: HashMap<Key, Vec<u64>> = HashMap::new();
        let keep = |metadata: ObjectMeta| {
            if let Some((storage, number)) = helm::revision_named(&key_of(&metadata)) {
                numbers.entry(storage).or_default().push(number);
            }
        };
        self.list_metadata_by(&secrets(Some(namespace)), ("fieldSelector", REVISIONS), keep).await?;
        Ok(numbers)
    }

    pub async fn revision_secret(&self, key: &Key) -> ApiResult<Option<(ObjectMeta, Vec<u8>)>> {
        let secret: Option<Secret> = self.get(&secrets(Some(&key.namespace)).join(&key.name)).await?;
        Ok(secret.map(|secret| {
            (secret.metadata, secret.data.and_then(|mut data| data.remove("release")).unwrap_or_default().0)
        }))
    }

    /// `None` when the revision has gone since it was listed.
    pub async fn header_and_payload(&self, revision: &Revision) -> ApiResult<Option<(Header, Vec<u8>)>> {
        let Some(payload) = self.payload(revision).await? else { return Ok(None) };
        Ok(Some((header(revision, payload.clone()).await?, payload)))
    }

    /// Rewrites the very version that was listed, in payload and label.
    pub async fn mark_failed(&self, revision: &Revision) -> ApiResult<()> {
        let payload = self.payload(revision).await?.unwrap_or_default();
        let payload = off_thread(&TURN, move || helm::mark_failed(&payload))
            .await
            .map_err(|error| unreadable(revision, error))?;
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
        Ok(self.revision_secret(&revision.secret_key()).await?.map(|(_, payload)| payload))
    }
}
