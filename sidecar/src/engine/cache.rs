//! What the watches have reported. It covers every shard: a rival or a provider may be in another.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use helmrelease::identity::Identity;

use crate::cluster::tenant::provider_state;
use crate::plan::State;
use crate::release::{Key, Release};

/// Long enough for every child to be looked at after its provider has gone.
const REMEMBER_DEPARTED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Cache {
    releases: HashMap<Key, Rc<Release>>,
    claimants: HashMap<Identity, Vec<Rc<Release>>>,
    pub terminating_namespaces: HashSet<String>,
    departed: HashMap<Key, (State, Instant)>,
}

impl Cache {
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

    /// Keeps how a release last looked, for the children that it may have provided a cluster to.
    pub fn note_departure(&mut self, release: &Release) {
        self.departed.retain(|_, (_, at)| at.elapsed() < REMEMBER_DEPARTED);
        self.departed.insert(release.key(), (provider_state(release), Instant::now()));
    }

    pub fn last_state(&self, provider: &Key) -> Option<State> {
        let recent = self.departed.get(provider).filter(|(_, at)| at.elapsed() < REMEMBER_DEPARTED);
        recent.map(|(state, _)| state.clone())
    }
}
