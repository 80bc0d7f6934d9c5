//! The facts that every decision is made from. The sidecar's watches fill the world through [`World::apply`] and
//! [`World::delete`], and so does a command, as far as it needs, or a test with no cluster.

pub mod blockers;
pub mod claims;
pub mod grants;
pub mod releases;
pub mod table;
pub mod workload;

use std::collections::HashSet;
use std::rc::Rc;

use helmrelease::StringMap;
use helmrelease::intent::Choice;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube_core::SelectorExt;

use self::blockers::Blocker;
use self::claims::{Claim, Claims, StatefulSet};
use self::grants::Grants;
use self::releases::Releases;
use self::table::{Journal, Links, Table};
use self::workload::Workload;
use crate::contents::summary::Summary;
use crate::kustomization::Kustomization;
use crate::object::{Kind, Marked, Node, Target, key_of};
use crate::release::{Key, Release};
use crate::settings::Settings;

pub struct World {
    pub journal: Rc<Journal>,
    pub releases: Releases,
    pub claims: Claims,
    pub grants: Grants,
    /// By CRD that may define data: its kind, or `None` until the objects of that have been listed.
    pub data_kinds: Table<String, Option<Kind>>,
    /// By namespace: what HelmReleases that have gone have left there, until the Namespace lists it.
    pub left: Table<String, Vec<Blocker>>,
    /// The holders that a command may not read. They may well be there.
    pub unread: HashSet<Target>,
    kustomizations: Table<Key, Box<Kustomization>>,
    /// Namespaces, StatefulSets and the objects that may be data.
    objects: Table<Target, Box<Marked>>,
    /// By uid. A release that has none is judged by its marks.
    summaries: Table<String, Rc<Summary>>,
    /// The volumes that Flux has applied with the policy Retain. Git can make them again, and their claims.
    static_volumes: Table<String, ()>,
    /// The namespaces where admission does not act.
    out_of_scope: Table<String, ()>,
    members: Links<Group, Rc<Target>>,
    /// The owners whose summary or inventory lists an object. Any tenant can have its own list any.
    listers: Links<Target, Rc<Target>>,
    /// By namespace: the releases of other namespaces that store or install there.
    visitors: Links<String, Key>,
}

/// Objects that are looked up together.
#[derive(PartialEq, Eq, Hash)]
pub enum Group {
    /// The Kustomizations and the data objects of a namespace.
    Inside(String),
    /// The objects of a kind that a CRD defines.
    OfKind(Kind),
    /// Those of the other two groups that are data and say `confirm`.
    ConfirmedInside(String),
    ConfirmedOfKind(Kind),
}

/// One object, as much of it as is read.
pub enum Observed {
    Kustomization(Box<Kustomization>),
    Claim(Box<PersistentVolumeClaim>),
    Volume(Box<PersistentVolume>),
    StatefulSet(Box<Workload>),
    Metadata(Kind, Box<ObjectMeta>),
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub world: &'a World,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

impl View<'_> {
    /// Whether this shard writes the marks of a HelmRelease, a Kustomization or a Namespace. `None` when it is gone.
    pub fn looks_after(&self, target: &Target) -> Option<bool> {
        let world = self.world;
        match target.kind {
            Kind::Release => world.release(target).map(|release| self.settings.is_ours(release)),
            Kind::Kustomization => {
                world.kustomization(&target.key).map(|it| self.settings.shard.matches(&it.labels))
            }
            _ => world.marked(target).map(|_| world.is_in_scope(&target.key.name)),
        }
    }
}

impl Default for World {
    fn default() -> Self {
        let journal = &Rc::default();
        Self {
            releases: Releases::new(journal),
            claims: Claims::new(journal),
            grants: Grants::new(journal),
            data_kinds: Table::new(journal, PartialEq::eq),
            left: Table::new(journal, PartialEq::eq),
            unread: HashSet::new(),
            kustomizations: Table::new(journal, |before, now| before.has_the_standing_of(now)),
            objects: Table::new(journal, |before, now| before.has_the_standing_of(now)),
            summaries: Table::new(journal, PartialEq::eq),
            static_volumes: Table::new(journal, PartialEq::eq),
            out_of_scope: Table::new(journal, PartialEq::eq),
            members: Links::new(journal),
            listers: Links::new(journal),
            visitors: Links::new(journal),
            journal: journal.clone(),
        }
    }
}

/// Taking facts in.
impl World {
    pub fn apply(&mut self, observed: Observed, settings: &Settings) {
        let (kind, metadata) = match observed {
            Observed::Kustomization(now) => return self.insert_kustomization(*now),
            Observed::Claim(claim) => {
                self.claims.set(&key_of(&claim.metadata), Some(Claim::of(&claim, settings)));
                (Kind::Claim, claim.metadata)
            }
            Observed::Volume(volume) => {
                let policy = volume.spec.and_then(|spec| spec.persistent_volume_reclaim_policy);
                let (key, marked) = (key_of(&volume.metadata), Marked::of(volume.metadata));
                let is_static = policy.as_deref() == Some("Retain") && marked.is_applied();
                self.static_volumes.set(key.name.clone(), is_static.then_some(()));
                return self.set_object(&Kind::Volume.named(key), Some(marked));
            }
            Observed::StatefulSet(workload) => {
                let set = StatefulSet {
                    prefixes: workload.claim_prefixes(),
                    deletes_when_scaled: workload.deletes_claims_when_scaled(),
                    owners: claims::owners_in(&workload.metadata),
                };
                self.claims.set_stateful_set(&key_of(&workload.metadata), Some(set));
                (Kind::StatefulSet, workload.metadata)
            }
            Observed::Metadata(Kind::Namespace, metadata) => {
                let is_selected = settings.namespaces.matches(&metadata.labels.clone().unwrap_or_default());
                self.out_of_scope.set(key_of(&metadata).name, (!is_selected).then_some(()));
                (Kind::Namespace, *metadata)
            }
            Observed::Metadata(kind, metadata) => (kind, *metadata),
        };
        self.set_object(&kind.named(key_of(&metadata)), Some(Marked::of(metadata)));
    }

    /// A claim stays known as one that is going, so that a record can name its volume. [`Claims::set`] forgets it.
    pub fn delete(&mut self, target: &Target) {
        let key = &target.key;
        match target.kind {
            Kind::Release => return drop(self.releases.set(key, None)),
            Kind::Kustomization => return self.set_kustomization(key, None),
            Kind::Claim => {
                let last = self.claims.get(key).cloned();
                self.claims.set(key, last.map(|claim| Claim { is_going: true, ..claim }));
            }
            Kind::Volume => drop(self.static_volumes.set(key.name.clone(), None)),
            Kind::StatefulSet => self.claims.set_stateful_set(key, None),
            Kind::Namespace => drop(self.out_of_scope.set(key.name.clone(), None)),
            _ => {}
        }
        self.set_object(target, None);
    }

    pub fn insert_kustomization(&mut self, now: Kustomization) {
        let key = now.key.clone();
        let now = now.after(self.kustomization(&key));
        self.set_kustomization(&key, Some(now));
    }

    fn set_kustomization(&mut self, key: &Key, now: Option<Kustomization>) {
        let target = Rc::new(Target::kustomization(key.clone()));
        let home = || Group::Inside(key.namespace.clone());
        self.members.relink(&target, [home()], now.is_some().then(home));
        let before = self.kustomizations.set(key.clone(), now.map(Box::new));
        let [before, now] =
            [before.as_ref(), self.kustomizations.get(key)].map(|it| it.map(|it| &it.targets));
        if before != now {
            let [before, now] = [before, now].map(|targets| targets.into_iter().flatten().cloned());
            self.listers.relink(&target, before, now);
        }
    }

    pub fn set_object(&mut self, target: &Target, now: Option<Marked>) {
        // Most volumes are a provisioner's, and can get no mark.
        let now = now.filter(|marked| target.kind != Kind::Volume || marked.is_of_interest());
        let groups = |marked: Option<&Marked>| {
            let Some(marked) = marked.filter(|_| target.kind.may_be_data()) else { return Vec::new() };
            let says_confirm = marked.node().choice() == Choice::Confirm;
            let mut groups = Vec::new();
            if !target.key.namespace.is_empty() {
                groups.push(Group::Inside(target.key.namespace.clone()));
                groups.extend(says_confirm.then(|| Group::ConfirmedInside(target.key.namespace.clone())));
            }
            if let Kind::Other(_) = target.kind {
                groups.push(Group::OfKind(target.kind.clone()));
                groups.extend(says_confirm.then(|| Group::ConfirmedOfKind(target.kind.clone())));
            }
            groups
        };
        self.members.relink(&Rc::new(target.clone()), groups(self.marked(target)), groups(now.as_ref()));
        self.objects.set(target.clone(), now.map(Box::new));
    }

    /// Returns the one that it replaces.
    pub fn set_summary(&mut self, uid: &str, summary: Option<&Summary>) -> Option<Rc<Summary>> {
        // A copy has no spare capacity.
        let before = self.summaries.set(uid.to_owned(), summary.cloned().map(Rc::new));
        let key = summary.or(before.as_deref())?.release.clone();
        // The links are by name, and a namesake may have taken the release's place.
        let unlinked = before.as_deref().filter(|_| self.releases.get(&key).is_none_or(|now| now.uid == uid));
        let [listed, lists] =
            [unlinked, summary].map(|it| it.into_iter().flat_map(Summary::lists).map(Target::of));
        self.listers.relink(&Rc::new(Target::release(key.clone())), listed, lists);
        let [visited, visits] = [unlinked, summary].map(|summary| {
            summary
                .into_iter()
                .flat_map(|it| it.places.keys())
                .filter(|name| **name != key.namespace)
                .cloned()
        });
        self.visitors.relink(&key, visited, visits);
        before
    }

    /// Notes that a HelmRelease has gone with no uninstall, and so has left all its data.
    pub fn leave(&mut self, summary: &Summary) {
        for (name, place) in &summary.places {
            let mut left = self.left.get(name).cloned().unwrap_or_default();
            left.push(Blocker::keeping(summary, place));
            self.left.set(name.clone(), Some(left));
        }
    }

    /// Changes the annotations of an object of any kind, as a write that has not happened would.
    pub fn annotate(&mut self, target: &Target, change: impl FnOnce(&mut StringMap)) {
        if let Some(mut release) = self.release(target).cloned() {
            change(&mut release.annotations);
            self.releases.insert(release);
        } else if target.kind == Kind::Kustomization {
            self.change_kustomization(&target.key, |it| change(&mut it.marked.annotations));
        } else if let Some(mut marked) = self.marked(target).cloned() {
            change(&mut marked.annotations);
            self.set_object(target, Some(marked));
        }
    }

    pub fn change_kustomization(&mut self, key: &Key, change: impl FnOnce(&mut Kustomization)) {
        if let Some(mut kustomization) = self.kustomization(key).cloned() {
            change(&mut kustomization);
            self.set_kustomization(key, Some(kustomization));
        }
    }
}

/// Looking facts up.
impl World {
    pub fn release(&self, target: &Target) -> Option<&Release> {
        (target.kind == Kind::Release).then(|| self.releases.get(&target.key)).flatten()
    }

    pub fn kustomization(&self, key: &Key) -> Option<&Kustomization> {
        self.kustomizations.get(key).map(Box::as_ref)
    }

    /// In no particular order.
    pub fn kustomizations(&self) -> impl Iterator<Item = &Kustomization> {
        self.kustomizations.values().map(Box::as_ref)
    }

    /// Makes the reader depend on an owner's conditions too, which most decisions do not read.
    pub fn follow(&self, owner: &Target) {
        match owner.kind {
            Kind::Release => self.releases.follow(&owner.key),
            _ => self.kustomizations.follow(&owner.key),
        }
    }

    pub fn namespace(&self, name: &str) -> Option<&Marked> {
        self.marked(&Target::namespace(name))
    }

    /// Of any kind but releases and credentials.
    pub fn marked(&self, target: &Target) -> Option<&Marked> {
        match target.kind {
            Kind::Kustomization => self.kustomization(&target.key).map(|it| &it.marked),
            Kind::Release | Kind::Credential(_) => None,
            _ => self.objects.get(target).map(Box::as_ref),
        }
    }

    pub fn node(&self, target: &Target) -> Option<Node<'_>> {
        self.release(target).map(Release::node).or_else(|| self.marked(target).map(Marked::node))
    }

    /// The Namespaces, the StatefulSets and the objects that may be data, in order.
    pub fn objects(&self) -> Vec<(&Target, &Marked)> {
        let mut all = Vec::from_iter(self.objects.iter().map(|(target, marked)| (target, marked.as_ref())));
        all.sort_unstable_by_key(|(target, _)| *target);
        all
    }

    /// Every object that has a [`Node`].
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        let releases = self.releases.all().map(|release| release.target());
        let kustomizations = self.kustomizations().map(|it| Target::kustomization(it.key.clone()));
        releases.chain(kustomizations).chain(self.objects.iter().map(|(target, _)| target.clone()))
    }

    pub fn members(&self, group: &Group) -> impl Iterator<Item = &Target> + use<'_> {
        self.members.of(group).iter().map(Rc::as_ref)
    }

    pub fn listers(&self, target: &Target) -> impl Iterator<Item = &Target> + use<'_> {
        self.listers.of(target).iter().map(Rc::as_ref)
    }

    /// The releases of other namespaces that store or install in this one.
    pub fn visitors<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Release> {
        let releases = self.visitors.of(namespace).iter().filter_map(|key| self.releases.get(key));
        releases
            .filter(move |release| self.summary(release).is_some_and(|it| it.places.contains_key(namespace)))
    }

    /// By the uid of its release.
    pub fn summaries(&self) -> &Table<String, Rc<Summary>> {
        &self.summaries
    }

    pub fn summary(&self, release: &Release) -> Option<&Summary> {
        self.summaries.get(&release.uid).map(Rc::as_ref)
    }

    pub fn kind_defined_by(&self, crd: &str) -> Option<&Kind> {
        self.data_kinds.get(crd)?.as_ref()
    }

    pub fn crd_of(&self, kind: &Kind) -> Option<Target> {
        let (name, _) = self.data_kinds.iter().find(|(_, defined)| defined.as_ref() == Some(kind))?;
        Some(Kind::Crd.named(Key::new("", name)))
    }

    pub fn is_static_volume(&self, name: &str) -> bool {
        self.static_volumes.get(name).is_some()
    }

    pub fn is_in_scope(&self, namespace: &str) -> bool {
        self.out_of_scope.get(namespace).is_none()
    }

    /// Admission refuses the DELETE of this data object now. A mark can only add an obstacle: no decision takes the
    /// lack of one for an approval.
    pub fn is_guarded(&self, target: &Target) -> bool {
        target.kind.may_be_data() && self.node(target).is_some_and(Node::is_guarded)
    }
}
