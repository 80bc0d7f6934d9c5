//! The ways for the guard to be off. None may be silent.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rig::api::{condition, merged, text};
use rig::wait::{PATIENCE, wait_until};
use serde_json::{Value, json};

use crate::lifecycle::{self, Platform};
use crate::site::{Site, step};
use crate::watchdog;

/// By when `check` must know.
const PROMISED: Duration = Duration::from_mins(3);
const WELL: [&str; 2] = ["enforcement{state=\"enforced\"} 1", "missing_rights 0"];

/// Flux would wait five minutes for each failure.
fn with_values(guard: &Value, values: &Value) -> Value {
    merged(guard.clone(), &json!({"spec": {"timeout": "75s", "values": values}}))
}

fn mistyped_module(site: &Site) -> String {
    format!("registry://{}/helmrelease-guard-policy:mistyped", site.registry)
}

/// Those of every sidecar that runs, without their prefix.
async fn metrics(site: &Site) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    let pods = "/api/v1/namespaces/helmrelease-guard/pods";
    for pod in site.api.list(&format!("{pods}?labelSelector=app.kubernetes.io/component%3Dsidecar")).await? {
        let scraped =
            site.api.read(&format!("{pods}/{}:8080/proxy/metrics", text(&pod["metadata"]["name"]))).await?;
        lines.extend(
            text(&scraped).lines().filter_map(|it| it.strip_prefix("helmrelease_guard_")).map(String::from),
        );
    }
    Ok(lines)
}

async fn is_well(site: &Site) -> Result<()> {
    site.check_says(PROMISED, 0, "Enforcement: enforced").await?;
    wait_until("the metrics to say so", async || {
        let lines = metrics(site).await?;
        Ok(WELL.iter().all(|well| lines.iter().any(|line| line == well)))
    })
    .await
}

pub async fn bad_upgrades(site: &Site) -> Result<()> {
    let platform = Platform::current(site).await?;
    let image = format!("{}/helmrelease-guard:mistyped", site.registry);
    for (what, values) in [
        ("module", json!({"policy": {"module": mistyped_module(site)}})),
        ("sidecar image", json!({"sidecar": {"image": image}})),
        ("policy-server image", json!({"policy": {"server": {"image": image}}})),
    ] {
        step(&format!("An upgrade with a mistyped {what}"));
        let upgrade = async {
            platform.commit(site, Some(&with_values(&platform.guard, &values))).await?;
            let has_ended = |it: &Value| {
                let is_so = |kind: &str| {
                    condition(it, kind)["status"] == "True"
                        && condition(it, kind)["observedGeneration"] == it["metadata"]["generation"]
                };
                is_so("Stalled") || is_so("Ready")
            };
            let ended = site.until(&platform.guard, "to end its upgrade", has_ended).await?;
            ensure!(
                condition(&ended, "Released")["reason"] == "UpgradeFailed",
                "{}",
                ended["status"]["conditions"]
            );
            ensure!(
                condition(&ended, "Remediated")["reason"] == "RollbackSucceeded",
                "{}",
                ended["status"]["conditions"]
            );
            is_well(site).await
        };
        watchdog::during(site, upgrade).await?;
    }
    platform.commit(site, Some(&platform.guard)).await?;
    site.ready(&platform.guard).await.map(drop)
}

pub async fn outages(site: &Site) -> Result<()> {
    let guard = Platform::current(site).await?.guard;
    let lose_the_module = format!(
        "kubectl patch clusteradmissionpolicy helmrelease-guard-rules --type=merge -p '{}'
         until kubectl -n kubewarden get configmap policy-server-helmrelease-guard -o yaml | grep -q mistyped; do :; done
         kubectl -n kubewarden delete pods -l kubewarden/policy-server=helmrelease-guard --wait=false",
        json!({"spec": {"module": mistyped_module(site)}})
    );
    let lose_a_right = r#"kubectl get clusterrole helmrelease-guard -o json |
        jq '(.rules[] | select(.resources | index("persistentvolumeclaims")) | .verbs) -= ["patch"]' | kubectl replace -f -"#;
    for (what, script, cause, metric) in [
        (
            "A binding is deleted",
            "kubectl delete validatingadmissionpolicybinding helmrelease-guard-data",
            "helmrelease-guard-data has no binding",
            Some("enforcement{state=\"absent\"} 1"),
        ),
        (
            "The sidecar lacks a right",
            lose_a_right,
            "may not patch persistentvolumeclaims",
            Some("missing_rights 2"),
        ),
        (
            "The PolicyServer is deleted",
            "kubectl delete policyserver helmrelease-guard",
            "there is no PolicyServer helmrelease-guard",
            Some("enforcement{state=\"absent\"} 1"),
        ),
        (
            "The module cannot be pulled",
            &lose_the_module,
            "cannot pull",
            Some("enforcement{state=\"unreachable\"} 1"),
        ),
        (
            "The sidecar is scaled to zero",
            "kubectl -n helmrelease-guard scale deployment helmrelease-guard --replicas=0",
            "No sidecar has tested admission since",
            None,
        ),
    ] {
        step(what);
        let started = Instant::now();
        site.run(script).await?;
        let said = site.check_says(PROMISED, 1, cause).await?;
        step(&format!("  check says so after {} s", started.elapsed().as_secs()));
        let lines = metrics(site).await?;
        ensure!(metric.map_or(lines.is_empty(), |it| lines.iter().any(|line| line == it)), "{lines:#?}");
        // Each in turn, as a user would.
        for command in said.lines().filter_map(|line| line.strip_prefix("  ")) {
            site.run(command).await.with_context(|| said.clone())?;
        }
        is_well(site).await?;
        site.ready(&guard).await?;
    }
    Ok(())
}

pub async fn an_install_that_cannot_pull_its_module(site: &Site) -> Result<()> {
    step("An install with a mistyped module");
    let platform = Platform::current(site).await?;
    let guard = with_values(&platform.guard, &json!({"policy": {"module": mistyped_module(site)}}));
    platform.commit(site, Some(&guard)).await?;
    site.check_says(PATIENCE, 1, "as when the module cannot be pulled").await?;
    let has_ended = |it: &Value| condition(it, "Released")["status"].is_string();
    let ended = site.until(&guard, "to end its install", has_ended).await?;
    ensure!(condition(&ended, "Ready")["reason"] == "InstallFailed", "{}", ended["status"]["conditions"]);
    lifecycle::remove(site, &platform, &guard).await
}
