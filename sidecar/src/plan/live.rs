//! A release that is not being deleted: its fence, what a suspension left, and recovery.

use helmrelease::keys;
use jiff::Timestamp;

use super::facts::{Answer, Facts, Ownership};
use super::{Lookup, MOST_REPAIRS, Plan, RETRY_LOOKUP, Reason, Step, tenant};
use crate::clock::after;
use crate::helm::{Header, Revision};
use crate::progress::{Progress, Repair};
use crate::release::Release;
use crate::settings::Settings;

pub fn next(release: &Release, facts: &Facts, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    let fenced = release.is_fenced();
    if settings.draining {
        return Ok(if fenced { Step::Unfence } else { Step::Wait(None) }.because(Reason::Draining));
    }
    if let Some(section) = release.unreadable {
        return Ok(Step::Wait(None).because(Reason::Unreadable(section)));
    }
    let asked_for = fence_asked_for(release);
    if let Some(reason) = asked_for.clone().filter(|_| !fenced) {
        return Ok(Step::Fence.because(reason));
    }
    if !release.suspend && release.annotations.contains_key(keys::SUSPENDED_AT) {
        return Ok(Step::ClearRecord.because(Reason::StaleSuspensionRecord));
    }
    if let Some(plan) = tenant::note_provider(release, facts, settings)? {
        return Ok(plan);
    }
    let stuck = match stuck_revision(release, facts)? {
        Ok(stuck) => stuck,
        Err(cause) => return Ok(Step::wait_for(RETRY_LOOKUP, now).because(Reason::LookupFailed(cause))),
    };
    if stuck.is_some() && !fenced {
        return Ok(Step::Fence.because(Reason::Stuck));
    }
    if let Some(plan) = recover(release, stuck, facts.header(), settings, now) {
        return Ok(plan);
    }
    Ok(match asked_for.or(stuck.map(|_| Reason::Stuck)) {
        Some(reason) => Step::Wait(None).because(reason),
        None if fenced => Step::Unfence.because(Reason::FenceNotNeeded),
        None => Step::Wait(None).because(Reason::NothingToDo),
    })
}

fn fence_asked_for(release: &Release) -> Option<Reason> {
    if !release.has_flux_finalizer() {
        None
    } else if release.suspend {
        Some(Reason::OwnedSuspension)
    } else {
        let labelled = release.labels.get(keys::FENCE_LABEL).is_some_and(|value| value == "true");
        labelled.then_some(Reason::Labelled)
    }
}

/// The live revision of ours that Flux has forgotten, or that an uninstall left half done.
fn stuck_revision<'a>(release: &Release, facts: &'a Facts) -> Answer<Lookup<Option<&'a Revision>>> {
    if release.is_ready() || release.is_remote() || !release.has_run() || !release.has_flux_finalizer() {
        return Ok(Ok(None));
    }
    let revision = match facts.live_revision()? {
        Ok(Some(revision)) if revision.is_uninstalling() || !release.has_history() => revision,
        other => return Ok(other.map(|_| None)),
    };
    Ok(facts.ownership(release, revision)?.map(|whose| (whose == Ownership::Ours).then_some(revision)))
}

/// Three writes, each safe to stop after: count the attempt, rewrite the revision, tell Flux.
/// Nothing is suspended, so no one else's suspension can be resumed by mistake.
fn recover(
    release: &Release,
    stuck: Option<&Revision>,
    header: Option<&Header>,
    settings: &Settings,
    now: Timestamp,
) -> Option<Plan> {
    let margin = (settings.recovers && !release.suspend).then_some(settings.recovery_margin)?;
    let mut progress = Progress::of(release);
    let Some(revision) = stuck.filter(|revision| revision.is_uninstalling()) else {
        progress.repair.as_mut().filter(|repair| repair.pending)?.pending = false;
        return Some(Step::request(progress, true, now).because(Reason::Repaired));
    };
    let due = after(revision.uninstalling_since(header?)?, release.uninstall_timeout()? + margin);
    if now < due {
        return Some(Step::Wait(Some(due)).because(Reason::MayStillBeUninstalling));
    }
    Some(match progress.repair.take().filter(|repair| repair.secret_uid == revision.uid) {
        Some(repair) if repair.pending => {
            Step::Repair(revision.clone()).because(Reason::UninstallInterrupted)
        }
        Some(repair) if repair.attempts >= MOST_REPAIRS => Step::Wait(None).because(Reason::RepairsExhausted),
        earlier => {
            let attempts = earlier.map_or(0, |repair| repair.attempts) + 1;
            progress.repair = Some(Repair { secret_uid: revision.uid.clone(), attempts, pending: true });
            Step::Note(progress).because(Reason::UninstallInterrupted)
        }
    })
}
