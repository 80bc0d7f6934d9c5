//! `helmrelease-guard teardown`.

use crate::cli::assert_one_error;
use crate::prunes::Stage;
use crate::support::*;

fn needs(name: &str) -> Value {
    json!({"spec": {"dependsOn": [{"name": name}]}})
}

async fn is_deleting(release: &Release) -> Result<bool> {
    Ok(release.read().await?["metadata"]["deletionTimestamp"].is_string())
}

#[test]
fn dependents_go_first_and_orphans_are_kept() -> Result<()> {
    scenario(async |rig| {
        let _stage = Stage::on_defaults(rig).await?;
        let base = rig.install_with("base", stateless()).await?;
        let (app, orphan) = tokio::try_join!(
            rig.install_with("app", all([needs("base"), stateless()])),
            rig.install("orphan")
        )?;
        tokio::try_join!(app.suspend_as("ann"), orphan.orphan())?;

        let plan = rig.cli("teardown --dry-run").await?.ok()?;
        assert_has(
            &plan,
            "1      orphan        local     delete, and keep what it installed (orphan)\n2      base",
        );
        assert_one_error(rig.cli("teardown").await?, "add --yes");
        assert_one_error(rig.shell("helmrelease-guard teardown --yes").await?, "with -n");
        assert!(!is_deleting(&app).await?);

        let output = rig.cli("teardown --yes").await?;
        assert!(
            output.stderr.find("app is gone").context("no progress")?
                < output.stderr.find("deleting base").context("no progress")?
        );
        assert_eq!(output.ok()?, plan);
        tokio::try_join!(app.uninstalled(), base.uninstalled(), orphan.kept()).map(drop)
    })
}

#[test]
fn on_a_terminal_it_asks_first() -> Result<()> {
    scenario(async |rig| {
        let disk = rig.install("disk").await?;
        let answer = |word: &str| {
            format!("echo {word} | script -qec 'helmrelease-guard teardown -n {}' /dev/null", rig.namespace)
        };
        assert_has(rig.shell(&answer("no")).await?.stdout, "Nothing was deleted");
        assert!(!is_deleting(&disk).await?);
        assert_has(run(rig, &answer("yes")).await?, "Go ahead?");
        disk.uninstalled().await
    })
}

#[test]
fn a_cycle_goes_in_one_step_and_a_doubt_stops_it_before_anything_is_deleted() -> Result<()> {
    scenario(async |rig| {
        let plain = rig.seed("plain", json!({})).await?;
        let (a, _) = tokio::try_join!(rig.seed("a", needs("b")), rig.seed("b", needs("a")))?;
        let plan = rig.cli("teardown --dry-run").await?.ok()?;
        assert_has(plan, "1      a             local     delete and uninstall\n1      b ");
        a.change(all([suspension(json!({})), json!({"spec": {"dependsOn": []}})])).await?;
        let refused = rig.cli("teardown --yes").await?;
        assert_has(&refused.stderr, "nobody owns the suspension");
        assert!(refused.code == 2 && !is_deleting(&plain).await?);
        Ok(())
    })
}

#[test]
fn it_bounds_its_deletions_and_reports_what_is_stuck() -> Result<()> {
    scenario(async |rig| {
        let chosen = json!({"metadata": {"labels": {"tier": "apps"}}});
        let releases = try_join_all(["a", "b", "c"].map(|name| rig.seed(name, chosen.clone()))).await?;
        let other = rig.seed("other", json!({})).await?;
        let output = rig.cli("teardown --yes -l tier=apps --timeout 5s").await?;
        assert_eq!(output.code, 1);
        for part in ["a is stuck", "Flux has reported nothing", "c was not deleted: its turn did not come"] {
            assert_has(&output.stdout, part);
        }
        assert_eq!(
            try_join_all(releases.iter().chain([&other]).map(is_deleting)).await?,
            [true, true, false, false]
        );
        Ok(())
    })
}

#[test]
fn without_the_guard_it_says_when_a_suspension_skipped_the_uninstall() -> Result<()> {
    scenario(async |rig| {
        rig.install("disk").await?.suspend_as("ann").await?;
        let output = rig.cli("teardown --yes --delete-namespace").await?;
        assert_eq!(output.code, 1);
        assert_has(rig.shell(commands(&output.stdout)[0]).await?.stdout, "leaked");
        Ok(())
    })
}

#[test]
fn abandon_lets_go_of_remote_releases_only_and_on_record() -> Result<()> {
    scenario(async |rig| {
        let guard = rig.guard(json!({})).await?;
        let tenant = Tenant::shared(rig).await?;
        let lower = tenant.install(rig, "lower", json!({})).await?;
        let upper = tenant.install(rig, "upper", needs("lower")).await?;
        let (provider, stuck) =
            tokio::try_join!(rig.install_with("cluster", stateless()), rig.seed("stuck", json!({})))?;
        tenant.corrupt_kubeconfig(rig).await?;
        let output = rig
            .cli(&format!("teardown --yes --abandon --timeout 15s --guard-namespace {}", guard.namespace))
            .await?;
        assert_eq!(output.code, 1, "{output:?}");
        assert_has(&output.stdout, "stuck is stuck");
        for remote in [&lower, &upper] {
            remote.kept().await?;
            assert_eq!(guard.record(remote).await?["outcome"], "abandoned");
        }
        assert!(has_finalizer(&stuck.read().await?, FLUX_FINALIZER));
        provider.uninstalled().await
    })
}

#[test]
fn it_deletes_nothing_whose_intent_has_changed_since_the_plan() -> Result<()> {
    scenario(async |rig| {
        let base = rig.install("base").await?;
        let app = rig.seed("app", json!({})).await?;
        let volume = base.volume().await?;
        base.orphan().await?;
        let change_of_mind = async {
            wait_until("the teardown to begin", async || is_deleting(&app).await).await?;
            base.change(json!({"metadata": {"annotations": null}, "spec": {"suspend": false}})).await?;
            app.label(flux::LABEL, flux::STAND_IN).await
        };
        // An orphan waits for no dependent, but it does for its turn.
        let (output, ()) = tokio::try_join!(rig.cli("teardown --yes --concurrency 1"), change_of_mind)?;
        assert_eq!(base.volume().await?, volume);
        assert_has(&output.stdout, "base was not deleted: deleting it would no longer do what the plan said");
        assert!(output.code == 1 && !is_deleting(&base).await?);
        Ok(())
    })
}

#[test]
fn its_order_follows_a_custom_cluster_release_label() -> Result<()> {
    scenario(async |rig| {
        let remote = json!({
            "metadata": {"labels": {"example.com/cluster": "cluster"}},
            "spec": {"kubeConfig": {"secretRef": {"name": "tenant"}}},
        });
        tokio::try_join!(rig.seed("cluster", json!({})), rig.seed("inside", remote))?;
        let plan = rig.cli("teardown --dry-run --cluster-release-label example.com/cluster").await?.ok()?;
        assert_has(plan, "1      inside        remote    delete and uninstall\n2      cluster");
        Ok(())
    })
}
