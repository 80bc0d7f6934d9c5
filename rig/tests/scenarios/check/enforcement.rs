//! The sidecar's test of admission. The rig plays Kubewarden's controller here, and `make test-cluster` has the real one.

use rig::guard::{Guard, of_kind};
use rig::policy_server::ADMISSION;

use super::check_says;
use crate::alerts::Prometheus;
use crate::support::*;

fn named<'a>(guard: &'a Guard<'_>, kind: &'a str, suffix: &str) -> Result<&'a Value> {
    of_kind(&guard.objects, kind)
        .find(|it| text(&it["metadata"]["name"]).ends_with(suffix))
        .context("no such object")
}

/// Each fault begins before the last one ends, since a test that fails is repeated soon.
#[test]
fn each_fault_is_named_with_its_fix_and_raises_the_alert() -> Result<()> {
    scenario(async |rig| {
        let db = rig.install("db").await?;
        let (guard, sidecar) = running(rig, json!({"sidecar": {"alerts": {"enabled": true}}})).await?;
        let prometheus = Prometheus::start(&guard, &sidecar).await?;
        check_says(rig, 0, "Data: 1 guarded, 0 recoverable, 0 both, 0 neither\nEnforcement: enforced\n")
            .await?;
        assert_eq!(db.annotation(PROBE).await?, Value::Null);
        let alerts = async || prometheus.raises(&["HelmReleaseGuardNotEnforcing"]).await;

        let binding = named(&guard, "ValidatingAdmissionPolicyBinding", "-data")?;
        rig.api.delete(&path_of(binding)).await?.ok()?;
        let said = check_says(rig, 1, "-data has no binding").await?;
        assert_has(&said, "0 guarded, 0 recoverable, 0 both, 1 neither\nEnforcement: absent");
        assert_has(commands(&said)[0], &format!("helm upgrade -n {0} {0} CHART", guard.namespace));
        let status = rig.cli("status -o json").await?.json()?;
        assert_eq!(
            json!([status["releases"][0]["protected"], status["data"][0]["state"]]),
            json!([true, "unenforced"])
        );
        tokio::try_join!(sidecar.reports("enforcement{state=\"absent\"}", 1), alerts())?;

        rig.api.apply(&merged(binding.clone(), &json!({"spec": {"validationActions": ["Warn"]}}))).await?;
        check_says(rig, 1, "has a binding that does not deny").await?;
        guard.policy_server()?.stop().await?;
        rig.api.apply(binding).await?;
        check_says(rig, 1, "1 guarded, 0 recoverable, 0 both, 0 neither\nEnforcement: unreachable").await?;
        assert_has(rig.cli("check").await?.stdout, "whose Pods are down or cannot pull or load the module");
        tokio::try_join!(sidecar.reports("enforcement{state=\"unreachable\"}", 1), alerts())?;

        let policy = named(&guard, "ClusterAdmissionPolicy", "-rules")?;
        let name = format!("clusterwide-{}", text(&policy["metadata"]["name"]));
        let configuration = path_of(&object(ADMISSION, "MutatingWebhookConfiguration", "", &name));
        rig.api.delete(&configuration).await?.ok()?;
        guard.policy_server()?.start_again().await?;
        for (status, cause) in
            [("scheduled", "there is no PolicyServer"), ("pending", "as when the module cannot be pulled")]
        {
            rig.api
                .patch(&format!("{}/status", path_of(policy)), json!({"status": {"policyStatus": status}}))
                .await?
                .ok()?;
            assert_has(check_says(rig, 1, cause).await?, "Enforcement: absent");
        }

        let (role, mut narrowed) = (named(&guard, "ClusterRole", "-guard")?, Vec::new());
        for rule in items(&role["rules"]) {
            let is_for_claims = items(&rule["resources"]).contains(&json!("persistentvolumeclaims"));
            narrowed.push(if is_for_claims {
                merged(rule.clone(), &json!({"verbs": ["get", "list", "watch"]}))
            } else {
                rule.clone()
            });
        }
        rig.api.apply(&merged(role.clone(), &json!({"rules": narrowed}))).await?;
        guard.policy_server()?.register(&rig.api).await?;
        check_says(rig, 1, "Enforcement: enforced\n\nThe sidecar may not patch persistentvolumeclaims")
            .await?;
        tokio::try_join!(sidecar.reports("missing_rights", 2), alerts())?;

        rig.api.apply(role).await?;
        check_says(rig, 0, "Enforcement: enforced").await?;
        prometheus.raises(&[]).await
    })
}

#[test]
fn a_test_counts_for_two_minutes() -> Result<()> {
    scenario(async |rig| {
        let (_guard, sidecar) = running(rig, json!({})).await?;
        check_says(rig, 0, "Enforcement: nothing-in-scope").await?;
        rig.install("db").await?.marked(HOLDS, true).await?;
        sidecar.stop().await?;
        assert_has(
            check_says(rig, 1, "No sidecar has tested admission since").await?,
            "Enforcement: unknown",
        );
        let status = rig.cli("status").await?.ok()?;
        assert!(status.contains("UNVERIFIED") && !status.contains("protected"), "{status}");
        Ok(())
    })
}

#[test]
fn the_pod_starts_only_once_its_own_revision_enforces() -> Result<()> {
    scenario(async |rig| {
        let (guard, _db) = (rig.guard(json!({})).await?, rig.seed("db", json!({})).await?);
        guard.policy_server()?.stop().await?;
        let sidecar = guard.sidecar().await?;
        assert_has(sidecar.logs("waiting for admission").await?, "gets no answer");
        assert_eq!(sidecar.probe("/startupz").await?, 503);
        guard.policy_server()?.start_again().await?;
        wait_until("its start", async || Ok(sidecar.probe("/startupz").await? == 200)).await?;

        let next = guard.prepare_sidecar_with(&["--policy-revision=next"]).await?.spawn().await?;
        assert_has(next.logs("waiting for admission").await?, "still runs an earlier module");
        assert_eq!(next.probe("/startupz").await?, 503);
        Ok(())
    })
}

#[test]
fn only_a_dry_run_is_a_probe_and_a_tenant_cannot_use_it_to_pass() -> Result<()> {
    scenario(async |rig| {
        let (guard, db) = (rig.guard(json!({})).await?, rig.seed("db", json!({})).await?);
        let name = &named(&guard, "ClusterAdmissionPolicy", "-rules")?["metadata"]["name"];
        for value in [name, &json!("another")] {
            let ownerless = merged(suspension(json!({})), &annotated(&json!({}), json!({PROBE: value})));
            assert_has(rig.api.patch(&db.path, ownerless).await?.refused()?, "without an owner");
        }
        let probe = annotated(&json!({}), json!({PROBE: name}));
        assert_eq!(rig.api.patch(&format!("{}?dryRun=All", db.path), probe.clone()).await?.code, 412);
        db.change(probe).await.map(drop)
    })
}

#[test]
fn policies_move_from_a_shared_server_while_the_old_ones_go_on() -> Result<()> {
    scenario(async |rig| {
        let guard = Guard::by_helm(
            rig,
            &json!({"policy": {"policyServer": "default"}, "sidecar": {"enabled": false}}),
        )
        .await?;
        let upgrade = async || {
            let objects = guard.upgrade("--reuse-values --set policy.policyServer=").await?;
            let servers =
                of_kind(&objects, "ClusterAdmissionPolicy").map(|it| it["spec"]["policyServer"].clone());
            anyhow::Ok((servers.collect::<Value>(), of_kind(&objects, "PolicyServer").count()))
        };
        for policy in of_kind(&guard.objects, "ClusterAdmissionPolicy") {
            rig.api
                .patch(&path_of(policy), annotated(&json!({}), json!({"helm.sh/resource-policy": "keep"})))
                .await?
                .ok()?;
        }
        let own = &guard.object("ClusterAdmissionPolicy")?["metadata"]["name"];
        assert_eq!(upgrade().await?, (json!([own, own]), 1));
        rig.api.read(&path_of(guard.object("ClusterAdmissionPolicy")?)).await.map(drop)
    })
}
