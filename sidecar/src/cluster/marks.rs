//! Writes marks onto objects of any kind, and takes them all off again.

use std::collections::HashSet;
use std::rc::Rc;

use futures::StreamExt;
use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{ApiError, ApiResult, Cluster, Path, by, found};
use crate::index::Index;
use crate::marks::credentials::Binding;
use crate::marks::{Kind, Known, Marked, Marking, Target, View};
use crate::plan::{Config, Settings};
use crate::release::Release;
use crate::timing::DRAIN_PAUSE;

const AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
pub struct Unmarked {
    /// Each object whose marks were removed.
    pub removed: Vec<String>,
    /// Why some may be left.
    pub problems: Vec<String>,
}

#[derive(Deserialize)]
struct WholeBinding {
    metadata: ObjectMeta,
    #[serde(flatten)]
    binding: Binding,
}

/// What tells this shard's marks from those that only other shards need. With no shards it stays empty.
#[derive(Default)]
struct Sharers {
    index: Index,
    known: Known,
}

pub fn path(target: &Target) -> Path {
    collection(target.kind, &target.key.namespace).join(&target.key.name)
}

fn collection(kind: Kind, namespace: &str) -> Path {
    Path::of(kind.api_version(), Some(namespace).filter(|name| !name.is_empty()), kind.plural())
}

impl Cluster {
    /// Changes the metadata of the very version that was read. False when the object is gone.
    pub async fn mark(&self, target: &Target, current: &Marked, mut changes: Value) -> ApiResult<bool> {
        changes["resourceVersion"] = json!(current.resource_version);
        match found(self.patch(&path(target), &json!({"metadata": changes})).await) {
            // RBAC takes an outdated version of a role or binding for an edit, and refuses it as an escalation.
            Err(error) if error.is_forbidden() => match self.get_metadata(&path(target)).await? {
                Some(now) if now.resource_version.as_ref() == Some(&current.resource_version) => Err(error),
                _ => Err(ApiError { code: Some(409), ..error }),
            },
            result => Ok(result?.is_some()),
        }
    }

    /// Asks Flux to reconcile a Kustomization or a release now, and with `reset` to forget its failures.
    pub async fn request_reconcile(&self, path: &Path, reset: bool) -> ApiResult<()> {
        let now = Timestamp::now().to_string();
        let mut annotations = json!({keys::REQUESTED_AT: now});
        if reset {
            annotations[keys::RESET_AT] = json!(now);
        }
        found(self.patch(path, &json!({"metadata": {"annotations": annotations}})).await).map(drop)
    }

    /// Removes the marks of these features and this shard, until a listing shows none or time is up.
    pub async fn unmark(&self, marking: &Marking, deadline: Instant) -> Unmarked {
        let (mut unmarked, mut sharers) = (Unmarked::default(), None);
        for kind in Kind::ALL.into_iter().filter(|kind| marking.writes_to(*kind)) {
            let mut failure = None;
            let all = async {
                // Another shard may write a shared mark again, so each object counts once.
                let mut done = HashSet::new();
                loop {
                    let pass = async {
                        let sharers = match &mut sharers {
                            Some(sharers) => sharers,
                            none => none.insert(self.sharers(marking).await?),
                        };
                        self.unmark_pass(kind, marking, sharers, &mut done, &mut unmarked.removed).await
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
                    kind.plural(),
                    failure.unwrap_or(error)
                ));
            }
        }
        unmarked
    }

    async fn sharers(&self, marking: &Marking) -> ApiResult<Sharers> {
        let mut sharers = Sharers::default();
        if marking.shard.selects_all() {
            return Ok(sharers);
        }
        found(
            self.each_release(None, "", |release: Release| _ = sharers.index.insert(Rc::new(release))).await,
        )?;
        for kind in Kind::ALL.into_iter().filter(|kind| kind.is_binding() && marking.writes_to(*kind)) {
            let keep = |WholeBinding { metadata, binding }: WholeBinding| {
                sharers.known.grants.set(&Marked::of(kind, metadata).0, Some(binding));
            };
            self.list(&collection(kind, ""), "", keep).await?;
        }
        Ok(sharers)
    }

    /// Returns how many objects had marks.
    async fn unmark_pass(
        &self,
        kind: Kind,
        marking: &Marking,
        Sharers { index, known }: &Sharers,
        done: &mut HashSet<Target>,
        removed: &mut Vec<String>,
    ) -> ApiResult<usize> {
        let (mut marked, settings) = (Vec::new(), Settings::from(Config::default()));
        let view = View { index, known, marking, settings: &settings, now: Timestamp::now() };
        let keep = |metadata: ObjectMeta| {
            let (target, current) = Marked::of(kind, metadata);
            let is_due = marking.shard.selects_all() || !done.contains(&target);
            let changes = view.without(&target, &current).changes(&current).filter(|_| is_due);
            marked.extend(changes.map(|changes| (target, current, changes)));
        };
        let labels = if kind == Kind::Release { marking.shard.to_string() } else { String::new() };
        found(self.list_metadata(&collection(kind, ""), &labels, keep).await)?;
        let write = async |(target, current, changes): &(Target, Marked, Value)| {
            self.mark(target, current, changes.clone()).await.map(|_| target.clone())
        };
        let results: Vec<ApiResult<Target>> =
            futures::stream::iter(&marked).map(write).buffered(AT_ONCE).collect().await;
        removed.extend(
            results.iter().flatten().filter(|target| done.insert((*target).clone())).map(Target::to_string),
        );
        results.into_iter().find_map(Result::err).map_or(Ok(marked.len()), Err)
    }
}
