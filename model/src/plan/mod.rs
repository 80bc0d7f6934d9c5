//! The planner: (release, facts, settings, now) gives one step and its reason.
//!
//! It asks for a fact only when it needs one, so a healthy release costs no request.

mod deleting;
mod edit;
mod facts;
mod intent;
mod live;
mod outcome;
mod reason;
mod suspended;
mod tenant;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

pub use edit::Edit;
pub use facts::{Answer, Authorship, Facts, Lookup, Objects, Question, Sighting, State, Terminating};
pub use intent::objection;
pub use outcome::{Ending, Outcome, Remedy, ending};
pub use reason::Reason;

use crate::clock::after;
use crate::helm::{Header, Revision};
use crate::progress::Progress;
use crate::release::Release;
use crate::settings::Settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub step: Step,
    pub reason: Reason,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Until the release changes, or at the latest until this time.
    Wait(Option<Timestamp>),
    Fence,
    Unfence,
    /// Remove what a suspension left on a release that is no longer suspended.
    ClearRecord,
    Note(Progress),
    /// Ask Flux to reconcile, and with `reset` to forget its failures.
    Request {
        progress: Progress,
        token: String,
        reset: bool,
    },
    Resume,
    DisableHooks,
    /// Write the revision back into `status.history`.
    Rearm(Revision, Header),
    /// Rewrite the revision's status to `failed`.
    Repair(Revision),
    /// Record, then unfence.
    Conclude(Ending),
    /// Keep it: record, then in one write orphan it and remove Flux's finalizer and the fence.
    Abandon(Ending),
}

pub const MOST_REARMS: u32 = 3;
pub const MOST_REPAIRS: u32 = 3;
/// How soon to look again at what no watch reports.
const POLL: Duration = Duration::from_secs(3);
const RETRY_LOOKUP: Duration = Duration::from_secs(30);

/// The release's next step.
pub fn decide(release: &Release, facts: &Facts, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    if hooks_cannot_run(release, facts, settings)? {
        return Ok(Step::DisableHooks.because(Reason::NamespaceTerminating));
    }
    match release.deleting {
        true => deleting::next(release, facts, settings, now),
        false => live::next(release, facts, settings, now),
    }
}

/// How a sweep that has run out of time gives up a fence. `cause` is what it last waited for or failed at.
pub fn out_of_time(release: &Release, facts: &Facts, cause: &str) -> Answer<Plan> {
    Ok(Step::let_go(release, outcome::out_of_time(release, facts, cause)?).because(Reason::Draining))
}

/// Nothing can be created in a namespace that is terminating or gone, so a delete hook would fail for ever.
fn hooks_cannot_run(release: &Release, facts: &Facts, settings: &Settings) -> Answer<bool> {
    let would_run_hooks = (release.has_flux_finalizer() || release.is_fenced())
        && release.unreadable.is_none()
        && !release.is_remote()
        && !release.is_orphan()
        && !release.spec.uninstall.disable_hooks;
    if !would_run_hooks || !settings.namespace_teardown || settings.draining {
        return Ok(false);
    }
    let terminating = facts.terminating()?;
    Ok(terminating.target && (release.deleting || terminating.own))
}

impl Step {
    fn because(self, reason: Reason) -> Plan {
        Plan { step: self, reason }
    }

    /// A suspended release that merely lost its fence would be lifted by the policy, which sees no successor.
    fn let_go(release: &Release, ending: Ending) -> Self {
        if release.suspend && !release.is_orphan() { Self::Abandon(ending) } else { Self::Conclude(ending) }
    }

    fn request(mut progress: Progress, reset: bool, now: Timestamp) -> Self {
        let token = progress.next_request(now);
        Self::Request { progress, token, reset }
    }

    fn wait_for(duration: Duration, now: Timestamp) -> Self {
        Self::Wait(Some(after(now, duration)))
    }

    /// One word for logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Wait(_) => "wait",
            Self::Fence => "fence",
            Self::Unfence => "unfence",
            Self::ClearRecord => "clear-record",
            Self::Note(_) => "note",
            Self::Request { .. } => "request",
            Self::Resume => "resume",
            Self::DisableHooks => "disable-hooks",
            Self::Rearm(..) => "rearm",
            Self::Repair(_) => "repair",
            Self::Conclude(_) => "conclude",
            Self::Abandon(ending) if ending.outcome == Outcome::Abandoned => "abandon",
            Self::Abandon(_) => "keep",
        }
    }
}
