//! Which kept volume a claim's name stands for, and how `restore` and `purge` report on each.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use helmrelease::text::printable;
use serde::Serialize;

use crate::cli::args::{Format, Picking};
use crate::cli::session::Session;
use crate::cli::{ERROR, output};
use guard_model::release::Key;
use guard_model::undo::kept::Kept;

#[derive(Serialize)]
pub struct Done {
    pub claim: Key,
    pub volume: Option<String>,
    pub result: &'static str,
    pub detail: String,
}

#[derive(Serialize)]
struct Report {
    results: Vec<Done>,
}

/// Each claim that is asked for, with its volumes.
pub async fn by_claim(session: &Session, args: &Picking) -> anyhow::Result<BTreeMap<Key, Vec<Kept>>> {
    ensure!(args.volume.is_none() || args.claims.len() == 1, "--volume goes with one claim");
    let mut picked: BTreeMap<Key, Vec<Kept>> =
        args.claims.iter().map(|name| (session.key(name), Vec::new())).collect();
    for kept in super::all(session).await? {
        let claim = kept.claim();
        let is_among_all = args.all && (args.listing.all_namespaces || claim.namespace == session.namespace);
        if (is_among_all || picked.contains_key(&claim))
            && args.volume.as_ref().is_none_or(|name| *name == kept.name)
        {
            picked.entry(claim).or_default().push(kept);
        }
    }
    Ok(picked)
}

/// `None` when there is none.
pub fn only(volumes: Vec<Kept>) -> anyhow::Result<Option<Kept>> {
    let describe = |it: &Kept| match &it.note {
        Some(note) => format!("{} (deleted {:.0})", it.name, note.deleted_at),
        None => it.name.clone(),
    };
    if volumes.len() > 1 {
        bail!(
            "it has several kept volumes. Pick one with --volume: {}",
            Vec::from_iter(volumes.iter().map(describe)).join(", ")
        );
    }
    Ok(volumes.into_iter().next())
}

impl Done {
    /// As in kubectl, one failure does not stop the others.
    pub fn or_failed(claim: &Key, result: anyhow::Result<Self>) -> Self {
        result.unwrap_or_else(|error| Self {
            claim: claim.clone(),
            volume: None,
            result: "failed",
            detail: format!("{error:#}"),
        })
    }
}

pub fn report(format: Format, results: Vec<Done>) -> anyhow::Result<u8> {
    let is_failed = |it: &&Done| it.result == "failed";
    for failed in results.iter().filter(is_failed) {
        output::error(&anyhow::anyhow!("claim {}: {}", failed.claim, failed.detail));
    }
    if results.is_empty() {
        output::note("No volume is kept there.");
    }
    let code = if results.iter().any(|it| is_failed(&it)) { ERROR } else { 0 };
    let text = results.iter().filter(|it| !is_failed(it)).map(|it| printable(&it.detail) + "\n").collect();
    output::emit(format, &Report { results }, || text).map(|()| code)
}
