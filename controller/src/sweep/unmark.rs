//! Takes the marks of some features and one shard off again.

use std::collections::{BTreeSet, HashSet};

use super::unmarked::Unmarked;
use futures::StreamExt;
use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::{Instant, sleep};

use guard_client::marks::{WholeBinding, collection};
use guard_client::objects::{Finder, Served};
use guard_client::{ApiError, ApiResult, Cluster, by, found};
use guard_model::marks::removal::{self, Removal};
use guard_model::marks::{self, Mark, Marks, data};
use guard_model::object::{Credential, Kind, Marked, Target, key_of};
use guard_model::plan::Edit;
use guard_model::release::{Key, Release};
use guard_model::settings::{Feature, Settings};
use guard_model::timing::DRAIN_PAUSE;
use guard_model::world::{View, World, claims};
use helmrelease::write::Write;

const AT_ONCE: usize = 16;

/// Removes the marks of these features and this shard, until a listing shows none or time is up.
pub async fn unmark(
    cluster: &Cluster,
    settings: &Settings,
    removal: Removal<'_>,
    deadline: Instant,
) -> Unmarked {
    let (mut unmarked, mut owners) = (Unmarked::default(), None);
    if settings.has(Feature::Undo) {
        super::undo::end(cluster, settings, deadline, &mut unmarked).await;
    }
    let mut kinds: Vec<Served> =
        Kind::all().filter(|kind| marks::writes_to(settings, kind)).map(|it| Served::of(&it)).collect();
    if settings.protects() {
        match by(deadline, Finder::new(cluster).custom_kinds(&settings.data_kinds)).await {
            Ok(custom) => kinds.extend(custom),
            Err(error) => unmarked.problems.push(format!("marks may be left on custom resources: {error}")),
        }
    }
    for kind in &kinds {
        let mut failure = None;
        let all = async {
            // Another shard may write a shared mark again, so each object counts once.
            let mut done = HashSet::new();
            loop {
                let pass = async {
                    let world = match &mut owners {
                        Some(world) => world,
                        none => none.insert(read_owners(cluster, settings, removal).await?),
                    };
                    unmark_pass(cluster, kind, (settings, removal), world, &mut done, &mut unmarked).await
                };
                match pass.await {
                    Ok(0) => return Ok(()),
                    Ok(_) => {}
                    Err(error) if error.is_forbidden() => return Err(error),
                    Err(error) => {
                        failure = Some(error);
                        sleep(DRAIN_PAUSE).await;
                    }
                }
            }
        };
        if let Err(error) = by(deadline, all).await {
            unmarked.problems.push(format!(
                "marks may be left on {}: {}",
                kind.plural,
                failure.unwrap_or(error)
            ));
        }
    }
    unmarked
}

/// What tells this shard's marks from those that only other shards need, and which deletions are being refused.
async fn read_owners(cluster: &Cluster, settings: &Settings, removal: Removal<'_>) -> ApiResult<World> {
    let (mut world, is_alone) =
        (World::default(), settings.shard.selects_all() && matches!(removal, Removal::All { .. }));
    if is_alone && !settings.protects() {
        return Ok(world);
    }
    let keep = |release: Release| {
        if !is_alone || release.was_refused_a_deletion() {
            world.releases.insert(release);
        }
    };
    found(cluster.each_release(None, "", keep).await)?;
    if settings.protects() {
        cluster.each_kustomization(None, "", |it| world.insert_kustomization(it.without_inventory())).await?;
    }
    for kind in Credential::ALL
        .into_iter()
        .filter(|kind| kind.is_binding() && settings.has(Feature::Credentials) && !is_alone)
    {
        let keep = |WholeBinding { metadata, binding }: WholeBinding| {
            world.grants.set(&kind.named(key_of(&metadata)), Some(binding));
        };
        cluster.list(&collection(&Kind::Credential(kind), ""), "", keep).await?;
    }
    Ok(world)
}

/// Makes an orphan of a release whose uninstall would otherwise go through as soon as the marks are off. An attempt
/// may be under way, so this fails until Flux has answered.
async fn stop_uninstall(cluster: &Cluster, key: &Key, settings: &Settings) -> ApiResult<()> {
    let Some(release) = cluster.release(key).await? else { return Ok(()) };
    if !release.is_orphan() {
        let request = Timestamp::now().to_string();
        let write = Write::orphan(&release, &settings.owner_annotations, keys::FIELD_MANAGER, &request);
        cluster.edit(&release, &Edit::making(write.set(keys::REQUESTED_AT, &request), &release)).await?;
    } else if !release.has_flux_finalizer() || !(release.deleting || release.request_is_pending()) {
        return Ok(());
    }
    Err(ApiError::unanswered(format!("Flux has yet to stop uninstalling HelmRelease {key}")))
}

/// Returns how many objects had marks.
async fn unmark_pass(
    cluster: &Cluster,
    served: &Served,
    (settings, removal): (&Settings, Removal<'_>),
    world: &World,
    done: &mut HashSet<Target>,
    unmarked: &mut Unmarked,
) -> ApiResult<usize> {
    let (mut marked, kind, view) =
        (Vec::new(), served.kind(), View { world, settings, now: Timestamp::now() });
    let mut uninstalling = BTreeSet::new();
    let keep = |metadata: ObjectMeta| {
        let has_a_set =
            kind == Kind::Claim && claims::owners_in(&metadata).iter().any(|it| it.kind == Kind::StatefulSet);
        let (target, current) = (kind.named(key_of(&metadata)), Marked::of(metadata));
        let mut wanted = removal::without(&view, &target, &current, removal);
        let is_ours = wanted.annotations.contains_key(&Mark::Protected);
        match removal::refused_owner(world, &target, &current)
            .filter(|_| is_ours && matches!(removal, Removal::All { .. }))
        {
            Some(Target { kind: Kind::Release, key }) => _ = uninstalling.insert(key),
            // Flux reads an object before it prunes it, so the marks stay until the next pass.
            Some(_) => wanted = Marks::default().set(Mark::NoPrune, Some("disabled".to_owned())),
            None => {}
        }
        unmarked.spared.extend(wanted.annotations.contains_key(&Mark::NoPrune).then(|| target.to_string()));
        // The garbage collector may be waiting for this very mark to come off.
        wanted.detaches = wanted.annotations.contains_key(&Mark::Protected)
            && has_a_set
            && current.node().stamped(keys::PROTECTED).is_some();
        if is_ours
            && matches!(removal, Removal::All { with_keeps: false })
            && data::has_our_keep(current.node())
        {
            unmarked.kept.insert(target.to_string());
        }
        let is_due = settings.shard.selects_all() || !done.contains(&target);
        marked.extend((is_due && wanted.changes(&current).is_some()).then_some((target, current, wanted)));
    };
    let labels = if matches!(kind, Kind::Release | Kind::Kustomization) {
        settings.shard.to_string()
    } else {
        String::new()
    };
    found(cluster.list_metadata(&served.path(""), &labels, keep).await)?;
    for key in uninstalling {
        stop_uninstall(cluster, &key, settings).await?;
        unmarked.spared.insert(Target::release(key).to_string());
    }
    let write = async |(target, current, wanted): &(Target, Marked, Marks)| {
        cluster
            .mark(&served.path(&target.key.namespace).join(&target.key.name), current, wanted)
            .await
            .map(|_| (!wanted.annotations.contains_key(&Mark::NoPrune)).then(|| target.clone()))
    };
    let results: Vec<ApiResult<Option<Target>>> =
        futures::stream::iter(&marked).map(write).buffered(AT_ONCE).collect().await;
    unmarked.removed.extend(
        results
            .iter()
            .flatten()
            .flatten()
            .filter(|target| done.insert((*target).clone()))
            .map(Target::to_string),
    );
    results.into_iter().find_map(Result::err).map_or(Ok(marked.len()), Err)
}
