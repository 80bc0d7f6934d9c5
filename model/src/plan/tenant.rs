//! A deleting release whose cluster may be dead.
//!
//! No probe tells gone from briefly down: `/version` answers with etcd dead. So the sidecar needs
//! evidence that someone is tearing the cluster down, and then lets Flux be the probe.

use helmrelease::keys;
use jiff::Timestamp;

use super::{Answer, Ending, Facts, POLL, Plan, Reason, Sighting, State, Step};
use crate::clock::after;
use crate::progress::{Evidence, Progress, Source};
use crate::release::Release;
use crate::settings::Settings;

/// For a deleting release that still has Flux's finalizer.
pub fn next(release: &Release, facts: &Facts, settings: &Settings, now: Timestamp) -> Answer<Plan> {
    let applies = settings.tenant_cleanup && !settings.draining && release.is_remote();
    // Flux does not try a suspended release, so its echo would prove nothing.
    if !applies || release.suspend || release.unreadable.is_some() {
        return Ok(Step::Wait(None).because(Reason::FluxWorking));
    }
    let sightings = facts.sightings()?;
    if let Some(plan) = note_changes(release, sightings) {
        return Ok(plan);
    }
    let mut progress = Progress::of(release);
    let is = |source: Source, state: State| {
        sightings.iter().any(|seen| seen.source == source && seen.state == state)
    };
    // Flux gives up by itself, but its backoff reaches 15 minutes.
    if is(Source::Secret, State::Gone) && !progress.told_secret_is_gone {
        progress.told_secret_is_gone = true;
        return Ok(Step::request(progress, false, now).because(Reason::KubeconfigGone));
    }

    let grace_end = |evidence: &Evidence| {
        let grace = if evidence.source == Source::Namespace {
            settings.namespace_grace
        } else {
            settings.tenant_grace
        };
        after(evidence.since.max(release.deleted_at.unwrap_or(now)), grace)
    };
    let readable = progress.evidence.iter().filter(|evidence| !is(evidence.source, State::Unknown));
    let Some(evidence) = readable.min_by_key(|evidence| grace_end(evidence)) else {
        return Ok(Step::wait_for(POLL, now).because(Reason::NoTeardownEvidence));
    };
    if now < grace_end(evidence) {
        return Ok(Step::wait_for(POLL, now).because(Reason::TenantGrace(grace_end(evidence))));
    }

    let step = if progress.probe.is_none()
        || progress.probe.as_ref() != release.annotations.get(keys::REQUESTED_AT)
    {
        let token = progress.next_request(now);
        progress.probe = Some(token.clone());
        Step::Request { progress, token, reset: false }
    } else if release.request_is_pending() || release.flux_is_done() {
        Step::Wait(None)
    } else {
        let kind = match evidence.source {
            Source::Secret if release.kubeconfig_config_map().is_some() => "ConfigMap".to_owned(),
            source => format!("{source:?}"),
        };
        Step::Abandon(Ending::abandoned(&format!(
            "its cluster is being torn down ({kind} {} was deleted), and Flux tried after the grace and could not uninstall it",
            evidence.name
        )))
    };
    Ok(step.because(Reason::ProbingTenant))
}

/// A provider may be gone before its children are deleted, so live children take note too.
pub fn note_provider(release: &Release, facts: &Facts, settings: &Settings) -> Answer<Option<Plan>> {
    if !settings.tenant_cleanup || settings.provider(release).is_none() {
        return Ok(None);
    }
    Ok(note_changes(release, facts.sightings()?))
}

/// An object that was seen deleting still counts once it is gone. One never seen deleting does not.
fn note_changes(release: &Release, sightings: &[Sighting]) -> Option<Plan> {
    let progress = Progress::of(release);
    let stands = |Sighting { source, name, state }: &Sighting| match state {
        State::Deleting { uid, since } => {
            Some(Evidence { source: *source, name: name.clone(), uid: uid.clone(), since: *since })
        }
        State::Gone | State::Unknown => progress.noted(*source).filter(|noted| noted.name == *name).cloned(),
        State::Staying => None,
    };
    let evidence: Vec<Evidence> = sightings.iter().filter_map(stands).collect();
    // An earlier echo answered other evidence, under another grace.
    (evidence != progress.evidence)
        .then(|| Step::Note(Progress { evidence, probe: None, ..progress }).because(Reason::EvidenceChanged))
}
