//! Hostile revisions, and an API server that refuses.

use rig::process::scratch_file;
use rig::proxy::Proxy;

use crate::prunes::*;
use crate::support::*;

/// The chart's memory limit.
const MOST_MIB: f64 = 256.0;

/// A tenant writes a revision that is small as a Secret, and inflates to these hooks.
async fn outlasts(rig: &Rig, hooks: String) -> Result<()> {
    let stage = Stage::recommended(rig).await?;
    let json = format!(
        r#"{{"name": "bomb", "namespace": "{}", "version": 1, "manifest": "", "info": {{"status": "deployed"}}, "hooks": [{hooks}]}}"#,
        rig.namespace
    );
    let data = json!({"data": records::data(json.as_bytes())?});
    rig.api.apply(&merged(records::seeded(&rig.namespace, &rig.namespace, "bomb")?, &data)).await?;
    let bomb = rig.create("bomb", served_by(flux::STOPPED)).await?;
    bomb.pretend_installed().await?;
    let db = rig.install("db").await?;

    let trouble = || {
        let peak = stage.sidecar.daemon.memory("VmHWM")?;
        let has_lost_it = !stage.sidecar.logged("lost the Lease").is_empty();
        anyhow::Ok(
            (peak > MOST_MIB || has_lost_it).then(|| format!("{peak} MiB, lost its Lease: {has_lost_it}")),
        )
    };
    wait_until("it to be read", async || {
        Ok(bomb.annotation(HOLDS).await?.is_string() || trouble()?.is_some())
    })
    .await?;
    assert_eq!(trouble()?, None);
    assert_has(bomb.annotation(HOLDS).await?, "unknown");
    assert_eq!(db.marked(HOLDS, true).await?, "1 PersistentVolumeClaim");
    stage.caught_up().await?;
    assert_eq!(trouble()?, None);
    Ok(())
}

#[test]
fn a_revision_of_huge_hooks_is_unknown_and_stops_nobody() -> Result<()> {
    let hook = json!({"manifest": format!("[{}0]", "0,".repeat(900_000))}).to_string();
    scenario(async |rig| outlasts(rig, vec![hook; 18].join(",")).await)
}

#[test]
fn a_revision_of_countless_hooks_is_unknown_and_stops_nobody() -> Result<()> {
    scenario(async |rig| outlasts(rig, "{},".repeat(10_000_000) + "{}").await)
}

#[test]
fn a_command_tries_again_after_too_many_requests() -> Result<()> {
    scenario(async |rig| {
        rig.seed("db", suspension(json!({SUSPENDED_BY: "ann"}))).await?;
        let (proxy, mut refusals) = (Proxy::start(rig.api.clone()).await?, 0..2);
        proxy.set_rule(move |call| match call.lists_releases() && refusals.next().is_some() {
            true => Fault::Refuse(429),
            false => Fault::None,
        });
        let kubeconfig = scratch_file("kubeconfig", proxy.kubeconfig().to_string())?;
        assert_has(rig.cli(&format!("status --kubeconfig {}", kubeconfig.display())).await?.ok()?, "ann");
        assert_eq!(proxy.calls(|call| call.code == 429).len(), 2);
        Ok(())
    })
}

#[test]
fn a_mark_that_cannot_be_written_shows_in_a_metric() -> Result<()> {
    const SERIES: &str = "oldest_unwritten_mark_seconds";
    scenario(async |rig| {
        let stage = Stage::recommended(rig).await?;
        stage.sidecar.proxy.refuse(503, |call| call.patches("db"));
        let db = rig.install("db").await?;
        stage.sidecar.proxy.sees(2, |call| call.code == 503).await?;
        assert_has(stage.sidecar.metrics().await?, SERIES);
        wait_until("the mark to age", async || {
            let (metrics, name) = (stage.sidecar.metrics().await?, format!("helmrelease_guard_{SERIES} "));
            let seconds = metrics.lines().find_map(|line| line.strip_prefix(&name)).context("no sample")?;
            Ok(seconds.parse::<f64>()? >= 1.0)
        })
        .await?;
        stage.sidecar.proxy.heal();
        db.marked(HOLDS, true).await?;
        stage.sidecar.reports(SERIES, 0).await
    })
}

/// A backoff that doubles allows few tries in any time that these changes could take.
#[test]
fn other_changes_do_not_cut_a_failing_writes_backoff_short() -> Result<()> {
    const CHANGES: usize = 30;
    scenario(async |rig| {
        let (stage, namespace) = (Stage::recommended(rig).await?, path_of(&own_namespace(rig, "")));
        stage.sidecar.proxy.refuse(500, move |call| call.is_write() && call.path == namespace);
        let (operator, app) = tokio::try_join!(rig.seed("operator", json!({})), rig.seed("app", json!({})))?;
        let is_refused = |call: &Call| call.code == 500;
        stage.sidecar.proxy.sees(1, is_refused).await?;
        for depends in [true, false].into_iter().cycle().take(CHANGES) {
            let needs = depends.then(|| json!([{"name": "operator"}]));
            app.change(json!({"spec": {"dependsOn": needs}})).await?;
            operator.marked(NEEDED_BY, depends).await?;
        }
        let tries = stage.sidecar.proxy.calls(is_refused).len();
        assert!(tries < CHANGES / 2, "{tries} tries during {CHANGES} changes");
        Ok(())
    })
}
