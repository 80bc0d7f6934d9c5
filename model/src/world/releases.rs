//! HelmReleases, by name and by what each one points at.

use std::collections::HashSet;
use std::rc::Rc;

use helmrelease::identity::Identity;

use super::table::{Journal, Links, Table};
use crate::release::{Key, Release};

pub struct Releases {
    by_key: Table<Key, Rc<Release>>,
    claimants: Links<Identity, Rc<Key>>,
    linked: Links<Link, Rc<Key>>,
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
    /// Its own namespace, while it says `orphan` or `confirm`.
    GuardsDataIn(String),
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
            .chain(release.choice().guards_data().then(|| Self::GuardsDataIn(release.namespace.clone())))
            .chain(local.into_iter().flatten())
            .collect()
    }
}

impl Releases {
    pub(super) fn new(journal: &Rc<Journal>) -> Self {
        Self {
            by_key: Table::new(journal, |before, now| before.has_the_standing_of(now)),
            claimants: Links::new(journal),
            linked: Links::new(journal),
        }
    }

    /// Sets a release, or with `None` removes it. Returns the version that it replaces.
    pub fn set(&mut self, key: &Key, now: Option<Rc<Release>>) -> Option<Rc<Release>> {
        let (before, key) = (self.by_key.set(key.clone(), now.clone()), Rc::new(key.clone()));
        let identities = |version: &Option<Rc<Release>>| {
            Vec::from_iter(version.iter().flat_map(|release| release.naming().resolves_to()))
        };
        self.claimants.relink(&key, identities(&before), identities(&now));
        let [old_links, links] = [&before, &now].map(|version| version.as_deref().map(Link::all_of));
        self.linked.relink(&key, old_links.unwrap_or_default(), links.unwrap_or_default());
        before
    }

    pub fn insert(&mut self, release: impl Into<Rc<Release>>) {
        let release = release.into();
        self.set(&release.key(), Some(release));
    }

    pub fn get(&self, key: &Key) -> Option<&Release> {
        self.by_key.get(key).map(Rc::as_ref)
    }

    /// The same, to keep across a wait.
    pub fn shared(&self, key: &Key) -> Option<Rc<Release>> {
        self.by_key.get(key).cloned()
    }

    pub(super) fn follow(&self, key: &Key) {
        self.by_key.follow(key);
    }

    /// In no particular order.
    pub fn all(&self) -> impl Iterator<Item = &Release> {
        self.by_key.values().map(Rc::as_ref)
    }

    /// The HelmReleases that resolve to a Helm release.
    pub fn claimants(&self, identity: &Identity) -> impl Iterator<Item = &Release> + use<'_> {
        self.claimants.of(identity).iter().filter_map(|key| self.get(key))
    }

    /// In the order of their names.
    pub fn with(&self, link: &Link) -> impl Iterator<Item = &Release> + use<'_> {
        self.linked.of(link).iter().filter_map(|key| self.get(key))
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
