//! Takes the marks of some features and one shard off again.

use std::collections::HashSet;
use std::rc::Rc;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::cluster::marks::{WholeBinding, collection};
use crate::cluster::{ApiResult, Cluster, by, found};
use crate::marks::{self, credentials::Grants};
use crate::object::{Credential, Kind, Marked, Target, key_of};
use crate::release::Release;
use crate::settings::{Feature, Settings};
use crate::stakes::{View, World};
use crate::timing::DRAIN_PAUSE;

const AT_ONCE: usize = 16;

#[derive(Default, Serialize)]
pub struct Unmarked {
    /// Each object whose marks were removed.
    pub removed: Vec<String>,
    /// Why some may be left.
    pub problems: Vec<String>,
}

/// What tells this shard's marks from those that only other shards need. With no shards it stays empty.
#[derive(Default)]
struct Sharers {
    world: World,
    grants: Grants,
}

impl Cluster {
    /// Removes the marks of these features and this shard, until a listing shows none or time is up.
    pub async fn unmark(&self, settings: &Settings, deadline: Instant) -> Unmarked {
        let (mut unmarked, mut sharers) = (Unmarked::default(), None);
        for kind in Kind::all().filter(|kind| marks::writes_to(settings, *kind)) {
            let mut failure = None;
            let all = async {
                // Another shard may write a shared mark again, so each object counts once.
                let mut done = HashSet::new();
                loop {
                    let pass = async {
                        let sharers = match &mut sharers {
                            Some(sharers) => sharers,
                            none => none.insert(self.sharers(settings).await?),
                        };
                        self.unmark_pass(kind, settings, sharers, &mut done, &mut unmarked.removed).await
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

    async fn sharers(&self, settings: &Settings) -> ApiResult<Sharers> {
        let mut sharers = Sharers::default();
        if settings.shard.selects_all() {
            return Ok(sharers);
        }
        found(
            self.each_release(None, "", |release: Release| _ = sharers.world.index.insert(Rc::new(release)))
                .await,
        )?;
        for kind in
            Credential::ALL.into_iter().filter(|kind| kind.is_binding() && settings.has(Feature::Credentials))
        {
            let keep = |WholeBinding { metadata, binding }: WholeBinding| {
                sharers.grants.set(&kind.named(key_of(&metadata)), Some(binding));
            };
            self.list(&collection(Kind::Credential(kind), ""), "", keep).await?;
        }
        Ok(sharers)
    }

    /// Returns how many objects had marks.
    async fn unmark_pass(
        &self,
        kind: Kind,
        settings: &Settings,
        Sharers { world, grants }: &Sharers,
        done: &mut HashSet<Target>,
        removed: &mut Vec<String>,
    ) -> ApiResult<usize> {
        let (mut marked, view) = (Vec::new(), View { world, settings, now: Timestamp::now() });
        let keep = |metadata: ObjectMeta| {
            let (target, current) = (Target { kind, key: key_of(&metadata) }, Marked::of(metadata));
            let is_due = settings.shard.selects_all() || !done.contains(&target);
            let changes =
                marks::without(&view, grants, &target, &current).changes(&current).filter(|_| is_due);
            marked.extend(changes.map(|changes| (target, current, changes)));
        };
        let labels = if matches!(kind, Kind::Release | Kind::Kustomization) {
            settings.shard.to_string()
        } else {
            String::new()
        };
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
