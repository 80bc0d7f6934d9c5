//! A whole incident: pause, hand over and resume, with each command killed part-way and run again.

use std::collections::BTreeMap;

use rig::api::collection;
use rig::process::{Daemon, command, scratch_file};
use rig::proxy::Proxy;

use super::*;

const NAMESPACES: usize = 5;
const RELEASES_EACH: usize = 10;

/// Kills the command once `writes` of its patches have landed, and then runs it to its end.
async fn killed_and_repeated(rig: &Rig, user: &str, arguments: &str, writes: usize) -> Result<Value> {
    let (proxy, line) = (Proxy::start(rig.api.clone()).await?, format!("{arguments} {}", as_user(user)));
    let mut count = 0;
    proxy.delay(move |call| {
        count += usize::from(call.method == "PATCH");
        call.method == "PATCH" && count > writes
    });
    let mut first = command(rig::tools::guard_binary()?);
    first
        .args(line.split(' '))
        .env("KUBECONFIG", scratch_file("kubeconfig", proxy.kubeconfig().to_string())?);
    let first = Daemon::spawn("incident", first)?;
    proxy.sees(writes, |call| call.method == "PATCH" && call.code == 200).await?;
    first.kill().await?;
    let again = rig.shell(&format!("helmrelease-guard {line} -o json")).await?;
    assert_eq!(again.code, 0, "{again:?}");
    again.json()
}

/// How many HelmReleases and Kustomizations each `owner: reason` has paused.
async fn pauses(rig: &Rig) -> Result<Value> {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for (version, kind) in
        [("helm.toolkit.fluxcd.io/v2", KIND), ("kustomize.toolkit.fluxcd.io/v1", "Kustomization")]
    {
        for it in rig
            .api
            .list(&collection(version, kind, ""))
            .await?
            .iter()
            .filter(|it| it["spec"]["suspend"] == true)
        {
            let [owner, reason] =
                [SUSPENDED_BY, SUSPEND_REASON].map(|key| text(&it["metadata"]["annotations"][key]));
            *counts.entry(format!("{owner}: {reason}")).or_default() += 1;
        }
    }
    Ok(json!(counts))
}

#[test]
#[ignore = "it installs 50 releases, so it runs alone"]
fn one_command_resumes_exactly_what_the_incident_paused() -> Result<()> {
    isolated(Cluster::start(), async |rig| {
        let (root, mut teams) = (rig.git().await?, Vec::new());
        for team in 0..NAMESPACES {
            let namespace = rig.add_namespace(&format!("-t{team}")).await?;
            let patch =
                json!({"metadata": {"namespace": namespace}, "spec": {"values": {"clusterRole": false}}});
            let release = |index: usize| rig.manifest(&format!("r{index}"), merged(stateless(), &patch));
            let releases: Vec<Value> = (0..RELEASES_EACH).map(release).collect();
            teams.push((rig.child_git(json!({}), &releases).await?, releases));
        }
        let children: Vec<Value> = teams.iter().map(|(git, _)| git.kustomization.clone()).collect();
        root.commit(&children).await?;
        for (git, releases) in &teams {
            git.ready().await?;
            for release in releases {
                rig.find(release).await?.ready().await?;
            }
        }
        // From before the guard, a colleague's, and one of Alice's own that has nothing to do with it.
        rig.find(&teams[0].1[0]).await?.change(suspension(json!({}))).await?;
        let (_guard, _sidecar) = running(rig, json!({})).await?;
        for (team, user, reason) in [(1, "eve", "migration"), (2, "alice", "INC-4")] {
            let namespace = text(&teams[team].1[0]["metadata"]["namespace"]);
            run(
                rig,
                &format!("helmrelease-guard -n {namespace} suspend r0 --reason {reason} {}", as_user(user)),
            )
            .await?;
        }
        on(rig, &children[3], &format!("suspend KS --reason migration {}", as_user("eve"))).await?.ok()?;
        let before = pauses(rig).await?;
        assert_eq!(before, json!({": ": 1, "eve: migration": 2, "alice: INC-4": 1}));
        let during = |owner: &str| merged(before.clone(), &json!({format!("{owner}: INC-42"): 47 + 4}));

        killed_and_repeated(rig, "alice", "suspend -A --with-kustomizations --reason INC-42 --for 1h", 20)
            .await?;
        assert_eq!(pauses(rig).await?, during("alice"));
        let touched: Vec<Value> =
            children.iter().map(|it| annotated(it, json!({"touched": "yes"}))).collect();
        root.commit(&touched).await?;
        assert_eq!(pauses(rig).await?, during("alice"), "Git's apply has undone a pause");

        killed_and_repeated(rig, "alice", "handover -A --reason INC-42 --to bob", 20).await?;
        assert_eq!(pauses(rig).await?, during("bob"));
        let status = run(rig, "helmrelease-guard status -A --reason INC-42 -o json").await?;
        let status: Value = serde_json::from_str(&status)?;
        assert_eq!(
            [&status["releases"], &status["suspendedKustomizations"]].map(|it| items(it).len()),
            [47, 4]
        );
        assert_eq!(
            rig.shell(&format!("helmrelease-guard resume -A --reason INC-42 {}", as_user("alice")))
                .await?
                .code,
            2
        );
        assert_eq!(pauses(rig).await?, during("bob"));

        let report = killed_and_repeated(rig, "bob", "resume -A --reason INC-42", 20).await?;
        assert!(items(&report["objects"]).iter().all(|it| it["ready"] == true), "{report}");
        assert_eq!(items(&report["objects"]).len(), 47 + 4 - 20);
        // Each resumed Kustomization applies again, over the older pauses.
        for team in [0, 1, 2, 4] {
            teams[team].0.retry().await?;
        }
        assert_eq!(pauses(rig).await?, before);
        Ok(())
    })
}
