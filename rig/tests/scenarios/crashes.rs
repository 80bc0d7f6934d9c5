//! The sidecar under faults: killed, cut off, refused, and fed garbage.

use rig::cluster::install_crds;
use rig::guard::Guard;
use rig::sidecar::Sidecar;

use crate::recovery::{stuck, with_recovery};
use crate::support::*;

/// Kills the sidecar after each of its writes, before it hears the answer, until `story` ends.
/// Returns how many writes that was.
pub async fn kill_after_every_write(
    guard: &Guard<'_>,
    story: impl Future<Output = Result<()>>,
) -> Result<usize> {
    let launch = guard.prepare_sidecar().await?;
    let never = Gate::default();
    launch
        .proxy
        .set_rule(move |call| if call.is_write() { Fault::HoldAnswer(never.clone()) } else { Fault::None });
    let answered = |call: &Call| call.is_write() && (200..300).contains(&call.code);
    let kill = async {
        loop {
            let writes = launch.proxy.calls(answered).len();
            let sidecar = launch.spawn().await?;
            // A late answer to the last one's write may be counted for this one.
            wait_for("it to take the Lease", async || guard.lease().await.map(Some)).await?;
            launch.proxy.sees(writes + 1, answered).await?;
            sidecar.daemon.kill().await?;
            // As if it had expired.
            guard.rig.api.delete(&path_of(&guard.lease().await?)).await?;
        }
    };
    tokio::select! {
        result = story => result?,
        result = kill => return result,
    }
    Ok(launch.proxy.calls(answered).len())
}

#[test]
fn killed_after_every_write_it_still_repairs_rearms_and_records_once() -> Result<()> {
    scenario(async |rig| {
        let (repaired, forgotten, orphan) = tokio::try_join!(
            stuck(rig, "repaired", json!({})),
            rig.install_with("forgotten", approval()),
            rig.install("orphan")
        )?;
        let guard = with_recovery(rig).await?;
        let story = async {
            repaired.ready().await?;
            forgotten.suspend_as("ann").await?;
            forgotten.fenced().await?;
            forgotten.handled().await?;
            forgotten.patch_status(json!({"history": null})).await?;
            forgotten.delete().await?;
            forgotten.uninstalled().await?;
            orphan.orphan().await?;
            orphan.fenced().await?;
            orphan.delete().await?;
            orphan.kept().await
        };
        assert!(kill_after_every_write(&guard, story).await? >= 10);
        let outcomes: Vec<Value> =
            guard.records().await?.iter().map(|record| json!([record["uid"], record["outcome"]])).collect();
        assert_eq!(outcomes, [json!([orphan.uid, "orphaned"])]);
        Ok(())
    })
}

#[test]
fn killed_after_every_write_it_still_abandons_and_records_once() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::shared(rig).await?;
        let child = tenant.install(rig, "child", json!({})).await?;
        tenant.corrupt_kubeconfig(rig).await?;
        let guard = rig.guard(short_graces()).await?;
        rig.seed("cluster", json!({})).await?.delete().await?;
        child.delete().await?;
        assert!(kill_after_every_write(&guard, child.kept()).await? >= 3);
        assert_eq!(
            (guard.records().await?.len(), &guard.record(&child).await?["outcome"]),
            (1, &json!("abandoned"))
        );
        Ok(())
    })
}

async fn still_works(rig: &Rig, sidecar: &Sidecar, name: &str) -> Result<()> {
    let release =
        rig.seed(name, all([suspension(json!({SUSPENDED_BY: "ann"})), served_by(flux::STAND_IN)])).await?;
    release.fenced().await?;
    release.delete().await?;
    release.uninstalled().await?;
    assert_eq!(sidecar.outcome(&release).await?, "uninstalled");
    Ok(())
}

#[test]
fn a_look_that_outlasts_its_release_counts_nothing() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let disk = fenced_releases(rig, &[], &["disk"]).await?.remove(0);
        disk.label(flux::LABEL, flux::STAND_IN).await?;
        disk.handled().await?;
        let launch = guard.prepare_sidecar().await?;
        let (lists_records, mut first) = (Call::lists_revisions_of_a_namespace, true);
        let gate = launch.proxy.delay(move |call| lists_records(call) && std::mem::take(&mut first));
        let sidecar = launch.spawn().await?;
        launch.proxy.sees(1, lists_records).await?;
        disk.change(json!({"metadata": {"finalizers": null}})).await?;
        sidecar.outcome(&disk).await?;
        gate.open();
        still_works(rig, &sidecar, "next").await?;
        assert_eq!(sidecar.logged("deletion ended").len(), 2);
        Ok(())
    })
}

#[test]
fn conflicts_and_throttling_only_slow_it_down() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let sidecar = guard.sidecar().await?;
        // Each kind of call is throttled once, and each write then conflicts once too.
        let mut tries = std::collections::HashMap::<String, u32>::new();
        sidecar.proxy.set_rule(move |call| {
            let tries = tries.entry(format!("{} {}", call.method, call.path)).or_default();
            *tries += 1;
            match *tries % 3 {
                1 if call.is_write() || (*tries == 1 && !call.is_lease()) => Fault::Refuse(429),
                2 if call.method == "PATCH" => Fault::Refuse(409),
                _ => Fault::None,
            }
        });
        still_works(rig, &sidecar, "disk").await?;
        assert!([409, 429].iter().all(|code| !sidecar.proxy.calls(|call| call.code == *code).is_empty()));
        Ok(())
    })
}

#[test]
fn a_deletion_behind_an_expired_watch_still_gets_its_outcome() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let missed = rig.seed("missed", json!({})).await?;
        let clean = rig.install_with("clean", stateless()).await?;
        let forgotten = rig.seed("forgotten", json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let is_watch = |call: &Call| call.is_watch() && call.path.ends_with("/helmreleases");
        sidecar.proxy.sees(1, is_watch).await?;
        sidecar.caught_up(rig).await?;
        sidecar.proxy.refuse(503, is_watch);
        sidecar.proxy.cut_watches();
        sidecar.proxy.sees(1, |call| call.code == 503).await?;
        missed.change(json!({"metadata": {"finalizers": null}})).await?;
        missed.delete().await?;
        clean.delete().await?;
        clean.uninstalled().await?;
        // Its Helm record goes, and its objects stay.
        forgotten.change(json!({"metadata": {"finalizers": null}})).await?;
        forgotten.delete().await?;
        rig.api
            .delete(&path_of(&records::seeded(&rig.namespace, &rig.namespace, "forgotten")?))
            .await?
            .ok()?;
        let mut first = true;
        sidecar.proxy.set_rule(move |call| {
            if is_watch(call) && std::mem::take(&mut first) { Fault::Expire } else { Fault::None }
        });
        let record = guard.record(&missed).await?;
        assert_eq!(record["outcome"], "leaked");
        // It could as well have been made an orphan.
        assert_has(&record["cleanup"], "helm history");
        assert_eq!(sidecar.outcome(&clean).await?, "uninstalled");
        let record = guard.record(&forgotten).await?;
        assert_eq!(record["outcome"], "unverified");
        assert_has(&record["reason"], "It went while the sidecar could not watch");
        assert_has(sidecar.daemon.logged(), "too old resource version");
        still_works(rig, &sidecar, "disk").await
    })
}

#[test]
fn a_lost_lease_stops_it_without_a_drain_and_it_can_lead_again() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(no_policy(json!({}))).await?;
        let live = fenced_releases(rig, &["live"], &[]).await?.remove(0);
        let sidecar = guard.sidecar().await?;
        sidecar.proxy.refuse(500, Call::is_lease);
        sidecar.reports("leader", 0).await?;
        sidecar.proxy.heal();
        sidecar.leads().await?;
        still_works(rig, &sidecar, "disk").await?;

        rig.api
            .patch(&path_of(&guard.lease().await?), json!({"spec": {"holderIdentity": "another"}}))
            .await?
            .ok()?;
        sidecar.reports("leader", 0).await?;
        sidecar.stop().await?;
        assert!(live.is_fenced().await? && sidecar.logged("drain").is_empty());
        assert_eq!(guard.lease().await?["spec"]["holderIdentity"], "another");
        Ok(())
    })
}

#[test]
fn it_survives_a_missing_crd_garbage_and_an_api_server_restart() -> Result<()> {
    isolated(Cluster::bare(), async |rig| {
        let guard = rig.guard(no_policy(json!({"recovery": {"enabled": true}}))).await?;
        let sidecar = guard.prepare_sidecar().await?.spawn().await?;
        sidecar.logs("this cluster does not serve HelmReleases").await?;
        assert_eq!((sidecar.probe("/healthz").await?, sidecar.probe("/readyz").await?), (200, 503));
        for command in
            ["status", "audit", "why a", "suspend a --reason b", "resume a", "orphan a", "teardown"]
        {
            crate::cli::assert_one_error(rig.cli(command).await?, "is Flux 2.3 or later installed?");
        }
        install_crds(&rig.cluster.plane, false).await?;
        sidecar.leads().await?;

        let odd = json!({"metadata": {"finalizers": [FENCE]}, "spec": {"suspend": rig::PRIVATE}});
        let odd = rig.create("odd", all([odd, served_by(flux::STOPPED)])).await?;
        let bomb = records::data(&vec![b' '; guard_model::helm::INFLATED_CAP as usize + 1])?;
        for (name, data) in [("bomb", bomb), ("junk", json!({"release": "anVuaw=="}))] {
            let release = rig.seed(name, json!({})).await?;
            rig.api.patch(&path_of(&release.records().await?[0]), json!({"data": data})).await?.ok()?;
            release.patch_status(json!({"conditions": null, "history": null})).await?;
        }
        wait_until("a warning about each", async || {
            let events = guard.events("Unreadable").await?;
            Ok(["odd", "bomb", "junk"]
                .iter()
                .all(|name| events.iter().any(|it| it["regarding"]["name"] == *name)))
        })
        .await?;
        assert_has(sidecar.daemon.logged(), "inflates past the cap of 32 MiB");
        assert_has(rig.cli("status").await?.ok()?, "UNREADABLE");

        sidecar.proxy.across_a_restart(rig.cluster.plane.restart_apiserver()).await?;
        still_works(rig, &sidecar, "disk").await?;
        odd.delete().await?;
        odd.gone().await?;
        assert_eq!(guard.record(&odd).await?["outcome"], "unverified");
        Ok(())
    })
}
