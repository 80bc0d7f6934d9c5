//! Keeps the cache's HelmReleases and Namespaces in step with their watches, and says what each change calls for.

use std::rc::Rc;

use futures::stream::{LocalBoxStream, StreamExt};

use crate::engine::cache::Cache;
use guard_client::watch::{Change, Scope};
use guard_client::{Cluster, MetadataOnly};
use guard_model::object::{Kind, Target};
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;
use guard_model::world::Observed;

pub enum Update {
    Release(Change<Rc<Release>>),
    Namespace(Change<Box<MetadataOnly>>),
}

#[derive(Default)]
pub struct Changes {
    pub look_at: Vec<Key>,
    pub departed: Option<Departure>,
    /// The version of a release that went, and the one that came.
    pub versions: [Option<Rc<Release>>; 2],
    /// One that has changed, and whether it has just begun to go.
    pub namespace: Option<(String, bool)>,
}

#[derive(Clone)]
pub struct Departure {
    /// As last seen.
    pub release: Rc<Release>,
    /// False when it went while the watch was down, and so may have changed first.
    pub witnessed: bool,
}

fn needs_namespaces(settings: &Settings) -> bool {
    settings.namespace_teardown || settings.marks_namespaces()
}

pub fn updates(cluster: &Cluster, settings: &Settings) -> LocalBoxStream<'static, Update> {
    let releases = cluster
        .watch::<Release>(&Scope::of(&Kind::Release))
        // A copy has no spare capacity.
        .map(|change| Update::Release(change.map(|it| Rc::new(it.clone()))));
    if !needs_namespaces(settings) {
        return releases.boxed_local();
    }
    let namespaces = cluster.watch::<MetadataOnly>(&Scope::of(&Kind::Namespace));
    let namespaces = namespaces.map(|change| Update::Namespace(change.map(Box::new)));
    futures::stream::select(releases, namespaces).boxed_local()
}

/// Applies updates in place, so that a second listing never doubles the cache.
#[derive(Default)]
pub struct Tracker {
    pub has_listed: bool,
    is_listing: bool,
    has_listed_namespaces: bool,
}

impl Tracker {
    pub fn apply(&mut self, update: Update, cache: &mut Cache, settings: &Settings) -> Changes {
        let changes = match update {
            Update::Release(change) => self.apply_release(change, cache, settings),
            Update::Namespace(change) => self.apply_namespace(change, cache, settings),
        };
        // A listing comes in the order of names, so during one a release may be there before its successor.
        cache.is_whole = self.has_listed
            && !self.is_listing
            && (self.has_listed_namespaces || !needs_namespaces(settings));
        changes
    }

    fn apply_release(
        &mut self,
        change: Change<Rc<Release>>,
        cache: &mut Cache,
        settings: &Settings,
    ) -> Changes {
        let (mut changes, mut provider) = (Changes::default(), None);
        match change {
            Change::Listing => self.is_listing = true,
            Change::Listed => (self.has_listed, self.is_listing) = (true, false),
            Change::Failed(error) if error.is_not_found() => {
                tracing::warn!("this cluster does not serve HelmReleases: waiting for the CRD")
            }
            Change::Failed(_) => {}
            Change::Set(key, release) => {
                let before = cache.world.releases.set(&key, Some(release.clone()));
                let replaced = before.clone().filter(|before| before.uid != release.uid);
                changes.departed = replaced.map(|release| Departure { release, witnessed: false });
                provider =
                    (release.deleting || changes.departed.is_some() || (before.is_none() && self.has_listed))
                        .then(|| key.clone());
                (changes.versions, changes.look_at) = ([before, Some(release)], vec![key]);
            }
            Change::Gone(key, last) => {
                let before = cache.world.releases.set(&key, None);
                // How an unseen one ended leaves no note: it may have been made an orphan.
                last.iter().for_each(|release| cache.note_departure(release));
                let witnessed = last.is_some();
                changes.versions = [last.or(before), None];
                changes.departed =
                    changes.versions[0].clone().map(|release| Departure { release, witnessed });
                provider = Some(key);
            }
        }
        if let Some(provider) = provider {
            let is_child = |it: &&Release| {
                settings.provider(it) == Some(provider.name.as_str()) && it.namespace == provider.namespace
            };
            changes.look_at.extend(cache.world.releases.all().filter(is_child).map(|child| child.key()));
        }
        changes
    }

    fn apply_namespace(
        &mut self,
        change: Change<Box<MetadataOnly>>,
        cache: &mut Cache,
        settings: &Settings,
    ) -> Changes {
        let mut changes = Changes::default();
        match change {
            Change::Listing => {}
            Change::Listed => self.has_listed_namespaces = true,
            Change::Failed(_) => {}
            Change::Set(Key { name, .. }, namespace) => {
                let begins_to_go =
                    namespace.metadata.deletion_timestamp.is_some() && !cache.is_terminating(&name);
                cache
                    .world
                    .apply(Observed::Metadata(Kind::Namespace, Box::new(namespace.metadata)), settings);
                let releases = cache.world.releases.all().take_while(|_| begins_to_go);
                changes.look_at.extend(
                    releases
                        .filter(|it| it.namespace == name || it.target_namespace() == name)
                        .map(|it| it.key()),
                );
                changes.namespace = Some((name, begins_to_go));
            }
            Change::Gone(Key { name, .. }, _) => {
                let was_seen_going = cache.is_terminating(&name);
                cache.world.delete(&Target::namespace(&name));
                changes.namespace = Some((name, !was_seen_going));
            }
        }
        changes
    }
}
