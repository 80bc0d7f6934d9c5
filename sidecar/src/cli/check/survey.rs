//! What `check` reads of the cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Context;
use guard_client::marks::{collection, path};
use guard_client::{Cluster, found as if_served};
use guard_model::object::{Kind, Marked, Target, key_of};
use guard_model::release::{Key, Release};
use guard_model::undo::kept::Kept;
use guard_model::world::World;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cli::census::Census;
use crate::cli::output;
use crate::cli::session::Session;

pub struct Found<'a> {
    /// `None` for every namespace.
    pub scope: Option<&'a str>,
    pub world: World,
    /// The volumes whose policy is Retain.
    pub retained: HashSet<String>,
    /// By name: the volumes that undo keeps.
    pub kept: HashMap<String, Kept>,
    /// HelmReleases and Kustomizations.
    pub owners: BTreeMap<Target, Marked>,
    /// The releases that Git applies, and that Flux uninstalls as another account or in another cluster.
    pub with_credentials: usize,
    pub flux_version: Option<String>,
    pub unread: Vec<String>,
}

pub async fn read(session: &Session, is_everywhere: bool) -> anyhow::Result<Found<'_>> {
    let (cluster, scope) = (&session.cluster, scope(session, is_everywhere).await?);
    let (mut owners, mut kustomizations, mut with_credentials) = (BTreeMap::new(), Vec::new(), 0);
    let keep_release = |release: Release| {
        let needs_one = release.is_remote() || !release.spec.service_account_name.is_empty();
        with_credentials += usize::from(needs_one && release.applier().is_some());
        owners.insert(release.target(), Marked { deleted_at: release.deleted_at, ..release.marked() });
    };
    let keep_kustomization =
        |it: ObjectMeta| kustomizations.push((Target::kustomization(key_of(&it)), Marked::of(it)));
    let paths = [Kind::Release, Kind::Kustomization].map(|kind| collection(&kind, scope.unwrap_or_default()));
    let (Census { world, retained, kept, mut unread }, releases, appliers, flux_version) = tokio::join!(
        Census::take(session, scope),
        cluster.list(&paths[0], "", keep_release),
        cluster.list_metadata(&paths[1], "", keep_kustomization),
        flux_version(cluster)
    );
    owners.extend(kustomizations);
    for (kind, result) in [(Kind::Release, releases), (Kind::Kustomization, appliers)] {
        unread.extend(if_served(result).err().map(|error| (kind.plural().to_owned(), error)));
    }
    if let Some(error) = unread.remove(Kind::Claim.plural()) {
        return Err(error).context("cannot list claims. Name your namespace with -n");
    }
    if let Some((plural, error)) = unread.extract_if(.., |_, error| !error.is_forbidden()).next() {
        return Err(error).context(format!("cannot list {plural}"));
    }
    Ok(Found {
        scope,
        world,
        retained,
        kept,
        owners,
        with_credentials,
        flux_version,
        unread: unread.into_keys().collect(),
    })
}

async fn scope(session: &Session, is_everywhere: bool) -> anyhow::Result<Option<&str>> {
    if is_everywhere {
        match session.cluster.try_listing(&collection(&Kind::Claim, "")).await {
            Err(error) if error.is_forbidden() => {
                output::warn(&format!(
                    "you may not list claims in all namespaces, so only {} is shown",
                    session.namespace
                ));
            }
            result => return result.map(|()| None).context("cannot list claims"),
        }
    }
    session.require_namespace().await?;
    Ok(Some(&session.namespace))
}

/// Flux labels its CRDs with it.
async fn flux_version(cluster: &Cluster) -> Option<String> {
    let crd = Kind::Crd.named(Key::new("", "kustomizations.kustomize.toolkit.fluxcd.io"));
    cluster.get_metadata(&path(&crd)).await.ok()??.labels?.remove("app.kubernetes.io/version")
}
