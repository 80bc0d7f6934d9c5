//! Releases stuck behind a Helm record that says `uninstalling`.

use rig::guard::Guard;
use rig::tools;

use crate::support::*;

pub async fn with_recovery(rig: &Rig) -> Result<Guard<'_>> {
    rig.guard(json!({"sidecar": {"recovery": {"enabled": true, "margin": "1s"}}})).await
}

async fn drop_without_uninstall(release: &Release) -> Result<()> {
    release.change(json!({"metadata": {"labels": {flux::LABEL: flux::STOPPED}, "finalizers": null}})).await?;
    release.delete().await?;
    release.gone().await
}

/// So that an interrupted uninstall is soon overdue.
fn impatient() -> Value {
    json!({"spec": {"uninstall": {"timeout": "2s", "disableWait": true}}})
}

/// An uninstall died, the HelmRelease went, and a new one of the same name cannot upgrade.
/// Its data may go.
pub async fn stuck(rig: &Rig, name: &str, patch: Value) -> Result<Release> {
    let patch = all([impatient(), approval(), patch]);
    let first = rig.install_with(name, patch.clone()).await?;
    drop_without_uninstall(&first).await?;
    rig.interrupt_uninstall(first.storage_namespace(), &first.helm_name).await?;
    let second = Release { helm_name: first.helm_name, ..rig.create(name, patch).await? };
    assert_has(&condition(&second.failed().await?, "Ready")["message"], "has no deployed releases");
    Ok(second)
}

#[test]
fn it_recovers_under_every_way_to_name_a_release() -> Result<()> {
    scenario(async |rig| {
        let (target, storage) = (rig.add_namespace("-target").await?, rig.add_namespace("-storage").await?);
        let long = "l".repeat(60);
        let shapes = [
            ("plain", json!({})),
            ("named", json!({"releaseName": "custom"})),
            ("aimed", json!({"targetNamespace": target})),
            ("stored", json!({"storageNamespace": storage})),
            (long.as_str(), json!({})),
        ];
        let releases =
            try_join_all(shapes.map(|(name, spec)| stuck(rig, name, json!({"spec": spec})))).await?;
        let guard = with_recovery(rig).await?;
        let sidecar = guard.sidecar().await?;
        for release in &releases {
            let ready = release.ready().await?;
            assert_eq!(ready["metadata"]["generation"], 1, "it was never suspended");
            let records = release.records().await?;
            assert_eq!(records[0]["metadata"]["labels"]["version"], "1", "no record was deleted");
            assert_eq!(records.last().context("no record")?["metadata"]["labels"]["status"], "deployed");
            assert_eq!(sidecar.steps(release)[..3], ["fence", "note", "repair"]);
            release.delete().await?;
        }
        try_join_all(releases.iter().map(Release::uninstalled)).await.map(drop)
    })
}

#[test]
fn deleted_before_the_repair_it_is_rearmed_and_uninstalled() -> Result<()> {
    scenario(async |rig| {
        let (target, storage) = (rig.add_namespace("-target").await?, rig.add_namespace("-storage").await?);
        let elsewhere = json!({"spec": {"targetNamespace": target, "storageNamespace": storage}});
        let long = "l".repeat(50);
        let releases = try_join_all([stuck(rig, "plain", json!({})), stuck(rig, &long, elsewhere)]).await?;
        let guard = rig.guard(json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let why = rig.cli("why plain").await?.ok()?;
        assert_has(&why, "with recovery on");
        assert_has(run(rig, commands(&why)[0]).await?, "uninstalling");
        for release in &releases {
            release.fenced().await?;
            release.delete().await?;
            release.uninstalled().await?;
            assert_eq!(sidecar.outcome(release).await?, "uninstalled");
            assert!(sidecar.steps(release).contains(&"rearm".to_owned()));
        }
        Ok(())
    })
}

#[test]
fn deleted_during_the_repair_it_is_uninstalled() -> Result<()> {
    for repair_has_landed in [false, true] {
        scenario(async |rig| {
            let disk = stuck(rig, "disk", json!({})).await?;
            let guard = with_recovery(rig).await?;
            let launch = guard.prepare_sidecar().await?;
            let is_repair = |call: &Call| call.method == "PATCH" && call.path.contains("/secrets/");
            let (gate, held) =
                (Gate::default(), if repair_has_landed { Fault::HoldAnswer } else { Fault::Delay });
            let waits_for = gate.clone();
            launch
                .proxy
                .set_rule(move |call| if is_repair(call) { held(waits_for.clone()) } else { Fault::None });
            let _sidecar = launch.spawn().await?;
            launch.proxy.sees(1, |call| is_repair(call) && (call.code == 200) == repair_has_landed).await?;
            disk.delete().await?;
            gate.open();
            disk.uninstalled().await
        })?;
    }
    Ok(())
}

#[test]
fn records_that_are_not_its_own_are_never_touched() -> Result<()> {
    scenario(async |rig| {
        let fenced = |patch: Value| all([patch, always_fenced()]);
        let namespace = &rig.namespace;
        run(rig, &format!("helm install by-cli '{}' -n {namespace}", tools::fixture_chart().display()))
            .await?;
        rig.interrupt_uninstall(namespace, "by-cli").await?;
        let by_cli = rig.create("by-cli", fenced(approval())).await?;
        by_cli.failed().await?;

        let claimed = stuck(rig, "claimed", always_fenced()).await?;
        rig.create("rival", all([served_by(flux::STOPPED), json!({"spec": {"releaseName": "claimed"}})]))
            .await?;

        let orphan = rig.install("copy").await?;
        drop_without_uninstall(&orphan).await?;
        let copy = rig.create("copy", fenced(approved(&suspension(json!({SUSPENDED_BY: "ann"}))))).await?;

        let guard = with_recovery(rig).await?;
        let sidecar = guard.sidecar().await?;
        for (release, outcome) in [(&by_cli, "leaked"), (&claimed, "unverified"), (&copy, "leaked")] {
            release.fenced().await?;
            release.delete().await?;
            release.kept().await?;
            let record = guard.record(release).await?;
            assert_eq!(record["outcome"], outcome, "{record}");
            assert_has(&record["cleanup"], "helm history");
        }
        let touches = |call: &Call| {
            call.is_write() && (call.path.contains("/secrets/") || call.path.ends_with("/status"))
        };
        assert!(sidecar.proxy.calls(touches).is_empty());
        Ok(())
    })
}

#[test]
fn a_record_that_keeps_breaking_gets_three_repairs_and_a_warning() -> Result<()> {
    scenario(async |rig| {
        let guard = with_recovery(rig).await?;
        let sidecar = guard.sidecar().await?;
        let disk = rig.seed("disk", impatient()).await?;
        for round in 1..=4 {
            rig.interrupt_uninstall(&rig.namespace, "disk").await?;
            disk.patch_status(json!({"conditions": null, "failures": round})).await?;
            let requests = || sidecar.steps(&disk).iter().filter(|step| *step == "request").count();
            wait_until("a repair", async || Ok(requests() == round.min(3))).await?;
        }
        guard.event("RecoveryFailed").await?;
        assert_eq!(disk.records().await?[0]["metadata"]["labels"]["status"], "uninstalling");
        assert_eq!(disk.annotation(RESET_AT).await?, disk.annotation(REQUESTED_AT).await?);
        Ok(())
    })
}

#[test]
fn an_uninstall_that_is_running_is_neither_stuck_nor_repaired_however_old_the_install() -> Result<()> {
    scenario(async |rig| {
        let disk = rig.install_with("disk", uninstall_timeout("1h")).await?;
        // The only way to have installed it long ago. Helm copies this label from here on.
        let long_ago =
            json!({"metadata": {"labels": {"modifiedAt": "1577836800", "createdAt": "1577836800"}}});
        rig.api.patch(&path_of(&disk.records().await?[0]), long_ago).await?.ok()?;
        rig.interrupt_uninstall(&rig.namespace, "disk").await?;
        assert_eq!(disk.records().await?[0]["metadata"]["labels"]["modifiedAt"], "1577836800");
        disk.label(flux::LABEL, flux::STOPPED).await?;
        disk.patch_status(json!({"conditions": null})).await?;
        rig.cli("audit").await?.ok()?;

        let guard = with_recovery(rig).await?;
        let sidecar = guard.sidecar().await?;
        disk.fenced().await?;
        sidecar.caught_up(rig).await?;
        assert_eq!(sidecar.steps(&disk), ["fence"]);
        disk.change(impatient()).await?;
        wait_until("the repair", async || Ok(sidecar.steps(&disk).contains(&"repair".to_owned()))).await
    })
}
