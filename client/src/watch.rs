//! One watch for any kind. It lists again when it must, and says what has gone meanwhile.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt::Debug;

use futures::stream::{self, LocalBoxStream, StreamExt};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, GroupVersionKind, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::{ApiError, Cluster, MetadataOnly, PAGE_SIZE};
use guard_model::kustomization::Kustomization;
use guard_model::object::{Kind, key_of};
use guard_model::release::{Key, Release};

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
    /// It starts again by itself.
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
        let (mut known, is_optional) = (Known::default(), scope.is_optional);
        watcher(api, config)
            .default_backoff()
            .flat_map(move |event| stream::iter(known.changes(event, is_optional)))
            .boxed_local()
    }
}

/// For each object, as `namespace/name`: whether the listing that is under way has shown it.
#[derive(Default)]
struct Known(HashMap<Box<str>, bool>);

impl Known {
    fn changes<T>(
        &mut self,
        event: watcher::Result<watcher::Event<Versioned<T>>>,
        is_optional: bool,
    ) -> Vec<Change<T>> {
        use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
        vec![match event {
            Ok(watcher::Event::Init) => {
                self.0.values_mut().for_each(|is_shown| *is_shown = false);
                Change::Listing
            }
            Ok(watcher::Event::Apply(it) | watcher::Event::InitApply(it)) => {
                self.0.insert(it.key.to_string().into(), true);
                Change::Set(it.key, it.object)
            }
            Ok(watcher::Event::Delete(it)) => {
                self.0.remove(it.key.to_string().as_str());
                Change::Gone(it.key, Some(it.object))
            }
            Ok(watcher::Event::InitDone) => return self.listed(),
            Err(InitialListFailed(kube::Error::Api(status))) if status.code == 404 && is_optional => {
                return self.listed();
            }
            Err(InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error)) => {
                Change::Failed(error.into())
            }
            Err(error) => Change::Failed(ApiError::unanswered(error.to_string())),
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
