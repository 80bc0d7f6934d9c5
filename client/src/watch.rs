//! One watch for any kind. It lists again when it must, and says what has gone meanwhile.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Debug;
use std::time::Duration;

use futures::stream::{self, LocalBoxStream, StreamExt};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::time::{Instant, sleep_until, timeout};

use super::{ApiError, Cluster, MetadataOnly, PAGE_SIZE};
use guard_model::kustomization::Kustomization;
use guard_model::object::{Kind, key_of};
use guard_model::release::{Key, Release};
use guard_model::timing::{LONGEST_BACKOFF, backoff};

/// For one page of a listing. Each failure in a row adds as much again, so that a slow server gets its time.
const LIST_PATIENCE: Duration = Duration::from_secs(20);

/// The form in which objects of some kind are read.
pub trait Watched: DeserializeOwned + Clone + Debug + Send + 'static {
    const IS_METADATA_ONLY: bool = false;

    /// Its name, and its resource version.
    fn version(&self) -> (Key, Option<String>);
}

pub enum Change<T> {
    /// Until `Listed`, what is known may be incomplete.
    Listing,
    Set(Key, T),
    /// As last seen, or `None` when it went while the watch was down.
    Gone(Key, Option<T>),
    Listed,
    /// It has been logged, and starts again by itself.
    Failed(ApiError),
}

#[derive(Clone, Default)]
pub struct Scope<'a> {
    pub api_version: &'a str,
    pub plural: &'a str,
    pub namespace: Option<&'a str>,
    pub labels: &'a str,
    pub fields: &'a str,
    /// A cluster that does not serve the kind has none of it.
    pub is_optional: bool,
}

impl<'a> Scope<'a> {
    pub fn of(kind: &'a Kind) -> Self {
        Self { api_version: kind.api_version(), plural: kind.plural(), ..Self::default() }
    }
}

impl<T> Change<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Change<U> {
        match self {
            Self::Listing => Change::Listing,
            Self::Set(key, object) => Change::Set(key, convert(object)),
            Self::Gone(key, object) => Change::Gone(key, object.map(convert)),
            Self::Listed => Change::Listed,
            Self::Failed(error) => Change::Failed(error),
        }
    }
}

impl Cluster {
    pub fn watch<T: Watched>(&self, scope: &Scope<'_>) -> LocalBoxStream<'static, Change<T>> {
        let (group, version) = scope.api_version.rsplit_once('/').unwrap_or(("", scope.api_version));
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), scope.plural);
        let api: Api<Versioned<T>> = match scope.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        let mut config = watcher::Config::default().page_size(PAGE_SIZE);
        let [labels, fields] =
            [scope.labels, scope.fields].map(|it| Some(it.to_owned()).filter(|it| !it.is_empty()));
        (config.label_selector, config.field_selector) = (labels, fields);
        let start = Box::new(move || watcher(api.clone(), config.clone()).boxed_local());
        let watch = Watch {
            events: start(),
            start,
            plural: scope.plural.to_owned(),
            is_optional: scope.is_optional,
            known: Known::default(),
            is_listing: false,
            failures: 0,
            resumes_at: Instant::now(),
        };
        let step = async |mut watch: Watch<T>| Some((stream::iter(watch.next().await?), watch));
        stream::unfold(watch, step).flatten().boxed_local()
    }
}

type Events<T> = LocalBoxStream<'static, watcher::Result<watcher::Event<Versioned<T>>>>;

/// kube-rs's own backoff begins anew with each try at a listing, and it gives a listing no deadline.
struct Watch<T> {
    start: Box<dyn Fn() -> Events<T>>,
    events: Events<T>,
    plural: String,
    is_optional: bool,
    known: Known,
    is_listing: bool,
    /// In a row.
    failures: u32,
    resumes_at: Instant,
}

impl<T> Watch<T> {
    async fn next(&mut self) -> Option<Vec<Change<T>>> {
        if Instant::now() < self.resumes_at {
            sleep_until(self.resumes_at).await;
        }
        let patience = if self.is_listing { LIST_PATIENCE * (self.failures + 1) } else { Duration::MAX };
        let Ok(event) = timeout(patience, self.events.next()).await else {
            self.events = (self.start)();
            return Some(vec![self.fail(ApiError::unanswered("the listing got no answer"))]);
        };
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        let event = match event? {
            Ok(event) => event,
            Err(InitialListFailed(kube::Error::Api(status))) if status.code == 404 && self.is_optional => {
                self.pause();
                return Some(self.known.listed());
            }
            Err(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error)) => {
                return Some(vec![self.fail(error.into())]);
            }
            Err(error) => return Some(vec![self.fail(ApiError::unanswered(error.to_string()))]),
        };
        self.is_listing = matches!(event, watcher::Event::Init | watcher::Event::InitApply(_));
        self.failures = if self.is_listing { self.failures } else { 0 };
        Some(self.known.changes(event))
    }

    fn fail(&mut self, error: ApiError) -> Change<T> {
        // A watch that has resumed says nothing until something changes.
        if !self.is_listing && self.resumes_at.elapsed() > LONGEST_BACKOFF {
            self.failures = 0;
        }
        let pause_ms = self.pause().as_millis() as u64;
        tracing::warn!(kind = self.plural, %error, pause_ms, "a watch failed, and will start again");
        Change::Failed(error)
    }

    fn pause(&mut self) -> Duration {
        let pause = backoff(self.failures);
        (self.failures, self.resumes_at) = ((self.failures + 1).min(8), Instant::now() + pause);
        pause
    }
}

/// For each object, as `namespace/name`: whether the listing that is under way has shown it.
#[derive(Default)]
struct Known(HashMap<Box<str>, bool>);

impl Known {
    fn changes<T>(&mut self, event: watcher::Event<Versioned<T>>) -> Vec<Change<T>> {
        vec![match event {
            watcher::Event::Init => {
                self.0.values_mut().for_each(|is_shown| *is_shown = false);
                Change::Listing
            }
            watcher::Event::Apply(it) | watcher::Event::InitApply(it) => {
                self.0.insert(it.key.to_string().into(), true);
                Change::Set(it.key, it.object)
            }
            watcher::Event::Delete(it) => {
                self.0.remove(it.key.to_string().as_str());
                Change::Gone(it.key, Some(it.object))
            }
            watcher::Event::InitDone => return self.listed(),
        }]
    }

    fn listed<T>(&mut self) -> Vec<Change<T>> {
        let vanished = self.0.extract_if(|_, is_shown| !*is_shown);
        let keys = vanished
            .filter_map(|(id, _)| id.split_once('/').map(|(namespace, name)| Key::new(namespace, name)));
        keys.map(|key| Change::Gone(key, None)).chain([Change::Listed]).collect()
    }
}

/// An object, with the little metadata that kube-rs needs to watch it.
#[derive(Clone, Debug)]
struct Versioned<T> {
    metadata: ObjectMeta,
    key: Key,
    object: T,
}

impl<'de, T: Watched> Deserialize<'de> for Versioned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = T::deserialize(deserializer)?;
        let (key, resource_version) = object.version();
        Ok(Self { metadata: ObjectMeta { resource_version, ..ObjectMeta::default() }, key, object })
    }
}

impl<T: Watched> Resource for Versioned<T> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn metadata_api() -> bool {
        T::IS_METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub fn version_of(metadata: &ObjectMeta) -> (Key, Option<String>) {
    (key_of(metadata), metadata.resource_version.clone())
}

impl Watched for MetadataOnly {
    const IS_METADATA_ONLY: bool = true;

    fn version(&self) -> (Key, Option<String>) {
        version_of(&self.metadata)
    }
}

impl Watched for PersistentVolumeClaim {
    fn version(&self) -> (Key, Option<String>) {
        version_of(&self.metadata)
    }
}

impl Watched for Release {
    fn version(&self) -> (Key, Option<String>) {
        (self.key(), Some(self.resource_version.clone()))
    }
}

impl Watched for Kustomization {
    fn version(&self) -> (Key, Option<String>) {
        (self.key.clone(), Some(self.marked.resource_version.clone()))
    }
}
