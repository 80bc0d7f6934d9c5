//! Upgrades and rollbacks of the guard itself. scripts/released.sh builds the last release's chart and binary.

use std::collections::BTreeSet;

use rig::api::{collection, yaml_documents};
use rig::guard::{Guard, installed_objects, of_kind, preset};
use rig::tools;

use crate::namespaces::{delete_namespace, namespace, reported};
use crate::prunes::{try_deleting, with_flux_late};
use crate::support::*;

fn protection(is_on: bool) -> Value {
    json!({"protection": {"enabled": is_on}})
}

fn upgrade(guard: &Guard<'_>, flags: &str) -> Result<String> {
    let (name, chart) = (&guard.namespace, tools::chart()?);
    Ok(format!(
        "helm upgrade {name} '{}' -n {name} --reset-then-reuse-values --force-conflicts {flags}",
        chart.display()
    ))
}

/// Runs a Helm command, and plays the kubelet if it starts the hook that unmarks.
async fn with_hook(guard: &mut Guard<'_>, helm: &str) -> Result<()> {
    let (rig, namespace) = (guard.rig, guard.namespace.clone());
    let hook = async {
        crate::marks::play_the_hook(guard, if helm.contains(" rollback ") { "rollback" } else { "unmark" })
            .await?;
        std::future::pending::<Result<String>>().await
    };
    tokio::select! { ended = run(rig, helm) => ended?, failed = hook => failed? };
    guard.objects = installed_objects(rig, &namespace).await?;
    Ok(())
}

/// The lists of blockers that a Namespace has, one for each shard.
async fn lists(rig: &Rig, namespace: &Value) -> Result<Vec<Value>> {
    let stored = rig.api.read(&path_of(namespace)).await?;
    let annotations = stored["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations
        .filter(|(key, _)| key.starts_with(BLOCKERS))
        .map(|(_, json)| Ok(serde_json::from_str(text(json))?))
        .collect()
}

#[test]
fn what_the_last_release_stored_opens_whole_and_a_held_namespace_leaks_nothing() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (binary, chart) =
            (tools::installed("released", "helmrelease-guard")?, tools::root().join(".tools/released/chart"));
        let mut guard =
            Guard::by_helm_from(rig, &chart, &merged(preset("recommended")?, &protection(true))).await?;
        let old = guard.prepare_sidecar().await?.through(vec![binary.display().to_string()]).spawn().await?;
        let (going, archive) = (rig.add_namespace("-going").await?, own_namespace(rig, "-archive"));
        rig.api.apply(&archive).await?;
        let archive_name = text(&archive["metadata"]["name"]);
        let (db, paused, orphan, archived, in_flight, tenant) = tokio::try_join!(
            rig.install("db"),
            rig.install_with("paused", stateless()),
            rig.install("orphan"),
            rig.install_with("archived", within(&archive)),
            rig.install_with("in-flight", all([always_fenced(), stateless()])),
            rig.install_with("tenant", all([within(&namespace(&going)), stateless()])),
        )?;
        let disks = tokio::try_join!(db.write("rows"), orphan.write("rows"), archived.write("rows"))?;
        let old_cli = async |namespace: &str, command: &str| {
            run(rig, &format!("{} -n {namespace} {command}", binary.display())).await
        };
        old_cli(&rig.namespace, "suspend paused --reason repair --for 2d").await?;
        old_cli(&rig.namespace, "orphan orphan").await?;
        old_cli(archive_name, "orphan archived").await?;
        try_join_all([&paused, &orphan, &archived, &in_flight].map(Release::fenced)).await?;
        let (holds, data) =
            (db.marked(HOLDS, true).await?, format!("PersistentVolumeClaim {archive_name}/archived"));
        blocked_by(rig, &archive, &data).await?;
        archived.delete().await?;
        let record = guard.record(&archived).await?;
        let summaries = format!(
            "{}?labelSelector=internal.helmrelease-guard.io/summaries-of",
            collection("v1", "ConfigMap", &guard.namespace)
        );
        wait_until("a stored summary", async || {
            Ok(rig.api.list(&summaries).await?.iter().any(|it| it["data"][&db.uid].is_string()))
        })
        .await?;
        // Flux forgets this one, and the old sidecar gets as far as noting that.
        old.proxy.refuse(500, |call| call.path.ends_with("/status"));
        in_flight.patch_status(json!({"history": null})).await?;
        in_flight.delete().await?;
        let progress: Value = serde_json::from_str(&in_flight.marked(PROGRESS, true).await?)?;
        let status_before = serde_json::from_str::<Value>(&old_cli(&rig.namespace, "status -o json").await?)?;

        let upgraded = async {
            delete_namespace(rig, &going).await?;
            reported(rig, &going, "kept until").await?;
            // Killed, as it would give up its fences on SIGTERM.
            old.daemon.kill().await?;
            let helm = upgrade(&guard, "")?;
            with_hook(&mut guard, &helm).await?;
            guard.admission_policies_loaded().await?;
            assert_has(rig.api.delete(&collection("v1", "Secret", &going)).await?.refused()?, "kept until");
            assert!(
                of_kind(&guard.objects, "ValidatingAdmissionPolicy")
                    .all(|it| it["spec"]["paramKind"].is_null())
            );

            // Whatever the old status said, the new one says too.
            let status = rig.cli("status -o json").await?.json()?;
            assert_eq!(items(&status["releases"]).len(), items(&status_before["releases"]).len());
            for (now, before) in items(&status["releases"]).iter().zip(items(&status_before["releases"])) {
                // The old sidecar's last test of admission may have run out.
                let now = merged(
                    now.clone(),
                    &json!({"protected": now["protected"] == true || (before["protected"] == true && now["unenforced"].is_string())}),
                );
                assert!(
                    before.as_object().into_iter().flatten().all(|(key, value)| now[key] == *value),
                    "{now} {before}"
                );
            }
            let launch = guard.prepare_sidecar().await?;
            let gate = launch.proxy.delay(|call| call.path.ends_with("/status"));
            let new = launch.spawn().await?;
            launch.proxy.sees(1, |call| call.path.ends_with("/in-flight/status")).await?;
            assert_eq!(serde_json::from_str::<Value>(&in_flight.marked(PROGRESS, true).await?)?, progress);
            gate.open();
            Ok(new)
        };
        let new = with_flux_late(std::slice::from_ref(&tenant), upgraded).await?;
        disappears(rig, &namespace(&going)).await?;

        new.caught_up(rig).await?;
        assert_eq!(db.annotation(HOLDS).await?, holds);
        assert_has(rig.api.delete(&db.path).await?.refused()?, &holds);
        blocked_by(rig, &archive, &data).await?;
        let frees = |line: &Value| text(&line["marks"]).contains(&format!("\"{BLOCKED_BY}\":null"));
        assert!(!new.logged("marked").iter().any(frees), "a Namespace was free for a moment");
        assert_has(rig.api.delete(&path_of(&archive)).await?.refused()?, &data);
        assert_has(
            rig.api.delete(&path_of(&claim(archive_name, "archived"))).await?.refused()?,
            "holds data",
        );

        assert!(paused.is_fenced().await? && orphan.is_fenced().await?);
        tokio::try_join!(paused.delete(), orphan.delete())?;
        for (release, outcome) in [
            (&tenant, "uninstalled"),
            (&in_flight, "uninstalled"),
            (&paused, "uninstalled"),
            (&orphan, "orphaned"),
        ] {
            assert_eq!(new.outcome(release).await?, outcome, "{}", release.name);
            assert_eq!(release.leftovers_after_deletion().await?.is_empty(), outcome == "uninstalled");
        }
        for disk in [disks.0, disks.1, disks.2] {
            assert_eq!(disk.read().await?, "rows");
        }
        let why = run(rig, &format!("helmrelease-guard -n {archive_name} why archived -o json")).await?;
        assert_eq!(serde_json::from_str::<Value>(&why)?["record"], record);
        assert_has(rig.cli("audit -A").await?.ok()?, "Findings: 0. Orphaned on purpose: 2.");
        Ok(())
    })
}

/// Lets a sidecar of the guard's present values mark this release and its Namespace, and stops it.
async fn mark(guard: &Guard<'_>, release: &Release) -> Result<()> {
    let (rig, sidecar) = (guard.rig, guard.sidecar().await?);
    release.marked(HOLDS, true).await?;
    blocked_by(rig, &own_namespace(rig, ""), &format!("{}/{}", release.namespace, release.name)).await?;
    sidecar.daemon.signal("TERM").await?;
    sidecar.exits().await
}

async fn assert_unmarked(rig: &Rig, release: &Release) -> Result<()> {
    assert_eq!(release.annotation(HOLDS).await?, Value::Null);
    assert_eq!(
        rig.api.read(&path_of(&own_namespace(rig, ""))).await?["metadata"]["annotations"],
        Value::Null
    );
    Ok(())
}

#[test]
fn the_next_upgrade_removes_the_marks_that_a_failed_one_left() -> Result<()> {
    scenario(async |rig| {
        let (mut guard, db) = (Guard::by_helm(rig, &protection(true)).await?, rig.install("db").await?);
        mark(&guard, &db).await?;
        // No Pod runs, so the wait fails, after the Deployment has changed and before the hook.
        let failing = upgrade(&guard, "--set protection.enabled=false --wait --timeout=2s")?;
        assert_has(rig.shell(&failing).await?.stderr, "UPGRADE FAILED");
        assert_has(rig.api.read(&path_of(guard.object("Deployment")?)).await?, "\"--marks=held\"");
        assert!(db.annotation(HOLDS).await?.is_string());

        let again = upgrade(&guard, "--set protection.enabled=false")?;
        with_hook(&mut guard, &again).await?;
        assert_unmarked(rig, &db).await?;
        // Nothing is stale now, so this one ends with no kubelet.
        run(rig, &again).await.map(drop)
    })
}

#[test]
fn a_rollback_removes_the_marks_that_the_upgrade_turned_on() -> Result<()> {
    scenario(async |rig| {
        let (mut guard, db) = (Guard::by_helm(rig, &protection(false)).await?, rig.install("db").await?);
        let turn_on = upgrade(&guard, "--set protection.enabled=true")?;
        with_hook(&mut guard, &turn_on).await?;
        mark(&guard, &db).await?;
        let rollback = format!("helm rollback {0} 1 -n {0} --force-conflicts", guard.namespace);
        with_hook(&mut guard, &rollback).await?;
        assert_unmarked(rig, &db).await
    })
}

#[test]
fn a_new_selector_takes_over_kept_data_and_frees_the_releases_that_left() -> Result<()> {
    scenario(async |rig| {
        let mut guard = Guard::by_helm(rig, &protection(true)).await?;
        let (old, namespace) = (guard.sidecar().await?, own_namespace(rig, ""));
        let (stays, leaves, gone) = tokio::try_join!(
            rig.install_with("stays", json!({"metadata": {"labels": {"shard": "a"}}})),
            rig.install("leaves"),
            rig.install("gone"),
        )?;
        gone.orphan().await?;
        let blockers =
            |leaves: &str| format!("PersistentVolumeClaim {0}/gone, {leaves}{0}/stays", rig.namespace);
        tokio::try_join!(stays.write("rows"), leaves.write("rows"))?;
        old.caught_up(rig).await?;
        blocked_by(rig, &namespace, &blockers(&format!("{}/leaves, ", rig.namespace))).await?;
        gone.delete().await?;
        guard.record(&gone).await?;
        old.daemon.signal("TERM").await?;
        old.exits().await?;

        let narrow = upgrade(&guard, &format!("--set-literal sidecar.selector={},shard=a", rig.selector()))?;
        with_hook(&mut guard, &narrow).await?;
        // No sidecar runs that could have written these again.
        assert!(stays.annotation(HOLDS).await?.is_string());
        assert_has(rig.api.delete(&path_of(&namespace)).await?.refused()?, "stays");
        assert_eq!(leaves.annotation(HOLDS).await?, Value::Null);
        try_deleting(rig, &claim(&rig.namespace, "leaves")).await?.ok()?;
        try_deleting(rig, &claim(&rig.namespace, "stays")).await?.refused()?;

        let _new = guard.sidecar().await?;
        blocked_by(rig, &namespace, &blockers("")).await?;
        assert_eq!(lists(rig, &namespace).await?.len(), 1);
        stays.change(approved(&json!({}))).await?;
        destroy(rig, &claim(&rig.namespace, "gone")).await?;
        blocked_by(rig, &namespace, "").await
    })
}

#[test]
fn unmark_passes_a_shards_marks_to_a_new_selector_by_hand() -> Result<()> {
    scenario(async |rig| {
        let (guard, db) = (rig.guard(protection(true)).await?, rig.install("db").await?);
        mark(&guard, &db).await?;
        let (namespace, wider) = (own_namespace(rig, ""), rig.selector());
        let (narrower, before) = (format!("{wider},shard=a"), lists(rig, &namespace).await?);
        let unmark = format!("helmrelease-guard -n {} unmark --marks protection", guard.namespace);
        let report = run(rig, &format!("{unmark} -l {wider} --new-selector {narrower}")).await?;
        assert_eq!(
            report,
            format!(
                "Unmarked: HelmRelease {0}/db\nUnmarked: PersistentVolumeClaim {0}/db\nUnmarked: Namespace {0}\n",
                rig.namespace
            )
        );
        assert_eq!(lists(rig, &namespace).await?, before);
        run(rig, &format!("{unmark} -l {narrower}")).await?;
        assert_unmarked(rig, &db).await
    })
}

/// RBAC refuses an outdated write to a binding as an escalation, and only a read tells that from a missing right.
#[test]
fn the_hook_may_read_every_kind_that_it_unmarks() -> Result<()> {
    scenario(async |rig| {
        let guard =
            Guard::by_helm(rig, &merged(protection(true), &json!({"credentialHold": {"enabled": true}})))
                .await?;
        let off = "--set protection.enabled=false,credentialHold.enabled=false --dry-run=server -o json";
        let rendered: Value = serde_json::from_str(&run(rig, &upgrade(&guard, off)?).await?)?;
        let is_the_role =
            |hook: &&Value| hook["kind"] == "ClusterRole" && hook["events"] == json!(["post-upgrade"]);
        let hook = items(&rendered["hooks"]).iter().find(is_the_role).context("no role")?;
        let role = yaml_documents(text(&hook["manifest"]))?.remove(0);
        for resource in ["helmreleases", "namespaces", "rolebindings", "secrets", "kustomizations"] {
            let rules = items(&role["rules"])
                .iter()
                .filter(|rule| items(&rule["resources"]).contains(&json!(resource)));
            let verbs: BTreeSet<&str> = rules.flat_map(|rule| items(&rule["verbs"])).map(text).collect();
            assert_eq!(verbs, BTreeSet::from(["get", "list", "patch"]), "{resource}");
        }
        Ok(())
    })
}

#[test]
fn the_rollback_hook_may_patch_credentials_only_once_the_hold_has_been_on() -> Result<()> {
    scenario(async |rig| {
        let mut guard = Guard::by_helm(rig, &json!({})).await?;
        let of_the_hook = |it: &&Value| text(&it["metadata"]["name"]).contains("-rollback");
        let roles = of_kind(&guard.objects, "ClusterRole").filter(of_the_hook);
        let rules: String = roles.map(|role| role["rules"].to_string()).collect();
        assert!(rules.contains("namespaces") && !rules.contains("secrets") && !rules.contains("bindings"));

        let turn_on = upgrade(&guard, "--set credentialHold.enabled=true")?;
        with_hook(&mut guard, &turn_on).await?;
        let (git, account) = (rig.git().await?, account(&rig.namespace, "deployer"));
        git.commit(&[&account[..], &[rig.manifest("db", impersonating("deployer"))]].concat()).await?;
        let sidecar = guard.sidecar().await?;
        crate::prunes::in_use(rig, &account[1], true).await?;
        sidecar.daemon.signal("TERM").await?;
        sidecar.exits().await?;
        let rollback = format!("helm rollback {0} 1 -n {0} --force-conflicts", guard.namespace);
        with_hook(&mut guard, &rollback).await?;
        crate::prunes::in_use(rig, &account[1], false).await?;

        let rights = object(RBAC, "ClusterRole", "", &format!("{}-helmrelease-guard-marks", guard.namespace));
        appears(rig, &rights).await?;
        guard.prepare_sweep(&[]).await?.run().await?.ok()?;
        disappears(rig, &rights).await
    })
}
