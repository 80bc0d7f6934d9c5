//! Ends undo, and destroys nothing: the finalizers come off, and the kept volumes stay.

use futures::StreamExt;
use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::{Instant, sleep};

use super::unmarked::Unmarked;
use guard_client::marks::collection;
use guard_client::{ApiResult, Cluster, by};
use guard_model::object::{Kind, key_of};
use guard_model::release::Key;
use guard_model::settings::Settings;
use guard_model::timing::DRAIN_PAUSE;
use guard_model::undo::claim::{Candidate, Fate, fate};
use guard_model::undo::kept::{self, Kept, Note};

const AT_ONCE: usize = 16;

pub async fn end(cluster: &Cluster, settings: &Settings, deadline: Instant, unmarked: &mut Unmarked) {
    let all = async {
        loop {
            match pass(cluster, settings, unmarked).await {
                Ok(0) => return cluster.kept_volumes().await,
                Ok(_) => {}
                Err(error) if error.is_forbidden() => return Err(error),
                Err(_) => sleep(DRAIN_PAUSE).await,
            }
        }
    };
    let describe = |it: &Kept| {
        format!("PersistentVolume {}, {} of claim {}", it.name, kept::size(&it.volume), it.claim())
    };
    match by(deadline, all).await {
        Ok(kept) => unmarked.kept_volumes = kept.iter().filter(|it| it.is_idle()).map(describe).collect(),
        Err(error) => unmarked.problems.push(format!("the undo finalizer may be left on claims: {error}")),
    }
}

/// Returns how many had the finalizer.
async fn pass(cluster: &Cluster, settings: &Settings, unmarked: &mut Unmarked) -> ApiResult<usize> {
    let mut claims = Vec::new();
    let keep = |it: ObjectMeta| {
        claims.extend(it.finalizers.iter().flatten().any(|name| name == keys::UNDO).then(|| key_of(&it)))
    };
    cluster.list_metadata(&collection(&Kind::Claim, ""), "", keep).await?;
    let free = async |key: &Key| {
        free(cluster, settings, key).await.map(|()| Kind::Claim.named(key.clone()).to_string())
    };
    let results: Vec<ApiResult<String>> =
        futures::stream::iter(&claims).map(free).buffered(AT_ONCE).collect().await;
    unmarked.removed.extend(results.iter().flatten().cloned());
    results.into_iter().find_map(Result::err).map_or(Ok(claims.len()), Err)
}

/// One that was deleted while no sidecar ran was promised that its volume would be kept.
async fn free(cluster: &Cluster, settings: &Settings, key: &Key) -> ApiResult<()> {
    let Some(claim) = cluster.claim(key).await? else { return Ok(()) };
    let candidate = Candidate::of(&claim, settings);
    if candidate.is_deleting
        && let Some(volume) =
            cluster.volume_of(&claim).await?.filter(|it| fate(&claim, it, None) == Fate::Keep)
    {
        cluster
            .keep_volume(&volume, &Note::of(&claim, &volume, settings.undo.keep, Timestamp::now()))
            .await?;
    }
    cluster.set_undo_finalizer(key, &candidate, false).await
}
