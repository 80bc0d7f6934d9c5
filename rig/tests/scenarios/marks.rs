//! The mechanism behind the marks: what it reads, what it may write, and how they come off.

use rig::api::Api;
use rig::guard::{Guard, of_kind};
use rig::tools;

use crate::support::*;

fn reads_a_revision(call: &Call) -> bool {
    call.path.contains("/secrets")
}

/// A seeded release whose revision has this manifest.
async fn with_manifest(rig: &Rig, name: &str, manifest: &str) -> Result<Release> {
    let release = rig.seed(name, json!({})).await?;
    let secret = release.records().await?.remove(0);
    let stored = merged(records::decode(&secret)?, &json!({"manifest": manifest}));
    rig.api
        .patch(&path_of(&secret), json!({"data": records::data(stored.to_string().as_bytes())?}))
        .await?
        .ok()?;
    Ok(release)
}

#[test]
fn a_manifest_that_cannot_be_read_counts_as_data_and_costs_little_memory() -> Result<()> {
    scenario(async |rig| {
        let laughs: String =
            (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9))).collect();
        let mut releases = Vec::new();
        for (name, manifest) in [
            ("corrupt", format!("a: [\"{}", rig::PRIVATE)),
            ("huge", "# a comment\n".repeat(1_500_000)),
            ("deep", "[".repeat(1_000_000)),
            ("aliases", format!("a0: &a0 {}\n{laughs}", "x".repeat(100_000))),
        ] {
            releases.push(with_manifest(rig, name, &manifest).await?);
        }
        let (guard, sidecar) = running(rig, json!({})).await?;
        for release in &releases {
            assert_eq!(release.marked(HOLDS, true).await?, "data of unknown kind");
        }
        wait_until("four warnings", async || Ok(guard.events("Unreadable").await?.len() == 4)).await?;
        let peak = sidecar.daemon.memory("VmHWM")?;
        assert!(peak < 128.0, "{peak} MiB");
        Ok(())
    })
}

#[test]
fn a_release_blocks_another_namespace_only_with_objects_there() -> Result<()> {
    scenario(async |rig| {
        let (victim, target) = (own_namespace(rig, "-victim"), own_namespace(rig, "-target"));
        let [theirs, ours] = [&victim, &target].map(|namespace| text(&namespace["metadata"]["name"]));
        for object in [&victim, &target, &claim(theirs, "data")] {
            rig.api.apply(object).await?;
        }
        // The tenant forges all that it can write: its spec, its status, its marks and its revision.
        let forged = annotated(&claim(theirs, "data"), json!({"helm.sh/resource-policy": "keep"}));
        let liar =
            with_manifest(rig, "liar", &format!("{forged}\n---\n{}", claim(&rig.namespace, "own"))).await?;
        liar.change(json!({"spec": {"targetNamespace": theirs}})).await?;
        liar.patch_status(json!({"history": records::history("liar", theirs, &json!(1), "digest")})).await?;
        let named =
            annotated(&json!({"spec": {"storageNamespace": theirs}}), json!({DELETION_POLICY: "confirm"}));
        rig.create("named", all([named, served_by(flux::STOPPED)])).await?;

        let (_guard, sidecar) = running(rig, json!({})).await?;
        liar.marked(HOLDS, true).await?;
        rig.install_with("db", json!({"spec": {"targetNamespace": ours}})).await?;
        blocked_by(rig, &target, &format!("{}/db", rig.namespace)).await?;
        assert!(sidecar.proxy.calls(|call| call.is_write() && call.path.ends_with(theirs)).is_empty());
        rig.api.delete(&path_of(&victim)).await?.ok().map(drop)
    })
}

#[test]
fn a_restart_reads_and_writes_nothing_and_kept_data_blocks_until_it_goes() -> Result<()> {
    scenario(async |rig| {
        let (guard, sidecar) = running(rig, json!({})).await?;
        let (namespace, gone) = (own_namespace(rig, ""), rig.install("gone").await?);
        let (_web, db) = tokio::try_join!(rig.install_with("web", stateless()), rig.install("db"))?;
        gone.orphan().await?;
        let both = format!("PersistentVolumeClaim {0}/gone, {0}/db", rig.namespace);
        blocked_by(rig, &namespace, &both).await?;
        gone.delete().await?;
        guard.record(&gone).await?;
        sidecar.caught_up(rig).await?;
        sidecar.daemon.signal("TERM").await?;
        sidecar.exits().await?;

        let sidecar = guard.sidecar().await?;
        sidecar.caught_up(rig).await?;
        // It may clean up after other scenarios.
        let is_here =
            |call: &Call| call.path.split('/').any(|part| part == rig.namespace || part == guard.namespace);
        let saves_a_sentinel = |call: &Call| call.body.to_string().contains(rig::proxy::SENTINELS);
        let works = |call: &Call| reads_a_revision(call) || call.is_write() && !saves_a_sentinel(call);
        let calls = sidecar.proxy.calls(|call| is_here(call) && works(call));
        assert!(calls.is_empty(), "{calls:?}");
        blocked_by(rig, &namespace, &both).await?;
        destroy(rig, &claim(&rig.namespace, "gone")).await?;
        db.change(stateless()).await?;
        db.marked(HOLDS, false).await?;
        destroy(rig, &claim(&rig.namespace, "db")).await?;
        blocked_by(rig, &namespace, "").await
    })
}

#[test]
fn shards_share_a_namespace_and_each_sweep_takes_its_own_marks() -> Result<()> {
    scenario(async |rig| {
        let (namespace, mut shards) = (own_namespace(rig, ""), Vec::new());
        for name in ["a", "b"] {
            let selector = json!({"sidecar": {"selector": format!("{},shard={name}", rig.selector())}});
            let guard = rig.guard(selector).await?;
            shards.push((
                rig.install_with(name, json!({"metadata": {"labels": {"shard": name}}})).await?,
                guard,
            ));
        }
        let sidecars = try_join_all(shards.iter().map(|(_, guard)| guard.sidecar())).await?;
        blocked_by(rig, &namespace, &format!("{0}/a, {0}/b", rig.namespace)).await?;
        for (((release, guard), sidecar), left) in
            shards.iter().zip(sidecars).zip([format!("{}/b", rig.namespace), String::new()])
        {
            sidecar.stop().await?;
            let report = guard.prepare_sweep(&["--output=json"]).await?.run().await?.json()?;
            let [hr, ns] = [
                format!("HelmRelease {}/{}", rig.namespace, release.name),
                format!("Namespace {}", rig.namespace),
            ];
            assert_eq!(
                (&items(&report["unmarked"])[..2], &report["problems"]),
                (&[json!(hr), json!(ns)][..], &json!([]))
            );
            blocked_by(rig, &namespace, &left).await?;
            assert_eq!(release.annotation(HOLDS).await?, Value::Null);
        }
        assert_eq!(rig.api.read(&path_of(&namespace)).await?["metadata"]["annotations"], Value::Null);
        Ok(())
    })
}

#[test]
fn a_dry_run_says_what_it_would_mark() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({"sidecar": {"dryRun": true}})).await?;
        rig.install("db").await?;
        let sidecar = guard.prepare_sidecar().await?.spawn().await?;
        let said = || json!(sidecar.logged("dry run: would mark")).to_string();
        wait_until("it to name the claim", async || Ok(said().contains("1 PersistentVolumeClaim"))).await?;
        sidecar.stop().await?;
        assert!(sidecar.proxy.calls(|call| call.method != "GET").is_empty());
        Ok(())
    })
}

#[test]
fn a_remote_release_is_judged_by_its_inventory() -> Result<()> {
    scenario(async |rig| {
        let tenant = Tenant::shared(rig).await?;
        let db = tenant.install(rig, "db", json!({"spec": {"values": {"volume": true}}})).await?;
        let old = tenant.install(rig, "old", json!({})).await?;
        old.patch_status(json!({"inventory": null})).await?;
        let _running = running(rig, json!({})).await?;
        assert_eq!(db.marked(HOLDS, true).await?, "1 PersistentVolumeClaim");
        assert_eq!(old.marked(HOLDS, true).await?, "data of unknown kind");
        Ok(())
    })
}

/// Plays the kubelet for a hook that unmarks, and returns its report.
pub async fn play_the_hook(guard: &Guard<'_>, suffix: &str) -> Result<String> {
    let (rig, namespace) = (guard.rig, &guard.namespace);
    let name = format!("{}-{suffix}", text(&guard.object("Deployment")?["metadata"]["name"]));
    let job = object("batch/v1", "Job", namespace, &name);
    let pod = appears(rig, &job).await?["spec"]["template"]["spec"].take();
    let kubeconfig = rig.cluster.plane.kubeconfig_of(namespace, text(&pod["serviceAccountName"])).await?;
    let (rights, releases) = (
        Api::connect(&kubeconfig).await?,
        rig::api::collection("helm.toolkit.fluxcd.io/v2", KIND, namespace),
    );
    wait_until("its rights", async || rights.list(&releases).await.map(|_| true)).await?;
    let mut hook = rig::process::command(tools::guard_binary()?);
    hook.args(items(&pod["containers"][0]["args"]).iter().map(text));
    hook.env("KUBECONFIG", rig::process::scratch_file("kubeconfig", kubeconfig.to_string())?);
    let report = rig::process::output(&mut hook).await?.ok()?;
    complete_job(rig, &job).await.map(|()| report)
}

/// Upgrades with these values, and returns the hook's report.
pub async fn turn_off(guard: &Guard<'_>, values: &str) -> Result<String> {
    let flags = format!("--reuse-values --set {values} --force-conflicts");
    Ok(tokio::try_join!(guard.upgrade(&flags), play_the_hook(guard, "unmark"))?.1)
}

#[test]
fn an_upgrade_that_turns_protection_off_removes_its_marks() -> Result<()> {
    scenario(async |rig| {
        let guard = Guard::by_helm(rig, &json!({})).await?;
        let sidecar = guard.sidecar().await?;
        let (db, namespace) = (rig.install("db").await?, own_namespace(rig, ""));
        blocked_by(rig, &namespace, &format!("{}/db", rig.namespace)).await?;
        sidecar.daemon.kill().await?;
        turn_off(&guard, "protection.enabled=false").await?;
        assert_eq!(db.annotation(HOLDS).await?, Value::Null);
        assert_eq!(rig.api.read(&path_of(&namespace)).await?["metadata"]["annotations"], Value::Null);
        let objects = guard.upgrade("--reuse-values").await?;
        let follows_an_upgrade =
            |job: &&Value| text(&job["metadata"]["annotations"]["helm.sh/hook"]).contains("post-upgrade");
        assert_eq!(of_kind(&objects, "Job").filter(follows_an_upgrade).count(), 0);
        Ok(())
    })
}
