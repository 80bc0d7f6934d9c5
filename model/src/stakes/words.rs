//! The words for obstacles and approvals. Nothing reads them back.

use std::fmt::{self, Display, Formatter};

use helmrelease::commands;
use helmrelease::intent::Doubt;
use helmrelease::keys;
use helmrelease::text::clipped;

use super::approval::Entry;
use super::obstacles::{Cause, Obstacle};
use crate::contents::words::some_of;
use crate::object::{Kind, Target};

/// What to do about an entry that approves nothing because it was there first.
pub const TO_RENEW: &str =
    "To approve such an object, take the entry out wherever it stands, let Flux apply that, and add it again";

/// A release goes by its bare name.
fn name(target: &Target) -> String {
    if target.kind == Kind::Release { target.key.to_string() } else { target.to_string() }
}

/// The text of `blocked-by` on a release or a Kustomization.
pub fn blockers<'a>(obstacles: impl Iterator<Item = &'a Obstacle>) -> Option<String> {
    some_of(obstacles.filter_map(|obstacle| match (&obstacle.via, &obstacle.cause) {
        // No approval on it would help.
        (Some(via), Cause::Successor(_) | Cause::Shares(..)) if *via == obstacle.object => {
            Some(format!("{} (taken over, so make it an orphan)", name(via)))
        }
        (Some(_), _) => obstacle.name().map(name),
        (None, Cause::Successor(key) | Cause::Shares(_, key)) => Some(key.to_string()),
        (None, Cause::Kept(key)) => Some(format!("{key} (its kept data)")),
        (None, _) => None,
    }))
}

/// Reads on from "it", or from the object's name.
impl Display for Cause {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(data) => write!(out, "{} ({})", Doubt::HoldsData, clipped(data, 400)),
            Self::Guarded(None) => out.write_str("holds data"),
            Self::Guarded(Some(owner)) => write!(out, "holds data, and is protected for {owner}"),
            Self::Confirm => Doubt::Unconfirmed.fmt(out),
            Self::Doubt(doubt) => doubt.fmt(out),
            Self::Successor(key) => write!(
                out,
                "is blocked by {key}, which has taken its Helm release over. Flux uninstalls by name"
            ),
            Self::Shares(object, key) => {
                write!(out, "would delete {object}, which HelmRelease {key} also has")
            }
            Self::Dependent(key) => write!(out, "is needed by {key}"),
            Self::Kept(key) => write!(out, "has data that HelmRelease {key} keeps"),
            Self::Reinstall(change) => {
                write!(out, "needs the approval {}", commands::reinstall_approval(change))
            }
            Self::Marked(keys::NEEDED_BY, text) => write!(out, "is needed by {}", clipped(text, 400)),
            Self::Marked(keys::CONFIRMS, text) => {
                write!(out, "holds what says confirm: {}", clipped(text, 400))
            }
            Self::Marked(keys::PROTECTED, _) => out.write_str("holds data"),
            Self::Marked(_, text) => write!(out, "is blocked by {}", clipped(text, 400)),
        }
    }
}

/// The line for Git that approves the loss of an object.
pub fn approval_of(target: &Target) -> String {
    format!("{}: {}", keys::MAY_DESTROY, target.entry())
}

impl Display for Obstacle {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.object, self.cause)
    }
}

/// Says that an entry which seems to approve an object does not, if there is one.
pub fn spent(entries: &[Entry]) -> Option<String> {
    let Entry { on, names, .. } = entries.iter().find(|entry| entry.is_spent)?;
    Some(format!(
        "The may-destroy entry {} on {on} is spent, since it was there first. {TO_RENEW}",
        names.entry()
    ))
}
