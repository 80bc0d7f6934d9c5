//! The hold's backstop, which works alone while a restarted API server has not resolved the HelmRelease kind.

use rig::api::collection;

use crate::namespaces::{delete_namespace, namespace, reported, with_hold};
use crate::support::*;

const PENDING: &str = "kept until the HelmReleases of this namespace are gone";

fn report(kind: &str, message: &str) -> Value {
    json!({"type": format!("Namespace{kind}"), "status": "True", "message": message})
}

fn failed(errors: &str) -> Value {
    report("DeletionContentFailure", &format!("Failed to delete all resource types, 1 remaining: {errors}"))
}

/// A starting API server does both of these things by itself, but only for a moment.
#[test]
fn it_outlasts_passes_that_cannot_see_helmreleases_and_then_ends() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let guard = with_hold(rig, json!({})).await?;
        rig.seed("disk", json!({})).await?;
        delete_namespace(rig, &rig.namespace).await?;
        reported(rig, &rig.namespace, FLUX_FINALIZER).await?;
        let since = rig.api.read(&path_of(&namespace(&rig.namespace))).await?;

        rig.api.delete(&path_of(guard.object("ValidatingAdmissionPolicy")?)).await?.ok()?;
        reported(rig, &rig.namespace, PENDING).await?;
        let mut hidden = rig.api.read(HELMRELEASE_CRD).await?;
        for version in hidden["spec"]["versions"].as_array_mut().context("no versions")? {
            version["served"] = json!(false);
        }
        rig.api.patch(HELMRELEASE_CRD, json!({"spec": hidden["spec"]})).await?.ok()?;
        disappears(rig, &namespace(&rig.namespace)).await?;

        let version = text(&since["metadata"]["resourceVersion"]);
        let replay = format!("/api/v1/namespaces?watch=true&timeoutSeconds=3&resourceVersion={version}");
        let history = rig.api.read(&replay).await?;
        let kept_the_record = |check: &str| {
            text(&history).lines().any(|pass| pass.contains(r#"secrets \"#) && pass.contains(check))
        };
        for check in ["(check 1 of 3)", "(check 2 of 3)", "(check 3 of 3)"] {
            assert!(kept_the_record(check), "no {check} in {history}");
        }
        Ok(())
    })
}

/// The reports are written here, on a live namespace, since no real fault gives each of them on demand.
#[test]
fn a_failed_pass_is_no_proof_and_an_unknown_report_holds_nothing() -> Result<()> {
    scenario(async |rig| {
        let _guard = with_hold(rig, json!({})).await?;
        let secret = object("v1", "Secret", &rig.namespace, "record");
        rig.api.apply(&merged(secret.clone(), &json!({"metadata": {"finalizers": [SLOW]}}))).await?;
        let in_bulk = format!("{}?dryRun=All", collection("v1", "Secret", &rig.namespace));
        let status = format!("{}/status", path_of(&namespace(&rig.namespace)));
        let answer_to = async |conditions: Value, is_pending: bool| {
            rig.api.patch(&status, json!({"status": {"conditions": conditions}})).await?.ok()?;
            wait_for("admission to see the report", async || {
                let refusal = rig.api.delete(&in_bulk).await?.message().to_owned();
                Ok((refusal.contains(PENDING) == is_pending).then_some(refusal))
            })
            .await
        };
        let refusal_after = async |condition: &Value| {
            let pending = [
                report("ContentRemaining", "helmreleases.helm.toolkit.fluxcd.io has 1 resource instances"),
                report("FinalizersRemaining", &format!("{FENCE} in 1 resource instances")),
                failed("(check 3 of 3)"),
            ];
            answer_to(json!(pending), true).await?;
            answer_to(json!([condition]), false).await
        };

        let kept_for =
            |home: &str| failed(&format!("kept until Flux has uninstalled HelmRelease {home}/disk"));
        for (condition, check) in [
            (failed(PENDING), 1),
            (kept_for(&rig.namespace), 1),
            (failed("secrets is forbidden: User cannot deletecollection"), 1),
            (report("DeletionDiscoveryFailure", "connection refused"), 1),
            (failed("(check 1 of 3)"), 2),
            (failed("(check 2 of 3), (check 1 of 3)"), 3),
        ] {
            assert_has(refusal_after(&condition).await?, &format!("(check {check} of 3)"));
        }
        for condition in [
            failed("(check 3 of 3)"),
            kept_for("flux-system"),
            report("DeletionContentFailure", "words that a later Kubernetes might use"),
            report("ContentRemaining", "pods. has 1 resource instances"),
        ] {
            assert_eq!(refusal_after(&condition).await?, "", "{condition}");
        }
        // An object that is going already would otherwise start the count again, for as long as anything fails.
        rig.api.delete(&path_of(&secret)).await?.ok()?;
        assert_eq!(refusal_after(&failed(PENDING)).await?, "");
        Ok(())
    })
}
