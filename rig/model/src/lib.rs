//! One HelmRelease, one delete, and any few disturbances, under every interleaving.
//!
//! Admission is `rules::decide` and the sidecar is `plan::decide`, as shipped. Only the API server
//! and Flux are modelled. It assumes:
//!
//! - Flux behaves as helm-controller 1.6 does: one reconcile of a release at a time, a cache that lags and never goes back, waking on a new
//!   generation or request, three writes. It does not reinstall a release that it has forgotten.
//! - In an outage the API server refuses the writes that the guard would deny or lift, and passes the rest unchanged. The match conditions
//!   are not in the model; a seeded scenario checks them against the module, with the policy server up and down.
//! - Look-ups do not fail. The sidecar's writes are atomic with its reads, which their preconditions ensure. Its timeouts are longer than
//!   Flux's backoff, except in a stall. A dead tenant comes with its provider's deletion.
//! - "No uninstall is skipped" does not cover a release whose Flux finalizer was stripped while nothing guarded it; one that Flux cannot
//!   uninstall (no credentials, no revision, a dead tenant, a stall past the timeout); or one that needed the fence and did not have it.
//!   Flux's own stale write can wipe a fence. The property of records covers all of these.
//! - Keeping an orphan needs the policy: the sidecar alone cannot refuse a resume.

mod api;
mod disturbances;
mod flux;
mod sidecar;
mod world;

use helmrelease_guard_policy::rules::Rule;
use stateright::{Checker, Model, Property};

pub use disturbances::Disturbance;
use world::World;

/// What is installed in the cluster, and what kind of release it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Setup {
    PolicyOnly,
    SidecarOnly,
    Both,
    /// Labelled to be always fenced.
    BothFenced,
    /// In a tenant cluster.
    BothRemote,
    /// Marked as holding data.
    BothProtected,
    /// Protection is on, so the policy awaits the sidecar. The release has no data.
    BothAwaiting,
    /// The same, with data that the sidecar has not marked yet.
    BothUnmarked,
}

impl Setup {
    pub const ALL: [Self; 8] = [
        Self::PolicyOnly,
        Self::SidecarOnly,
        Self::Both,
        Self::BothFenced,
        Self::BothRemote,
        Self::BothProtected,
        Self::BothAwaiting,
        Self::BothUnmarked,
    ];

    fn protects(self) -> bool {
        matches!(self, Self::BothProtected | Self::BothAwaiting | Self::BothUnmarked)
    }
}

/// A part of the product to take out, to show that the model notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removed {
    Lift,
    Denial(Rule),
    Rearm,
    /// The policy leaves a fenced release to the sidecar.
    LookFirst,
    /// With protection on, it leaves an unfenced one too.
    AwaitSidecar,
    /// The policy lifts nothing that says `confirm`.
    DoubtInTheLift,
    DoubtInTheSidecar,
    Successor,
    /// A revision is ours only if it carries our labels.
    Labels,
    /// A revision is ours only if it is no older than the HelmRelease.
    Age,
    /// A claim stamps `confirm`.
    Confirm,
    ResumeKeepsTheMark,
    /// In an outage, an `orphan` cannot be written under a claim's stamp.
    StampFailsClosed,
    /// `holds` protects a release that has no deletion policy.
    Holds,
    /// An edit of the identity needs an approval.
    Reinstall,
}

#[derive(Clone, Copy)]
pub struct Protocol {
    pub setup: Setup,
    pub disturbances: u8,
    pub removed: Option<Removed>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Delete,
    /// As when its namespace or the CRD is deleted.
    DeleteUnchecked,
    Disturb(Disturbance),
    FluxSyncsCache,
    FluxSteps,
    SidecarSteps,
    FluxRetries,
    WebhookReturns,
    DrainEnds,
    TimePasses,
}

/// What happens at once, without a timer.
const PROMPT: [Action; 3] = [Action::FluxSyncsCache, Action::FluxSteps, Action::SidecarSteps];
const EVENTUAL: [Action; 4] =
    [Action::WebhookReturns, Action::DrainEnds, Action::FluxRetries, Action::TimePasses];

pub const NO_SKIP: &str = "no uninstall is skipped without intent";
pub const NO_SILENT_LEAK: &str = "no deletion that is fenced or seen leaves a release without a record";
pub const ORPHANS_KEPT: &str = "nothing that was orphan before its DELETE is uninstalled";
pub const NO_HARM: &str = "the guard uninstalls only what was clearly meant, is not needed, and is its own";
pub const PROTECTED_KEPT: &str = "nothing protected is uninstalled without a confirmation";
pub const DELETIONS_END: &str = "every deletion ends once faults stop";
pub const NO_HOT_LOOP: &str = "nothing loops without backoff";

pub struct Verdict {
    pub states: usize,
    /// Each property that fails, with the steps that break it.
    pub counterexamples: Vec<(&'static str, Vec<Action>)>,
}

impl Protocol {
    pub fn check(self) -> Verdict {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let checker = self.checker().threads(threads).spawn_bfs().join();
        let counterexamples =
            checker.discoveries().into_iter().map(|(name, path)| (name, path.into_actions()));
        Verdict { states: checker.unique_state_count(), counterexamples: counterexamples.collect() }
    }

    fn is_at_rest(&self, world: &World) -> bool {
        !world.flux.is_busy(world) && self.sidecar_steps(world).is_none()
    }

    /// Prompt steps always run out (NO_HOT_LOOP), so every path comes to rest. From each rest, this
    /// lets every party take its turn, with no further fault, until the release is gone.
    fn ends(&self, world: &World) -> bool {
        const TURNS: usize = 80;
        if !world.is_deleting() || !self.is_at_rest(world) {
            return true;
        }
        let mut world = world.clone();
        EVENTUAL.into_iter().cycle().take(TURNS).any(|action| {
            let mut next = self.next_state(&world, action);
            while let Some(reached) = next.filter(|reached| self.is_calm(reached)) {
                world = reached;
                next = PROMPT.into_iter().find_map(|action| self.next_state(&world, action));
            }
            world.object.is_none()
        })
    }

    /// Flux wakes only on a new generation or request, so a loop must raise one of them without bound.
    fn is_calm(&self, world: &World) -> bool {
        let bound = 2 * u32::from(self.disturbances) + 4;
        world.sidecar.writes_in_a_row <= 6
            && world.object.as_ref().is_none_or(|release| release.generation <= bound.into())
            && u32::from(world.sidecar.requests) <= bound
    }
}

impl Model for Protocol {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![World::new(self.setup, self.disturbances)]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        actions.extend([Action::Delete, Action::DeleteUnchecked]);
        actions.extend(PROMPT.into_iter().chain(EVENTUAL));
        if world.disturbances_left > 0 {
            actions.extend(Disturbance::ALL.map(Action::Disturb));
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = match action {
            Action::SidecarSteps => return self.sidecar_steps(world),
            Action::Delete => self.delete(world, true)?,
            Action::DeleteUnchecked => self.delete(world, false)?,
            Action::Disturb(disturbance) => self.disturb(world, disturbance)?,
            Action::FluxSyncsCache => flux::sync_cache(world)?,
            Action::FluxSteps => self.flux_steps(world, false)?,
            Action::FluxRetries => flux::retry(world)?,
            Action::WebhookReturns => {
                world.webhook_is_down.then(|| world.with(|world| world.webhook_is_down = false))?
            }
            Action::DrainEnds => {
                world.sidecar.draining.then(|| world.with(|world| world.sidecar.draining = false))?
            }
            // Timeouts are long beside Flux's backoff, unless Flux can never succeed.
            Action::TimePasses => {
                let may_yet_succeed = world.flux.backs_off && !world.tenant_is_dead;
                (self.is_at_rest(world) && !may_yet_succeed).then(|| self.time_passes(world))??
            }
        };
        next.sidecar.writes_in_a_row = 0;
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NO_SKIP, |_, world: &World| {
                world.object.is_some() || !world.installed || world.notes.excused
            }),
            Property::always(NO_SILENT_LEAK, |_, world: &World| {
                !(world.notes.judged && world.installed) || world.notes.recorded
            }),
            Property::always(ORPHANS_KEPT, |_, world: &World| world.installed || !world.notes.must_be_kept),
            Property::always(NO_HARM, |_, world: &World| world.installed || !world.notes.unjustified),
            Property::always(PROTECTED_KEPT, |_, world: &World| world.installed || !world.notes.protected),
            Property::always(DELETIONS_END, |protocol: &Self, world| protocol.ends(world)),
            Property::always(NO_HOT_LOOP, |protocol: &Self, world| protocol.is_calm(world)),
        ]
    }
}
