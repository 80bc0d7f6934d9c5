//! HelmReleases, by name and by what each one points at.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use helmrelease::identity::Identity;

use crate::release::{Key, Release};

#[derive(Default)]
pub struct Index {
    releases: HashMap<Key, Rc<Release>>,
    claimants: HashMap<Identity, Vec<Rc<Release>>>,
    linked: HashMap<Link, Vec<Rc<Release>>>,
}

/// Something that a release names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Dependency(Key),
    Parent(Key),
    /// The ServiceAccount that Flux impersonates. An empty name stands for Flux's default one.
    Account(Key),
    KubeconfigSecret(Key),
    KubeconfigConfigMap(Key),
    /// Its own, or the one that it stores in.
    Namespace(String),
}

impl Link {
    pub fn all_of(release: &Release) -> HashSet<Self> {
        let beside_it = |name: &str| Key::new(&release.namespace, name);
        // In another cluster, it stores and impersonates there.
        let local = (!release.is_remote()).then(|| {
            [
                Self::Account(beside_it(&release.spec.service_account_name)),
                Self::Namespace(release.storage().namespace),
            ]
        });
        (release.dependencies().map(Self::Dependency))
            .chain(release.parent().map(Self::Parent))
            .chain(release.kubeconfig_secret().map(beside_it).map(Self::KubeconfigSecret))
            .chain(release.kubeconfig_config_map().map(beside_it).map(Self::KubeconfigConfigMap))
            .chain([Self::Namespace(release.namespace.clone())])
            .chain(local.into_iter().flatten())
            .collect()
    }
}

impl Index {
    pub fn releases(&self) -> &HashMap<Key, Rc<Release>> {
        &self.releases
    }

    pub fn get(&self, key: &Key) -> Option<&Release> {
        self.releases.get(key).map(Rc::as_ref)
    }

    /// Returns the version that it replaces.
    pub fn insert(&mut self, release: Rc<Release>) -> Option<Rc<Release>> {
        let before = self.remove(&release.key());
        for identity in release.naming().resolves_to() {
            self.claimants.entry(identity).or_insert_with(|| Vec::with_capacity(1)).push(release.clone());
        }
        for link in Link::all_of(&release) {
            self.linked.entry(link).or_insert_with(|| Vec::with_capacity(1)).push(release.clone());
        }
        self.releases.insert(release.key(), release);
        before
    }

    pub fn remove(&mut self, key: &Key) -> Option<Rc<Release>> {
        let release = self.releases.remove(key)?;
        for identity in release.naming().resolves_to() {
            take_out(&release, self.claimants.entry(identity));
        }
        for link in Link::all_of(&release) {
            take_out(&release, self.linked.entry(link));
        }
        Some(release)
    }

    /// The HelmReleases that resolve to a Helm release.
    pub fn claimants(&self, identity: &Identity) -> &[Rc<Release>] {
        self.claimants.get(identity).map(Vec::as_slice).unwrap_or_default()
    }

    pub fn with(&self, link: &Link) -> impl Iterator<Item = &Release> + use<'_> {
        self.linked.get(link).into_iter().flatten().map(Rc::as_ref)
    }

    pub fn dependents(&self, key: Key) -> impl Iterator<Item = &Release> {
        self.with(&Link::Dependency(key))
    }

    pub fn children(&self, key: Key) -> impl Iterator<Item = &Release> {
        self.with(&Link::Parent(key))
    }

    pub fn parent(&self, release: &Release) -> Option<&Release> {
        self.get(&release.parent()?)
    }

    /// The release, its parent, and so on. Labels can be forged into a ring, so it ends.
    pub fn lineage<'a>(&'a self, release: &'a Release) -> impl Iterator<Item = &'a Release> {
        const MOST_GENERATIONS: usize = 32;
        std::iter::successors(Some(release), |release| self.parent(release)).take(MOST_GENERATIONS)
    }

    /// The release, and those that its uninstall uninstalls, at any depth.
    pub fn family<'a>(&'a self, release: &'a Release) -> Vec<&'a Release> {
        let (mut family, mut next) = (vec![release], 0);
        while let Some(member) = family.get(next) {
            let children = self.children(member.key());
            // Each has one parent, so only the first can come round again.
            family.extend(children.filter(|child| !child.is_orphan() && child.key() != release.key()));
            next += 1;
        }
        family
    }
}

fn take_out<K>(release: &Rc<Release>, entry: Entry<'_, K, Vec<Rc<Release>>>) {
    if let Entry::Occupied(mut entry) = entry {
        entry.get_mut().retain(|other| !Rc::ptr_eq(other, release));
        if entry.get().is_empty() {
            entry.remove();
        }
    }
}
