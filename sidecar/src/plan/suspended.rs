//! A fenced release that is deleted while suspended. Plain Flux would keep it, so it is resumed only if
//! that is clearly meant, no other HelmRelease needs it, and it is this HelmRelease's own.

use helmrelease::intent::{Choice, Doubt, Intent, RequireDeletionPolicy};
use jiff::Timestamp;

use super::findings::{Answer, Findings, Ownership};
use super::outcome::{Ending, ending};
use super::{POLL, Plan, Reason, Settings, Step};
use crate::clock::after;
use crate::release::{Key, Release};

/// The first that applies. docs/sidecar.md has them as a table.
enum State {
    Succeeded {
        by: Key,
    },
    InDoubt(Doubt),
    NotItsOwn,
    /// A look-up failed, with this cause.
    Unknown(String),
    MeantToUninstall,
}

pub fn next(release: &Release, findings: &Findings, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    let kept =
        |cause: &str| Answer::Ok(ending(release, findings)?.after(&format!("The guard kept it: {cause}")));
    let timeout = after(release.deleted_at.unwrap_or(now), settings.fence_timeout);
    let ending = match State::of(release, findings, settings)? {
        State::MeantToUninstall => return Ok(Step::Resume.because(Reason::SuspendedWhileDeleting)),
        State::Unknown(cause) if now < timeout => {
            return Ok(Step::wait_for(POLL, now).because(Reason::LookupFailed(cause)));
        }
        State::Succeeded { by } => Ending::handed_over(&by),
        State::InDoubt(doubt) => kept(&format!("it {doubt}"))?,
        State::NotItsOwn => kept("its Helm release has passed to someone else")?,
        State::Unknown(cause) => kept(&cause)?,
    };
    Ok(Step::Abandon(ending).because(Reason::Ended))
}

impl State {
    fn of(release: &Release, findings: &Findings, settings: &Settings) -> Answer<Self> {
        if let Some(section) = release.unreadable {
            return Ok(Self::Unknown(Reason::Unreadable(section).to_string()));
        }
        match findings.successor()? {
            Ok(None) => {}
            Ok(Some(successor)) => return Ok(Self::Succeeded { by: successor.clone() }),
            Err(cause) => return Ok(Self::Unknown(cause.clone())),
        }
        if let Intent::InDoubt(doubt) = settings.intent(release)
            && !goes_with_its_namespace(release, findings, settings)?
        {
            return Ok(Self::InDoubt(doubt));
        }
        if release.is_remote() {
            return Ok(Self::MeantToUninstall);
        }
        let ownership = match findings.live_revision()? {
            Ok(Some(revision)) => findings.ownership(release, revision)?,
            Ok(None) => return Ok(Self::MeantToUninstall),
            Err(cause) => Err(cause),
        };
        Ok(match ownership {
            Err(cause) => Self::Unknown(cause),
            Ok(Ownership::Ours) => Self::MeantToUninstall,
            // An empty chart leaves no labels, and has nothing to lose.
            Ok(Ownership::Foreign) if findings.details.is_empty => Self::MeantToUninstall,
            // The other one is being deleted too. The labels say which of them has the release.
            Ok(Ownership::Shared(_)) if findings.carries_labels_of(release) => Self::MeantToUninstall,
            Ok(_) => Self::NotItsOwn,
        })
    }
}

/// Its objects are being deleted anyway, so keeping it would only leak the cluster-scoped ones.
fn goes_with_its_namespace(release: &Release, findings: &Findings, settings: &Settings) -> Answer<bool> {
    Ok(release.choice() == Choice::Unset
        && !release.is_remote()
        && settings.require_deletion_policy != RequireDeletionPolicy::Always
        && findings.terminating()?.target)
}
