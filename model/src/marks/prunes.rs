//! Deletions that were refused, and when to ask their owner to try again. Unasked, a Kustomization waits
//! out its retry interval, and a parent release its backoff.

use helmrelease::keys;

use crate::kustomization::Kustomization;
use crate::object::{Kind, Target};
use crate::release::{Release, fingerprint};
use crate::stakes::owners::{self, Owner};
use crate::stakes::{approval, edges, obstacles};
use crate::world::{View, World};

/// Its owner has tried to delete it, and will again.
pub fn is_pending(world: &World, release: &Release) -> bool {
    pruner(world, release).is_some()
        || world.releases.parent(release).is_some_and(|parent| has_dropped(world, parent, release))
}

/// The Kustomization that may be waiting to prune it, or a Kustomization above it.
pub fn pruner<'a>(world: &'a World, release: &Release) -> Option<&'a Kustomization> {
    // Labels can be forged into a ring.
    const MOST_GENERATIONS: usize = 32;
    let (mut target, mut applier) = (release.target(), release.applier());
    for _ in 0..MOST_GENERATIONS {
        let owner = world.kustomization(&applier?)?;
        if owner.may_be_pruning(&target) {
            return Some(owner);
        }
        applier =
            owner.marked.applier.as_deref().cloned().filter(|_| owner.spares_everything(true).is_none());
        target = Target::kustomization(owner.key.clone());
    }
    None
}

/// What a Kustomization could now delete, each with its version. It is asked once for each such list.
pub fn due_for_kustomization(kustomization: &Kustomization, view: &View<'_>) -> Vec<String> {
    let is_waiting = kustomization.is_deleting()
        || (kustomization.is_failing_to_prune() && !kustomization.is_reconciling());
    let is_ours = |target: &&Target| {
        view.settings.shard.matches(view.world.release(target).map_or(&kustomization.labels, |it| &it.labels))
    };
    // Up to Flux 2.8 the inventory no longer has it, and nothing would be tried again.
    let refused = kustomization
        .targets
        .iter()
        .take_while(|_| is_waiting)
        .filter(|target| kustomization.may_be_pruning(target));
    // One that another has adopted, or that is now exempt, it has only to forget.
    let is_spared = |it: &Target| view.world.node(it).is_some() && !kustomization.deletes(view.world, it);
    let due =
        |it: &Target| if is_spared(it) { Some(format!("{it} stays")) } else { deletable_version(it, view) };
    refused.filter(is_ours).filter_map(due).collect()
}

/// The same for a release whose uninstall has failed.
pub fn due_for_uninstall(parent: &Release, view: &View<'_>) -> Vec<String> {
    let has_failed = parent.has_flux_finalizer() && parent.is_retrying_an_uninstall();
    let targets =
        if has_failed { edges::beneath(view.world, &parent.target()).collect() } else { Vec::new() };
    targets.iter().filter_map(|target| deletable_version(target, view)).collect()
}

/// The request that has Flux try an upgrade again, now that it could delete a child or a hook that the guard refused.
///
/// Flux acts on each value once, and this changes only with what the user asked for. A rollback brings the children
/// back, so more would never end. Without remediation none comes back, and each one that can go earns a try.
pub fn reset_for_upgrade(parent: &Release, view: &View<'_>) -> Option<String> {
    if parent.deleting || parent.is_at_work() || !parent.upgrade_was_refused() {
        return None;
    }
    let dropped: Vec<&Release> =
        view.world.releases.children(parent.key()).filter(|it| has_dropped(view.world, parent, it)).collect();
    let can_go = |child: &&Release| deletable_version(&child.target(), view).is_some();
    let mut free: Vec<&str> = dropped.iter().copied().filter(can_go).map(|it| it.uid.as_str()).collect();
    // Helm deletes a hook before it makes it again.
    let applied =
        view.world.summary(parent).and_then(|it| it.deployed.as_ref()).into_iter().flat_map(|it| &it.objects);
    let hooks = applied.filter(|it| it.is_hook).filter_map(|it| view.world.node(&Target::of(&it.object)));
    free.extend(hooks.filter(|it| it.is_freed()).map(|it| it.uid));
    free.sort_unstable();
    // With remediation, one refusal would undo the whole upgrade again.
    let is_due =
        !free.is_empty() && (!parent.spec.remediates || dropped.iter().all(|it| it.deleting || can_go(it)));
    let children = if parent.spec.remediates { 0 } else { fingerprint(&free) };
    let token = format!("helmrelease-guard-{}-{:x}-{children:x}", parent.generation, parent.status.attempted);
    let is_new = parent.annotation(keys::RESET_AT) != Some(&token);
    (is_due && is_new).then_some(token)
}

fn has_dropped(world: &World, parent: &Release, child: &Release) -> bool {
    !parent.is_ready() && world.summary(parent).is_some_and(|summary| summary.dropped.contains(&child.key()))
}

/// Only once the marks and the verdict agree: a mark may be off for a moment because something replaced the object.
fn deletable_version(target: &Target, view: &View<'_>) -> Option<String> {
    let version = match view.world.release(target) {
        Some(it) => {
            (!it.deleting && view.settings.deletion_refusal(it).is_none()).then_some(&it.resource_version)
        }
        None => {
            let it = view.world.marked(target).filter(|it| it.deleted_at.is_none())?;
            let is_marked = it.annotation(keys::BLOCKED_BY).is_some() || view.world.is_guarded(target);
            (owners::spares_all(view.world, target) || it.passes() || !is_marked)
                .then_some(&it.resource_version)
        }
    }?;
    obstacles::of(view, target).is_empty().then(|| format!("{target} {version}"))
}

/// The guarded objects that a Kustomization was refused, or that an uninstall or an upgrade of a release failed on.
pub fn saved_from(world: &World, owner: &Target) -> Vec<Target> {
    let mut refused = match (world.release(owner), world.kustomization(&owner.key)) {
        (Some(release), _) if release.was_refused_a_deletion() => edges::data_of(world, release),
        (Some(release), _) if release.upgrade_was_refused() => {
            let applied = world
                .summary(release)
                .and_then(|it| it.deployed.as_ref())
                .into_iter()
                .flat_map(|it| &it.objects);
            applied.filter(|it| it.is_hook).map(|it| Target::of(&it.object)).collect()
        }
        (None, Some(it)) if owner.kind == Kind::Kustomization => it.refusals.named.iter().cloned().collect(),
        _ => Vec::new(),
    };
    // An approval that was given a moment ago saves nothing.
    refused.retain(|object| world.is_guarded(object) && approval::of(world, object).is_none());
    refused
}
