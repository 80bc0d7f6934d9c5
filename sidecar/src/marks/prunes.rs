//! Deletions that were refused, and when to ask their owner to try again. Unasked, a Kustomization waits
//! out its retry interval, and a parent release its backoff.

use helmrelease::keys;
use helmrelease::refusal::NOT_YET;

use super::{Target, View};
use crate::release::Release;

/// What is kept of a Kustomization.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prune {
    /// What its last prune was refused on. `None` until it has been seen between two reconciles. One that is
    /// being deleted reports no refusal, so then this is all that it deletes.
    pub refused: Option<Vec<Refused>>,
    pub is_reconciling: bool,
    /// Its labels match this shard's selector.
    pub is_ours: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refused {
    pub target: Target,
    /// The refusal ends when a mark comes off, and Flux still has it in its inventory.
    pub is_retried: bool,
}

/// Its owner has tried to delete it, and will again.
pub fn is_pending(release: &Release, view: &View<'_>) -> bool {
    let target = Target::release(release.key());
    let by_git = release.applier().and_then(|key| view.known.prunes.get(&key)).is_some_and(|prune| {
        prune.refused.as_ref().is_none_or(|refused| refused.iter().any(|it| it.target == target))
    });
    by_git || view.index.parent(release).is_some_and(|parent| upgrade_was_refused(parent, release))
}

/// What a Kustomization could now delete, each with its version. It is asked once for each such list.
pub fn due_for_kustomization(prune: &Prune, view: &View<'_>) -> Vec<String> {
    let refused = prune.refused.iter().flatten().filter(|it| it.is_retried && !prune.is_reconciling);
    let is_ours = |target: &&Target| {
        view.index.releases().get(&target.key).map_or(prune.is_ours, |release| view.marking.is_ours(release))
    };
    refused
        .map(|it| &it.target)
        .filter(is_ours)
        .filter_map(|target| deletable_version(target, view))
        .collect()
}

/// The same for a parent release, whose uninstall or upgrade deletes children and Namespaces.
pub fn due_for_parent(parent: &Release, view: &View<'_>) -> Vec<String> {
    let is_uninstalling =
        parent.deleting && parent.has_flux_finalizer() && parent.uninstall_error().is_some();
    let children = view.index.children(parent.key());
    let children = children.filter(|child| is_uninstalling || upgrade_was_refused(parent, child));
    let namespaces =
        view.summary(parent).filter(|_| is_uninstalling).into_iter().flat_map(|it| &it.namespaces);
    let targets =
        children.map(|child| Target::release(child.key())).chain(namespaces.map(|it| Target::namespace(it)));
    targets.filter_map(|target| deletable_version(&target, view)).collect()
}

fn upgrade_was_refused(parent: &Release, child: &Release) -> bool {
    let failed = parent.condition("Released").filter(|released| released.reason == "UpgradeFailed");
    failed.is_some_and(|failed| failed.message.contains(&format!("{} {NOT_YET}", child.id())))
}

fn deletable_version(target: &Target, view: &View<'_>) -> Option<String> {
    let version = match view.known.marked.get(target) {
        Some(namespace) => {
            let is_free =
                namespace.deleted_at.is_none() && !namespace.annotations.contains_key(keys::BLOCKED_BY);
            is_free.then_some(&namespace.resource_version)
        }
        None => {
            let release = view.index.releases().get(&target.key)?;
            let refusal = view.settings.deletion_refusal(release);
            (!release.deleting && refusal.is_none()).then_some(&release.resource_version)
        }
    };
    Some(format!("{target} {}", version?))
}
