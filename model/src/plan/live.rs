//! A release that is not being deleted: its fence, what a suspension left, and recovery.

use helmrelease::keys;
use jiff::Timestamp;

use super::facts::{Answer, Facts, Ownership};
use super::{Lookup, MOST_REPAIRS, Plan, RETRY_LOOKUP, Reason, Step, tenant};
use crate::clock::after;
use crate::contents::Contents;
use crate::helm::Revision;
use crate::progress::{Progress, Repair};
use crate::release::{Release, short_digest};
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
    // Its own install waits for this process, so Flux has no history of it yet.
    let stuck = if settings.is_the_guard(release) { Ok(None) } else { stuck_revision(release, facts)? };
    let stuck = match stuck {
        Ok(stuck) => stuck,
        Err(cause) => return Ok(Step::wait_for(RETRY_LOOKUP, now).because(Reason::LookupFailed(cause))),
    };
    if stuck.is_some() && !fenced {
        return Ok(Step::Fence.because(Reason::Stuck));
    }
    if let Some(plan) = recover(release, stuck, facts, settings, now)? {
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
    facts: &Facts,
    settings: &Settings,
    now: Timestamp,
) -> Answer<Option<Plan>> {
    let mut progress = Progress::of(release);
    if release.suspend || !(settings.recovers || settings.protects()) {
        return Ok(None);
    }
    let Some(revision) = stuck.filter(|revision| revision.is_uninstalling()) else {
        return Ok(match progress.repair.as_mut().filter(|repair| repair.pending) {
            Some(repair) => {
                repair.pending = false;
                Some(Step::request(progress, true, now).because(Reason::Repaired))
            }
            // The same mistake may be made again.
            None => (release.is_ready() && progress.repaired_for.take().is_some())
                .then(|| Step::Note(progress).because(Reason::Repaired)),
        });
    };
    let earlier = progress.repair.take().filter(|repair| repair.secret_uid == revision.uid);
    if earlier.as_ref().is_some_and(|repair| repair.pending) {
        return Ok(Some(Step::Repair(revision.clone()).because(Reason::UninstallInterrupted)));
    }
    let attempts = earlier.map_or(0, |repair| repair.attempts);
    if was_stopped_by_a_mark(release, facts, settings)? {
        // Flux may fail in the same way again, and the next repair then waits for the user.
        let state = Some(state_asked_for(release));
        if std::mem::replace(&mut progress.repaired_for, state.clone()) == state {
            return Ok(Some(Step::Wait(None).because(Reason::AwaitsAChoice)));
        }
    } else {
        let began = facts.header().and_then(|header| revision.uninstalling_since(header));
        let Some((began, timeout)) = began.zip(release.uninstall_timeout()).filter(|_| settings.recovers)
        else {
            return Ok(None);
        };
        let due = after(began, timeout + settings.recovery_margin);
        if now < due {
            return Ok(Some(Step::Wait(Some(due)).because(Reason::MayStillBeUninstalling)));
        } else if attempts >= MOST_REPAIRS {
            return Ok(Some(Step::Wait(None).because(Reason::RepairsExhausted)));
        }
    }
    progress.repair =
        Some(Repair { secret_uid: revision.uid.clone(), attempts: attempts + 1, pending: true });
    Ok(Some(Step::Note(progress).because(Reason::UninstallInterrupted)))
}

/// Flux's own uninstall has ended on a refusal, and Flux will not try it again. So no Helm is at work, and the guard
/// must undo what it has most likely caused.
fn was_stopped_by_a_mark(release: &Release, facts: &Facts, settings: &Settings) -> Answer<bool> {
    if !(settings.protects() && release.was_refused_a_deletion() && release.has_baffled_flux()) {
        return Ok(false);
    }
    let could_be_marked = |contents: &Contents| {
        contents.destroys().next().is_some()
            || contents.deletes().any(|it| it.is_release() || it.is_kustomization())
    };
    Ok(facts.contents()?.as_ref().is_ok_and(could_be_marked))
}

/// Changes with its spec, its chart, its values and what is approved.
fn state_asked_for(release: &Release) -> String {
    let marks = [keys::DELETION_POLICY, keys::REINSTALL].map(|key| release.annotation(key));
    let is_free = [keys::HOLDS, keys::BLOCKED_BY].map(|key| release.annotation(key).is_none());
    short_digest(&format!("{} {} {marks:?} {is_free:?}", release.generation, release.status.attempted))
}
