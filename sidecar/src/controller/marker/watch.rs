//! The marker's own watches. Each keeps of an object only what a mark can depend on.

use std::fmt::Debug;

use futures::stream::{LocalBoxStream, StreamExt};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Object, ObjectMeta, PartialObjectMeta};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::cluster::kustomizations::{self, Kustomization};
use crate::cluster::{Cluster, PAGE_SIZE};
use crate::marks::credentials::Binding;
use crate::marks::{Feature, Kind, Marking};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Watched {
    Marked(Kind),
    Claims,
    Kustomizations,
}

/// One object.
pub enum Seen {
    Plain(ObjectMeta),
    Binding(ObjectMeta, Binding),
    Kustomization(Kustomization),
}

pub enum Event {
    Listing,
    Present(Box<Seen>),
    Gone(Box<Seen>),
    Listed,
}

impl Seen {
    pub fn metadata(&self) -> &ObjectMeta {
        match self {
            Self::Plain(metadata) | Self::Binding(metadata, _) => metadata,
            Self::Kustomization(kustomization) => &kustomization.metadata,
        }
    }
}

impl Watched {
    pub fn all(marking: &Marking) -> Vec<Self> {
        let marked = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Release && marking.writes_to(*kind));
        (marked.map(Self::Marked))
            .chain(marking.has(Feature::Protection).then_some(Self::Claims))
            .chain((marking.refuses() || marking.has(Feature::Credentials)).then_some(Self::Kustomizations))
            .collect()
    }

    pub fn events(self, cluster: &Cluster) -> LocalBoxStream<'static, (Self, Event)> {
        match self {
            Self::Kustomizations => {
                self.watch(cluster, |object: Object<kustomizations::Spec, kustomizations::Status>| {
                    let (metadata, spec, status) =
                        (object.metadata, object.spec, object.status.unwrap_or_default());
                    Seen::Kustomization(Kustomization { metadata, spec, status })
                })
            }
            Self::Marked(kind) if kind.is_binding() => self.watch(cluster, |object: DynamicObject| {
                Seen::Binding(object.metadata, serde_json::from_value(object.data).unwrap_or_default())
            }),
            _ => self.watch(cluster, |object: PartialObjectMeta<DynamicObject>| Seen::Plain(object.metadata)),
        }
    }

    fn watch<K>(self, cluster: &Cluster, read: fn(K) -> Seen) -> LocalBoxStream<'static, (Self, Event)>
    where
        K: Resource<DynamicType = ApiResource> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (api_version, plural) = match self {
            Self::Marked(kind) => (kind.api_version(), kind.plural()),
            Self::Claims => ("v1", "persistentvolumeclaims"),
            Self::Kustomizations => ("kustomize.toolkit.fluxcd.io/v1", "kustomizations"),
        };
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural);
        let config = watcher::Config::default().page_size(PAGE_SIZE);
        let config = if plural == "secrets" { config.fields("type!=helm.sh/release.v1") } else { config };
        let events = watcher(Api::<K>::all_with(cluster.client.clone(), &resource), config).default_backoff();
        let convert = move |event: watcher::Result<watcher::Event<K>>| match event {
            Ok(watcher::Event::Init) => Some(Event::Listing),
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                Some(Event::Present(read(object).into()))
            }
            Ok(watcher::Event::Delete(object)) => Some(Event::Gone(read(object).into())),
            Ok(watcher::Event::InitDone) => Some(Event::Listed),
            // A cluster may have no kustomize-controller.
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                if status.code == 404 && self == Self::Kustomizations =>
            {
                Some(Event::Listed)
            }
            Err(error) => {
                tracing::warn!(kind = plural, %error, "a watch failed, and will start again");
                None
            }
        };
        events
            .filter_map(move |event| std::future::ready(convert(event).map(|event| (self, event))))
            .boxed_local()
    }
}
