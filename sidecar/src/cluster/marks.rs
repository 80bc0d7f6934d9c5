//! Writes marks onto objects of any kind, and takes them all off again.

use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{ApiResult, Cluster, Path, by, found};
use crate::marks::{Kind, Marked, Marking, Marks, Target};
use crate::timing::DRAIN_PAUSE;

const AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
pub struct Unmarked {
    /// Each object whose marks were removed.
    pub removed: Vec<String>,
    /// Why some may be left.
    pub problems: Vec<String>,
}

fn collection(kind: Kind, namespace: &str) -> Path {
    Path::of(kind.api_version(), Some(namespace).filter(|name| !name.is_empty()), kind.plural())
}

impl Cluster {
    /// Writes to the very version that was read. False when that has the marks already, or is gone.
    pub async fn mark(&self, target: &Target, current: &Marked, wanted: &Marks) -> ApiResult<bool> {
        let Some(patch) = wanted.patch(current) else { return Ok(false) };
        let path = collection(target.kind, &target.key.namespace).join(&target.key.name);
        Ok(found(self.patch(&path, &patch).await)?.is_some())
    }

    /// Removes the marks of these features and this shard, until a listing shows none or time is up.
    pub async fn unmark(&self, marking: &Marking, deadline: Instant) -> Unmarked {
        let mut unmarked = Unmarked::default();
        for kind in Kind::ALL.into_iter().filter(|kind| marking.writes_to(*kind)) {
            let mut failure = None;
            let all = async {
                loop {
                    match self.unmark_pass(kind, marking, &mut unmarked.removed).await {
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

    /// Returns how many objects had marks.
    async fn unmark_pass(
        &self,
        kind: Kind,
        marking: &Marking,
        removed: &mut Vec<String>,
    ) -> ApiResult<usize> {
        let mut marked = Vec::new();
        let keep = |metadata: ObjectMeta| {
            let (target, current) = Marked::of(kind, metadata);
            let none = marking.without(kind, &current);
            marked.extend(none.patch(&current).is_some().then_some((target, current, none)));
        };
        let labels = if kind == Kind::Release { marking.shard.to_string() } else { String::new() };
        found(self.list_metadata(&collection(kind, ""), &labels, keep).await)?;
        let write = async |(target, current, none): &(Target, Marked, Marks)| {
            self.mark(target, current, none).await.map(|_| target.to_string())
        };
        let results: Vec<ApiResult<String>> =
            futures::stream::iter(&marked).map(write).buffered(AT_ONCE).collect().await;
        removed.extend(results.iter().flatten().cloned());
        results.into_iter().find_map(Result::err).map_or(Ok(marked.len()), Err)
    }
}
