//! The stand-in's loop. As helm-controller does, it reads from a cache, wakes only on a new
//! generation or request, and ends each reconcile with three separate writes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use helmrelease::keys;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::watcher;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::actions::{Helm, Next};
use crate::api::{path_of, text};
use crate::control_plane::ControlPlane;
use crate::process::lock;
use crate::wait::PATIENCE;

const FIRST_BACKOFF: Duration = Duration::from_millis(750);
const LONGEST_BACKOFF: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Point {
    BeforeRead,
    AfterRead,
    AfterConditions,
    AfterFinalizers,
    AfterStatus,
}

pub struct StandIn {
    shared: Arc<Shared>,
}

struct Shared {
    helm: Helm,
    slots: Mutex<HashMap<String, Arc<Slot>>>,
    tasks: Mutex<JoinSet<()>>,
}

/// One release.
#[derive(Default)]
struct Slot {
    cached: watch::Sender<Option<Value>>,
    wake: Notify,
    stop_at: watch::Sender<Option<Point>>,
    stopped_at: watch::Sender<Option<Point>>,
}

/// Flux carries on when this is dropped.
pub struct Pause(Arc<Slot>);

impl StandIn {
    pub fn start(plane: &ControlPlane) -> Self {
        let shared =
            Arc::new(Shared { helm: Helm::new(plane), slots: Mutex::default(), tasks: Mutex::default() });
        lock(&shared.tasks).spawn(shared.clone().fill_cache());
        Self { shared }
    }

    /// Stops the release's next reconcile at `point`.
    pub fn pause(&self, path: &str, point: Point) -> Pause {
        let slot = self.shared.slot(path);
        slot.stop_at.send_replace(Some(point));
        Pause(slot)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        lock(&self.shared.tasks).abort_all();
    }
}

impl Pause {
    pub async fn reached(&self) -> Result<()> {
        let point = *self.0.stop_at.borrow();
        let mut stopped_at = self.0.stopped_at.subscribe();
        timeout(PATIENCE, stopped_at.wait_for(|at| *at == point))
            .await
            .with_context(|| format!("Flux never reached {point:?}"))??;
        Ok(())
    }

    pub async fn advance_to(&self, point: Point) -> Result<()> {
        self.0.stop_at.send_replace(Some(point));
        self.reached().await
    }

    /// As when its interval has passed.
    pub fn wake(&self) {
        self.0.wake.notify_one();
    }

    /// Waits until the cache holds this version, or with `None` until it holds nothing.
    pub async fn sees(&self, object: Option<&Value>) -> Result<()> {
        let version =
            |object: Option<&Value>| object.map(|object| object["metadata"]["resourceVersion"].clone());
        let mut cached = self.0.cached.subscribe();
        timeout(PATIENCE, cached.wait_for(|cached| version(cached.as_ref()) == version(object))).await??;
        Ok(())
    }
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.0.stop_at.send_replace(None);
    }
}

impl Shared {
    fn slot(self: &Arc<Self>, path: &str) -> Arc<Slot> {
        let mut slots = lock(&self.slots);
        let slot = slots.entry(path.to_owned()).or_insert_with(|| {
            let slot = Arc::new(Slot::default());
            lock(&self.tasks).spawn(self.clone().work(slot.clone()));
            slot
        });
        slot.clone()
    }

    async fn fill_cache(self: Arc<Self>) {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(keys::GROUP, "v2", keys::KIND));
        let releases = kube::Api::<DynamicObject>::all_with(self.helm.api.client.clone(), &resource);
        let labels = format!("{} in ({},{})", super::LABEL, super::STAND_IN, super::LEGACY);
        let mut events = watcher(releases, watcher::Config::default().labels(&labels)).boxed();
        let trigger = |object: &Value| {
            let metadata = &object["metadata"];
            json!([metadata["uid"], metadata["generation"], metadata["annotations"][keys::REQUESTED_AT]])
        };
        while let Some(event) = events.next().await {
            match event {
                Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                    let object = json!(object);
                    let (slot, now) = (self.slot(&path_of(&object)), trigger(&object));
                    if slot.cached.send_replace(Some(object)).is_none_or(|before| trigger(&before) != now) {
                        slot.wake.notify_one();
                    }
                }
                Ok(watcher::Event::Delete(object)) => {
                    drop(self.slot(&path_of(&json!(object))).cached.send_replace(None))
                }
                Ok(_) => {}
                Err(_) => sleep(FIRST_BACKOFF).await,
            }
        }
    }

    async fn work(self: Arc<Self>, slot: Arc<Slot>) {
        let mut backoff: Option<Duration> = None;
        loop {
            let _ = timeout(backoff.unwrap_or(Duration::MAX), slot.wake.notified()).await;
            backoff = match self.reconcile(&slot).await {
                Next::Rest => None,
                Next::Again => Some(Duration::ZERO),
                Next::Retry => Some((backoff.unwrap_or_default() * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF)),
            };
        }
    }

    async fn reconcile(&self, slot: &Slot) -> Next {
        slot.pass(Point::BeforeRead).await;
        let mut read = slot.cached.borrow().clone().unwrap_or_default();
        slot.pass(Point::AfterRead).await;
        let mut object = read.clone();
        let mut next = Next::Rest;
        if !read.is_null() {
            next = self.helm.reconcile(&mut object, &mut read).await;
            if let Some(request) = read["metadata"]["annotations"].get(keys::REQUESTED_AT) {
                object["status"]["lastHandledReconcileAt"] = request.clone();
            }
            if next == Next::Rest {
                object["status"]["observedGeneration"] = read["metadata"]["generation"].clone();
            }
        }
        let status = [
            "observedGeneration",
            "lastHandledReconcileAt",
            "lastAttemptedGeneration",
            "lastAttemptedConfigDigest",
            "lastHandledResetAt",
            "installFailures",
            "upgradeFailures",
            "storageNamespace",
            "history",
            "inventory",
        ];
        let writes: [(&str, &[&str], Point); 3] = [
            ("status", &["conditions"], Point::AfterConditions),
            ("metadata", &["finalizers"], Point::AfterFinalizers),
            ("status", &status, Point::AfterStatus),
        ];
        let mut written = None;
        // A failed write does not stop the next one.
        for (section, fields, point) in writes {
            let changed = fields.iter().filter(|field| object[section][**field] != read[section][**field]);
            let changes: Value = changed.map(|field| (*field, object[section][*field].clone())).collect();
            if changes != json!({}) {
                let path = format!(
                    "{}{}?fieldManager=helm-controller",
                    path_of(&read),
                    if section == "status" { "/status" } else { "" }
                );
                match self.helm.api.patch(&path, json!({section: changes})).await {
                    Ok(reply) if reply.code == 404 => {}
                    Ok(reply) if reply.code < 300 => written = Some(version(&reply.body)),
                    _ => next = Next::Retry,
                }
            }
            slot.pass(point).await;
        }
        let mut cached = slot.cached.subscribe();
        let caught_up =
            cached.wait_for(|cached| cached.as_ref().is_none_or(|cached| Some(version(cached)) >= written));
        let _ = timeout(Duration::from_secs(10), caught_up).await;
        next
    }
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or_default()
}

impl Slot {
    async fn pass(&self, point: Point) {
        if *self.stop_at.borrow() == Some(point) {
            self.stopped_at.send_replace(Some(point));
            let _ = self.stop_at.subscribe().wait_for(|at| *at != Some(point)).await;
            self.stopped_at.send_replace(None);
        }
    }
}
