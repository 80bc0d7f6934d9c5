//! A release that is being deleted. The first match wins.

use helmrelease::intent::Choice;
use jiff::Timestamp;

use super::facts::{Answer, Facts, Ownership};
use super::outcome::{ending, has_proof};
use super::{MOST_REARMS, POLL, Plan, Reason, Step, intent, suspended, tenant};
use crate::clock::after;
use crate::duration::age;
use crate::progress::Progress;
use crate::release::Release;
use crate::settings::Settings;

pub fn next(release: &Release, facts: &Facts, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    if release.is_fenced() && release.is_orphan() {
        return conclude(release, facts);
    }
    if release.has_flux_finalizer() {
        // With protection on, the policy lifts none unseen, and waits for this decision on an unfenced one too.
        let is_awaited = settings.protects() && !release.is_orphan() && release.choice() != Choice::Uninstall;
        if (release.is_fenced() || is_awaited) && release.suspend {
            return suspended::next(release, facts, settings, now);
        }
        if release.is_fenced() && settings.draining && settings.is_the_guard(release) {
            return Ok(Step::Unfence.because(Reason::Draining));
        }
        return tenant::next(release, facts, settings, now);
    }
    if !release.is_fenced() {
        return Ok(Step::Wait(None).because(Reason::OtherFinalizers));
    }

    // Only the fence is left, and it must never wedge a deletion.
    let mut progress = Progress::of(release);
    // Clocks differ between leaders. A start that is far ahead is forged or broken.
    let left_at = progress.flux_left_at.filter(|left_at| *left_at <= after(now, settings.fence_timeout));
    if left_at.is_some_and(|left_at| after(left_at, settings.fence_timeout) <= now) {
        let cause = format!("The fence timed out after {}", age(settings.fence_timeout));
        return Ok(Step::let_go(release, ending(release, facts)?.after(&cause)).because(Reason::Ended));
    }
    let mut plan = see_through(release, facts, &progress, settings, now)?;
    match (&mut plan.step, left_at) {
        (Step::Conclude(_) | Step::Abandon(_), _) => {}
        (_, None) => {
            progress.flux_left_at = Some(now);
            plan = Step::Note(progress).because(Reason::FluxLeft);
        }
        (Step::Wait(until), Some(left_at)) => {
            let timeout = after(left_at, settings.fence_timeout);
            *until = Some(until.map_or(timeout, |until| until.min(timeout)));
        }
        _ => {}
    }
    Ok(plan)
}

fn see_through(
    release: &Release,
    facts: &Facts,
    progress: &Progress,
    settings: &Settings,
    now: Timestamp,
) -> Answer<Plan> {
    if release.suspend {
        return suspended::next(release, facts, settings, now);
    }
    if release.unreadable.is_some() {
        return conclude(release, facts);
    }
    // Proof comes with Flux's first write. Waiting for its last one would cost a timer and a round trip.
    let flux_is_working = !release.flux_handled_generation() || release.request_is_pending();
    if flux_is_working && !(has_proof(release) && (release.is_remote() || facts.live_revision()? == Ok(None)))
    {
        return Ok(Step::Wait(None).because(Reason::FluxWorking));
    }
    if release.is_remote() {
        return conclude(release, facts);
    }
    let look_again = |reason: Reason| Ok(Step::wait_for(POLL, now).because(reason));
    let revision = match facts.live_revision()? {
        Ok(Some(revision)) => revision,
        Ok(None) if has_proof(release) => return conclude(release, facts),
        // Helm purges its revisions when its wait times out, so slow objects outlast it.
        Ok(None) => match facts.objects()?.terminating.first() {
            Some(object) => return look_again(Reason::ObjectsTerminating(object.clone())),
            None => return conclude(release, facts),
        },
        Err(cause) => return look_again(Reason::LookupFailed(cause)),
    };
    let header = match (facts.ownership(release, revision)?, facts.header()) {
        (Ok(Ownership::Ours), Some(header)) => header,
        (Ok(_), _) => return conclude(release, facts),
        (Err(cause), _) => return look_again(Reason::LookupFailed(cause)),
    };
    // Flux has let go, so plain Flux would keep it, and a re-arm needs the same intent as any other uninstall.
    match intent::objection(release, facts, settings)? {
        Ok(None) => {}
        Ok(Some(objection)) => {
            return Ok(Step::Conclude(ending(release, facts)?.kept(objection)).because(Reason::Ended));
        }
        Err(cause) => return look_again(Reason::LookupFailed(cause)),
    }
    if progress.rearms >= MOST_REARMS {
        return look_again(Reason::RearmsExhausted);
    }
    // Spread over the timeout, so that a passing fault does not use up every try.
    let due = progress
        .flux_left_at
        .map_or(now, |left_at| after(left_at, settings.fence_timeout / 4 * progress.rearms));
    let step = if progress.rearms > 0 && now < due {
        Step::Wait(Some(due))
    } else if release.has_history() && !release.status.storage_namespace.is_empty() {
        // Flux uninstalls a deleting release with or without its finalizer.
        Step::request(Progress { rearms: progress.rearms + 1, ..progress.clone() }, false, now)
    } else {
        Step::Rearm(revision.clone(), header.clone())
    };
    Ok(step.because(Reason::Forgotten))
}

fn conclude(release: &Release, facts: &Facts) -> Answer<Plan> {
    Ok(Step::Conclude(ending(release, facts)?).because(Reason::Ended))
}
