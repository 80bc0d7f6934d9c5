//! Reads and writes the claims and volumes of undo.

use helmrelease::keys;
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, json};

use super::marks::{collection, path};
use super::watch::{Watched, version_of};
use super::{ApiError, ApiResult, Cluster, MetadataOnly, Path, found};
use guard_model::object::Kind;
use guard_model::release::Key;
use guard_model::settings::Settings;
use guard_model::undo::claim::Candidate;
use guard_model::undo::kept::{Kept, Note, Standing};

impl Watched for StorageClass {
    fn version(&self) -> (Key, Option<String>) {
        version_of(&self.metadata)
    }
}

pub fn claim_path(key: &Key) -> Path {
    path(&Kind::Claim.named(key.clone()))
}

impl Cluster {
    pub async fn claim(&self, key: &Key) -> ApiResult<Option<PersistentVolumeClaim>> {
        self.get(&claim_path(key)).await
    }

    /// The one that it names.
    pub async fn volume_of(&self, claim: &PersistentVolumeClaim) -> ApiResult<Option<PersistentVolume>> {
        match claim.spec.as_ref().and_then(|it| it.volume_name.as_ref()).filter(|it| !it.is_empty()) {
            Some(name) => self.volume(name).await,
            None => Ok(None),
        }
    }

    /// By claim, and then oldest first.
    pub async fn kept_volumes(&self) -> ApiResult<Vec<Kept>> {
        let mut all = Vec::new();
        let keep = |volume: PersistentVolume| all.extend(Kept::of(&volume));
        self.list_in_large_pages(&collection(&Kind::Volume, ""), keys::UNDO, keep).await?;
        all.sort_by_cached_key(|it| (it.claim(), it.note.as_ref().map(|note| note.deleted_at)));
        Ok(all)
    }

    pub async fn patch_volume(&self, name: &str, patch: &Value) -> ApiResult<()> {
        self.patch(&collection(&Kind::Volume, "").join(name), patch).await
    }

    pub async fn keep_volume(&self, volume: &PersistentVolume, note: &Note) -> ApiResult<()> {
        self.patch_volume(volume.metadata.name.as_deref().unwrap_or_default(), &note.keep(volume)).await
    }

    pub async fn set_undo_finalizer(&self, key: &Key, claim: &Candidate, has_it: bool) -> ApiResult<()> {
        found(self.patch(&claim_path(key), &claim.with_finalizer(has_it)).await).map(drop)
    }

    /// For a kept volume that is bound again. With `undoes`, the finalizer is there before Delete is.
    pub async fn settle_volume(&self, kept: &Kept, settings: &Settings, undoes: bool) -> ApiResult<()> {
        if let Standing::Restored(key, uid) = &kept.standing {
            let is_it = |it: &PersistentVolumeClaim| {
                it.metadata.uid.as_ref() == Some(uid) && it.metadata.deletion_timestamp.is_none()
            };
            // It has been deleted again. Its volume stays as it is, and so never expires.
            let Some(claim) = self.claim(key).await?.filter(is_it) else { return Ok(()) };
            let claim = Candidate::of(&claim, settings);
            if undoes && !claim.has_finalizer() {
                self.patch(&claim_path(key), &claim.with_finalizer(true)).await?;
            }
        }
        self.patch_volume(&kept.name, &kept.settle()).await
    }

    /// By the API server's clock.
    pub async fn now(&self) -> ApiResult<Timestamp> {
        let path = Path::of("authentication.k8s.io/v1", None, "selfsubjectreviews");
        let review: MetadataOnly = self.write(Method::POST, &path, &json!({})).await?;
        let time = review.metadata.creation_timestamp.map(|it| it.0);
        time.ok_or_else(|| ApiError::unanswered("the API server does not say what time it is"))
    }
}
