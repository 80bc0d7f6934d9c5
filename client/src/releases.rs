//! HelmReleases and namespaces.

use helmrelease::identity::Identity;
use helmrelease::keys;
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{ApiError, ApiResult, Cluster, Path, found};
use guard_model::object::key_of;
use guard_model::plan::Edit;
use guard_model::release::{Key, Release};

pub const API_VERSION: &str = "helm.toolkit.fluxcd.io/v2";

pub struct Fenced {
    pub key: Key,
    pub uid: String,
    pub deleting: bool,
}

pub fn path(key: &Key) -> Path {
    collection(Some(&key.namespace)).join(&key.name)
}

fn collection(namespace: Option<&str>) -> Path {
    Path::of(API_VERSION, namespace, "helmreleases")
}

pub fn namespace_path(name: &str) -> Path {
    Path::of("v1", None, "namespaces").join(name)
}

fn no_crd() -> ApiError {
    let message =
        format!("this cluster does not serve {API_VERSION} HelmReleases: is Flux 2.3 or later installed?");
    ApiError { code: Some(404), message }
}

impl Cluster {
    pub async fn release(&self, key: &Key) -> ApiResult<Option<Release>> {
        self.get(&path(key)).await
    }

    /// Tells a missing CRD from a missing release.
    pub async fn require_crd(&self) -> ApiResult<()> {
        self.get::<IgnoredAny>(&Path::api(API_VERSION)).await?.map(drop).ok_or_else(no_crd)
    }

    pub async fn each_release(
        &self,
        namespace: Option<&str>,
        labels: &str,
        each: impl FnMut(Release),
    ) -> ApiResult<()> {
        found(self.list(&collection(namespace), labels, each).await)?.ok_or_else(no_crd)
    }

    pub async fn try_listing_releases(&self, namespace: Option<&str>) -> ApiResult<()> {
        self.try_listing(&collection(namespace)).await
    }

    pub async fn releases(&self, namespace: Option<&str>, labels: &str) -> ApiResult<Vec<Release>> {
        let mut releases = Vec::new();
        self.each_release(namespace, labels, |release| releases.push(release)).await?;
        Ok(releases)
    }

    /// Without the CRD there are no releases, and so no fences.
    pub async fn fenced_releases(&self, labels: &str) -> ApiResult<Vec<Fenced>> {
        let pick = |metadata: ObjectMeta| {
            metadata.finalizers.iter().flatten().any(|name| name == keys::FENCE).then(|| Fenced {
                key: key_of(&metadata),
                deleting: metadata.deletion_timestamp.is_some(),
                uid: metadata.uid.unwrap_or_default(),
            })
        };
        Ok(found(self.first_metadata(&collection(None), labels, usize::MAX, pick).await)?.unwrap_or_default())
    }

    pub async fn edit(&self, release: &Release, edit: &Edit) -> ApiResult<()> {
        self.patch(&path(&release.key()), &edit.patch(release)).await
    }

    /// Whatever its version, since an object that is being deleted gains no finalizer.
    pub async fn remove_last_finalizer(&self, release: &Release) -> ApiResult<()> {
        self.patch(&path(&release.key()), &json!({"metadata": {"uid": release.uid, "finalizers": []}})).await
    }

    /// Deletes the very version that was read. False if it has changed or gone since.
    pub async fn delete_unchanged(&self, release: &Release) -> ApiResult<bool> {
        let options =
            json!({"preconditions": {"uid": release.uid, "resourceVersion": release.resource_version}});
        match self.write::<IgnoredAny>(Method::DELETE, &path(&release.key()), &options).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// The HelmReleases that resolve to a Helm release.
    pub async fn claimants(&self, identity: &Identity) -> ApiResult<Vec<Release>> {
        let mut claimants = Vec::new();
        let check = |other: Release| {
            if other.naming().resolves_to().any(|claimed| claimed == *identity) {
                claimants.push(other);
            }
        };
        // A kubeconfig is in its release's namespace, so no other namespace can name that cluster.
        let namespace = identity.cluster.as_ref().map(|(namespace, _)| namespace.as_str());
        found(self.each_release(namespace, "", check).await)?;
        Ok(claimants)
    }

    /// Another HelmRelease that resolves to the same Helm release.
    pub async fn rival(&self, release: &Release) -> ApiResult<Option<Key>> {
        let claimants = self.claimants(&release.identity()).await?;
        Ok(claimants.iter().find(|other| other.uid != release.uid).map(Release::key))
    }

    pub async fn is_terminating_or_gone(&self, namespace: &str) -> ApiResult<bool> {
        let metadata = self.get_metadata(&namespace_path(namespace)).await?;
        Ok(metadata.is_none_or(|metadata| metadata.deletion_timestamp.is_some()))
    }
}
