//! A release that is being deleted. The first match wins.

use helmrelease::DeletionPolicy;
use jiff::Timestamp;

use super::outcome::{has_proof, judge};
use super::{Config, Decided, Facts, MOST_REARMS, POLL, Plan, Reason, Step, tenant};
use crate::progress::Progress;
use crate::release::Release;
use crate::timing::{after, age};

pub fn next(release: &Release, facts: &Facts, config: &Config, now: Timestamp) -> Decided<Plan> {
    if release.is_fenced() && release.is_orphan() {
        return conclude(release, facts);
    }
    if release.has_flux_finalizer() {
        if release.is_fenced() && may_resume(release) {
            return Ok(Step::Resume.because(Reason::SuspendedWhileDeleting));
        }
        return tenant::next(release, facts, config, now);
    }
    if !release.is_fenced() {
        return Ok(Step::Wait(None).because(Reason::OtherFinalizers));
    }

    // Only the fence is left, and it must never wedge a deletion.
    let mut progress = Progress::of(release);
    // Clocks differ between leaders. A start that is far ahead is forged or broken.
    let left_at = progress.flux_left_at.filter(|left_at| *left_at <= after(now, config.fence_timeout));
    if left_at.is_some_and(|left_at| after(left_at, config.fence_timeout) <= now) {
        let cause = format!("The fence timed out after {}", age(config.fence_timeout));
        return Ok(Step::Conclude(judge(release, facts)?.after(&cause)).because(Reason::Ended));
    }
    let mut plan = see_through(release, facts, &progress, config, now)?;
    match (&mut plan.step, left_at) {
        (Step::Conclude(_), _) => {}
        (_, None) => {
            progress.flux_left_at = Some(now);
            plan = Step::Note(progress).because(Reason::FluxLeft);
        }
        (Step::Wait(until), Some(left_at)) => {
            let timeout = after(left_at, config.fence_timeout);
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
    config: &Config,
    now: Timestamp,
) -> Decided<Plan> {
    if release.unreadable.is_some() || release.suspend && !may_resume(release) {
        return conclude(release, facts);
    }
    if release.suspend {
        return Ok(Step::Resume.because(Reason::SuspendedWhileDeleting));
    }
    // Proof comes with Flux's first write. Waiting for its last one would cost a timer and a round trip.
    let flux_is_working = !release.flux_handled_generation() || release.request_is_pending();
    if flux_is_working && !(has_proof(release) && (release.is_remote() || facts.live_record()? == Ok(None))) {
        return Ok(Step::Wait(None).because(Reason::FluxWorking));
    }
    if release.is_remote() {
        return conclude(release, facts);
    }
    let look_again = |reason: Reason| Ok(Step::wait_for(POLL, now).because(reason));
    let record = match facts.live_record()? {
        Ok(Some(record)) => record,
        Ok(None) if has_proof(release) => return conclude(release, facts),
        // Helm purges its record when its wait times out, so slow objects outlast it.
        Ok(None) => match facts.objects()?.terminating.first() {
            Some(object) => return look_again(Reason::ObjectsTerminating(object.clone())),
            None => return conclude(release, facts),
        },
        Err(cause) => return look_again(Reason::LookupFailed(cause)),
    };
    let authorship = match facts.authorship()? {
        Ok(authorship) if authorship.is_of(release) && means_uninstall(release) => authorship,
        Ok(_) => return conclude(release, facts),
        Err(cause) => return look_again(Reason::LookupFailed(cause.clone())),
    };
    if progress.rearms >= MOST_REARMS {
        return look_again(Reason::RearmsExhausted);
    }
    // Spread over the timeout, so that a passing fault does not use up every try.
    let due = progress
        .flux_left_at
        .map_or(now, |left_at| after(left_at, config.fence_timeout / 4 * progress.rearms));
    let step = if progress.rearms > 0 && now < due {
        Step::Wait(Some(due))
    } else if release.has_history() && !release.status.storage_namespace.is_empty() {
        // Flux uninstalls a deleting release with or without its finalizer.
        Step::request(Progress { rearms: progress.rearms + 1, ..progress.clone() }, false, now)
    } else {
        Step::Rearm(record.clone(), authorship.contents.clone())
    };
    Ok(step.because(Reason::Forgotten))
}

/// A misspelt or half-made orphan mark is doubt, and in doubt the release is kept.
fn means_uninstall(release: &Release) -> bool {
    matches!(release.deletion_policy(), DeletionPolicy::Unset | DeletionPolicy::Uninstall)
}

fn may_resume(release: &Release) -> bool {
    release.suspend && means_uninstall(release)
}

fn conclude(release: &Release, facts: &Facts) -> Decided<Plan> {
    Ok(Step::Conclude(judge(release, facts)?).because(Reason::Ended))
}
