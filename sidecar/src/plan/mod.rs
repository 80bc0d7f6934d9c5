//! The planner: (release, findings, settings, now) gives one step and its reason.
//!
//! It asks for a fact only when it needs one, so a healthy release costs no request.

mod deleting;
mod edit;
mod facts;
mod facts_only;
mod findings;
mod live;
mod outcome;
mod reason;
mod suspended;
mod tenant;
#[cfg(test)]
mod tests;

use std::ops::Deref;
use std::time::Duration;

use helmrelease::intent::{Intent, RequireDeletionPolicy};
use helmrelease::keys;
use helmrelease::refusal::Refusal;
use jiff::Timestamp;

pub use edit::Edit;
pub use facts::{Authorship, Facts, Lookup, Objects, Question, Sighting, State, Terminating};
pub use facts_only::{give_up, judge, next};
pub use findings::{Answer, Findings, Need};
pub use outcome::{Ending, Outcome, Remedy, ending};
pub use reason::Reason;

use crate::clock::after;
use crate::helm::{Contents, Revision};
use crate::progress::Progress;
use crate::release::{Key, Release};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Give up every fence, and start nothing new.
    pub draining: bool,
    pub owner_annotations: Vec<String>,
    pub fence_timeout: Duration,
    /// The margin beyond a release's uninstall timeout. `None` turns recovery off.
    pub recovery: Option<Duration>,
    pub tenant_cleanup: bool,
    pub tenant_grace: Duration,
    pub namespace_grace: Duration,
    pub cluster_release_label: String,
    pub namespace_teardown: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            draining: false,
            owner_annotations: keys::DEFAULT_OWNER_ANNOTATIONS.map(String::from).into(),
            fence_timeout: Duration::from_secs(600),
            recovery: None,
            tenant_cleanup: true,
            tenant_grace: Duration::from_secs(120),
            namespace_grace: Duration::from_secs(600),
            cluster_release_label: keys::CLUSTER_RELEASE_LABEL.to_owned(),
            namespace_teardown: true,
        }
    }
}

impl Config {
    /// The HelmRelease, in the same namespace, that provides a remote release's cluster.
    pub fn provider<'a>(&self, release: &'a Release) -> Option<&'a str> {
        let name = release.labels.get(&self.cluster_release_label)?;
        (release.is_remote() && !name.is_empty() && *name != release.name).then_some(name)
    }
}

/// The [`Config`], and the policy's settings that the sidecar must share.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    pub config: Config,
    pub require_deletion_policy: RequireDeletionPolicy,
    /// The Helm release that installed the sidecar: its name, and the namespace of its objects.
    pub own_release: Option<Key>,
}

impl Settings {
    fn is_the_guard(&self, release: &Release) -> bool {
        !release.is_remote()
            && self.own_release == Some(Key::new(release.target_namespace(), &release.storage().name))
    }

    pub(crate) fn deletion_refusal(&self, release: &Release) -> Option<Refusal> {
        release.deletion_refusal(&self.owner_annotations, self.require_deletion_policy)
    }

    pub(crate) fn intent(&self, release: &Release) -> Intent {
        release.intent(&self.owner_annotations, self.require_deletion_policy)
    }
}

impl From<Config> for Settings {
    fn from(config: Config) -> Self {
        Self { config, require_deletion_policy: RequireDeletionPolicy::Unowned, own_release: None }
    }
}

impl Deref for Settings {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.config
    }
}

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
    Rearm(Revision, Contents),
    /// Rewrite the revision's status to `failed`.
    Repair(Revision),
    /// Record, then unfence.
    Conclude(Ending),
    /// Keep it: record, then in one write orphan it and remove Flux's finalizer and the fence.
    Abandon(Ending),
}

/// A decision, or the fact that must be looked up first.
pub type Decided<T> = Result<T, Question>;

pub const MOST_REARMS: u32 = 3;
pub const MOST_REPAIRS: u32 = 3;
/// How soon to look again at what no watch reports.
const POLL: Duration = Duration::from_secs(3);
const RETRY_LOOKUP: Duration = Duration::from_secs(30);

/// The release's next step.
pub fn decide(release: &Release, findings: &Findings, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    if hooks_cannot_run(release, findings, settings)? {
        return Ok(Step::DisableHooks.because(Reason::NamespaceTerminating));
    }
    match release.deleting {
        true => deleting::next(release, findings, settings, now),
        false => live::next(release, findings, settings, now),
    }
}

/// How a sweep that has run out of time gives up a fence. `cause` is what it last waited for or failed at.
pub(crate) fn out_of_time(release: &Release, findings: &Findings, cause: &str) -> Answer<Plan> {
    Ok(Step::let_go(release, outcome::out_of_time(release, findings, cause)?).because(Reason::Draining))
}

/// Nothing can be created in a namespace that is terminating or gone, so a delete hook would fail for ever.
fn hooks_cannot_run(release: &Release, facts: &Facts, config: &Config) -> Decided<bool> {
    let would_run_hooks = (release.has_flux_finalizer() || release.is_fenced())
        && release.unreadable.is_none()
        && !release.is_remote()
        && !release.is_orphan()
        && !release.spec.uninstall.disable_hooks;
    if !would_run_hooks || !config.namespace_teardown || config.draining {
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
