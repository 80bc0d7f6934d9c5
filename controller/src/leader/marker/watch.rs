//! The marker's own watches, and what it keeps of each object: only what a mark can depend on.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::stream::{LocalBoxStream, SelectAll, StreamExt};
use guard_client::marks::WholeBinding;
use guard_client::storage::REVISIONS;
use guard_client::watch::{Change, Scope, Watched};
use guard_client::{Cluster, MetadataOnly};
use guard_model::helm::{self, Revision};
use guard_model::kustomization::Kustomization;
use guard_model::marks::shared::Causes;
use guard_model::object::{Credential, Kind, Marked, Target};
use guard_model::record::Record;
use guard_model::release::{Key, Release, fingerprint};
use guard_model::settings::{Feature, Settings};
use guard_model::world::grants::Binding;
use guard_model::world::releases::Link;
use guard_model::world::{Observed, World};
use helmrelease::identity::Identity;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::kinds::Events;
use super::schedule::Queues;
use super::{Job, Marker};
use crate::leader::queue::SETTLE;

/// What the marker knows besides the world.
#[derive(Default)]
pub struct Known {
    /// Of Secrets and ConfigMaps, only kubeconfigs.
    pub credentials: HashMap<Target, Marked>,
    /// By Helm release, in the order of their numbers.
    pub revisions: HashMap<Key, Vec<Stored>>,
    /// What a change of any owner's conditions may end: deleted credentials that are held, and releases with an approval for one deletion.
    pub lingering: HashSet<Target>,
    pub causes: Causes,
    /// The ConfigMaps of summaries that are out of date.
    pub unsaved: BTreeSet<u8>,
    /// Of Kustomizations that have gone.
    pub unreported: Vec<Record>,
    /// Every kind has been listed once.
    pub has_started: bool,
}

/// One of Helm's revisions.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub number: u64,
    /// Stands for its Secret's version.
    pub version: u64,
    pub is_live: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    Revisions,
    Objects(Kind),
}

pub enum Seen {
    ForTheWorld(Observed),
    /// A revision or a credential.
    ForTheMarker(Box<ObjectMeta>, Option<Binding>),
}

pub type Changes = LocalBoxStream<'static, (Source, Change<Seen>)>;

impl Source {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let has_credentials = settings.has(Feature::Credentials);
        let kinds = [
            (Kind::Claim, settings.needs_contents()),
            (Kind::Volume, settings.protects()),
            (Kind::Crd, settings.protects()),
            (Kind::StatefulSet, settings.needs_contents()),
            (Kind::Kustomization, settings.refuses() || has_credentials),
        ];
        let credentials = Credential::ALL.map(|kind| (Kind::Credential(kind), has_credentials));
        let needed = kinds.into_iter().chain(credentials).filter(|(_, is_needed)| *is_needed);
        needed
            .map(|(kind, _)| Self::Objects(kind))
            .chain(settings.needs_contents().then_some(Self::Revisions))
            .collect()
    }

    pub fn watch_all(sources: &[Self], cluster: &Cluster) -> SelectAll<Changes> {
        sources.iter().map(|source| source.watch(cluster)).collect()
    }

    fn watch(&self, cluster: &Cluster) -> Changes {
        const SECRET: Kind = Kind::Credential(Credential::Secret);
        let (kind, fields) = match self {
            Self::Revisions => (SECRET, REVISIONS),
            Self::Objects(SECRET) => (SECRET, "type!=helm.sh/release.v1"),
            Self::Objects(kind) => (kind.clone(), ""),
        };
        let scope = &Scope { fields, is_optional: kind == Kind::Kustomization, ..Scope::of(&kind) };
        match kind {
            Kind::Claim => self.read(cluster, scope, |it| Seen::ForTheWorld(Observed::Claim(Box::new(it)))),
            Kind::Volume => self.read(cluster, scope, |it| Seen::ForTheWorld(Observed::Volume(Box::new(it)))),
            Kind::StatefulSet => {
                self.read(cluster, scope, |it| Seen::ForTheWorld(Observed::StatefulSet(Box::new(it))))
            }
            Kind::Kustomization => self.read(cluster, scope, |it: Kustomization| {
                Seen::ForTheWorld(Observed::Kustomization(Box::new(it.without_inventory())))
            }),
            Kind::Crd => self.read(cluster, scope, |it: MetadataOnly| {
                Seen::ForTheWorld(Observed::Metadata(Kind::Crd, Box::new(it.metadata)))
            }),
            Kind::Credential(kind) if kind.is_binding() => self.read(cluster, scope, |it: WholeBinding| {
                Seen::ForTheMarker(Box::new(it.metadata), Some(it.binding))
            }),
            _ => {
                self.read(cluster, scope, |it: MetadataOnly| Seen::ForTheMarker(Box::new(it.metadata), None))
            }
        }
    }

    fn read<T: Watched>(&self, cluster: &Cluster, scope: &Scope<'_>, keep: fn(T) -> Seen) -> Changes {
        let source = self.clone();
        cluster.watch::<T>(scope).map(move |change| (source.clone(), change.map(keep))).boxed_local()
    }
}

impl Marker<'_> {
    /// Takes in one object, or with `None` its end.
    pub(super) fn take_in(
        &self,
        source: Source,
        key: Key,
        seen: Option<Seen>,
        of_kinds: &mut Events,
        queues: &mut Queues,
    ) {
        let (observed, metadata, binding) = match seen {
            Some(Seen::ForTheWorld(observed)) => (Some(observed), None, None),
            Some(Seen::ForTheMarker(metadata, binding)) => (None, Some(*metadata), binding),
            None => (None, None, None),
        };
        let Source::Objects(kind) = source else {
            let claimants =
                self.known.borrow_mut().note_revision(&key, metadata, &self.engine.cache.borrow().world);
            return claimants.into_iter().for_each(|release| self.reread(release, queues.began, queues));
        };
        let target = kind.named(key);
        match kind {
            Kind::Credential(kind) => {
                let world = &mut self.engine.cache.borrow_mut().world;
                world.grants.set(&target, binding);
                if self.known.borrow_mut().note_credential(kind, &target, metadata.map(Marked::of), world) {
                    queues.jobs.add(Job::Mark(target), Instant::now() + SETTLE);
                }
                return;
            }
            Kind::Crd => self.follow_crd(&target.key.name, observed.as_ref(), of_kinds, queues),
            Kind::Kustomization => self.record_if_gone(&target.key, observed.as_ref(), queues),
            Kind::Claim if observed.is_none() => {
                self.engine.cache.borrow_mut().note_departed_claim(&target.key)
            }
            _ => {}
        }
        self.apply(target, observed, queues);
    }

    pub(super) fn apply(&self, target: Target, observed: Option<Observed>, queues: &mut Queues) {
        match observed {
            Some(observed) => self.engine.cache.borrow_mut().world.apply(observed, self.settings),
            None => self.engine.cache.borrow_mut().world.delete(&target),
        }
        self.changed(target, Instant::now() + SETTLE, queues);
    }

    /// A watch that was down shows a namesake in place of a deletion.
    fn record_if_gone(&self, key: &Key, now: Option<&Observed>, queues: &mut Queues) {
        let world = &self.engine.cache.borrow().world;
        let is_still_there = |before: &Kustomization| matches!(now, Some(Observed::Kustomization(now)) if now.marked.uid == before.marked.uid);
        let gone = world
            .kustomization(key)
            .filter(|it| !is_still_there(it) && self.settings.shard.matches(&it.labels));
        if let Some(record) = gone
            .and_then(|it| Record::of_kustomization(it, &self.settings.owner_annotations, Timestamp::now()))
        {
            self.known.borrow_mut().unreported.push(record);
            queues.jobs.add(Job::Report, Instant::now());
        }
    }
}

impl Known {
    /// Returns the releases that resolve to its Helm release.
    fn note_revision(&mut self, secret: &Key, seen: Option<ObjectMeta>, world: &World) -> Vec<Key> {
        let Some((storage, number)) = helm::revision_named(secret) else { return Vec::new() };
        let all = self.revisions.entry(storage.clone()).or_insert_with(|| Vec::with_capacity(1));
        all.retain(|it| it.number != number);
        if let Some(metadata) = seen {
            let version = fingerprint(&[metadata.resource_version.as_deref().unwrap_or_default()]);
            let is_live = Revision::from_metadata(metadata).is_none_or(|it| it.is_live());
            all.insert(all.partition_point(|it| it.number < number), Stored { number, version, is_live });
        }
        if all.is_empty() {
            self.revisions.remove(&storage);
        }
        world.releases.claimants(&Identity::local(storage)).map(Release::key).collect()
    }

    pub fn set_lingering(&mut self, target: &Target, lingers: bool) {
        match lingers {
            true => self.lingering.insert(target.clone()),
            false => self.lingering.remove(target),
        };
    }

    /// False for one that does not matter: a cluster has far more Secrets and ConfigMaps than kubeconfigs.
    fn note_credential(
        &mut self,
        kind: Credential,
        target: &Target,
        marked: Option<Marked>,
        world: &World,
    ) -> bool {
        let link =
            if kind == Credential::Secret { Link::KubeconfigSecret } else { Link::KubeconfigConfigMap };
        let matters = |it: &Marked| {
            !kind.is_kubeconfig()
                || it.is_in_use()
                || world.releases.with(&link(target.key.clone())).next().is_some()
        };
        let (before, marked) = (self.credentials.remove(target), marked.filter(matters));
        self.set_lingering(
            target,
            marked.as_ref().is_some_and(|it| it.is_in_use() && it.deleted_at.is_some()),
        );
        self.note_shared_mark(target, before.as_ref().is_some_and(Marked::has_shared_mark), marked.as_ref());
        self.credentials.extend(marked.map(|it| (target.clone(), it)));
        before.is_some() || self.credentials.contains_key(target)
    }

    pub fn note_shared_mark(&mut self, target: &Target, had_one: bool, now: Option<&Marked>) {
        match now.map(Marked::has_shared_mark) {
            Some(true) if !self.has_started => self.causes.note(target),
            Some(false) if had_one => self.causes.forget(target),
            None => self.causes.forget(target),
            Some(_) => {}
        }
    }
}
