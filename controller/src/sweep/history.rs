//! The marks that a shard wrote under earlier values: those of features that are off now, and those that a
//! new selector no longer covers. The chart keeps the history, and its hook runs this.

use anyhow::Context;
use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::unmark::unmark;
use super::unmarked::Unmarked;
use guard_client::lease::{self, Election};
use guard_client::{ApiResult, Cluster, Path, by, found};
use guard_model::marks::removal::Removal;
use guard_model::release::Key;
use guard_model::settings::{Feature, Settings};
use guard_model::timing::{DRAIN_PAUSE, LEASE_POLL};

/// The kinds whose marks are all one shard's: the API version, the kind and its plural.
const SHARDED: [[&str; 3]; 2] = [
    ["helm.toolkit.fluxcd.io/v2", keys::KIND, "helmreleases"],
    ["kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations"],
];
const NAMESPACES: [&str; 3] = ["v1", "Namespace", "namespaces"];

/// One set of the chart's values, in the words of the sidecar's flags.
#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    marks: String,
    selector: String,
    default_service_account: String,
}

/// With no such ConfigMap, nothing has changed since the install.
pub async fn read(cluster: &Cluster, key: &Key) -> anyhow::Result<Vec<Settings>> {
    let data = cluster.config_map(key).await?.and_then(|config_map| config_map.data);
    let Some(json) = data.as_ref().and_then(|data| data.get("history.json")) else { return Ok(Vec::new()) };
    parse(json)
        .with_context(|| format!("ConfigMap {key} holds no history of marks. Delete it, and run this again"))
}

/// Once all else is removed. A rollback adds nothing to it, so it must keep the marks of `now`.
/// The chart compares `selector` as it was typed.
pub async fn cut_short(cluster: &Cluster, key: &Key, now: &Settings, selector: &str) -> ApiResult<()> {
    let words = now.features.iter().map(|feature| feature.name());
    let entry = Entry {
        marks: words.collect::<Vec<&str>>().join(","),
        selector: selector.to_owned(),
        default_service_account: now.default_account.clone(),
    };
    match now.features.is_empty() {
        true => cluster.delete_config_map(key).await,
        false => cluster.patch_config_map(key, &json!({"history.json": json!([entry]).to_string()})).await,
    }
}

fn parse(json: &str) -> Option<Vec<Settings>> {
    let settings = |entry: Entry| {
        // A feature of a later version is beyond this one.
        let features = entry.marks.split(',').filter_map(Feature::named).collect();
        let (shard, default_account) = (entry.selector.parse().ok()?, entry.default_service_account);
        Some(Settings { features, shard, default_account, ..Settings::default() })
    };
    serde_json::from_str::<Vec<Entry>>(json).ok()?.into_iter().map(settings).collect()
}

/// Removes what `earlier` wrote and `now` will not look after. `namespace` has their Leases.
pub async fn retire(
    cluster: &Cluster,
    namespace: &str,
    earlier: &Settings,
    now: &Settings,
    with_keeps: bool,
    deadline: Instant,
) -> Unmarked {
    let (from, to) = (earlier.own_key(keys::BLOCKERS), now.own_key(keys::BLOCKERS));
    if from != to && by(deadline, stopped(cluster, lease::key(namespace, &earlier.shard))).await.is_err() {
        let problem = format!(
            "a sidecar still leads for the selector {:?}, and would mark again",
            earlier.shard.to_string()
        );
        return Unmarked { problems: vec![problem], ..Unmarked::default() };
    }
    let (kept, dropped): (Vec<Feature>, Vec<Feature>) = earlier.features.iter().partition(|it| now.has(**it));
    let stale = Settings { features: dropped, data_kinds: now.data_kinds.clone(), ..earlier.clone() };
    let mut unmarked = unmark(cluster, &stale, Removal::All { with_keeps }, deadline).await;
    // Shards share `in-use`, and any of them takes it off. After a problem, a list may hold what must not move.
    if from == to
        || kept.iter().all(|it| matches!(it, Feature::Credentials | Feature::Undo))
        || !unmarked.problems.is_empty()
    {
        return unmarked;
    }
    let has_left = |metadata: &ObjectMeta| !now.shard.matches(&metadata.labels.clone().unwrap_or_default());
    for kind in &SHARDED[..1 + usize::from(kept.contains(&Feature::Protection))] {
        let change = |metadata: &ObjectMeta| without_marks(metadata).filter(|_| has_left(metadata));
        change_all(cluster, kind, &earlier.shard.to_string(), change, deadline, &mut unmarked).await;
    }
    if kept.contains(&Feature::Protection) {
        let protection = Settings { features: vec![Feature::Protection], ..stale };
        let freed = unmark(cluster, &protection, Removal::OfLeavers(&now.shard), deadline).await;
        unmarked.removed.extend(freed.removed);
        unmarked.problems.extend(freed.problems);
    }
    let change = |metadata: &ObjectMeta| with_list_moved(metadata, &from, &to);
    change_all(cluster, &NAMESPACES, "", change, deadline, &mut unmarked).await;
    unmarked
}

async fn stopped(cluster: &Cluster, lease: Key) -> ApiResult<()> {
    let mut election = Election::new(cluster, lease);
    while !election.is_vacant().await.unwrap_or(false) {
        sleep(LEASE_POLL).await;
    }
    Ok(())
}

/// A merge patch of the annotations.
fn without_marks(metadata: &ObjectMeta) -> Option<Value> {
    let marks = [keys::HOLDS, keys::BLOCKED_BY, keys::SUCCESSOR, keys::NEEDED_BY];
    let annotations = metadata.annotations.as_ref()?;
    let has_any = marks.iter().any(|key| annotations.contains_key(*key));
    has_any.then(|| marks.into_iter().map(|key| (key, Value::Null)).collect())
}

/// Only the list knows of the data that was kept, so all of it moves, in one write that leaves `blocked-by` alone.
/// The new shard's sidecar then drops the entries that no longer hold.
fn with_list_moved(metadata: &ObjectMeta, from: &str, to: &str) -> Option<Value> {
    let annotations = metadata.annotations.as_ref().filter(|it| it.contains_key(from))?;
    let list =
        |key: &str| annotations.get(key).and_then(|json| serde_json::from_str::<Vec<Value>>(json).ok());
    let mut entries = list(to).unwrap_or_default();
    for entry in list(from).into_iter().flatten() {
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    Some(json!({from: null, to: Value::from(entries).to_string()}))
}

/// Patches the annotations of each object that needs it, and lists again after a failure.
async fn change_all(
    cluster: &Cluster,
    [api_version, kind, plural]: &[&str; 3],
    labels: &str,
    change: impl Fn(&ObjectMeta) -> Option<Value>,
    deadline: Instant,
    unmarked: &mut Unmarked,
) {
    let mut pass = async || {
        let mut due = Vec::new();
        let keep = |metadata: ObjectMeta| {
            due.extend(change(&metadata).map(|annotations| {
                let patch = json!({"metadata": {"resourceVersion": metadata.resource_version, "annotations": annotations}});
                (metadata.namespace, metadata.name.unwrap_or_default(), patch)
            }));
        };
        found(cluster.list_metadata(&Path::of(api_version, None, plural), labels, keep).await)?;
        let mut result = Ok(());
        for (namespace, name, patch) in due {
            let path = Path::of(api_version, namespace.as_deref(), plural).join(&name);
            let id = namespace.map_or(name.clone(), |namespace| format!("{namespace}/{name}"));
            result = found(cluster.patch(&path, &patch).await)
                .map(|_| unmarked.removed.push(format!("{kind} {id}")))
                .and(result);
        }
        result
    };
    let failure = loop {
        match by(deadline, pass()).await {
            Ok(()) => return,
            Err(error) if error.is_forbidden() || Instant::now() + DRAIN_PAUSE >= deadline => break error,
            Err(_) => sleep(DRAIN_PAUSE).await,
        }
    };
    unmarked.problems.push(format!("marks may be left on {plural}: {failure}"));
}
