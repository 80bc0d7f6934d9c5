//! Asks a Kustomization or a parent release to reconcile, once what the guard has delayed can go on.

use std::collections::HashMap;

use kube::runtime::events::EventType;

use super::Marker;
use guard_client::ApiResult;
use guard_model::marks::prunes::{due_for_kustomization, due_for_uninstall, reset_for_upgrade, saved_from};
use guard_model::object::Target;
use guard_model::stakes::words;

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
        self.tell_of_refusals().await;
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

    /// Helm says only that it failed, and Flux's own Event may be cut short.
    async fn tell_of_refusals(&self) {
        let saved: HashMap<Target, Vec<Target>> = {
            let world = &self.engine.cache.borrow().world;
            let releases = world
                .index
                .releases()
                .values()
                .filter(|it| !it.is_ready())
                .map(|it| Target::release(it.key()));
            let owners = world.kustomizations.keys().cloned().map(Target::kustomization).chain(releases);
            let ours = owners.filter(|it| self.view(world).looks_after(it) == Some(true));
            // A failure comes and goes as Flux retries, so it is over only when the owner is well again.
            self.told.borrow_mut().retain(|owner, _| match world.release(owner) {
                Some(it) => !it.is_ready(),
                None => world.kustomizations.get(&owner.key).is_some_and(|it| !it.refusals.named.is_empty()),
            });
            ours.map(|it| (saved_from(world, &it), it))
                .filter(|(saved, _)| !saved.is_empty())
                .map(|(saved, it)| (it, saved))
                .collect()
        };
        for (owner, objects) in saved {
            if self.told.borrow_mut().insert(owner.clone(), objects.clone()).as_ref() != Some(&objects) {
                let names = words::some_of(objects.iter().map(Target::to_string)).unwrap_or_default();
                let approval = objects.first().map(words::approval_of).unwrap_or_default();
                let note = format!(
                    "The guard refused to delete {names}, and the data is safe. If this is a mistake, revert it. To go ahead, name each in an annotation on this: {approval}"
                );
                self.tell(&owner, EventType::Warning, "DataSaved", &note).await;
            }
        }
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
