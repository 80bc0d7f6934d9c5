//! Keeps the cache in step with the two watches, and says what each change calls for.

use std::collections::HashSet;
use std::rc::Rc;

use futures::stream::{LocalBoxStream, StreamExt};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};

use crate::cluster::watched::{Watched, failure};
use crate::cluster::{ApiError, Cluster, PAGE_SIZE};
use crate::engine::cache::Cache;
use crate::plan::Config;
use crate::release::{Key, Release};

pub enum Update {
    Release(Box<watcher::Event<Watched>>),
    Namespace(Box<watcher::Event<PartialObjectMeta<Namespace>>>),
    Failed(ApiError),
}

#[derive(Default)]
pub struct Changes {
    pub look_at: Vec<Key>,
    pub departed: Vec<Departure>,
    /// Each version that came or was replaced.
    pub versions: Vec<Rc<Release>>,
}

#[derive(Clone)]
pub struct Departure {
    /// As last seen.
    pub release: Rc<Release>,
    /// False when it went while the watch was down, and so may have changed first.
    pub witnessed: bool,
}

fn unwitnessed(release: Rc<Release>) -> Departure {
    Departure { release, witnessed: false }
}

pub fn updates(cluster: &Cluster, with_namespaces: bool) -> LocalBoxStream<'static, Update> {
    let config = watcher::Config::default().page_size(PAGE_SIZE);
    let releases = watcher(Api::<Watched>::all(cluster.client.clone()), config.clone())
        .default_backoff()
        .map(|event| event.map_or_else(failed, |event| Update::Release(Box::new(event))));
    if !with_namespaces {
        return releases.boxed_local();
    }
    let namespaces = watcher(Api::<PartialObjectMeta<Namespace>>::all(cluster.client.clone()), config)
        .default_backoff()
        .map(|event| event.map_or_else(failed, |event| Update::Namespace(Box::new(event))));
    futures::stream::select(releases, namespaces).boxed_local()
}

fn failed(error: watcher::Error) -> Update {
    Update::Failed(failure(error))
}

/// Applies updates in place, so that a second listing never doubles the cache.
#[derive(Default)]
pub struct Tracker {
    pub has_listed: bool,
    is_listing: bool,
    has_listed_namespaces: bool,
    /// During a listing: what the cache holds and the listing has not shown yet.
    unseen_releases: HashSet<Key>,
    unseen_namespaces: HashSet<String>,
}

impl Tracker {
    /// A listing comes in the order of names, so during one a release may be there before its successor.
    fn is_whole(&self, config: &Config) -> bool {
        self.has_listed && !self.is_listing && (self.has_listed_namespaces || !config.namespace_teardown)
    }

    pub fn apply(&mut self, update: Update, cache: &mut Cache, config: &Config) -> Changes {
        let mut changes = Changes::default();
        match update {
            Update::Release(event) => self.apply_release(*event, cache, config, &mut changes),
            Update::Namespace(event) => self.apply_namespace(*event, cache, &mut changes),
            Update::Failed(error) if error.is_not_found() => {
                tracing::warn!("this cluster does not serve HelmReleases: waiting for the CRD");
            }
            Update::Failed(error) => tracing::warn!(%error, "a watch failed, and will start again"),
        }
        cache.is_whole = self.is_whole(config);
        changes
    }

    fn apply_release(
        &mut self,
        event: watcher::Event<Watched>,
        cache: &mut Cache,
        config: &Config,
        changes: &mut Changes,
    ) {
        let mut providers = Vec::new();
        match event {
            watcher::Event::Init => {
                self.unseen_releases = cache.index.releases().keys().cloned().collect();
                self.is_listing = true;
            }
            watcher::Event::Apply(Watched { release, .. })
            | watcher::Event::InitApply(Watched { release, .. }) => {
                let (key, release) = (release.key(), Rc::new(release));
                self.unseen_releases.remove(&key);
                let before = cache.index.insert(release.clone());
                if release.deleting || (before.is_none() && self.has_listed) {
                    providers.push(key.clone());
                }
                changes.versions.extend(before.iter().chain([&release]).cloned());
                changes.departed.extend(before.filter(|before| before.uid != release.uid).map(unwitnessed));
                changes.look_at.push(key);
            }
            watcher::Event::Delete(Watched { release, .. }) => {
                cache.index.remove(&release.key());
                cache.note_departure(&release);
                changes.departed.push(Departure { release: Rc::new(release), witnessed: true });
            }
            // How these ended was not seen, so they leave no note: one may have been made an orphan.
            watcher::Event::InitDone => {
                let vanished = std::mem::take(&mut self.unseen_releases);
                changes
                    .departed
                    .extend(vanished.iter().filter_map(|key| cache.index.remove(key)).map(unwitnessed));
                (self.has_listed, self.is_listing) = (true, false);
            }
        }
        providers.extend(changes.departed.iter().map(|gone| gone.release.key()));
        for provider in providers {
            let children = cache.index.releases().values().filter(|child| {
                config.provider(child) == Some(provider.name.as_str())
                    && child.namespace == provider.namespace
            });
            changes.look_at.extend(children.map(|child| child.key()));
        }
    }

    fn apply_namespace(
        &mut self,
        event: watcher::Event<PartialObjectMeta<Namespace>>,
        cache: &mut Cache,
        changes: &mut Changes,
    ) {
        let terminating = &mut cache.terminating_namespaces;
        match event {
            watcher::Event::Init => self.unseen_namespaces = terminating.clone(),
            watcher::Event::InitDone => {
                terminating.retain(|name| !self.unseen_namespaces.contains(name));
                self.has_listed_namespaces = true;
            }
            watcher::Event::Apply(namespace) | watcher::Event::InitApply(namespace)
                if namespace.metadata.deletion_timestamp.is_some() =>
            {
                let name = namespace.name_any();
                self.unseen_namespaces.remove(&name);
                if terminating.insert(name.clone()) {
                    let releases = cache.index.releases().values();
                    let affected = releases
                        .filter(|release| release.namespace == name || release.target_namespace() == name);
                    changes.look_at.extend(affected.map(|release| release.key()));
                }
            }
            watcher::Event::Apply(namespace)
            | watcher::Event::InitApply(namespace)
            | watcher::Event::Delete(namespace) => {
                terminating.remove(&namespace.name_any());
            }
        }
    }
}
