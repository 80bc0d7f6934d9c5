//! What the watches have reported. It covers every shard: a rival or a provider may be in another.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use guard_client::tenant::provider_state;
use guard_model::plan::State;
use guard_model::release::{Key, Release};
use guard_model::world::World;

/// Long enough for every child to be looked at after its provider has gone, and for a record to name a claim's volume.
const REMEMBER_DEPARTED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Cache {
    pub world: World,
    /// No listing of HelmReleases is under way or still to come.
    pub is_whole: bool,
    departed: HashMap<Key, (State, Instant)>,
    departed_claims: VecDeque<(Key, Instant)>,
}

impl Cache {
    /// Keeps how a release last looked, for the children that it may have provided a cluster to.
    pub fn note_departure(&mut self, release: &Release) {
        self.departed.retain(|_, (_, at)| at.elapsed() < REMEMBER_DEPARTED);
        self.departed.insert(release.key(), (provider_state(release), Instant::now()));
    }

    /// The world keeps it for a while, as going.
    pub fn note_departed_claim(&mut self, key: &Key) {
        let claims = &mut self.world.claims;
        while let Some((old, _)) =
            self.departed_claims.pop_front_if(|(_, at)| at.elapsed() >= REMEMBER_DEPARTED)
        {
            if claims.get(&old).is_some_and(|claim| claim.is_going) {
                claims.set(&old, None);
            }
        }
        self.departed_claims.push_back((key.clone(), Instant::now()));
    }

    pub fn is_terminating(&self, namespace: &str) -> bool {
        self.world.namespace(namespace).is_some_and(|it| it.deleted_at.is_some())
    }

    pub fn last_state(&self, provider: &Key) -> Option<State> {
        let recent = self.departed.get(provider).filter(|(_, at)| at.elapsed() < REMEMBER_DEPARTED);
        recent.map(|(state, _)| state.clone())
    }
}
