//! Finishes the deletions that an upgrade or a prune was made to skip, once someone has approved them.

use guard_client::ApiResult;
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Release;
use guard_model::stakes::{approval, left_behind, words};
use kube::runtime::events::EventType;

use super::Marker;

/// How far the deletion of an object that is left behind has come.
#[derive(Default)]
pub struct Progress {
    /// The version of the object for which its owner has been asked to reconcile.
    asked_for: Option<String>,
}

impl Marker<'_> {
    /// The only DELETE of data that the sidecar ever sends. `read` is the version that was judged, and `owners` are
    /// those above it, from the top down. Whatever makes this wait changes one of them, which runs the job again.
    pub(super) async fn finish_deletion(
        &self,
        target: &Target,
        read: &Marked,
        owners: &[Target],
    ) -> ApiResult<()> {
        let Some((owner, path)) = owners.last().zip(self.path(target)).filter(|_| !self.engine.dry_run)
        else {
            return Ok(());
        };
        for above in owners {
            if !self.is_seen_as_it_is(above).await? {
                return Ok(());
            }
        }
        // Flux does not watch the values that a release refers to, and those may want the object back.
        let version = Some(read.resource_version.clone());
        if owner.kind == Kind::Release
            && self.left_behind.borrow().get(target).is_none_or(|it| it.asked_for != version)
        {
            self.engine.cluster.request_reconcile(owner, None).await?;
            self.left_behind.borrow_mut().insert(target.clone(), Progress { asked_for: version });
        } else if self.is_still_due(target) && self.engine.cluster.delete_as_read(&path, read).await? {
            let note = format!("{target} was left behind, and is deleted as approved");
            self.tell(owner, EventType::Normal, "LeftBehindDeleted", &note).await;
        }
        Ok(())
    }

    /// The watches may have moved on during the reads.
    fn is_still_due(&self, target: &Target) -> bool {
        left_behind::to_be_finished(&self.view(&self.engine.cache.borrow().world), target).is_some()
    }

    /// The watch has the present version of an owner, and that has acted on all there is.
    async fn is_seen_as_it_is(&self, owner: &Target) -> ApiResult<bool> {
        let (cluster, cache) = (&self.engine.cluster, &self.engine.cache);
        if owner.kind == Kind::Release {
            let fresh = cluster.release(&owner.key).await?.map(|release| release.resource_version);
            let world = &cache.borrow().world;
            let is_read = |release: &Release| self.unread_stamp(release, world).is_none();
            return Ok(world
                .release(owner)
                .is_none_or(|seen| Some(&seen.resource_version) == fresh.as_ref() && is_read(seen)));
        }
        let Some(fresh) = cluster.kustomization(&owner.key).await? else { return Ok(true) };
        let source = cluster.source_revision(&fresh).await?;
        let is_seen = cache
            .borrow()
            .world
            .marked(owner)
            .is_some_and(|seen| seen.resource_version == fresh.marked.resource_version);
        Ok(is_seen && (source.is_none() || source == fresh.attempted_revision))
    }

    pub(super) async fn tell_of_left_behind(&self, target: &Target) {
        let (owner, has_a_successor) = {
            let world = &self.engine.cache.borrow().world;
            let is_named = approval::of(world, target).is_some_and(|approval| approval.names(target));
            let owner = left_behind::owner(world, target).filter(|_| !is_named);
            (owner, world.release(target).is_some_and(|release| release.successor().is_some()))
        };
        if let Some(owner) = owner {
            let way = match has_a_successor {
                true => "make it an orphan".to_owned(),
                false => format!("annotate this with {}", words::approval_of(target)),
            };
            let note = format!(
                "{target} was dropped, and is left behind with its data. If this is a mistake, revert it. Otherwise {way}"
            );
            self.tell(&owner, EventType::Warning, "DataSaved", &note).await;
        }
    }
}
