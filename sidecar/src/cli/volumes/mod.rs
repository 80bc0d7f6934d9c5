//! `volumes`, `restore` and `purge`: the volumes that undo keeps.

mod pick;
mod prospects;
mod purge;
mod restore;

use anyhow::anyhow;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

pub use self::prospects::Prospects;
pub use self::purge::purge;
pub use self::restore::restore;
use super::args::{Format, Volumes};
use super::output;
use super::session::Session;
use guard_model::commands::restore_command;
use guard_model::release::Key;
use guard_model::undo::kept::{self, Kept, Standing};

#[derive(Serialize)]
struct Report {
    volumes: Vec<Row>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub claim: Key,
    volume: String,
    size: String,
    owner: Option<String>,
    state: &'static str,
    approved: bool,
    deleted_at: Option<Timestamp>,
    /// `None` for one that does not expire.
    expires_at: Option<Timestamp>,
    reserved_for: Option<Key>,
}

impl Row {
    pub fn of(session: &Session, kept: &Kept) -> Self {
        let (note, is_displaced) = (kept.note.as_ref(), kept.note.as_ref().is_some_and(|it| it.is_displaced));
        let (state, reserved_for) = match &kept.standing {
            Standing::Reserved(key) => ("reserved", Some(key.clone())),
            Standing::Deleting => ("deleting", None),
            Standing::Restored(..) | Standing::BoundByHand => ("bound", None),
            _ if kept.is_a_copy => ("copy", None),
            Standing::Altered => ("altered", None),
            Standing::Held => ("claim-deleting", None),
            Standing::Released(_) => (if is_displaced { "displaced" } else { "kept" }, None),
        };
        Self {
            claim: kept.claim(),
            volume: kept.name.clone(),
            size: kept::size(&kept.volume).to_owned(),
            owner: note.and_then(|it| it.owner.clone()),
            state,
            approved: note.is_some_and(|it| it.is_approved),
            deleted_at: note.map(|it| it.deleted_at),
            expires_at: session.cover.undo().and_then(|undo| kept.kept_until(undo.keep)),
            reserved_for,
        }
    }

    /// For one that `restore` would take.
    pub fn sentence(&self) -> Option<String> {
        let until = self.expires_at.map_or("it is purged".to_owned(), |at| format!("{at:.0}"));
        let text = format!("Volume {} of claim {} is kept until {until}", self.volume, self.claim);
        (!matches!(self.state, "deleting" | "bound")).then_some(text)
    }

    pub fn command(&self) -> String {
        format!("{} --volume {}", restore_command(&self.claim), self.volume)
    }
}

fn table(rows: &[Row]) -> String {
    let time = |time: Option<Timestamp>| time.map(|it| format!("{it:.0}"));
    let cells = |it: &Row| {
        let state = it.reserved_for.as_ref().map_or(it.state.to_owned(), |key| format!("reserved for {key}"));
        let expires = time(it.expires_at).or((it.state != "deleting").then(|| "never".to_owned()));
        let [owner, deleted, expires] =
            [it.owner.clone(), time(it.deleted_at), expires].map(Option::unwrap_or_default);
        [
            it.claim.namespace.clone(),
            it.claim.name.clone(),
            it.size.clone(),
            owner,
            state,
            deleted,
            expires,
            it.volume.clone(),
        ]
    };
    output::table(
        ["NAMESPACE", "CLAIM", "SIZE", "OWNER", "STATE", "DELETED", "EXPIRES", "VOLUME"],
        rows.iter().map(cells),
    )
}

/// Of every namespace: one that was deleted is no error.
async fn all(session: &Session) -> anyhow::Result<Vec<Kept>> {
    session.cluster.kept_volumes().await.map_err(|error| match error.is_forbidden() {
        true => anyhow!(
            "you may not list volumes, so ask an administrator. What was kept in the last hour is in your Events: kubectl -n {} get events --field-selector reason=VolumeKept",
            session.namespace
        ),
        false => error.into(),
    })
}

pub async fn list(session: &Session, args: &Volumes) -> anyhow::Result<u8> {
    let rows = all(session).await?.into_iter().map(|it| Row::of(session, &it));
    let is_here = |key: &Key| key.namespace == session.namespace;
    let is_shown =
        |it: &Row| args.all_namespaces || is_here(&it.claim) || it.reserved_for.as_ref().is_some_and(is_here);
    let report = Report { volumes: rows.filter(is_shown).collect() };
    if report.volumes.is_empty() && !args.all_namespaces {
        session.require_namespace().await?;
    }
    if report.volumes.is_empty() && args.output == Format::Table {
        let place =
            if args.all_namespaces { String::new() } else { format!(" for namespace {}", session.namespace) };
        let cause = if session.cover.undo().is_none() { " undo.enabled is off." } else { "" };
        output::note(&printable(&format!("No volume is kept{place}.{cause}")));
    }
    output::emit(args.output, &report, || table(&report.volumes)).map(|()| 0)
}
