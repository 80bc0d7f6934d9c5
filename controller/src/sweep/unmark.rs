//! Takes the marks of some features and one shard off again.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use futures::StreamExt;
use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use guard_client::marks::{WholeBinding, collection};
use guard_client::objects::{Finder, Served};
use guard_client::{ApiResult, Cluster, by, found};
use guard_model::marks::{self, Marks, Removal, credentials::Grants, data};
use guard_model::object::{Credential, Kind, Marked, Target, key_of};
use guard_model::release::Release;
use guard_model::settings::{Feature, Settings};
use guard_model::stakes::claims::Owner;
use guard_model::stakes::{View, World};
use guard_model::timing::DRAIN_PAUSE;

const AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
pub struct Unmarked {
    /// Each object whose marks were removed.
    pub removed: Vec<String>,
    /// Each object that still has the sidecar's `helm.sh/resource-policy: keep`.
    pub kept: BTreeSet<String>,
    /// Each volume that undo still keeps.
    pub kept_volumes: Vec<String>,
    /// Why some may be left.
    pub problems: Vec<String>,
}

/// What tells this shard's marks from those that only other shards need. With no shards it stays empty.
#[derive(Default)]
struct Sharers {
    world: World,
    grants: Grants,
}

/// Removes the marks of these features and this shard, until a listing shows none or time is up.
pub async fn unmark(
    cluster: &Cluster,
    settings: &Settings,
    removal: Removal<'_>,
    deadline: Instant,
) -> Unmarked {
    let (mut unmarked, mut sharers) = (Unmarked::default(), None);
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
                    let sharers = match &mut sharers {
                        Some(sharers) => sharers,
                        none => none.insert(read_sharers(cluster, settings, removal).await?),
                    };
                    unmark_pass(cluster, kind, (settings, removal), sharers, &mut done, &mut unmarked).await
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

async fn read_sharers(cluster: &Cluster, settings: &Settings, removal: Removal<'_>) -> ApiResult<Sharers> {
    let mut sharers = Sharers::default();
    if settings.shard.selects_all() && matches!(removal, Removal::All { .. }) {
        return Ok(sharers);
    }
    found(
        cluster
            .each_release(None, "", |release: Release| _ = sharers.world.index.insert(Rc::new(release)))
            .await,
    )?;
    if settings.protects() {
        cluster
            .each_kustomization(None, "", |it| {
                _ = sharers.world.kustomizations.insert(it.key.clone(), it.without_inventory())
            })
            .await?;
    }
    for kind in
        Credential::ALL.into_iter().filter(|kind| kind.is_binding() && settings.has(Feature::Credentials))
    {
        let keep = |WholeBinding { metadata, binding }: WholeBinding| {
            sharers.grants.set(&kind.named(key_of(&metadata)), Some(binding));
        };
        cluster.list(&collection(&Kind::Credential(kind), ""), "", keep).await?;
    }
    Ok(sharers)
}

/// Returns how many objects had marks.
async fn unmark_pass(
    cluster: &Cluster,
    served: &Served,
    (settings, removal): (&Settings, Removal<'_>),
    Sharers { world, grants }: &Sharers,
    done: &mut HashSet<Target>,
    unmarked: &mut Unmarked,
) -> ApiResult<usize> {
    let (mut marked, kind, view) =
        (Vec::new(), served.kind(), View { world, settings, now: Timestamp::now() });
    let keep = |metadata: ObjectMeta| {
        let has_a_set = kind == Kind::Claim && Owner::all_of(&metadata).iter().any(|it| it.is_a_stateful_set);
        let (target, current) = (kind.named(key_of(&metadata)), Marked::of(metadata));
        let mut wanted = marks::without(&view, grants, &target, &current, removal);
        let is_ours = wanted.annotations.contains_key(keys::PROTECTED);
        // The garbage collector may be waiting for this very mark to come off.
        wanted.detaches = is_ours && has_a_set && current.node().stamped(keys::PROTECTED).is_some();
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
    let write = async |(target, current, wanted): &(Target, Marked, Marks)| {
        cluster
            .mark(&served.path(&target.key.namespace).join(&target.key.name), current, wanted)
            .await
            .map(|_| target.clone())
    };
    let results: Vec<ApiResult<Target>> =
        futures::stream::iter(&marked).map(write).buffered(AT_ONCE).collect().await;
    unmarked.removed.extend(
        results.iter().flatten().filter(|target| done.insert((*target).clone())).map(Target::to_string),
    );
    results.into_iter().find_map(Result::err).map_or(Ok(marked.len()), Err)
}
