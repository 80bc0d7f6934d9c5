//! What `preview`, `diff` and the planner say of a deletion. Each reads only what it asks for, as on a cluster.

use std::collections::BTreeSet;

use guard_model::object::{Kind, Marked, Target};
use guard_model::plan::{self, Facts, Terminating};
use guard_model::release::Release;
use guard_model::stakes::loss;
use guard_model::stakes::obstacles::Cause;
use guard_model::verdict::report::Verdict;
use guard_model::verdict::survey::{Listing, Survey, Want};
use guard_model::verdict::{self, Change, approved};
use helmrelease::keys;
use jiff::Timestamp;
use serde_json::json;

use crate::cluster::{Cluster, claim, parsed};
use crate::sidecar::apply;

fn survey(cluster: &Cluster) -> Survey {
    let mut survey = Survey::default();
    for (target, object) in cluster.objects.iter().filter(|(target, _)| target.kind == Kind::Release) {
        apply(&mut survey.world, &cluster.settings, target, object);
    }
    survey
}

fn answer(cluster: &Cluster, survey: &mut Survey, wants: BTreeSet<Want>) {
    let (objects, settings) = (&cluster.objects, &cluster.settings);
    for want in wants {
        let is_wanted = |target: &Target| match &want {
            Want::Kustomization(_) => target.kind == Kind::Kustomization,
            Want::Claims(_) => matches!(target.kind, Kind::Claim | Kind::StatefulSet),
            _ => false,
        };
        objects
            .iter()
            .filter(|(it, _)| is_wanted(it))
            .for_each(|(it, object)| apply(&mut survey.world, settings, it, object));
        match &want {
            Want::Contents(key) => {
                let release = survey.world.releases.shared(key).unwrap();
                survey.note_contents(&release, cluster.contents(&release).unwrap_or_default());
            }
            Want::Object(object) if object.kind == "Secret" => {
                _ = survey.objects.insert(object.clone(), Marked::default())
            }
            Want::Object(object) => {
                objects
                    .get(&Target::of(object))
                    .inspect(|found| survey.note(object, parsed(&found["metadata"]), settings));
            }
            Want::Inside(name) => {
                let inside = objects.iter().filter(|(target, _)| target.key.namespace == *name);
                let objects = inside.map(|(it, object)| {
                    (
                        it.reference(),
                        survey.note_marks(&it.reference(), parsed(&object["metadata"]), settings),
                    )
                });
                let listing = Listing { objects: objects.collect(), unread: Vec::new() };
                survey.listings.insert(want.clone(), listing);
            }
            _ => {}
        }
        survey.note_answer(want, None);
    }
}

fn verdict(cluster: &Cluster, target: &Target) -> Verdict {
    let mut survey = survey(cluster);
    answer(cluster, &mut survey, [Want::Object(target.reference())].into());
    loop {
        match verdict::of(
            &survey,
            &cluster.settings,
            &[Change::Delete(target.clone())],
            Timestamp::UNIX_EPOCH,
        ) {
            Err(wants) => answer(cluster, &mut survey, wants),
            Ok(mut verdict) => {
                approved::note_on(&mut verdict, &survey.world);
                return verdict;
            }
        }
    }
}

/// Whether the planner would lift the pause of a release that has been deleted.
fn is_lifted(cluster: &Cluster, target: &Target) -> bool {
    let mut paused = cluster.objects[target].clone();
    json_patch::merge(
        &mut paused,
        &json!({"metadata": {"annotations": {keys::SUSPENDED_BY: "ann"}}, "spec": {"suspend": true}}),
    );
    let (release, mut survey) = (parsed::<Release>(&paused), survey(cluster));
    while let Some(wants) = Some(survey.wants_for_approvals(&release)).filter(|wants| !wants.is_empty()) {
        answer(cluster, &mut survey, wants);
    }
    let facts = Facts {
        contents: Some(Ok(cluster.contents(&release).unwrap_or_default())),
        is_given_up: Some(Ok(loss::is_given_up(&survey.world, &release))),
        terminating: Some(Terminating::default()),
        ..Facts::default()
    };
    plan::objection(&release, &facts, &cluster.settings).unwrap().unwrap().is_none()
}

pub fn assert_agreement(cluster: &Cluster, target: &Target) {
    let (is_admitted, verdict) = (cluster.admits(target), verdict(cluster, target));
    let is_refused = verdict.obstacles().next().is_some();
    assert!(is_admitted || is_refused, "{target} is refused, and the commands see no obstacle");
    // A claim that the manifest lists counts for `holds` even while it is not there.
    let is_for_data =
        verdict.obstacles().any(|obstacle| matches!(obstacle.cause, Cause::Data(_) | Cause::Guarded(_)));
    let is_whole = cluster.objects.contains_key(&claim("data")) || !cluster.lists_a_claim();
    assert!(
        !(is_for_data && is_whole) || verdict.unapproved() > 0,
        "{target} is refused for data that the commands call approved"
    );
    // A Kustomization's `uninstall` lets it pass, and its prune may still be refused.
    let policy = &cluster.objects[target]["metadata"]["annotations"][keys::DELETION_POLICY];
    let is_waived = target.kind == Kind::Kustomization && policy == "uninstall";
    assert!(
        !is_admitted || is_waived || (!is_refused && verdict.unapproved() == 0),
        "{target} is admitted, and the commands object"
    );
    if target.kind == Kind::Release && policy.is_null() {
        assert_eq!(is_lifted(cluster, target), is_admitted, "the planner and admission differ on {target}");
    }
}
