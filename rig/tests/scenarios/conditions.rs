//! Whatever the chart's CEL skips, the module would have left alone. Seeded dry runs go to twin
//! releases: one behind the chart's two registrations, one behind the module alone, with no conditions.

use fastrand::Rng;
use helmrelease_guard_policy::fields::{self, Field};
use rig::api::{Reply, yaml_documents};
use rig::guard::{of_kind, required_values, template};

use crate::policy::policy_alone;
use crate::support::*;

const OLD_STATES: usize = 100;
const WRITES_EACH: usize = 6;
const TEAM_KEY: &str = "example.com/team";

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Values that tell an annotation's readers apart. One that is not named here is varied all the same.
fn texts(key: &str) -> Vec<Value> {
    let texts = match key {
        DELETION_POLICY => {
            json!(["orphan", " ORPHAN\n", "Uninstall", "confirm", "Confirm ", "keep", " ", null, null])
        }
        SUSPEND_UNTIL => json!(["2031-01-01", "soon", null]),
        REINSTALL => json!([
            "elsewhere/db in elsewhere, chart app -> elsewhere/other in elsewhere, chart app",
            "a",
            null
        ]),
        BLOCKED_BY | NEEDED_BY => json!(["a/b", " ", null, null, null]),
        IGNORE_DEPENDENTS => json!(["true", " True", "yes", null]),
        UNINSTALL_PENDING => json!(["true", "", null]),
        _ => json!(["ann", "\u{a0} ", null, null]),
    };
    items(&texts).to_vec()
}

/// Values for one of the fields that the module can read. A new field fails here until it has some.
fn samples(rng: &mut Rng, field: &Field, rarity: u8) -> Value {
    let released = |generation: u8| {
        json!([{"type": "Released", "status": "False", "reason": "UninstallSucceeded", "message": "",
                "observedGeneration": generation, "lastTransitionTime": "2020-01-01T00:00:00Z"}])
    };
    let chart = |name: &str, kind: &str| json!({"spec": {"chart": name, "sourceRef": {"kind": kind, "name": "charts"}}});
    match field.key {
        // The API server sets these. A DELETE makes the generation 2.
        "namespace" | "name" | "generation" | "deletionTimestamp" => json!([]),
        "annotations" => {
            let keys = ANNOTATIONS.iter().chain(&[DEFAULT_OWNER_ANNOTATIONS[0], TEAM_KEY]);
            let chosen: Vec<&&str> = keys.filter(|_| rng.u8(..rarity) == 0).collect();
            json!([chosen.into_iter().map(|key| (*key, pick(rng, &texts(key)))).collect::<Value>()])
        }
        "finalizers" => json!([[FLUX_FINALIZER, SLOW], [FLUX_FINALIZER, FENCE, SLOW], [FENCE, SLOW], [SLOW]]),
        "suspend" => json!([true, true, true, false, null]),
        "releaseName" => json!(["db", "db", "other", null]),
        "storageNamespace" if field.section == "status" => json!(["elsewhere"]),
        "storageNamespace" => json!(["elsewhere", "elsewhere", null]),
        "chart" => json!([
            chart("app", "HelmRepository"),
            chart("other", "HelmRepository"),
            chart("other", "GitRepository")
        ]),
        "upgrade" => json!([{"chartNameChangeStrategy": "InPlaceUpdate"}, {"chartNameChangeStrategy": null}]),
        "targetNamespace" => json!(["elsewhere", "elsewhere", null]),
        "kubeConfig" => json!([{"secretRef": {"name": "tenant"}}, null, null, null]),
        "observedGeneration" => json!([1, 1, 1, 2]),
        "conditions" => json!([released(1), released(1), released(1), released(2)]),
        "history" => json!([records::history("db", "elsewhere", &json!(1), "digest")]),
        other => panic!("the module reads {other}, so this test must vary it"),
    }
}

/// A merge patch that sets each field of these sections with a chance of two in `rarity`.
fn random_patch(rng: &mut Rng, sections: &[&str], rarity: u8) -> Value {
    let mut patch = json!({});
    for field in fields::ALL.iter().filter(|field| sections.contains(&field.section)) {
        let samples = samples(rng, field, rarity);
        if !items(&samples).is_empty() && (field.key == "annotations" || rng.u8(..rarity) < 2) {
            patch[field.section][field.key] = pick(rng, items(&samples));
        }
    }
    if patch["spec"]["chart"].is_object() {
        patch["spec"]["chartRef"] = Value::Null;
    }
    patch
}

fn effect(reply: &Reply) -> Value {
    let metadata = &reply.body["metadata"];
    let mut annotations = metadata["annotations"].as_object().cloned().unwrap_or_default();
    annotations.entry(SUSPENDED_AT).and_modify(|time| *time = json!("some time"));
    json!([reply.code, annotations, metadata["finalizers"], reply.body["spec"]["suspend"]])
}

/// What the model check assumes of an outage: every lift and every denial is refused, but for the
/// spelling check on live releases.
fn must_fail_closed(reply: &Reply) -> bool {
    let is_denied = reply.code == 403 && !reply.message().contains("On HelmRelease");
    is_denied || reply.warnings.iter().any(|warning| warning.contains("cannot stay suspended"))
}

async fn compare(rig: &Rig, seed: u64, values: Value) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let twin = format!("{}-twin", rig.namespace);
    rig.api.apply(&object("v1", "Namespace", "", &twin)).await?;
    let manifest = |namespace: &str, name: &str, patch: &Value| {
        rig.manifest(
            name,
            merged(merged(served_by(flux::STOPPED), &json!({"metadata": {"namespace": namespace}})), patch),
        )
    };
    let mut pairs = Vec::new();
    for index in 0..OLD_STATES {
        let mut state = random_patch(&mut rng, &["metadata", "spec"], 2);
        let (deleting, status) = (index % 5 < 2, random_patch(&mut rng, &["status"], 2));
        if !index.is_multiple_of(7) && !has_finalizer(&state, FLUX_FINALIZER) {
            state["metadata"]["finalizers"] = json!([FLUX_FINALIZER, SLOW]);
        }
        // Chance alone seldom gives a release that has been lifted.
        if index % 5 == 0 {
            let lifted =
                json!({"metadata": {"annotations": {UNINSTALL_PENDING: "true"}}, "spec": {"suspend": false}});
            state = merged(state, &lifted);
        }
        let create = async |namespace: &str| {
            let release =
                Release::create(&rig.api, manifest(namespace, &format!("r{index}"), &state)).await?;
            if deleting {
                release.delete().await?;
            }
            release.patch_status(status["status"].clone()).await?;
            Ok::<_, anyhow::Error>(release)
        };
        pairs.push(tokio::try_join!(create(&rig.namespace), create(&twin))?);
    }

    let guard = rig.guard(values.clone()).await?;
    let rendered = yaml_documents(&template(&twin, &merged(required_values()?, &values)).await?.ok()?)?;
    let whole =
        of_kind(&rendered, "ClusterAdmissionPolicy").find(|policy| policy["spec"]["failurePolicy"] == "Fail");
    let only_twin = json!([{"key": "kubernetes.io/metadata.name", "operator": "In", "values": [twin]}]);
    let unconditional =
        json!({"spec": {"matchConditions": null, "namespaceSelector": {"matchExpressions": only_twin}}});
    let _alone = rig.serve(vec![merged(whole.context("no guard")?.clone(), &unconditional)]).await?;

    let (mut denied, mut writes) = (0, 0);
    for (round, (charted, plain)) in pairs.iter().chain(&pairs).enumerate() {
        if round == pairs.len() {
            guard.policy_server()?.stop().await?;
        }
        for _ in 0..WRITES_EACH {
            let api = rig
                .api
                .as_user(pick(&mut rng, &["ann", "hook-1", "a.b", "aXb", "system:kube-controller-manager"]));
            let (verb, patch) = (rng.u8(..8), random_patch(&mut rng, &["metadata", "spec"], 6));
            let send = async |release: &Release| match verb {
                0 => api.send("DELETE", &release.path, JSON, &json!({"dryRun": ["All"]})).await,
                1 => {
                    let path = format!(
                        "{}?dryRun=All",
                        rig::api::collection("helm.toolkit.fluxcd.io/v2", KIND, &release.namespace)
                    );
                    api.send("POST", &path, JSON, &manifest(&release.namespace, "new", &patch)).await
                }
                _ => api.patch(&format!("{}?dryRun=All", release.path), patch.clone()).await,
            };
            let (with_conditions, without) = tokio::try_join!(send(charted), send(plain))?;
            assert!([200, 201, 403, 422].contains(&without.code), "{without:?}");
            let case = format!("verb {verb}, {patch} on {}", charted.manifest);
            if round < pairs.len() {
                assert_eq!(effect(&with_conditions), effect(&without), "{case}");
            } else if must_fail_closed(&without) {
                assert_eq!(with_conditions.code, 500, "{case}");
            }
            denied += u64::from(without.code == 403);
            writes += 1;
        }
    }
    let calls = guard.policy_server()?.calls(&rig.api).await?;
    assert!(denied > 20 && calls < writes, "{denied} denied and {calls} calls in {writes} writes");
    Ok(())
}

fn alone_with(settings: Value) -> Value {
    merged(policy_alone(), &json!({"policy": {"settings": settings}}))
}

#[test]
fn with_the_default_settings() -> Result<()> {
    scenario(async |rig| compare(rig, 1, json!({})).await)
}

#[test]
fn with_strict_settings_and_claims() -> Result<()> {
    let claims = json!([{"users": ["a.b"]}, {"users": ["ann"], "deletionPolicy": "confirm"}, {"users": ["hook-?", "a.*"], "deletionPolicy": "orphan"}]);
    let settings =
        json!({"ownerAnnotations": [TEAM_KEY], "requireDeletionPolicy": "always", "autoClaim": claims});
    scenario(async |rig| compare(rig, 2, alone_with(settings)).await)
}

#[test]
fn with_lax_settings_and_a_claim_by_group() -> Result<()> {
    let claims = json!([{"users": ["ann"], "deletionPolicy": "confirm"}, {"groups": ["system:mast*"], "deletionPolicy": "uninstall"}]);
    let settings = json!({"requireOwner": false, "ownerAnnotations": [], "requireDeletionPolicy": "never", "autoClaim": claims});
    scenario(async |rig| compare(rig, 3, alone_with(settings)).await)
}
