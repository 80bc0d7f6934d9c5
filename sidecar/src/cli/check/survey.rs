//! What `check` reads of the cluster: one listing for each kind.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Context;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cli::output;
use crate::cli::session::Session;
use guard_client::data::Workload;
use guard_client::marks::{collection, path};
use guard_client::objects::{Finder, Served};
use guard_client::{ApiResult, Cluster, found as if_served};
use guard_model::manifest::Reference;
use guard_model::object::{Kind, Marked, Target, key_of};
use guard_model::release::{Key, Release};
use guard_model::stakes::World;
use guard_model::stakes::claims::{Claim, Owner};
use guard_model::undo::kept::Kept;

#[derive(Default)]
pub struct Found<'a> {
    /// `None` for every namespace.
    pub scope: Option<&'a str>,
    pub world: World,
    /// The volumes whose policy is Retain.
    pub retained: HashSet<String>,
    /// HelmReleases, Kustomizations and Namespaces.
    pub holders: BTreeMap<Target, Marked>,
    /// As `Kind.group`, for what has an owner that is no StatefulSet.
    pub owner_kinds: HashMap<Target, String>,
    /// The releases that Git applies, and that Flux uninstalls as another account or in another cluster.
    pub with_credentials: usize,
    /// By name: the volumes that undo keeps.
    pub kept: HashMap<String, Kept>,
    pub flux_version: Option<String>,
    pub unread: Vec<String>,
}

impl Found<'_> {
    fn note(&mut self, target: &Target, metadata: ObjectMeta) {
        let owners =
            metadata.owner_references.iter().flatten().filter(|it| it.kind != Kind::StatefulSet.name());
        if let Some(owner) = owners.into_iter().next() {
            let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
            self.owner_kinds
                .insert(target.clone(), format!("{}.{group}", owner.kind).trim_end_matches('.').to_owned());
        }
        let marked = Marked::of(metadata);
        match target.kind.is_a_holder() {
            true => _ = self.holders.insert(target.clone(), marked),
            false => _ = self.world.data.set(target, Some(marked)),
        }
    }
}

pub async fn read(session: &Session, is_everywhere: bool) -> anyhow::Result<Found<'_>> {
    let (cluster, found) = (&session.cluster, RefCell::new(Found::default()));
    let claims = async |namespace: &str| {
        let keep = |claim: PersistentVolumeClaim| {
            let (mut found, key) = (found.borrow_mut(), key_of(&claim.metadata));
            found.world.claims.set(&key, Some(Claim::of(&claim, &session.settings)));
            found.note(&Kind::Claim.named(key), claim.metadata);
        };
        cluster.list_in_large_pages(&collection(&Kind::Claim, namespace), "", keep).await
    };
    let scope = match if is_everywhere { Some(claims("").await) } else { None } {
        Some(Ok(())) => None,
        Some(Err(error)) if !error.is_forbidden() => return Err(error).context("cannot list claims"),
        refused => {
            session.require_namespace().await?;
            claims(&session.namespace).await.context("cannot list claims. Name your namespace with -n")?;
            if refused.is_some() {
                output::warn(&format!(
                    "you may not list claims in all namespaces, so only {} is shown",
                    session.namespace
                ));
            }
            Some(session.namespace.as_str())
        }
    };
    let namespace = scope.unwrap_or_default();
    let note_unread = |plural: &str, result: ApiResult<()>| match result {
        Err(error) if error.is_forbidden() => {
            found.borrow_mut().unread.push(plural.to_owned());
            Ok(())
        }
        result => result.with_context(|| format!("cannot list {plural}")),
    };
    let keep_set = |set: Workload| {
        let (mut found, key) = (found.borrow_mut(), key_of(&set.metadata));
        found.world.data.sets.insert(key.clone(), set.as_a_set());
        found.world.claims.set_owners_of(&key, Owner::all_of(&set.metadata));
        found.note(&Kind::StatefulSet.named(key), set.metadata);
    };
    let keep_volume = |volume: PersistentVolume| {
        found.borrow_mut().kept.extend(Kept::of(&volume).map(|it| (it.name.clone(), it)));
        let policy = volume.spec.and_then(|it| it.persistent_volume_reclaim_policy);
        found
            .borrow_mut()
            .retained
            .extend(volume.metadata.name.filter(|_| policy.as_deref() == Some("Retain")));
    };
    let keep_release = |release: Release| {
        let (mut found, needs_one) =
            (found.borrow_mut(), release.is_remote() || !release.spec.service_account_name.is_empty());
        found.with_credentials += usize::from(needs_one && release.applier().is_some());
        let marked = Marked { deleted_at: release.deleted_at, ..Marked::of_release(&release) };
        found.holders.insert(Target::release(release.key()), marked);
    };
    let finder = Finder::new(cluster);
    let others = async {
        let mut kinds =
            finder.custom_kinds(&session.settings.data_kinds).await.context("cannot find the data kinds")?;
        kinds.extend([Kind::Kustomization, Kind::Namespace].iter().map(Served::of));
        let list = async |kind: &Served| {
            let keep = |object: Reference, metadata: ObjectMeta| {
                found.borrow_mut().note(&Target::of(&object), metadata)
            };
            note_unread(&kind.plural, finder.each(kind, namespace, "", keep).await)
        };
        let listed = join_all(kinds.iter().filter(|it| it.is_namespaced || scope.is_none()).map(list)).await;
        listed.into_iter().collect::<anyhow::Result<()>>()
    };
    let paths = [
        collection(&Kind::StatefulSet, namespace),
        collection(&Kind::Volume, ""),
        collection(&Kind::Release, namespace),
    ];
    let (releases, sets, volumes, others, flux_version) = tokio::join!(
        cluster.list(&paths[2], "", keep_release),
        cluster.list(&paths[0], "", keep_set),
        cluster.list_in_large_pages(&paths[1], "", keep_volume),
        others,
        flux_version(cluster)
    );
    note_unread("helmreleases", if_served(releases).map(drop))?;
    note_unread("statefulsets", sets).and(note_unread("persistentvolumes", volumes)).and(others)?;
    let mut found = found.into_inner();
    if let Some(own) = scope.map(Target::namespace)
        && let Ok(Some(metadata)) = cluster.get_metadata(&path(&own)).await
    {
        found.note(&own, metadata);
    }
    found.unread.sort();
    Ok(Found { scope, flux_version, ..found })
}

/// Flux labels its CRDs with it.
async fn flux_version(cluster: &Cluster) -> Option<String> {
    let crd = Kind::Crd.named(Key::new("", "kustomizations.kustomize.toolkit.fluxcd.io"));
    cluster.get_metadata(&path(&crd)).await.ok()??.labels?.remove("app.kubernetes.io/version")
}
