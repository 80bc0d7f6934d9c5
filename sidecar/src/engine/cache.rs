//! What the watches have reported. It covers every shard: a rival or a provider may be in another.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use crate::cluster::tenant::provider_state;
use crate::index::Index;
use crate::plan::State;
use crate::release::{Key, Release};

/// Long enough for every child to be looked at after its provider has gone.
const REMEMBER_DEPARTED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Cache {
    pub index: Index,
    /// No listing of HelmReleases is under way or still to come.
    pub is_whole: bool,
    pub terminating_namespaces: HashSet<String>,
    departed: HashMap<Key, (State, Instant)>,
}

impl Cache {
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
