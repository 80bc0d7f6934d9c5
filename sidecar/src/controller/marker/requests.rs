//! Asks a Kustomization or a parent release to reconcile, once what the guard has delayed can go on.

use std::collections::HashMap;

use super::Marker;
use crate::cluster::ApiResult;
use crate::marks::prunes::{due_for_kustomization, due_for_uninstall, reset_for_upgrade};
use crate::object::Target;

/// What each owner was last asked for. A restart forgets it, which costs one more request.
pub type Requested = HashMap<Target, Vec<String>>;

struct Due {
    owner: Target,
    /// What it could now delete.
    objects: Vec<String>,
    /// A failed upgrade is tried again only after a reset.
    reset: Option<String>,
}

impl Marker<'_> {
    pub(super) async fn request(&self) -> ApiResult<()> {
        let mut result = Ok(());
        for Due { owner, objects, reset } in self.due() {
            if self.engine.dry_run {
                tracing::info!(object = owner.to_string(), "dry run: would ask Flux to prune again");
            } else if let Err(error) = self.engine.cluster.request_reconcile(&owner, reset.as_deref()).await {
                result = Err(error);
                continue;
            } else {
                tracing::info!(object = owner.to_string(), "asked Flux to prune again");
            }
            self.requested.borrow_mut().insert(owner, objects);
        }
        result
    }

    /// The owners that have not yet been asked for what they could now delete.
    fn due(&self) -> Vec<Due> {
        let world = &self.engine.cache.borrow().world;
        let view = self.view(world);
        let by_git = world.kustomizations.values().map(|it| Due {
            owner: Target::kustomization(it.key.clone()),
            objects: due_for_kustomization(it, &view),
            reset: None,
        });
        let failing = world
            .index
            .releases()
            .values()
            .filter(|it| !it.is_ready() && !it.suspend && self.settings.is_ours(it));
        let by_parents = failing.map(|parent| {
            let reset = reset_for_upgrade(parent, &view);
            let objects = reset.clone().map_or_else(|| due_for_uninstall(parent, &view), |token| vec![token]);
            Due { owner: Target::release(parent.key()), objects, reset }
        });
        let mut requested = self.requested.borrow_mut();
        requested.retain(|owner, _| world.release(owner).is_some() || world.marked(owner).is_some());
        let is_new = |due: &Due| {
            due.objects
                .iter()
                .any(|object| requested.get(&due.owner).is_none_or(|before| !before.contains(object)))
        };
        by_git.chain(by_parents).filter(is_new).collect()
    }
}
