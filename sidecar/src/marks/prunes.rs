//! Deletions that were refused, and when to ask their owner to try again. Unasked, a Kustomization waits
//! out its retry interval, and a parent release its backoff.

use helmrelease::keys;

use crate::kustomization::Kustomization;
use crate::object::Target;
use crate::release::{Release, fingerprint};
use crate::stakes::{View, World, graph, obstacles};

/// Its owner has tried to delete it, and will again.
pub fn is_pending(world: &World, release: &Release) -> bool {
    pruner(world, release).is_some()
        || world.index.parent(release).is_some_and(|parent| has_dropped(world, parent, release))
}

/// The Kustomization that may be waiting to prune it, or a Kustomization above it.
pub fn pruner<'a>(world: &'a World, release: &Release) -> Option<&'a Kustomization> {
    // Labels can be forged into a ring.
    const MOST_GENERATIONS: usize = 32;
    let (mut target, mut applier) = (Target::release(release.key()), release.applier());
    for _ in 0..MOST_GENERATIONS {
        let owner = world.kustomizations.get(&applier?)?;
        if owner.may_be_pruning(&target) {
            return Some(owner);
        }
        applier = owner.marked.applier.as_deref().cloned().filter(|_| owner.spares_all(true).is_none());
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
    let refused =
        kustomization.targets.iter().filter(|target| is_waiting && kustomization.may_be_pruning(target));
    refused.filter(is_ours).filter_map(|target| deletable_version(target, view)).collect()
}

/// The same for a parent release whose uninstall has failed.
pub fn due_for_uninstall(parent: &Release, view: &View<'_>) -> Vec<String> {
    let has_failed = parent.deleting && parent.has_flux_finalizer() && parent.uninstall_error().is_some();
    let targets =
        if has_failed { graph::beneath(view.world, &Target::release(parent.key())) } else { Vec::new() };
    targets.iter().filter_map(|target| deletable_version(target, view)).collect()
}

/// The request that has Flux try an upgrade again, now that it could delete a child that the guard refused.
///
/// Flux acts on each value once, and this changes only with what the user asked for. A rollback brings the children
/// back, so more would never end. Without remediation none comes back, and each one that can go earns a try.
pub fn reset_for_upgrade(parent: &Release, view: &View<'_>) -> Option<String> {
    let failed =
        parent.condition("Released").filter(|it| it.reason == "UpgradeFailed" && !parent.deleting)?;
    let is_settled = parent.condition("Ready").is_some_and(|ready| ready.status == "False");
    let dropped: Vec<&Release> =
        view.world.index.children(parent.key()).filter(|it| has_dropped(view.world, parent, it)).collect();
    let can_go = |child: &&Release| deletable_version(&Target::release(child.key()), view).is_some();
    let mut free: Vec<&str> = dropped.iter().copied().filter(can_go).map(|it| it.uid.as_str()).collect();
    free.sort_unstable();
    // With remediation, one refusal would undo the whole upgrade again.
    let is_due =
        !free.is_empty() && (!parent.spec.remediates || dropped.iter().all(|it| it.deleting || can_go(it)));
    let children = if parent.spec.remediates { 0 } else { fingerprint(&free) };
    let token = format!("helmrelease-guard-{}-{:x}-{children:x}", parent.generation, parent.status.attempted);
    let is_new = parent.annotation(keys::RESET_AT) != Some(&token);
    (is_settled && is_due && is_new && failed.message.contains("helmrelease-guard")).then_some(token)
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
            (view.world.spares_all(target) || it.is_approved() || it.annotation(keys::BLOCKED_BY).is_none())
                .then_some(&it.resource_version)
        }
    }?;
    obstacles::of(view, target).is_empty().then(|| format!("{target} {version}"))
}
