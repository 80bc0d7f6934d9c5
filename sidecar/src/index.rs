//! HelmReleases, by name and by the Helm release that they resolve to.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use helmrelease::identity::Identity;

use crate::release::{Key, Release};

#[derive(Default)]
pub struct Index {
    releases: HashMap<Key, Rc<Release>>,
    claimants: HashMap<Identity, Vec<Rc<Release>>>,
}

impl Index {
    pub fn releases(&self) -> &HashMap<Key, Rc<Release>> {
        &self.releases
    }

    /// Returns the version that it replaces.
    pub fn insert(&mut self, release: Rc<Release>) -> Option<Rc<Release>> {
        let before = self.remove(&release.key());
        for identity in release.naming().resolves_to() {
            self.claimants.entry(identity).or_insert_with(|| Vec::with_capacity(1)).push(release.clone());
        }
        self.releases.insert(release.key(), release);
        before
    }

    pub fn remove(&mut self, key: &Key) -> Option<Rc<Release>> {
        let release = self.releases.remove(key)?;
        for identity in release.naming().resolves_to() {
            if let Entry::Occupied(mut entry) = self.claimants.entry(identity) {
                entry.get_mut().retain(|other| !Rc::ptr_eq(other, &release));
                if entry.get().is_empty() {
                    entry.remove();
                }
            }
        }
        Some(release)
    }

    /// The HelmReleases that resolve to a Helm release.
    pub fn claimants(&self, identity: &Identity) -> &[Rc<Release>] {
        self.claimants.get(identity).map(Vec::as_slice).unwrap_or_default()
    }
}
