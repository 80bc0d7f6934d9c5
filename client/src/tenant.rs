//! Looks for signs that a tenant cluster is being torn down. It reads only metadata: parsing a
//! tenant's kubeconfig would run its exec plugin.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, ObjectMeta};

use super::{ApiResult, Cluster, Path, releases};
use guard_model::plan::{Sighting, State};
use guard_model::progress::{Progress, Source};
use guard_model::release::Release;

const CLUSTER_API: &str = "cluster.x-k8s.io";
const CLUSTER_NAME_LABEL: &str = "cluster.x-k8s.io/cluster-name";

/// A provider that is suspended or marked orphan may leave its cluster running.
pub fn provider_state(provider: &Release) -> State {
    match provider.deleted_at {
        Some(since) if !provider.suspend && !provider.is_marked_orphan() && provider.unreadable.is_none() => {
            State::Deleting { uid: provider.uid.clone(), since }
        }
        _ => State::Staying,
    }
}

fn state(lookup: &ApiResult<Option<ObjectMeta>>) -> State {
    match lookup {
        Ok(Some(ObjectMeta { deletion_timestamp: Some(since), uid: Some(uid), .. })) => {
            State::Deleting { uid: uid.clone(), since: since.0 }
        }
        Ok(Some(_)) => State::Staying,
        Ok(None) => State::Gone,
        Err(error) => {
            tracing::warn!(%error, "cannot look for teardown evidence");
            State::Unknown
        }
    }
}

fn cluster_name(secret: &ObjectMeta) -> Option<&String> {
    let mut owners = secret.owner_references.iter().flatten();
    let owner = owners.find(|owner| owner.kind == "Cluster" && owner.api_version.starts_with(CLUSTER_API));
    secret
        .labels
        .as_ref()
        .and_then(|labels| labels.get(CLUSTER_NAME_LABEL))
        .or(owner.map(|owner| &owner.name))
}

impl Cluster {
    /// The kubeconfig, its Cluster API Cluster, and the release's namespace.
    pub async fn tenant_sightings(&self, release: &Release) -> Vec<Sighting> {
        let sighting =
            |source: Source, name: &str, state: State| Sighting { source, name: name.to_owned(), state };
        let mut sightings = Vec::new();
        let in_secret = release.kubeconfig_secret().map(|name| ("secrets", name));
        if let Some((resource, name)) =
            in_secret.or(release.kubeconfig_config_map().map(|name| ("configmaps", name)))
        {
            let secret =
                self.get_metadata(&Path::of("v1", Some(&release.namespace), resource).join(name)).await;
            sightings.push(sighting(Source::Secret, name, state(&secret)));
            let cluster = match &secret {
                Ok(Some(secret)) => cluster_name(secret).cloned(),
                _ => Progress::of(release).noted(Source::Cluster).map(|noted| noted.name.clone()),
            };
            if let Some(name) = cluster {
                sightings.push(sighting(
                    Source::Cluster,
                    &name,
                    state(&self.api_cluster(&release.namespace, &name).await),
                ));
            }
        }
        let namespace = self.get_metadata(&releases::namespace_path(&release.namespace)).await;
        sightings.push(sighting(Source::Namespace, &release.namespace, state(&namespace)));
        sightings
    }

    async fn api_cluster(&self, namespace: &str, name: &str) -> ApiResult<Option<ObjectMeta>> {
        let group: Option<APIGroup> = self.get(&Path::api(CLUSTER_API)).await?;
        match group.and_then(|group| group.preferred_version) {
            Some(version) => {
                self.get_metadata(&Path::of(&version.group_version, Some(namespace), "clusters").join(name))
                    .await
            }
            None => Ok(None),
        }
    }
}
