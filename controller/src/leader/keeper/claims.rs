//! Puts the finalizer on claims, and keeps the volume of one that is deleted.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::runtime::events::EventType;
use tokio::time::Instant;

use super::Keeper;
use guard_client::undo::claim_path;
use guard_client::{ApiResult, found};
use guard_model::clock::{after, between};
use guard_model::commands::restore_command;
use guard_model::object::{Kind, Marked};
use guard_model::release::{Key, Release};
use guard_model::undo::claim::{Candidate, Fate, Step, fate};
use guard_model::undo::kept::{self, Note};

/// How long a claim waits while the write that keeps its volume fails and might yet succeed.
const PATIENCE: Duration = Duration::from_secs(30);

impl Keeper<'_> {
    pub(super) async fn look_at_claim(&self, key: &Key) -> ApiResult<Option<Duration>> {
        let (undo, now) = (&self.engine.settings.undo, Timestamp::now());
        let step = {
            let known = self.known.borrow();
            let Some(claim) = known.claims.get(key).filter(|it| it.is_deleting || known.listing.is_empty())
            else {
                return Ok(None);
            };
            let is_selected = undo.namespaces.selects_all() || known.namespaces.contains(&key.namespace);
            claim.next(undo, is_selected && !known.classes_left_out.contains(&claim.class), now)
        };
        match step {
            Step::Wait(until) => return Ok(until.map(|until| between(now, until))),
            Step::Patch(patch) => _ = found(self.engine.cluster.patch(&claim_path(key), &patch).await)?,
            Step::LetGo => self.let_go(key).await?,
        }
        Ok(None)
    }

    async fn let_go(&self, key: &Key) -> ApiResult<()> {
        let cluster = &self.engine.cluster;
        let Some(claim) = cluster.claim(key).await? else { return Ok(()) };
        let candidate = Candidate::of(&claim, &self.engine.settings);
        if !(candidate.is_deleting && candidate.has_finalizer()) {
            return Ok(());
        }
        let not_kept = match self.keep(key, &claim).await {
            Ok(not_kept) => not_kept,
            Err(error) => {
                let since = *self.known.borrow_mut().failing.entry(key.clone()).or_insert_with(Instant::now);
                let may_pass = !error.is_refusal() || matches!(error.code, Some(409 | 429));
                if may_pass && since.elapsed() < PATIENCE {
                    return Err(error);
                }
                Some(error.message)
            }
        };
        cluster.set_undo_finalizer(key, &candidate, false).await?;
        if let Some(cause) = not_kept {
            self.metrics.note_not_kept();
            self.tell(
                key,
                &claim,
                EventType::Warning,
                "VolumeNotKept",
                &format!("Its volume is deleted for good: {cause}"),
            )
            .await;
        }
        Ok(())
    }

    /// Says why a volume that should be kept is not.
    async fn keep(&self, key: &Key, claim: &PersistentVolumeClaim) -> ApiResult<Option<String>> {
        let (cluster, undo) = (&self.engine.cluster, &self.engine.settings.undo);
        let Some(volume) = cluster.volume_of(claim).await? else { return Ok(None) };
        let name = volume.metadata.name.clone().unwrap_or_default();
        let room = undo
            .max_bytes
            .map(|most| most.saturating_sub(self.known.borrow().ledger.bytes_in(&key.namespace, &name)));
        match fate(claim, &volume, room) {
            Fate::LeaveAlone => return Ok(None),
            Fate::OverTheLimit => {
                return Ok(Some("with it, the namespace's kept volumes would pass undo.maxBytes".to_owned()));
            }
            Fate::Keep => {}
        }
        let mut note = Note::of(claim, &volume, undo.keep, Timestamp::now());
        note.is_approved |= self.is_approved_above(key, claim);
        // Before the write, so that claims that are deleted together share the limit.
        self.known.borrow_mut().ledger.promise(&name, &key.namespace, Some(kept::bytes(&volume)));
        if let Err(error) = cluster.keep_volume(&volume, &note).await {
            self.known.borrow_mut().ledger.promise(&name, &key.namespace, None);
            return if error.is_not_found() { Ok(None) } else { Err(error) };
        }
        self.tell_of_kept(claim, &volume, &note).await;
        Ok(None)
    }

    /// An operator's claims have no mark to show an approval.
    fn is_approved_above(&self, key: &Key, claim: &PersistentVolumeClaim) -> bool {
        let world = &self.engine.cache.borrow().world;
        let release = Marked::of(claim.metadata.clone()).origin.and_then(|it| world.releases.get(&it));
        release.is_some_and(Release::gives_up_its_data)
            || world.namespace(&key.namespace).is_some_and(|it| it.is_approved() || it.node().is_freed())
    }

    async fn tell_of_kept(&self, claim: &PersistentVolumeClaim, volume: &PersistentVolume, note: &Note) {
        let (name, uid) = (
            volume.metadata.name.as_deref().unwrap_or_default(),
            volume.metadata.uid.as_deref().unwrap_or_default(),
        );
        let until = after(note.deleted_at, self.engine.settings.undo.keep);
        let text = format!(
            "Claim {} is deleted, and volume {name} is kept until {until:.0}. To bring it back: {}",
            note.claim,
            restore_command(&note.claim)
        );
        let (target, type_) = (Kind::Volume.named(Key::new("", name)), EventType::Normal);
        // On the claim, a tenant can read it. On the volume, it outlasts the namespace.
        tokio::join!(
            self.tell(&note.claim, claim, type_, "VolumeKept", &text),
            self.engine.events.tell((&target, uid), type_, "VolumeKept", &text)
        );
    }

    async fn tell(
        &self,
        key: &Key,
        claim: &PersistentVolumeClaim,
        type_: EventType,
        reason: &str,
        text: &str,
    ) {
        tracing::info!(claim = %key, event = reason, note = text, "told");
        let uid = claim.metadata.uid.as_deref().unwrap_or_default();
        self.engine.events.tell((&Kind::Claim.named(key.clone()), uid), type_, reason, text).await;
    }
}
