//! A stand-in for kustomize-controller, for one Kustomization. It applies, and then prunes in Flux's
//! order without waiting, going on after a refusal.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use helmrelease::keys;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::status::{inventory_entry, now, set_conditions};
use crate::api::{APPLY, Api, items, merged, object, path_of, text};

pub const KUSTOMIZE_CONTROLLER: &str = "system:serviceaccount:flux-system:kustomize-controller";
const GROUP: &str = "kustomize.toolkit.fluxcd.io";
const NEVER: Duration = Duration::from_secs(86_400);

/// Applied in this order, and deleted in the reverse. Other kinds come between the two lists.
const FIRST: [&str; 12] = [
    "CustomResourceDefinition",
    "Namespace",
    "ClusterRole",
    "ClusterRoleBinding",
    "ServiceAccount",
    "Role",
    "RoleBinding",
    "ConfigMap",
    "Secret",
    "Service",
    "Deployment",
    "StatefulSet",
];
const LAST: [&str; 2] = ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"];

/// The newest revision and its objects. Like a GitRepository, it outlives the Kustomization.
type Source = Option<(String, Vec<Value>)>;

/// It stops when it is dropped.
pub struct Applier {
    source: watch::Sender<Source>,
    _task: JoinSet<()>,
}

impl Applier {
    pub fn start(api: &Api, kustomization: &Value) -> Self {
        let ((source, revisions), mut task) = (watch::channel(None), JoinSet::new());
        task.spawn(work(api.as_user(KUSTOMIZE_CONTROLLER), kustomization.clone(), revisions));
        Self { source, _task: task }
    }

    pub fn add_revision(&self, revision: &str, objects: &[Value]) {
        self.source.send_replace(Some((revision.to_owned(), objects.to_vec())));
    }
}

async fn work(api: Api, kustomization: Value, mut revisions: watch::Receiver<Source>) {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "Kustomization"));
    let (namespace, name) =
        (text(&kustomization["metadata"]["namespace"]), text(&kustomization["metadata"]["name"]));
    let all = kube::Api::<DynamicObject>::namespaced_with(api.client.clone(), namespace, &resource);
    let only = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut versions = watcher(all, only).default_backoff().applied_objects().boxed();
    let (mut handled, mut retry_at) = (Value::Null, Instant::now() + NEVER);
    loop {
        let is_due = tokio::select! {
            _ = versions.next() => false,
            Ok(()) = revisions.changed() => false,
            () = sleep_until(retry_at) => true,
        };
        let source = revisions.borrow_and_update().clone();
        let retry_in = match api.get(&path_of(&kustomization)).await {
            Ok(Some(current)) => {
                let (metadata, annotations) = (&current["metadata"], &current["metadata"]["annotations"]);
                let trigger = json!([
                    metadata["uid"],
                    metadata["generation"],
                    annotations[keys::REQUESTED_AT],
                    source.as_ref().map(|(revision, _)| revision)
                ]);
                if std::mem::replace(&mut handled, trigger) == handled && !is_due {
                    continue;
                }
                reconcile(&api, current, source).await
            }
            other => other.map(|_| NEVER),
        };
        retry_at = Instant::now() + retry_in.unwrap_or(Duration::from_secs(1));
    }
}

/// Returns when to try again.
async fn reconcile(api: &Api, mut kustomization: Value, source: Source) -> Result<Duration> {
    let path = &path_of(&kustomization);
    let (metadata, spec) = (kustomization["metadata"].clone(), kustomization["spec"].clone());
    let owner = json!({format!("{GROUP}/name"): metadata["name"], format!("{GROUP}/namespace"): metadata["namespace"]});
    let old = items(&kustomization["status"]["inventory"]["entries"]).to_vec();
    let finalizers =
        async |names: Value| api.patch(path, json!({"metadata": {"finalizers": names}})).await?.ok();
    if metadata["deletionTimestamp"].is_string() {
        let prunes = matches!(text(&spec["deletionPolicy"]), "Delete" | "WaitForTermination")
            || (spec["prune"] == true && spec["deletionPolicy"] != "Orphan");
        if prunes && spec["suspend"] != true {
            anyhow::ensure!(prune(api, old, &owner).await?.is_empty(), "it retries for ever");
        }
        return finalizers(Value::Null).await.map(|_| NEVER);
    }
    finalizers(json!([keys::FLUX_FINALIZER])).await?;
    let Some((revision, objects)) = source.filter(|_| spec["suspend"] != true) else { return Ok(NEVER) };
    set_conditions(&mut kustomization, &["Ready"], "Unknown", "Progressing", "Reconciliation in progress");
    let begun =
        json!({"conditions": kustomization["status"]["conditions"], "lastAttemptedRevision": revision});
    api.patch(&format!("{path}/status"), json!({"status": begun})).await?.ok()?;

    let digest = format!("sha256:{:x}", Sha256::digest(json!(objects).to_string()));
    let mut inventory: Vec<Value> = objects.iter().map(inventory_entry).collect();
    let failure = match apply(api, objects, &owner, spec["force"] == true).await {
        Err(error) => {
            inventory = old;
            Some(("ReconciliationFailed", format!("{error:#}")))
        }
        Ok(()) => {
            let stale = old.into_iter().filter(|entry| spec["prune"] == true && !inventory.contains(entry));
            let (refused, messages): (Vec<Value>, Vec<String>) =
                prune(api, stale.collect(), &owner).await?.into_iter().unzip();
            if metadata["labels"][super::LABEL] != super::LEGACY {
                inventory.extend(refused);
            }
            (!messages.is_empty())
                .then(|| ("PruneFailed", format!("delete failed, errors: {};", messages.join(";"))))
        }
    };
    let applied = ("ReconciliationSucceeded", format!("Applied revision: {revision}"));
    let (reason, message) = failure.as_ref().unwrap_or(&applied);
    set_conditions(
        &mut kustomization,
        &["Ready"],
        if failure.is_some() { "False" } else { "True" },
        reason,
        message,
    );
    let mut status = json!({"status": {
        "conditions": kustomization["status"]["conditions"],
        "inventory": {"entries": inventory},
        "history": history(&kustomization, &digest, reason, &revision),
        "lastHandledReconcileAt": metadata["annotations"][keys::REQUESTED_AT],
    }});
    if failure.is_none() {
        status["status"]["lastAppliedRevision"] = json!(revision);
        status["status"]["observedGeneration"] = metadata["generation"].clone();
    }
    api.patch(&format!("{path}/status"), status).await?.ok()?;
    let retry_in = guard_model::duration::parse_duration(text(&spec["retryInterval"])).ok();
    Ok(failure.and(retry_in).unwrap_or(NEVER))
}

/// The last five pairs of content and result, with this one first.
fn history(kustomization: &Value, digest: &str, reason: &str, revision: &str) -> Value {
    let (same, others): (Vec<&Value>, Vec<&Value>) = items(&kustomization["status"]["history"])
        .iter()
        .partition(|entry| entry["digest"] == digest && entry["lastReconciledStatus"] == reason);
    let newest = json!({
        "digest": digest,
        "firstReconciled": same.first().map_or_else(|| json!(now()), |entry| entry["firstReconciled"].clone()),
        "lastReconciled": now(),
        "lastReconciledDuration": "0s",
        "lastReconciledStatus": reason,
        "totalReconciliations": same.first().and_then(|entry| entry["totalReconciliations"].as_u64()).unwrap_or(0) + 1,
        "metadata": {"revision": revision},
    });
    [&newest].into_iter().chain(others).take(5).cloned().collect()
}

fn rank(object: &Value) -> usize {
    let place = |kinds: &[&str]| kinds.iter().position(|kind| object["kind"] == *kind);
    place(&FIRST).unwrap_or(FIRST.len() + place(&LAST).map_or(0, |place| place + 1))
}

/// CRDs and Namespaces go first. In each stage, one refused dry run fails everything.
async fn apply(api: &Api, mut objects: Vec<Value>, owner: &Value, forces: bool) -> Result<()> {
    objects.sort_by_key(rank);
    let (definitions, others) = objects.split_at(objects.partition_point(|object| rank(object) < 2));
    for stage in [definitions, others] {
        for dry_run in ["&dryRun=All", ""] {
            for object in stage {
                let path =
                    format!("{}?fieldManager=kustomize-controller&force=true{dry_run}", path_of(object));
                let labelled = merged(object.clone(), &json!({"metadata": {"labels": owner}}));
                let reply = api.send("PATCH", &path, APPLY, &labelled).await?;
                if forces && matches!(reply.code, 409 | 422) {
                    make_way_for(api, object).await?;
                } else {
                    reply.ok()?;
                }
            }
        }
    }
    Ok(())
}

async fn make_way_for(api: &Api, object: &Value) -> Result<()> {
    let reply = api.delete(&path_of(object)).await?;
    anyhow::ensure!(
        reply.code < 400,
        "{} immutable field detected, failed to delete object: {}",
        id(object),
        reply.message()
    );
    while api.get(&path_of(object)).await?.is_some() {
        sleep_until(Instant::now() + Duration::from_millis(50)).await;
    }
    Ok(())
}

/// As Flux's messages name it.
fn id(object: &Value) -> String {
    let parts = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]].map(text);
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<&str>>().join("/")
}

/// Returns each entry whose DELETE was refused, with the message.
async fn prune(api: &Api, entries: Vec<Value>, owner: &Value) -> Result<Vec<(Value, String)>> {
    let mut stale: Vec<(Value, Value)> = entries.into_iter().map(|entry| (named_by(&entry), entry)).collect();
    stale.sort_by_key(|(object, _)| std::cmp::Reverse(rank(object)));
    let mut refused = Vec::new();
    for (object, entry) in stale {
        let Some(live) = api.get(&path_of(&object)).await? else { continue };
        let metadata = &live["metadata"];
        let is_ours = merged(metadata["labels"].clone(), owner) == metadata["labels"];
        let is_spared =
            ["labels", "annotations"].iter().any(|map| metadata[map][format!("{GROUP}/prune")] == "disabled");
        if is_ours && !is_spared {
            let reply = api.delete(&path_of(&object)).await?;
            if reply.code >= 400 && reply.code != 404 {
                refused.push((entry, format!("{} delete failed: {}", id(&live), reply.message())));
            }
        }
    }
    Ok(refused)
}

fn named_by(entry: &Value) -> Value {
    let parts: Vec<&str> = text(&entry["id"]).split('_').collect();
    let api_version = format!("{}/{}", parts[2], text(&entry["v"]));
    object(api_version.trim_start_matches('/'), parts[3], parts[0], parts[1])
}
