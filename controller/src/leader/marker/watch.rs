//! The marker's own watches, and what it keeps of each object: only what a mark can depend on.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::stream::{LocalBoxStream, SelectAll, StreamExt};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::data::{self, Say};
use super::kinds::Edition;
use super::{Job, Marker};
use guard_client::data::{Workload, is_static};
use guard_client::marks::WholeBinding;
use guard_client::storage::REVISIONS;
use guard_client::watch::{Change, Scope, Watched};
use guard_client::{Cluster, MetadataOnly};
use guard_model::helm::{self, Revision};
use guard_model::kustomization::Kustomization;
use guard_model::marks::credentials::{Binding, Grants};
use guard_model::marks::shared::Causes;
use guard_model::object::{Credential, Kind, Marked, Target};
use guard_model::record::Record;
use guard_model::release::{Key, fingerprint};
use guard_model::settings::{Feature, Settings};
use guard_model::stakes::World;
use guard_model::stakes::claims::{Claim, Owner};
use guard_model::stakes::index::Link;

/// What the marker knows besides the world.
#[derive(Default)]
pub struct Known {
    /// Of Secrets and ConfigMaps, only kubeconfigs.
    pub credentials: HashMap<Target, Marked>,
    pub grants: Grants,
    /// By Helm release, in the order of their numbers.
    pub revisions: HashMap<Key, Vec<Stored>>,
    /// By Namespace: the releases whose uninstall deletes it, or did.
    pub owners: HashMap<String, BTreeSet<Key>>,
    /// What any change may end: deleted credentials that are held, and releases with an approval for one deletion.
    pub lingering: HashSet<Target>,
    pub causes: Causes,
    /// The ConfigMaps of summaries that are out of date.
    pub unsaved: BTreeSet<u8>,
    /// What each holder last said about what is beneath it, if anything.
    pub says: HashMap<Target, Say>,
    pub left_behind: HashSet<Target>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Revisions,
    Claims,
    Volumes,
    Crds,
    StatefulSets,
    Kustomizations,
    Credentials(Credential),
}

pub enum Seen {
    Metadata(Box<MetadataOnly>),
    Claim(Box<PersistentVolumeClaim>),
    Volume(Box<PersistentVolume>),
    Set(Box<Workload>),
    Kustomization(Box<Kustomization>),
    Binding(Box<WholeBinding>),
}

pub type Changes = LocalBoxStream<'static, (Source, Change<Seen>)>;

impl Source {
    pub fn all(settings: &Settings) -> Vec<Self> {
        let has_credentials = settings.has(Feature::Credentials);
        let sources = [
            (Self::Revisions, settings.needs_contents()),
            (Self::Claims, settings.needs_contents()),
            (Self::Volumes, settings.protects()),
            (Self::Crds, settings.protects()),
            (Self::StatefulSets, settings.needs_contents()),
            (Self::Kustomizations, settings.refuses() || has_credentials),
        ];
        let credentials = Credential::ALL.map(|kind| (Self::Credentials(kind), has_credentials));
        sources
            .into_iter()
            .chain(credentials)
            .filter_map(|(source, is_needed)| is_needed.then_some(source))
            .collect()
    }

    pub fn watch_all(sources: &[Self], cluster: &Cluster) -> SelectAll<Changes> {
        sources.iter().map(|source| source.watch(cluster)).collect()
    }

    fn watch(self, cluster: &Cluster) -> Changes {
        let metadata = |it: MetadataOnly| Seen::Metadata(Box::new(it));
        match self {
            Self::Revisions => self.read(
                cluster,
                &Scope { fields: REVISIONS, ..Scope::of(&Kind::Credential(Credential::Secret)) },
                metadata,
            ),
            Self::Claims => self.read(cluster, &Scope::of(&Kind::Claim), |it| Seen::Claim(Box::new(it))),
            Self::Volumes => self.read(cluster, &Scope::of(&Kind::Volume), |it| Seen::Volume(Box::new(it))),
            Self::Crds => self.read(cluster, &Scope::of(&Kind::Crd), metadata),
            Self::StatefulSets => {
                self.read(cluster, &Scope::of(&Kind::StatefulSet), |it| Seen::Set(Box::new(it)))
            }
            Self::Kustomizations => {
                let scope = Scope { is_optional: true, ..Scope::of(&Kind::Kustomization) };
                self.read(cluster, &scope, |it: Kustomization| {
                    Seen::Kustomization(Box::new(it.without_inventory()))
                })
            }
            Self::Credentials(kind) if kind.is_binding() => {
                self.read(cluster, &Scope::of(&Kind::Credential(kind)), |it| Seen::Binding(Box::new(it)))
            }
            Self::Credentials(kind) => {
                let fields = if kind == Credential::Secret { "type!=helm.sh/release.v1" } else { "" };
                self.read(cluster, &Scope { fields, ..Scope::of(&Kind::Credential(kind)) }, metadata)
            }
        }
    }

    fn read<T: Watched>(self, cluster: &Cluster, scope: &Scope<'_>, keep: fn(T) -> Seen) -> Changes {
        cluster.watch::<T>(scope).map(move |change| (self, change.map(keep))).boxed_local()
    }
}

/// What a change of one object calls for.
#[derive(Default)]
pub struct Effects {
    /// Its own marks.
    pub own: Option<Target>,
    pub others: Vec<Job>,
    /// Those beneath it, whose own marks alone are affected.
    pub below: Vec<Target>,
    /// The releases whose contents may have changed.
    pub reread: Vec<Key>,
}

impl Marker<'_> {
    /// Takes in one object, or with `None` its end.
    pub(super) fn take_in(&self, source: Source, key: Key, seen: Option<Seen>) -> Effects {
        let (mut cache, mut known) = (self.engine.cache.borrow_mut(), self.known.borrow_mut());
        let claims_changed =
            |namespace: String| vec![Job::Mark(Target::namespace(&namespace)), Job::Recheck(namespace)];
        let mut effects = Effects::default();
        match (source, seen) {
            (Source::Revisions, seen) => {
                effects.reread = known.note_revision(&key, seen.and_then(Seen::metadata), &cache.world)
            }
            (Source::Claims, seen) => {
                let whole = if let Some(Seen::Claim(it)) = seen { Some(*it) } else { None };
                match whole.as_ref().map(|it| Claim::of(it, self.settings)) {
                    Some(claim) if cache.world.claims.get(&key) == Some(&claim) => {}
                    claim => {
                        match claim {
                            Some(claim) => cache.world.claims.set(&key, Some(claim)),
                            None => cache.note_departed_claim(&key),
                        }
                        effects.others = claims_changed(key.namespace.clone());
                    }
                }
                self.note_data(
                    Kind::Claim.named(key),
                    whole.map(|it| Marked::of(it.metadata)),
                    &mut cache.world,
                    &mut effects,
                );
            }
            (Source::Volumes, seen) => {
                let whole = if let Some(Seen::Volume(it)) = seen { Some(*it) } else { None };
                let (marked, statics) = (
                    whole.as_ref().map(|it| Marked::of(it.metadata.clone())),
                    &mut cache.world.data.static_volumes,
                );
                let has_changed = match whole
                    .as_ref()
                    .zip(marked.as_ref())
                    .is_some_and(|(it, marked)| is_static(it, marked))
                {
                    true => statics.insert(key.name.clone()),
                    false => statics.remove(&key.name),
                };
                let claim = whole
                    .and_then(|it| it.spec?.claim_ref)
                    .and_then(|it| Some(Key::new(&it.namespace?, &it.name?)));
                effects
                    .others
                    .extend(claim.filter(|_| has_changed).map(|key| Job::Mark(Kind::Claim.named(key))));
                self.note_data(Kind::Volume.named(key), marked, &mut cache.world, &mut effects);
            }
            (Source::Crds, seen) => {
                let marked = seen.and_then(Seen::metadata).map(|it| Marked::of(it.metadata));
                self.note_data(Kind::Crd.named(key), marked, &mut cache.world, &mut effects);
            }
            (Source::StatefulSets, seen) => {
                let whole = if let Some(Seen::Set(it)) = seen { Some(*it) } else { None };
                if cache.world.claims.set_owners_of(
                    &key,
                    whole.as_ref().map(|it| Owner::all_of(&it.metadata)).unwrap_or_default(),
                ) {
                    effects.others = claims_changed(key.namespace.clone());
                }
                // Most of its versions differ only in their status.
                let marked = whole
                    .as_ref()
                    .map(|it| Marked { resource_version: String::new(), ..Marked::of(it.metadata.clone()) });
                let (world, target) = (&mut cache.world, Kind::StatefulSet.named(key.clone()));
                if world.data.get(&target) != marked.as_ref() && self.settings.protects() {
                    effects.below = data::claims_of(world, &key);
                    world.data.sets.remove(&key);
                    world.data.sets.extend(whole.map(|it| (key.clone(), it.as_a_set())));
                    effects.below.extend(data::claims_of(world, &key));
                    self.note_data(target, marked, world, &mut effects);
                }
            }
            (Source::Kustomizations, seen) => {
                let (world, target) = (&mut cache.world, Target::kustomization(key.clone()));
                let before = world.kustomizations.remove(&key);
                effects.others = before.iter().flat_map(|it| it.marked.above()).map(Job::Mark).collect();
                if let Some(Seen::Kustomization(now)) = seen {
                    world.kustomizations.insert(key.clone(), now.after(before.as_ref()));
                }
                // A watch that was down shows a namesake in place of a deletion.
                let uid = world.kustomizations.get(&key).map(|it| &it.marked.uid);
                let gone = before
                    .as_ref()
                    .filter(|it| Some(&it.marked.uid) != uid && self.settings.shard.matches(&it.labels));
                if let Some(record) = gone.and_then(|it| {
                    Record::of_kustomization(it, &self.settings.owner_annotations, Timestamp::now())
                }) {
                    known.unreported.push(record);
                    effects.others.push(Job::Report);
                }
                let standing = |it: &'_ Kustomization| {
                    (it.targets.clone(), it.labels.clone(), it.has_current_inventory())
                };
                if known.has_started
                    && self.settings.protects()
                    && before.as_ref().map(standing) != world.kustomizations.get(&key).map(standing)
                {
                    effects.below = data::below(world, &target);
                }
                effects.own = Some(target);
            }
            (Source::Credentials(kind), seen) => {
                let target = kind.named(key);
                let (metadata, binding): (_, Option<Binding>) = match seen {
                    Some(Seen::Binding(whole)) => (Some(whole.metadata), Some(whole.binding)),
                    seen => (seen.and_then(Seen::metadata).map(|it| it.metadata), None),
                };
                if kind.is_binding() {
                    effects.others = known.grants.set(&target, binding).into_iter().map(Job::Mark).collect();
                }
                effects.own = known
                    .note_credential(kind, &target, metadata.map(Marked::of), &cache.world)
                    .then_some(target);
            }
        }
        effects
    }
}

impl Seen {
    /// A CRD's.
    pub fn edition(&self) -> Option<Edition> {
        let Self::Metadata(it) = self else { return None };
        Some((it.metadata.uid.clone()?, it.metadata.generation))
    }

    fn metadata(self) -> Option<MetadataOnly> {
        if let Self::Metadata(it) = self { Some(*it) } else { None }
    }
}

impl Known {
    /// Returns the releases that resolve to its Helm release.
    fn note_revision(&mut self, secret: &Key, seen: Option<MetadataOnly>, world: &World) -> Vec<Key> {
        let Some((storage, number)) = helm::revision_named(secret) else { return Vec::new() };
        let all = self.revisions.entry(storage.clone()).or_insert_with(|| Vec::with_capacity(1));
        all.retain(|it| it.number != number);
        if let Some(MetadataOnly { metadata }) = seen {
            let version = fingerprint(&[metadata.resource_version.as_deref().unwrap_or_default()]);
            let is_live = Revision::from_metadata(metadata).is_none_or(|it| it.is_live());
            all.insert(all.partition_point(|it| it.number < number), Stored { number, version, is_live });
        }
        if all.is_empty() {
            self.revisions.remove(&storage);
        }
        world
            .index
            .claimants(&helmrelease::identity::Identity::local(storage))
            .iter()
            .map(|it| it.key())
            .collect()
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
                || world.index.with(&link(target.key.clone())).next().is_some()
        };
        let (before, marked) = (self.credentials.remove(target), marked.filter(matters));
        match marked.as_ref().is_some_and(|it| it.is_in_use() && it.deleted_at.is_some()) {
            true => self.lingering.insert(target.clone()),
            false => self.lingering.remove(target),
        };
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
