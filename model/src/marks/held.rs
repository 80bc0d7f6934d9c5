//! `held`: a release still needs this namespace's revisions or credentials to uninstall.

use super::shared;
use crate::release::Release;
use crate::world::releases::Link;
use crate::world::{View, World};

/// `None` when that is up to another shard.
pub fn on_namespace(name: &str, view: &View<'_>) -> Option<bool> {
    let world = view.world;
    let needs_it = |release: &&Release| {
        let needs_its_storage =
            release.deleting && stores_in(world, release, name) && !waits_for(world, release, name);
        release.has_uninstall_ahead() && (release.namespace == name || needs_its_storage)
    };
    shared::wanted(view.settings, world.releases.with(&Link::Namespace(name.to_owned())).filter(needs_it))
}

/// Any tenant can name a namespace as its storage, so the revision there must carry its labels.
fn stores_in(world: &World, release: &Release, name: &str) -> bool {
    match world.summary(release) {
        Some(summary) => summary.places.contains_key(name),
        // Flux clears the history when it gives up, and the fence may still need the revision.
        None => release.has_history() || release.is_fenced(),
    }
}

/// Its own uninstall deletes the namespace, and Helm waits for that to go.
fn waits_for(world: &World, release: &Release, name: &str) -> bool {
    let mut summaries = world.releases.family(release).into_iter().filter_map(|member| world.summary(member));
    summaries.any(|summary| summary.namespaces.iter().any(|it| it == name))
}
