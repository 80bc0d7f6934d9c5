//! The claims that wait on undo, and the volumes that it keeps.

use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::{Cause, Hold, hold};
use crate::cli::session::Session;
use crate::cli::volumes::Row;
use guard_client::marks::collection;
use guard_model::commands::restore_command;
use guard_model::object::{Kind, Marked, key_of};
use guard_model::release::Key;
use guard_model::undo::kept::{Kept, Standing};

/// For a claim that is deleted and still has the finalizer.
pub fn waiting(claim: &Key, marked: &Marked) -> Option<Hold> {
    let detail = format!(
        "Claim {claim} is deleted, and waits for the sidecar to keep its volume. Start the sidecar, and it goes"
    );
    let advice = "Without one, this keeps the volume and takes the finalizer off every claim";
    let waits = marked.deleted_at.is_some() && marked.finalizers.iter().any(|it| it == keys::UNDO);
    waits.then(|| hold(Cause::UndoWaits, detail, advice, "helmrelease-guard unmark --marks=undo".to_owned()))
}

/// Of the claims of a namespace that `counts`.
pub async fn waiting_in(session: &Session, namespace: &str, counts: impl Fn(&Marked) -> bool) -> Vec<Hold> {
    let mut holds = Vec::new();
    let keep = |claim: ObjectMeta| {
        let (key, marked) = (key_of(&claim), Marked::of(claim));
        holds.extend(waiting(&key, &marked).filter(|_| counts(&marked)));
    };
    let _ = session.cluster.list_metadata(&collection(&Kind::Claim, namespace), "", keep).await;
    holds
}

/// For a claim that is not bound, and names this volume.
pub fn pending(claim: &Key, kept: &Kept) -> Option<Hold> {
    let detail = format!(
        "Claim {claim} names volume {}, which undo keeps for the claim that it had, so it stays Pending",
        kept.name
    );
    let to = if kept.claim() == *claim { String::new() } else { format!(" --to {claim}") };
    let command = format!("{} --volume {}{to}", restore_command(&kept.claim()), kept.name);
    matches!(kept.standing, Standing::Released(_))
        .then(|| hold(Cause::VolumeKept, detail, "To bind them", command))
}

/// For each volume that is kept of these claims. None where volumes may not be listed.
pub async fn kept_of(session: &Session, is_asked_for: impl Fn(&Key) -> bool) -> Vec<Hold> {
    let all = session.cluster.kept_volumes().await.unwrap_or_default();
    let rows = all.iter().filter(|it| is_asked_for(&it.claim())).map(|it| Row::of(session, it));
    rows.filter_map(|row| Some(hold(Cause::VolumeKept, row.sentence()?, "To bring it back", row.command())))
        .collect()
}

/// For a claim that is there.
pub async fn of_claim(session: &Session, key: &Key, marked: &Marked) -> Vec<Hold> {
    let mut holds = Vec::from_iter(waiting(key, marked));
    if let Ok(Some(claim)) = session.cluster.claim(key).await
        && claim.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Pending"))
        && let Ok(Some(volume)) = session.cluster.volume_of(&claim).await
    {
        holds.extend(Kept::of(&volume).and_then(|kept| pending(key, &kept)));
    }
    if holds.is_empty() && session.cover.undo().is_some() {
        holds = kept_of(session, |claim| claim == key).await;
    }
    holds
}
