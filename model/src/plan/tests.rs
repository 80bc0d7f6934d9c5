//! The planner's edges. The scenarios and the model check cover its main paths.

use helmrelease::keys;
use serde_json::{Value, json};

use super::*;
use crate::contents::Contents;
use crate::progress::Source;
use crate::release::Key;
use crate::release::tests::read;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

/// Deleted at second 100, and left by Flux with only the fence.
fn left_by_flux(progress: Value) -> Release {
    let mut release = read(json!({
        "metadata": {"generation": 2, "deletionTimestamp": at(100), "finalizers": [keys::FENCE]},
        "status": {"observedGeneration": 2, "lastAttemptedGeneration": 1},
    }));
    release.annotate(keys::PROGRESS, &progress.to_string());
    release
}

fn storage(status: &str) -> Facts {
    let revision = Revision { status: status.to_owned(), modified_at: Some(at(0)), ..Revision::default() };
    let header = Header { origin: Some(Key::new("apps", "db")), ..Header::default() };
    Facts {
        newest: Some(Ok((!status.is_empty()).then_some(revision))),
        authorship: Some(Ok(Authorship { header, rival: None })),
        contents: Some(Ok(Contents::default())),
        is_given_up: Some(Ok(false)),
        successor: Some(Ok(None)),
        objects: Some(Objects::default()),
        sightings: Some(Vec::new()),
        terminating: Some(Terminating::default()),
    }
}

fn step(release: &Release, facts: &Facts, seconds: i64) -> Step {
    let settings =
        Settings { recovers: true, recovery_margin: Duration::from_secs(60), ..Settings::default() };
    decide(release, facts, &settings, at(seconds)).unwrap().step
}

#[test]
fn a_healthy_release_needs_no_look_up() {
    let release = read(json!({
        "metadata": {"finalizers": [keys::FLUX_FINALIZER]},
        "status": {"lastAttemptedGeneration": 1, "conditions": [{"type": "Ready", "status": "True"}]},
    }));
    let cached = Facts { terminating: Some(Terminating::default()), ..Facts::default() };
    assert_eq!(step(&release, &cached, 0), Step::Wait(None));
}

#[test]
fn only_an_old_uninstalling_record_is_repaired() {
    let release = read(json!({
        "metadata": {"finalizers": [keys::FLUX_FINALIZER, keys::FENCE]},
        "spec": {"timeout": "1h", "uninstall": {"timeout": "2m"}},
        "status": {"lastAttemptedGeneration": 1},
    }));
    assert_eq!(step(&release, &storage("uninstalling"), 179), Step::Wait(Some(at(180))));
    assert_eq!(step(&release, &storage("uninstalling"), 180).name(), "note");
    for status in ["deployed", "failed", "pending-install", "pending-upgrade", "pending-rollback"] {
        assert_eq!(step(&release, &storage(status), 9999), Step::Wait(None), "{status}");
    }
}

#[test]
fn a_failed_look_up_is_never_taken_for_an_uninstall() {
    let release = left_by_flux(json!({"fluxLeftAt": at(100)}));
    let facts = Facts { newest: Some(Err("timeout".to_owned())), ..storage("") };
    assert_eq!(step(&release, &facts, 699), Step::Wait(Some(at(700))));
    assert!(matches!(
        step(&release, &facts, 700),
        Step::Conclude(Ending { outcome: Outcome::Unverified, .. })
    ));
}

#[test]
fn a_revision_is_ours_only_if_it_is_no_older_or_was_being_uninstalled() {
    let failed = json!([{"type": "Released", "reason": "UpgradeFailed"}]);
    let succeeded = json!([{"type": "Released", "reason": "InstallSucceeded"}]);
    for (written_at, status, began, conditions, expected) in [
        (51, "deployed", None, &failed, "rearm"),
        (49, "deployed", None, &succeeded, "conclude"),
        (50, "deployed", None, &failed, "conclude"),
        (50, "deployed", None, &succeeded, "rearm"),
        (49, "uninstalling", None, &failed, "rearm"),
        (49, "failed", Some(at(49)), &failed, "rearm"),
    ] {
        let mut release = left_by_flux(json!({"fluxLeftAt": at(100)}));
        release.status.created_at = Some(at(50));
        release.conditions = serde_json::from_value(conditions.clone()).unwrap();
        let revision =
            Revision { status: status.to_owned(), modified_at: Some(at(written_at)), ..Revision::default() };
        let mut facts = Facts { newest: Some(Ok(Some(revision))), ..storage(status) };
        facts.authorship.as_mut().unwrap().as_mut().unwrap().header.uninstall_began = began;
        let plan = decide(&release, &facts, &Settings::default(), at(100)).unwrap();
        assert_eq!(plan.step.name(), expected, "{status} at {written_at}");
    }
}

#[test]
fn a_suspended_release_is_kept_when_its_successor_cannot_be_looked_for() {
    let mut release = left_by_flux(json!({}));
    release.finalizers.push(keys::FLUX_FINALIZER.to_owned());
    release.suspend = true;
    release.annotate(keys::DELETION_POLICY, "uninstall");
    let facts = Facts { successor: Some(Err("timeout".to_owned())), ..storage("deployed") };
    let step = |seconds| decide(&release, &facts, &Settings::default(), at(seconds)).unwrap().step.name();
    assert_eq!([699, 700].map(step), ["wait", "keep"]);
}

#[test]
fn a_timer_that_is_forged_broken_or_restored_starts_again() {
    for progress in
        [json!({"fluxLeftAt": Timestamp::MAX}), json!("junk"), json!({"uid": "other", "fluxLeftAt": at(0)})]
    {
        let Step::Note(noted) = step(&left_by_flux(progress), &storage("deployed"), 1000) else { panic!() };
        assert_eq!(noted.flux_left_at, Some(at(1000)));
    }
}

#[test]
fn rearms_are_spread_over_the_timeout() {
    for (rearms, seconds, expected) in
        [(0, 100, "rearm"), (1, 249, "wait"), (1, 250, "rearm"), (2, 400, "rearm"), (3, 699, "wait")]
    {
        let release = left_by_flux(json!({"fluxLeftAt": at(100), "rearms": rearms}));
        assert_eq!(step(&release, &storage("deployed"), seconds).name(), expected, "{rearms} at {seconds}");
    }
}

#[test]
fn only_this_deletions_success_is_proof() {
    for (message, generation, written_at, outcome) in [
        ("Helm uninstall succeeded for release", 2, 0, Outcome::Uninstalled),
        ("Helm uninstall succeeded for release", 1, 101, Outcome::Uninstalled),
        ("Helm uninstall succeeded for release", 1, 99, Outcome::Unverified),
        ("Release was not found", 2, 101, Outcome::Unverified),
        ("Release was already uninstalled", 2, 101, Outcome::Unverified),
    ] {
        let mut release = left_by_flux(json!({}));
        let released = json!([{"type": "Released", "reason": "UninstallSucceeded", "message": message,
                               "observedGeneration": generation, "lastTransitionTime": at(written_at)}]);
        release.conditions = serde_json::from_value(released).unwrap();
        assert_eq!(ending(&release, &storage("")).unwrap().outcome, outcome, "{message} at {written_at}");
    }
    assert_eq!(ending(&left_by_flux(json!({})), &storage("")).unwrap().reason, "it was never installed");
}

#[test]
fn proof_ends_the_wait_for_flux_unless_a_record_is_live() {
    let mut release = left_by_flux(json!({"fluxLeftAt": at(100)}));
    release.observed_generation = Some(1);
    assert_eq!(step(&release, &storage(""), 100).name(), "wait");
    let released =
        json!([{"type": "Released", "message": "Helm uninstall succeeded", "observedGeneration": 2}]);
    release.conditions = serde_json::from_value(released).unwrap();
    assert_eq!(
        ["", "deployed"].map(|status| step(&release, &storage(status), 100).name()),
        ["conclude", "wait"]
    );
}

#[test]
fn the_grace_runs_from_the_later_deletion_and_depends_on_the_evidence() {
    for (source, since, end) in
        [(Source::HelmRelease, 0, 220), (Source::Secret, 500, 620), (Source::Namespace, 0, 700)]
    {
        let evidence = json!({"source": source, "name": "x", "uid": "u", "since": at(since)});
        let mut release = left_by_flux(json!({"evidence": [evidence]}));
        release.finalizers = vec![keys::FLUX_FINALIZER.to_owned()];
        release.spec.kube_config = Some(Default::default());
        let state = State::Deleting { uid: "u".to_owned(), since: at(since) };
        let facts =
            Facts { sightings: Some(vec![Sighting { source, name: "x".to_owned(), state }]), ..storage("") };
        assert_eq!(
            [end - 1, end].map(|seconds| step(&release, &facts, seconds).name()),
            ["wait", "request"],
            "{source:?}"
        );
    }
}

#[test]
fn hooks_are_disabled_only_where_they_would_run_in_a_terminating_namespace() {
    for (deleting, own, target, disabled) in [
        (false, true, true, true),
        (true, false, true, true),
        (false, false, true, false),
        (true, true, false, false),
    ] {
        let mut release = left_by_flux(json!({}));
        release.deleting = deleting;
        let facts = Facts { terminating: Some(Terminating { own, target }), ..storage("") };
        assert_eq!(step(&release, &facts, 100) == Step::DisableHooks, disabled, "{deleting} {own} {target}");
    }
}
