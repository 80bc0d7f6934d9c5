//! Asks a Kustomization or a parent release to reconcile, once what the guard has delayed can go on.

use std::cell::RefCell;
use std::collections::HashMap;

use super::Marker;
use crate::cluster::{ApiResult, kustomizations, releases};
use crate::engine::cache::Cache;
use crate::marks::prunes::{due_for_kustomization, due_for_parent};
use crate::release::Key;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Owner {
    Kustomization(Key),
    /// A failed upgrade is tried again only after a reset.
    Parent {
        key: Key,
        reset: bool,
    },
}

/// What each owner was last asked for. A restart forgets it, which costs one more request.
pub type Requested = HashMap<Owner, Vec<String>>;

impl Marker<'_> {
    pub(super) async fn request(&self, cache: &RefCell<Cache>) -> ApiResult<()> {
        let mut result = Ok(());
        for (owner, objects) in self.due(cache) {
            let (name, path, reset) = match &owner {
                Owner::Kustomization(key) => {
                    (format!("Kustomization {key}"), kustomizations::path(key), false)
                }
                Owner::Parent { key, reset } => (format!("HelmRelease {key}"), releases::path(key), *reset),
            };
            if self.engine.dry_run {
                tracing::info!(object = name, "dry run: would ask Flux to prune again");
            } else if let Err(error) = self.engine.cluster.request_reconcile(&path, reset).await {
                result = Err(error);
                continue;
            } else {
                tracing::info!(object = name, "asked Flux to prune again");
            }
            self.requested.borrow_mut().insert(owner, objects);
        }
        result
    }

    /// The owners that have not yet been asked for what they could now delete.
    fn due(&self, cache: &RefCell<Cache>) -> Requested {
        let (cache, landscape) = (cache.borrow(), self.landscape.borrow());
        let (view, prunes) = (self.view(&cache, &landscape), &landscape.known.prunes);
        let by_git = prunes.iter().map(|(key, prune)| (key, due_for_kustomization(prune, &view)));
        let by_git = by_git
            .filter(|(_, objects)| !objects.is_empty())
            .map(|(key, it)| (Owner::Kustomization(key.clone()), it));
        let failing = cache
            .index
            .releases()
            .values()
            .filter(|it| !it.is_ready() && !it.suspend && self.marking.is_ours(it));
        let by_parents = failing.filter_map(|parent| {
            let objects = Some(due_for_parent(parent, &view)).filter(|objects| !objects.is_empty())?;
            Some((Owner::Parent { key: parent.key(), reset: !parent.deleting }, objects))
        });
        let mut requested = self.requested.borrow_mut();
        requested.retain(|owner, _| match owner {
            Owner::Kustomization(key) => prunes.contains_key(key),
            Owner::Parent { key, .. } => cache.index.releases().contains_key(key),
        });
        let is_new = |(owner, objects): &(Owner, Vec<String>)| {
            requested.get(owner).is_none_or(|before| objects.iter().any(|object| !before.contains(object)))
        };
        by_git.chain(by_parents).filter(is_new).collect()
    }
}
