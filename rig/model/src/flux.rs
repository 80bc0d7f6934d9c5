//! helm-controller: a cache that lags, and three writes of which any may fail.

use guard_model::release::Release;
use helmrelease::keys;

use crate::Protocol;
use crate::api::update_status;
use crate::world::{Version, World, condition, remember};

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Flux {
    cache: Option<Version>,
    queued: bool,
    pub backs_off: bool,
    pass: Option<Pass>,
    /// After it clears the history, it waits for its cache to show that.
    awaits_cache: bool,
}

/// A reconcile that has acted, and has writes left.
#[derive(Clone, Debug, PartialEq, Hash)]
struct Pass {
    read: Version,
    wanted: Version,
    next: Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Write {
    Conditions,
    Finalizers,
    Status,
}

impl Flux {
    pub fn new(cache: Option<Version>) -> Self {
        Self { cache, queued: false, backs_off: false, pass: None, awaits_cache: false }
    }

    pub fn restarted(cache: Option<Version>) -> Self {
        Self { queued: true, ..Self::new(cache) }
    }

    pub fn is_busy(&self, world: &World) -> bool {
        self.pass.is_some() || (self.queued && self.cache.is_some()) || self.cache != world.object
    }

    pub fn is_writing(&self) -> bool {
        self.pass.is_some()
    }
}

pub fn sync_cache(world: &World) -> Option<World> {
    let trigger = |version: &Option<Version>| {
        version
            .as_ref()
            .map(|release| (release.generation, release.annotations.get(keys::REQUESTED_AT).cloned()))
    };
    (world.flux.cache != world.object).then(|| {
        world.with(|World { flux, object, .. }| {
            flux.queued |= trigger(&flux.cache) != trigger(object);
            (flux.cache, flux.awaits_cache) = (object.clone(), false);
        })
    })
}

pub fn retry(world: &World) -> Option<World> {
    let flux = &world.flux;
    (flux.backs_off && flux.pass.is_none() && !flux.queued)
        .then(|| world.with(|world| world.flux.queued = true))
}

impl Protocol {
    pub(crate) fn flux_steps(&self, world: &World, write_fails: bool) -> Option<World> {
        let Some(Pass { read, wanted, next: write }) = &world.flux.pass else { return act(world) };
        let written = match write {
            _ if write_fails => None,
            Write::Conditions => {
                update_status(world, |release| release.conditions.clone_from(&wanted.conditions))
            }
            Write::Finalizers => {
                self.update(world, |release| release.finalizers.clone_from(&wanted.finalizers))
            }
            Write::Status => update_status(world, |release| write_status(read, wanted, release)),
        };
        let failed = written.is_none();
        let mut next = written.unwrap_or_else(|| world.clone());
        // Flux adds its finalizer with no lock, and no fence can be put back on a deleting release.
        if let Some((old, new)) = world.object.as_ref().zip(next.object.as_ref()) {
            next.notes.excused |=
                old.deleting && old.is_fenced() && !new.is_fenced() && self.needs_fence(old);
        }
        next.flux.backs_off |= failed && world.object.is_some();
        next.flux.awaits_cache = read.has_history() != wanted.has_history() && next.flux.cache != next.object;
        next.flux.pass = pass(read, wanted, Some(*write)).filter(|_| next.object.is_some());
        Some(next)
    }
}

/// A merge patch of what differs from the version that it read.
fn write_status(read: &Release, wanted: &Release, release: &mut Release) {
    if wanted.observed_generation != read.observed_generation {
        release.observed_generation = wanted.observed_generation;
    }
    if wanted.status.last_handled_reconcile_at != read.status.last_handled_reconcile_at {
        release.status.last_handled_reconcile_at.clone_from(&wanted.status.last_handled_reconcile_at);
    }
    if wanted.status.inventory != read.status.inventory {
        release.status.inventory.clone_from(&wanted.status.inventory);
    }
    if wanted.has_history() != read.has_history() {
        remember(release, wanted.has_history());
    }
}

/// The next write after `done` that has anything to say.
fn pass(read: &Version, wanted: &Version, done: Option<Write>) -> Option<Pass> {
    let writes = [
        (Write::Conditions, wanted.conditions != read.conditions),
        (Write::Finalizers, wanted.finalizers != read.finalizers),
        (
            Write::Status,
            wanted.status != read.status || wanted.observed_generation != read.observed_generation,
        ),
    ];
    let mut left = writes.into_iter().skip(done.map_or(0, |done| done as usize + 1));
    left.find(|(_, differs)| *differs).map(|(next, _)| Pass {
        read: read.clone(),
        wanted: wanted.clone(),
        next,
    })
}

fn act(world: &World) -> Option<World> {
    let Flux { cache, queued, awaits_cache, .. } = &world.flux;
    let read = cache.as_ref().filter(|_| *queued && (!awaits_cache || *cache == world.object))?;
    let (mut next, mut wanted) = (world.clone(), Release::clone(read));
    let succeeded = match read.deleting {
        true => read.suspend || uninstall(&mut next, &mut wanted),
        false => read.has_flux_finalizer(),
    };
    if read.deleting && succeeded {
        wanted.finalizers.retain(|name| name != keys::FLUX_FINALIZER);
    } else if !read.deleting && !succeeded {
        wanted.finalizers.push(keys::FLUX_FINALIZER.to_owned());
    }
    if succeeded {
        wanted.observed_generation = Some(read.generation);
    }
    if let Some(request) = read.annotations.get(keys::REQUESTED_AT) {
        wanted.status.last_handled_reconcile_at = Some(request.clone());
    }
    (next.flux.queued, next.flux.backs_off) = (false, !succeeded);
    next.flux.pass = pass(read, &Version::new(wanted), None);
    Some(next)
}

/// False when it fails. A skip is no failure.
fn uninstall(world: &mut World, wanted: &mut Release) -> bool {
    if world.lacks_credentials || !wanted.has_history() {
        return true;
    }
    let generation = wanted.generation;
    if world.tenant_is_dead {
        wanted.conditions = vec![condition("UninstallFailed", "", generation)];
        return false;
    }
    let message = if world.has_helm_record { "Helm uninstall succeeded" } else { "Release was not found" };
    wanted.conditions = vec![condition("UninstallSucceeded", message, generation)];
    if world.has_helm_record {
        (world.installed, world.has_helm_record, wanted.status.inventory.entries) = (false, false, None);
    }
    remember(wanted, false);
    true
}
