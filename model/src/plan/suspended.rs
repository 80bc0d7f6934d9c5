//! A release that is deleted while suspended. Plain Flux would keep it, so it is resumed only if
//! that is clearly meant, no other HelmRelease needs it, and it is this HelmRelease's own.

use jiff::Timestamp;

use super::facts::{Answer, Facts, Ownership};
use super::intent::{self, Objection};
use super::outcome::{Ending, ending};
use super::{POLL, Plan, Reason, Step};
use crate::clock::after;
use crate::release::{Key, Release};
use crate::settings::Settings;

/// The first that applies.
enum State {
    Succeeded {
        by: Key,
    },
    Unclear(Objection),
    NotItsOwn,
    /// A look-up failed, with this cause.
    Unknown(String),
    MeantToUninstall,
}

pub fn next(release: &Release, facts: &Facts, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    let timeout = after(release.deleted_at.unwrap_or(now), settings.fence_timeout);
    let ending = match State::of(release, facts, settings)? {
        State::MeantToUninstall => return Ok(Step::Resume.because(Reason::SuspendedWhileDeleting)),
        State::Unknown(cause) if now < timeout => {
            return Ok(Step::wait_for(POLL, now).because(Reason::LookupFailed(cause)));
        }
        State::Succeeded { by } => Ending::handed_over(&by),
        State::Unclear(objection) => ending(release, facts)?.kept(objection),
        State::NotItsOwn => ending(release, facts)?.kept("its Helm release has passed to someone else"),
        State::Unknown(cause) => ending(release, facts)?.kept(cause),
    };
    Ok(Step::Abandon(ending).because(Reason::Ended))
}

impl State {
    fn of(release: &Release, facts: &Facts, settings: &Settings) -> Answer<Self> {
        if let Some(section) = release.unreadable {
            return Ok(Self::Unknown(Reason::Unreadable(section).to_string()));
        }
        match facts.successor()? {
            Ok(None) => {}
            Ok(Some(successor)) => return Ok(Self::Succeeded { by: successor.clone() }),
            Err(cause) => return Ok(Self::Unknown(cause.clone())),
        }
        match intent::objection(release, facts, settings)? {
            Ok(None) => {}
            Ok(Some(objection)) => return Ok(Self::Unclear(objection)),
            Err(cause) => return Ok(Self::Unknown(cause)),
        }
        if release.is_remote() {
            return Ok(Self::MeantToUninstall);
        }
        let ownership = match facts.live_revision()? {
            Ok(Some(revision)) => facts.ownership(release, revision)?,
            Ok(None) => return Ok(Self::MeantToUninstall),
            Err(cause) => Err(cause),
        };
        Ok(match ownership {
            Err(cause) => Self::Unknown(cause),
            Ok(Ownership::Ours) => Self::MeantToUninstall,
            // An empty chart leaves no labels, and has nothing to lose.
            Ok(Ownership::Foreign) if facts.header().is_some_and(|header| header.is_empty) => {
                Self::MeantToUninstall
            }
            // The other one is being deleted too. The labels say which of them has the release.
            Ok(Ownership::Shared(_)) if facts.carries_labels_of(release) => Self::MeantToUninstall,
            Ok(_) => Self::NotItsOwn,
        })
    }
}
