//! Asks a Kustomization or a parent release to reconcile, once what the guard has delayed can go on.

use guard_client::ApiResult;
use guard_model::contents::words::some_of;
use guard_model::marks::prunes::{due_for_kustomization, due_for_uninstall, reset_for_upgrade, saved_from};
use guard_model::object::Target;
use guard_model::stakes::words;
use guard_model::world::{View, World};
use kube::runtime::events::EventType;

use super::{Job, Marker};

/// Where an owner that is failing stands. A restart forgets the last one, which costs one more request.
#[derive(Clone, Default)]
pub struct Request {
    /// What it has been saved from losing.
    saved: Vec<Target>,
    /// What it could now delete.
    due: Vec<String>,
    /// A failed upgrade is tried again only after a reset.
    reset: Option<String>,
}

/// A failure comes and goes as Flux retries, so it is over only when the owner is well again.
fn is_failing(world: &World, owner: &Target) -> bool {
    match world.release(owner) {
        Some(release) => !release.is_ready(),
        None => world
            .kustomization(&owner.key)
            .filter(|it| it.target() == *owner)
            .is_some_and(|it| it.is_deleting() || it.is_failing_to_prune() || !it.refusals.named.is_empty()),
    }
}

fn request_for(view: &View<'_>, owner: &Target) -> Option<Request> {
    let world = view.world;
    let (due, reset) = match world.release(owner) {
        Some(parent) if parent.suspend || !view.settings.is_ours(parent) => (Vec::new(), None),
        Some(parent) => match reset_for_upgrade(parent, view) {
            Some(token) => (vec![token.clone()], Some(token)),
            None => (due_for_uninstall(parent, view), None),
        },
        None => (due_for_kustomization(world.kustomization(&owner.key)?, view), None),
    };
    let saved = if view.looks_after(owner)? { saved_from(world, owner) } else { Vec::new() };
    Some(Request { saved, due, reset })
}

impl Marker<'_> {
    pub(super) fn may_need_asking(&self, owner: &Target) -> bool {
        is_failing(&self.engine.cache.borrow().world, owner) || self.requests.borrow().contains_key(owner)
    }

    pub(super) async fn ask(&self, owner: &Target) -> ApiResult<()> {
        let decision =
            |view: &View<'_>| is_failing(view.world, owner).then(|| request_for(view, owner)).flatten();
        let Some(Request { saved, due, reset }) = self.decide(Job::Ask(owner.clone()), decision) else {
            self.requests.borrow_mut().remove(owner);
            return Ok(());
        };
        let mut last = self.requests.borrow().get(owner).cloned().unwrap_or_default();
        // Helm says only that it failed, and Flux's own Event may be cut short.
        if let Some(first) = saved.first().filter(|_| saved != last.saved) {
            let (names, approval) =
                (some_of(saved.iter().map(Target::to_string)).unwrap_or_default(), words::approval_of(first));
            let note = format!(
                "The guard refused to delete {names}, and the data is safe. If this is a mistake, revert it. To go ahead, name each in an annotation on this: {approval}"
            );
            self.tell(owner, EventType::Warning, "DataSaved", &note).await;
            last.saved = saved;
        }
        if due.iter().any(|object| !last.due.contains(object)) {
            if self.engine.dry_run {
                tracing::info!(object = owner.to_string(), "dry run: would ask Flux to prune again");
            } else {
                self.engine.cluster.request_reconcile(owner, reset.as_deref()).await?;
                tracing::info!(object = owner.to_string(), "asked Flux to prune again");
            }
            last.due = due;
        }
        self.requests.borrow_mut().insert(owner.clone(), last);
        Ok(())
    }
}
