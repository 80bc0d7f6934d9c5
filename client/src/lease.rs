//! Leader election: compare-and-swap on a Lease, timed by this process's own clock.
//!
//! kube-lease-manager and kubert compare the holder's time with this node's, so a skewed clock gives two leaders.
//! kube-leader-election and kubert also need an older kube.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::{ApiResult, Cluster, FIELD_MANAGER, Path, by};
use guard_model::release::{Key, short_digest};
use guard_model::selector::Selector;
use guard_model::timing::{LEASE_ATTEMPT, LEASE_DURATION, LEASE_RENEW, LEASE_STEP_DOWN};

const NAME_LABEL: &str = "app.kubernetes.io/name";
pub const SELECTOR: &str = "app.kubernetes.io/name=helmrelease-guard";

fn collection(namespace: Option<&str>) -> Path {
    Path::of("coordination.k8s.io/v1", namespace, "leases")
}

/// One Lease for each shard.
pub fn key(namespace: &str, selector: &Selector) -> Key {
    match selector.selects_all() {
        true => Key::new(namespace, FIELD_MANAGER),
        false => Key::new(namespace, &format!("{FIELD_MANAGER}-{}", short_digest(&selector.to_string()))),
    }
}

pub struct Election {
    cluster: Cluster,
    key: Key,
    identity: String,
    /// The version of the Lease that another process holds, and when it was first seen.
    observed: Option<(Option<String>, Instant)>,
    renewed_at: Instant,
}

impl Election {
    pub fn new(cluster: &Cluster, key: Key) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| FIELD_MANAGER.to_owned());
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(()));
        Self { cluster: cluster.clone(), key, identity, observed: None, renewed_at: Instant::now() }
    }

    /// Takes or renews the Lease. False when another process holds it.
    pub async fn try_to_lead(&mut self) -> ApiResult<bool> {
        let started = Instant::now();
        match bounded(self.swap()).await {
            Ok(true) => {
                self.renewed_at = started;
                Ok(true)
            }
            Err(error) if error.is_conflict() => Ok(false),
            other => other,
        }
    }

    /// Whether an attempt that got no answer took the Lease after all.
    pub async fn is_holder(&self) -> bool {
        matches!(bounded(self.read()).await, Ok(Some(lease)) if holder(&lease) == self.identity)
    }

    /// Whether nobody holds it, or its holder has stopped renewing it since this process first asked.
    pub async fn is_vacant(&mut self) -> ApiResult<bool> {
        Ok(bounded(self.read())
            .await?
            .is_none_or(|lease| holder(&lease).is_empty() || self.has_expired(&lease)))
    }

    /// Renews the Lease, and returns only when it is lost.
    pub async fn hold(&mut self) {
        loop {
            let step_down = self.renewed_at + LEASE_STEP_DOWN;
            let renewal = async {
                sleep(LEASE_RENEW).await;
                self.try_to_lead().await
            };
            match timeout_at(step_down, renewal).await {
                Ok(Ok(true)) => {}
                // A conflict alone does not say who holds it. The next try does.
                Ok(Ok(false)) if self.observed.is_none() => {}
                Ok(Err(error)) => tracing::warn!(%error, "cannot renew the Lease"),
                Ok(Ok(false)) | Err(_) => return,
            }
        }
    }

    /// Lets a standby lead at once.
    pub async fn release(&self) {
        let attempt = || async {
            match self.read().await?.filter(|lease| holder(lease) == self.identity) {
                Some(mut lease) => {
                    lease.spec.get_or_insert_default().holder_identity = None;
                    self.store(&lease).await
                }
                None => Ok(()),
            }
        };
        // A renewal that was cut off may land between the read and the write.
        let twice = async { if attempt().await.is_ok() { Ok(()) } else { attempt().await } };
        if let Err(error) = bounded(twice).await {
            tracing::warn!(%error, "cannot release the Lease, so it will expire");
        }
    }

    async fn swap(&mut self) -> ApiResult<bool> {
        let mut lease = self.read().await?.unwrap_or_default();
        let is_ours = holder(&lease) == self.identity;
        if !is_ours && !holder(&lease).is_empty() && !self.has_expired(&lease) {
            return Ok(false);
        }
        self.observed = None;
        let now = Some(MicroTime(Timestamp::now()));
        lease.metadata.name = Some(self.key.name.clone());
        lease
            .metadata
            .labels
            .get_or_insert_with(BTreeMap::new)
            .insert(NAME_LABEL.to_owned(), FIELD_MANAGER.to_owned());
        let spec = lease.spec.get_or_insert_default();
        if !is_ours {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
        self.store(&lease).await.map(|()| true)
    }

    fn has_expired(&mut self, lease: &Lease) -> bool {
        let version = &lease.metadata.resource_version;
        self.observed.take_if(|(seen, _)| seen != version);
        self.observed.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed() >= LEASE_DURATION
    }

    async fn read(&self) -> ApiResult<Option<Lease>> {
        self.cluster.get(&collection(Some(&self.key.namespace)).join(&self.key.name)).await
    }

    async fn store(&self, lease: &Lease) -> ApiResult<()> {
        let leases = collection(Some(&self.key.namespace));
        let (method, path) = match lease.metadata.resource_version {
            Some(_) => (Method::PUT, leases.join(&self.key.name)),
            None => (Method::POST, leases),
        };
        self.cluster.write::<IgnoredAny>(method, &path, &json!(lease)).await.map(drop)
    }
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

async fn bounded<T>(attempt: impl Future<Output = ApiResult<T>>) -> ApiResult<T> {
    by(Instant::now() + LEASE_ATTEMPT, attempt).await
}
