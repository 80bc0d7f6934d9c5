//! What users of kubectl and flux expect of the command line.

use rig::process::{Daemon, command};
use rig::tools;

use crate::cli::{assert_one_error, limited};
use crate::support::*;

async fn suspensions(releases: &[Release]) -> Result<Vec<bool>> {
    try_join_all(releases.iter().map(Release::is_suspended)).await
}

#[test]
fn names_kinds_all_and_selectors_choose_releases() -> Result<()> {
    scenario(async |rig| {
        let labelled = |name: &'static str| rig.seed(name, json!({"metadata": {"labels": {"name": name}}}));
        let releases = try_join_all(["a", "b", "c"].map(labelled)).await?;
        for (command, expected) in [
            ("suspend a hr/b --reason r", [true, true, false]),
            ("resume -l name=a --no-wait", [false, true, false]),
            ("suspend --all --reason r", [true, true, true]),
            ("resume helmrelease.helm.toolkit.fluxcd.io/a HelmRelease/c --no-wait", [false, true, false]),
            ("orphan -l 'name in (a)' --reason 'moved to Argo'", [true, true, false]),
            // An orphan ends only by name.
            ("resume --all --no-wait", [true, false, false]),
            ("orphan hr/b c", [true, true, true]),
            ("resume a b c --no-wait", [false, false, false]),
            ("orphan --all --reason 'moved to Argo'", [true, true, true]),
        ] {
            rig.cli(command).await?.ok()?;
            assert_eq!(suspensions(&releases).await?, expected, "{command}");
        }
        assert_has(rig.cli("why hr/a").await?.ok()?, "for moved to Argo");
        assert_one_error(rig.cli("resume none a --no-wait").await?, "there is no HelmRelease");
        assert_eq!(suspensions(&releases).await?, [false, true, true]);
        assert_one_error(rig.cli("resume apps/b").await?, "give the namespace with -n");
        for command in ["resume", "resume b --all"] {
            assert_eq!(rig.cli(command).await?.code, 2);
        }
        Ok(())
    })
}

#[test]
fn as_impersonates_and_a_refusal_offers_suspend() -> Result<()> {
    scenario(async |rig| {
        let (_guard, db) = (rig.guard(json!({})).await?, rig.seed("db", json!({})).await?);
        let as_user = async |user: &str, command: &str| {
            rig.cli(&format!("{command} --as {user} --as-group system:masters")).await?.ok()
        };
        assert_one_error(rig.cli("status --as nobody").await?, "User \"nobody\" cannot list");
        as_user("bob", "suspend db --reason r").await?;
        assert_has(
            as_user("bob", "why db").await?,
            "helmrelease-guard --as=bob --as-group=system:masters status",
        );
        as_user("bob", "resume db --no-wait").await?;

        let refusal = db.patch(suspension(json!({}))).await?.refused()?;
        run(
            rig,
            commands(&refusal)
                .into_iter()
                .find(|it| it.starts_with("helmrelease-guard "))
                .context("no offer")?,
        )
        .await?;
        assert_eq!(db.annotation(SUSPENDED_BY).await?, "admin");
        Ok(())
    })
}

#[test]
fn status_watches() -> Result<()> {
    scenario(async |rig| {
        let (first, second) =
            (rig.seed("first", suspension(json!({}))).await?, rig.seed("second", json!({})).await?);
        let mut status = command(tools::guard_binary()?);
        status.args(["-n", &rig.namespace, "status", "-w"]).env("KUBECONFIG", &rig.cluster.plane.kubeconfig);
        let status = Daemon::spawn("status", status)?;
        let shows = async |expected: &[&str]| {
            wait_until(&format!("{expected:?}"), async || {
                let row = |line: &str| line.split_whitespace().skip(1).take(2).collect::<Vec<_>>().join(" ");
                let rows: Vec<String> = status
                    .logged()
                    .lines()
                    .filter(|line| line.starts_with(&rig.namespace))
                    .map(row)
                    .collect();
                anyhow::ensure!(
                    rows.len() >= expected.len()
                        && rows.last().map(String::as_str) == expected.last().copied(),
                    "{rows:?}"
                );
                Ok(rows[..expected.len() - 1] == expected[..expected.len() - 1])
            })
            .await
        };
        let mut expected = vec!["first suspended,UNENFORCED,OWNERLESS"];
        shows(&expected).await?;
        second.suspend_as("ann").await?;
        expected.push("second suspended");
        shows(&expected).await?;
        second.label("no", "news").await?;
        first.resume().await?;
        expected.push("first -");
        shows(&expected).await?;
        second.change(json!({"metadata": {"finalizers": null}})).await?;
        second.delete().await?;
        expected.push("second gone");
        shows(&expected).await
    })
}

#[test]
fn git_is_named_where_it_will_undo_an_orphan_or_is_suspended() -> Result<()> {
    scenario(async |rig| {
        let (git, silent) = (rig.git().await?, rig.manifest("silent", stateless()));
        let outspoken = suspended(&rig.manifest("outspoken", stateless()), false);
        let approved = approved(&rig.manifest("approved", stateless()));
        git.commit(&[silent.clone(), outspoken.clone(), approved.clone()]).await?;
        assert_eq!(rig.cli("orphan silent").await?.stderr, "");
        assert_has(rig.cli("orphan outspoken").await?.stderr, "Git will undo the suspension");
        assert_has(rig.cli("orphan approved").await?.stderr, "Git will undo the orphan mark");
        git.retry().await?;
        assert_eq!(
            suspensions(&[rig.find(&silent).await?, rig.find(&outspoken).await?]).await?,
            [true, false]
        );
        assert_eq!(rig.find(&approved).await?.annotation(DELETION_POLICY).await?, "uninstall");

        rig.api.patch(&path_of(&git.kustomization), json!({"spec": {"suspend": true}})).await?.ok()?;
        let name = &git.kustomization["metadata"]["name"];
        let listed = rig.cli("status -o json").await?.json()?["suspendedKustomizations"].take();
        assert_eq!(
            json!([listed[0]["kustomization"]["name"], listed[0]["releases"], listed[1]]),
            json!([name, 3, null])
        );
        assert_has(rig.cli("status").await?.ok()?, "SUSPENDED KUSTOMIZATION");
        Ok(())
    })
}

#[test]
fn a_missing_namespace_is_an_error_and_long_texts_are_cut() -> Result<()> {
    scenario(async |rig| {
        for command in ["audit", "preview --all", "preview db", "teardown --yes", "resume --all"] {
            assert_one_error(
                rig.shell(&format!("helmrelease-guard -n misspelt {command}")).await?,
                "there is no namespace misspelt",
            );
        }
        let long = "word ".repeat(10_000);
        rig.seed(
            "db",
            suspension(json!({SUSPENDED_BY: long, SUSPEND_REASON: long, BLOCKED_BY: long, HOLDS: long})),
        )
        .await?;
        for command in ["status", "why db", "resume db", "suspend db --reason r", "preview db"] {
            let output = rig.cli(command).await?;
            assert!(output.stdout.len() + output.stderr.len() < 4000, "{command}: {output:?}");
        }
        assert_eq!(rig.cli("status -o json").await?.json()?["releases"][0]["reason"], long.trim());
        Ok(())
    })
}

#[test]
fn a_tenant_gets_what_it_may_see_and_one_line_on_the_rest() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
        let (tenant, db) = (
            limited(rig, "tenant", rules).await?,
            rig.install_with("db", json!({"spec": {"values": {"volume": false, "clusterRole": false}}}))
                .await?,
        );
        db.suspend_as("ann").await?;
        let event = json!({"involvedObject": {"kind": KIND, "name": "gone", "namespace": rig.namespace}});
        rig.api.apply(&merged(object("v1", "Event", &rig.namespace, "gone"), &event)).await?;
        for (command, code, shown, unseen) in [
            ("status", 0, "ann", ""),
            ("why db", 0, "suspended by ann", ""),
            ("audit", 0, "Managed by Flux: 1", ""),
            ("status -A", 0, "ann", "in all namespaces"),
            ("audit -A", 2, "Managed by Flux: 1", "in all namespaces"),
            ("preview db", 0, "ConfigMap", "dependents and successors"),
            ("why gone", 0, "is gone", "may not read outcome records"),
        ] {
            let output = rig.cli(&format!("{command} --kubeconfig {tenant}")).await?;
            assert_eq!(
                (output.code, output.stderr.lines().count()),
                (code, usize::from(!unseen.is_empty())),
                "{output:?}"
            );
            assert_has(output.stdout, shown);
            assert_has(output.stderr, unseen);
        }
        Ok(())
    })
}
