//! `held`: a release still needs this namespace's revisions or credentials to uninstall.

use super::View;
use crate::index::Link;
use crate::release::Release;

/// `None` when that is up to another shard.
pub fn on_namespace(name: &str, view: &View<'_>) -> Option<bool> {
    let related = view.index.with(&Link::Namespace(name.to_owned()));
    view.marking.shared(related.filter(|release| {
        release.has_uninstall_ahead()
            && (release.namespace == name || (release.deleting && stores_in(release, name, view)))
    }))
}

/// Any tenant can name a namespace as its storage, so the revision there must carry its labels.
fn stores_in(release: &Release, name: &str, view: &View<'_>) -> bool {
    match view.summary(release) {
        Some(summary) => summary.places.contains_key(name),
        // Flux clears the history when it gives up, and the fence may still need the revision.
        None => release.has_history() || release.is_fenced(),
    }
}
