//! What the other commands say of a claim: whether it could be brought back.

use std::collections::HashMap;

use crate::cli::session::Session;
use guard_model::object::{Kind, Marked};
use guard_model::quantity;
use guard_model::release::Key;
use guard_model::undo::kept;
use guard_model::verdict::prospect::Prospect;
use guard_model::verdict::report::{Entry, Verdict};
use guard_model::world::World;
use guard_model::world::claims::Claim;

pub struct Prospects<'a> {
    session: &'a Session,
    /// The bytes that are kept for each namespace, if there is a limit and they can be seen.
    used: Option<HashMap<String, u64>>,
}

impl<'a> Prospects<'a> {
    pub async fn read(session: &'a Session) -> Self {
        let mut used = None;
        if session.cover.undo().is_some_and(|it| it.max_bytes.is_some())
            && let Ok(all) = session.cluster.kept_volumes().await
        {
            used = Some(HashMap::new());
            all.iter()
                .filter(|it| it.is_idle())
                .for_each(|it| add(&mut used, it.claim(), kept::bytes(&it.volume)));
        }
        Self { session, used }
    }

    /// `None` unless it is bound, and would take its volume with it.
    pub async fn of_one(session: &'a Session, key: &Key) -> Option<Prospect> {
        let claim = session.cluster.claim(key).await.ok()??;
        let (facts, mut world) = (Claim::of(&claim, &session.settings), World::default());
        let is_retained = session
            .cluster
            .volume_of(&claim)
            .await
            .ok()
            .flatten()
            .is_some_and(|it| kept::policy(&it) == "Retain");
        if !facts.is_bound || facts.is_going || is_retained {
            return None;
        }
        world.claims.set(key, Some(facts));
        world.set_object(&Kind::Claim.named(key.clone()), Some(Marked::of(claim.metadata)));
        Some(Self::read(session).await.of(&world, key))
    }

    /// If it alone were deleted.
    pub fn of(&self, world: &World, claim: &Key) -> Prospect {
        self.with(size(world, claim), world, claim)
    }

    /// They go in no known order, so each must fit with all the others.
    pub fn add_to(mut self, verdict: &mut Verdict, world: &World) {
        let destroyed = verdict.lists_mut().flat_map(|it| &mut it.destroys);
        let claims: Vec<&mut Entry> =
            destroyed.filter(|it| it.object.is_claim() && !it.is_remote()).collect();
        claims.iter().for_each(|it| add(&mut self.used, it.object.key(), size(world, &it.object.key())));
        for entry in claims {
            entry.undo = Some(self.with(0, world, &entry.object.key()));
        }
    }

    fn with(&self, more: u64, world: &World, claim: &Key) -> Prospect {
        let used = self.used.as_ref().map(|all| all.get(&claim.namespace).unwrap_or(&0).saturating_add(more));
        let marked = world.marked(&Kind::Claim.named(claim.clone()));
        Prospect::of(self.session.cover.undo(), claim, marked, used)
            .aimed(|command| self.session.command(command))
    }
}

fn add(used: &mut Option<HashMap<String, u64>>, claim: Key, bytes: u64) {
    if let Some(sum) = used.as_mut().map(|all| all.entry(claim.namespace).or_default()) {
        *sum = sum.saturating_add(bytes);
    }
}

fn size(world: &World, claim: &Key) -> u64 {
    world.claims.get(claim).and_then(|it| quantity::bytes(it.size.as_ref()?).ok()).unwrap_or_default()
}
