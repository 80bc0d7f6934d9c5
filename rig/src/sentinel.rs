//! Shows that the sidecar has done what it is going to do, for a scenario that expects it to do nothing.

use std::time::{Duration, Instant};

use anyhow::Result;
use helmrelease::keys;
use serde_json::{Value, json};

use crate::api::{object, text};
use crate::process::serial;
use crate::proxy::{Call, SENTINELS};
use crate::release::has_finalizer;
use crate::scenario::Rig;
use crate::sidecar::Sidecar;
use crate::wait::wait_until;

/// What a change affects is queued up to 200 ms ahead, and on a fast machine a sentinel overtakes that.
const QUEUED_AHEAD: Duration = Duration::from_millis(300);

impl Sidecar {
    /// Its queues keep their order. So once its watches have reported all there is, it has handled a release that is
    /// newer than that, and it has no call under way, it has handled all else, but for what waits on a long timer.
    pub async fn caught_up(&self, rig: &Rig) -> Result<()> {
        self.caught_up_with(rig, |_| true).await
    }

    /// The same while it is busy with other things: only the calls that match count.
    pub async fn caught_up_with(&self, rig: &Rig, counts: impl Fn(&Call) -> bool) -> Result<()> {
        let namespace = rig.add_namespace(SENTINELS).await?;
        let claim = object("v1", "PersistentVolumeClaim", "", "sentinel");
        let writes = || self.proxy.calls(|call| counts(call) && call.is_write()).len();
        self.sees_all(rig).await?;
        // Each of its own writes is news to it, so only rounds without one count.
        let (mut seen, mut quiet_since) = (writes(), Instant::now());
        wait_until("the sidecar to catch up", async || {
            let patch = json!({"metadata": {"namespace": namespace, "labels": {keys::FENCE_LABEL: "true"}}});
            let sentinel =
                rig.seed_of(&format!("s{}", serial()), patch, std::slice::from_ref(&claim)).await?;
            sentinel.fenced().await?;
            if self.protects {
                sentinel.marked(keys::HOLDS, true).await?;
            }
            sentinel.change(json!({"metadata": {"labels": {keys::FENCE_LABEL: null}}})).await?;
            sentinel.until("to be unfenced", |it| !has_finalizer(it, keys::FENCE)).await?;
            let under_way =
                |call: &Call| counts(call) && call.code == 0 && !call.is_watch() && !call.is_lease();
            if !self.proxy.calls(under_way).is_empty() || writes() != seen {
                seen = writes();
                self.sees_all(rig).await?;
                quiet_since = Instant::now();
            }
            Ok(quiet_since.elapsed() > QUEUED_AHEAD)
        })
        .await
    }

    /// Each watch lags on its own, and a sentinel passes only through those of releases and Secrets.
    async fn sees_all(&self, rig: &Rig) -> Result<()> {
        let is_open = |call: &Call| call.watched_to.is_some();
        for watch in self.proxy.calls(|call| {
            is_open(call) && !call.query.contains("Selector=") && !call.path.ends_with("/helmreleases")
        }) {
            let version = |object: &Value| text(&object["metadata"]["resourceVersion"]).parse::<u64>().ok();
            let newest = rig.api.list_metadata(&watch.path).await?.iter().filter_map(version).max();
            let lags = |call: &Call| {
                is_open(call)
                    && (&call.path, &call.query) == (&watch.path, &watch.query)
                    && call.watched_to < newest
            };
            wait_until(&format!("the watch of {}", watch.path), async || {
                Ok(self.proxy.calls(lags).is_empty())
            })
            .await?;
        }
        Ok(())
    }
}
