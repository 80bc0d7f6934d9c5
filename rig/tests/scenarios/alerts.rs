//! The chart's alert rules, in a real Prometheus that scrapes the sidecar.

use rig::api::Api;
use rig::guard::Guard;
use rig::process::{Daemon, command, free_port, scratch, scratch_file};
use rig::sidecar::Sidecar;
use rig::tools;

use crate::support::*;

pub struct Prometheus {
    _daemon: Daemon,
    http: Api,
}

impl Prometheus {
    /// The target has the labels that a PodMonitor gives a Pod of the Deployment.
    pub async fn start(guard: &Guard<'_>, sidecar: &Sidecar) -> Result<Self> {
        let pod = format!("{}-5d8f7c9b6-x2k4q", text(&guard.object("Deployment")?["metadata"]["name"]));
        let target = json!({
            "targets": [format!("127.0.0.1:{}", sidecar.port)],
            "labels": {"namespace": guard.namespace, "pod": pod},
        });
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [scratch_file("rules.yml", guard.object("PrometheusRule")?["spec"].to_string())?],
            "scrape_configs": [{"job_name": "guard", "static_configs": [target]}, api_server(guard)?],
        });
        let port = free_port()?;
        let mut prometheus = command(tools::installed("checks", "prometheus")?);
        prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        prometheus.arg("--config.file").arg(scratch_file("prometheus.yml", config.to_string())?);
        prometheus.arg("--storage.tsdb.path").arg(scratch("tsdb"));
        let daemon = Daemon::spawn("prometheus", prometheus)?;
        daemon.listening(port).await?;
        Ok(Self { _daemon: daemon, http: Api::on_loopback(port).await? })
    }

    async fn query(&self, query: &str) -> Result<Vec<Value>> {
        let query: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        Ok(items(&self.http.read(&format!("/api/v1/query?query={query}")).await?["data"]["result"]).to_vec())
    }

    /// Pending ones count too: they only have their `for` to wait out.
    pub async fn raises(&self, expected: &[&str]) -> Result<()> {
        wait_until(&format!("exactly {expected:?}"), async || {
            let alerts = self.query("ALERTS").await?;
            let mut names: Vec<&str> =
                alerts.iter().map(|alert| text(&alert["metric"]["alertname"])).collect();
            names.sort();
            anyhow::ensure!(names == expected, "it raises {names:?}");
            Ok(true)
        })
        .await
    }
}

/// For the dashboard's refusals. Its metrics are many, so only where there is one.
fn api_server(guard: &Guard<'_>) -> Result<Value> {
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(&guard.rig.cluster.plane.kubeconfig)?)?;
    let address = text(&kubeconfig["clusters"][0]["cluster"]["server"]).trim_start_matches("https://");
    Ok(json!({
        "job_name": "apiserver", "scheme": "https", "scrape_interval": "5s", "tls_config": {"insecure_skip_verify": true},
        "authorization": {"credentials": kubeconfig["users"][0]["user"]["token"]},
        "static_configs": [{"targets": Vec::from_iter(dashboard(guard).map(|_| address))}],
    }))
}

fn dashboard(guard: &Guard<'_>) -> Option<Value> {
    let labelled = guard.objects.iter().find(|it| it["metadata"]["labels"]["grafana_dashboard"] == "1")?;
    serde_json::from_str(text(labelled["data"].as_object()?.values().next()?)).ok()
}

/// How many alerts it has. It fails unless each has a runbook.
pub fn with_runbooks(guard: &Guard<'_>) -> Result<usize> {
    let runbooks = std::fs::read_to_string(tools::root().join("docs/runbooks.md"))?;
    let rules = items(&guard.object("PrometheusRule")?["spec"]["groups"][0]["rules"]);
    for rule in rules {
        assert_has(&runbooks, &format!("## {}\n", text(&rule["alert"])));
    }
    Ok(rules.len())
}

/// Alone, since a sidecar reports every held credential in the cluster.
#[test]
fn a_credential_that_is_held_too_long_or_with_no_sidecar_raises_one() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let alerts = no_policy(json!({"alerts": {"enabled": true, "heldCredentialSeconds": 1}}));
        let guard = rig.guard(merged(alerts, &json!({"credentialHold": {"enabled": true}}))).await?;
        assert_eq!(with_runbooks(&guard)?, 9);
        let (sidecar, [account, binding]) = (guard.sidecar().await?, account(&rig.namespace, "deployer"));
        rig.git().await?.commit(&[account, binding.clone()]).await?;
        let (prometheus, stuck) =
            (Prometheus::start(&guard, &sidecar).await?, rig.seed("stuck", impersonating("deployer")).await?);
        crate::prunes::in_use(rig, &binding, true).await?;
        stuck.delete().await?;
        rig.api.delete(&path_of(&binding)).await?.ok()?;
        prometheus.raises(&["HelmReleaseCredentialHeld"]).await?;
        stuck.orphan().await?;
        prometheus.raises(&[]).await?;
        sidecar.daemon.kill().await?;
        prometheus.raises(&["HelmReleaseCredentialHeld", "HelmReleaseGuardNoLeader"]).await
    })
}

#[test]
fn each_rises_with_its_cause_and_has_a_runbook() -> Result<()> {
    const TROUBLE: [&str; 4] = [
        "HelmReleaseDeletionStuck",
        "HelmReleaseLeftBehind",
        "HelmReleaseSuspensionOverdue",
        "HelmReleaseSuspensionOwnerless",
    ];
    scenario(async |rig| {
        let alerts =
            json!({"alerts": {"enabled": true, "stuckDeletionSeconds": 1}, "podMonitor": {"enabled": true}});
        let guard = rig.guard(no_policy(alerts)).await?;
        assert_eq!(
            guard.object("PodMonitor")?["spec"]["selector"],
            guard.object("Deployment")?["spec"]["selector"]
        );
        assert_eq!(with_runbooks(&guard)?, TROUBLE.len() + 4);

        let sidecar = guard.sidecar().await?;
        let prometheus = Prometheus::start(&guard, &sidecar).await?;
        wait_until("a scrape", async || Ok(!prometheus.query("helmrelease_guard_leader").await?.is_empty()))
            .await?;
        prometheus.raises(&[]).await?;

        rig.seed("stuck", json!({})).await?.delete().await?;
        prometheus.raises(&TROUBLE[..1]).await?;
        let leaked = rig.seed("leaked", json!({})).await?;
        leaked.delete().await?;
        leaked.change(json!({"metadata": {"finalizers": null}})).await?;
        prometheus.raises(&TROUBLE[..2]).await?;
        rig.seed("overdue", suspension(json!({SUSPENDED_BY: "ann", SUSPEND_UNTIL: "2020-01-01"}))).await?;
        prometheus.raises(&TROUBLE[..3]).await?;
        rig.seed("ownerless", suspension(json!({}))).await?;
        prometheus.raises(&TROUBLE).await?;

        sidecar.stop().await?;
        prometheus.raises(&["HelmReleaseGuardNoLeader", "HelmReleaseLeftBehind"]).await
    })
}

#[test]
fn an_unwritten_mark_and_data_that_is_left_behind_each_raise_one() -> Result<()> {
    scenario(async |rig| {
        let (guard, sidecar) = running(rig, no_policy(json!({"alerts": {"enabled": true}}))).await?;
        let prometheus = Prometheus::start(&guard, &sidecar).await?;
        sidecar.proxy.refuse(500, |call| call.patches("db"));
        let db = rig.install("db").await?;
        prometheus.raises(&["HelmReleaseGuardMarksStalled"]).await?;
        sidecar.proxy.heal();
        db.marked(HOLDS, true).await?;
        db.write("rows").await?;
        sidecar.caught_up(rig).await?;
        prometheus.raises(&[]).await?;
        db.change(stateless()).await?;
        prometheus.raises(&["HelmReleaseDataLeftBehind"]).await
    })
}

#[test]
fn promtool_accepts_the_alerts_and_the_dashboard_and_each_query_has_an_answer() -> Result<()> {
    scenario(async |rig| {
        let (db, on) = (rig.install("db").await?, json!({"enabled": true}));
        let (guard, sidecar) =
            running(rig, json!({"credentialHold": on, "sidecar": {"alerts": on, "dashboard": on}})).await?;
        let dashboard = dashboard(&guard).context("no dashboard")?;
        let queries: Vec<&Value> = items(&dashboard["panels"])
            .iter()
            .flat_map(|it| items(&it["targets"]))
            .map(|it| &it["expr"])
            .collect();
        let records: Value = queries
            .iter()
            .enumerate()
            .map(|(at, query)| json!({"record": format!("panel:{at}"), "expr": query}))
            .collect();
        let alerts = &guard.object("PrometheusRule")?["spec"]["groups"][0];
        let rules = scratch_file(
            "rules.yml",
            json!({"groups": [alerts, {"name": "dashboard", "rules": records}]}).to_string(),
        )?;
        let said = run(rig, &format!("promtool check rules '{}'", rules.display())).await?;
        assert_has(said, &format!("SUCCESS: {} rules found", items(&alerts["rules"]).len() + queries.len()));

        let prometheus = Prometheus::start(&guard, &sidecar).await?;
        db.write("rows").await?;
        sidecar.caught_up(rig).await?;
        for path in [&db.path, &path_of(&claim(&rig.namespace, "db"))] {
            rig.api.delete(path).await?.refused()?;
        }
        for query in queries.into_iter().map(text) {
            wait_until(query, async || Ok(!prometheus.query(query).await?.is_empty())).await?;
        }
        Ok(())
    })
}
