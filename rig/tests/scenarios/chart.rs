//! What the chart renders, and installing it with the real Helm.

use guard_model::timing;
use rig::api::yaml_documents;
use rig::guard::{Guard, of_kind, required_values, template};
use rig::{block_on, tools};

use crate::support::*;

fn try_render(values: Value) -> Result<rig::process::Output> {
    block_on(template("guard", &merged(required_values()?, &values)))
}

fn render(values: Value) -> Result<Vec<Value>> {
    yaml_documents(&try_render(values)?.ok()?)
}

fn spec_of<'a>(objects: &'a [Value], kind: &'a str) -> &'a Value {
    of_kind(objects, kind).next().map_or(&Value::Null, |object| &object["spec"])
}

#[test]
fn wrong_values_are_named() -> Result<()> {
    for (values, expected) in [
        (json!({"policy": {"module": ""}}), "policy.module is required"),
        (json!({"sidecar": {"image": ""}}), "sidecar.image is required"),
        (json!({"policy": {"settings": {"requireowner": true}}}), "requireowner"),
        (json!({"policy": {"settings": {"autoClaim": [{"deletionPolicy": "orphan"}]}}}), "autoClaim"),
        (json!({"protection": {"moreKinds": ["Secret"]}}), "has \"Secret\": write Kind.group"),
        (json!({"protection": {"moreKinds": ["Deployment.apps"]}}), "a kind that a CRD defines"),
        (json!({"protection": {"kinds": ["StorageClass.storage.k8s.io"]}}), "a kind that a CRD defines"),
        (json!({"sidecar": {"drainTimeoutSeconds": 0}}), "drainTimeoutSeconds"),
        (json!({"sidecar": {"fenceTimeout": "0s"}}), "fenceTimeout"),
        (json!({"sidecar": {"terminationGracePeriodSeconds": 69}}), "must be at least 70"),
        (json!({"sidecar": {"terminationGracePeriodSeconds": 0}}), "must be at least 70"),
    ] {
        assert_has(try_render(values)?.stderr, expected);
    }
    Ok(())
}

/// Helm removes a value that is left blank, so a template cannot tell it from `false`.
#[test]
fn a_switch_that_is_left_blank_is_named_and_turns_nothing_off() -> Result<()> {
    fn switches(values: &Value, path: &str) -> Vec<String> {
        match values {
            Value::Bool(_) => vec![path.to_owned()],
            Value::Object(all) => {
                all.iter().flat_map(|(key, it)| switches(it, &format!("{path}/{key}"))).collect()
            }
            _ => Vec::new(),
        }
    }
    let all = switches(&yaml_serde::from_slice(&std::fs::read(tools::chart()?.join("values.yaml"))?)?, "");
    assert!(all.contains(&"/protection/enabled".to_owned()));
    for switch in all.iter().map(String::as_str).chain(["/protection", "/policy/mode"]) {
        let mut values = required_values()?;
        let keys = switch.split('/').skip(1);
        *keys.fold(&mut values, |value, key| &mut value[key]) = Value::Null;
        let said = block_on(template("guard", &values))?.stderr;
        assert_has(said, &format!("missing property '{}'", switch.rsplit('/').next().unwrap_or_default()));
    }
    Ok(())
}

#[test]
fn the_chart_and_the_binary_accept_the_same_durations_and_selectors() -> Result<()> {
    let durations = (
        "fence-timeout",
        "90s|30m1h|1.5h|1w|2H|1.5d|.5h|1 hour, 30 mins| 1h |PT1H30M|p1d|3650d|500ms",
        "5|0s|0h0m|-5s|1mo|1y|1M|P1M|PT|3651d|1h,|1..5h|h|1h 5",
    );
    let long = format!(
        "a:b|=a|a=b,|a in (b|a near (b)|a=b c|a>1|-a|a=b-|A.io/b|a/b/c|/a|a..b/c|a={}",
        "b".repeat(64)
    );
    let selectors = ("selector", "a=b|a.io/b == c|a!=|! a|a, b|a in (b, c),!d|a notin ()| ", long.as_str());
    for ((flag, good, bad), value) in [(durations, "fenceTimeout"), (selectors, "selector")] {
        for (typed, is_good) in
            good.split('|').map(|it| (it, true)).chain(bad.split('|').map(|it| (it, false)))
        {
            let rendered = try_render(json!({"sidecar": {value: typed}}))?;
            let mut binary = rig::process::command(tools::guard_binary()?);
            let said =
                block_on(rig::process::output(binary.arg("run").arg(format!("--{flag}={typed}"))))?.stderr;
            assert_eq!(
                (rendered.code == 0, said.contains("found no cluster")),
                (is_good, is_good),
                "{typed:?}: {said}"
            );
            match is_good {
                true => assert_has(
                    spec_of(&yaml_documents(&rendered.stdout)?, "Deployment"),
                    &format!("\"--{flag}={typed}\""),
                ),
                false => assert_has(rendered.stderr, &format!("sidecar.{value} is")),
            }
        }
    }
    Ok(())
}

#[test]
fn it_says_plainly_when_kubewarden_is_missing() -> Result<()> {
    isolated(Cluster::bare(), async |rig| {
        let install = format!(
            "helm install guard '{}' --set policy.module=module,sidecar.image=image",
            tools::chart()?.display()
        );
        assert_has(rig.shell(&install).await?.stderr, "Kubewarden is not installed in this cluster");
        run(rig, &format!("{install},policy.enabled=false")).await.map(drop)
    })
}

#[test]
fn the_policy_alone_needs_no_image_and_holds_no_namespace() -> Result<()> {
    let objects = render(
        json!({"sidecar": {"enabled": false, "image": null}, "namespaceRefusal": {"enabled": false}}),
    )?;
    let count = |kind: &str| of_kind(&objects, kind).count();
    assert_eq!(["ClusterAdmissionPolicy", "Deployment", "Job", "ServiceAccount"].map(count), [2, 0, 0, 0]);
    let mut policies = of_kind(&objects, "ValidatingAdmissionPolicy");
    assert!(policies.all(|policy| !policy["spec"]["matchConstraints"].to_string().contains("secrets")));
    Ok(())
}

/// A parameter makes the API server keep a copy of every HelmRelease.
#[test]
fn admission_policies_have_parameters_only_without_a_sidecar() -> Result<()> {
    for (sidecar, expected) in [(json!({}), 0), (json!({"enabled": false}), 2), (json!({"dryRun": true}), 2)]
    {
        let objects = render(json!({"sidecar": sidecar, "namespaceHold": {"enabled": true}}))?;
        let policies = of_kind(&objects, "ValidatingAdmissionPolicy");
        assert_eq!(policies.filter(|policy| policy["spec"]["paramKind"].is_object()).count(), expected);
    }
    Ok(())
}

#[test]
fn the_policies_have_a_server_of_their_own_and_no_pod_fixes_its_user() -> Result<()> {
    let objects = render(json!({"policy": {"server": {"insecureSources": ["registry.invalid"]}}}))?;
    let server = spec_of(&objects, "PolicyServer");
    assert_eq!(
        json!([server["replicas"], server["maxUnavailable"], server["insecureSources"]]),
        json!([2, 1, ["registry.invalid"]])
    );
    assert_eq!(spec_of(&objects, "ClusterAdmissionPolicy")["policyServer"], "guard-helmrelease-guard");
    assert!(!json!(objects).to_string().contains("runAsUser"));
    assert_eq!(
        *spec_of(&render(json!({"policy": {"policyServer": "default"}}))?, "PolicyServer"),
        Value::Null
    );
    Ok(())
}

#[test]
fn the_sidecar_tests_every_rule_of_the_chart() -> Result<()> {
    for values in [json!({}), json!({"protection": {"enabled": false}, "ordering": {"enabled": true}})] {
        let objects = render(values)?;
        let arguments =
            spec_of(&objects, "Deployment")["template"]["spec"]["containers"][0]["args"].to_string();
        for rule in
            of_kind(&objects, "ValidatingAdmissionPolicy").chain(of_kind(&objects, "ClusterAdmissionPolicy"))
        {
            assert!(
                arguments.split(['=', ',', '"']).any(|word| rule["metadata"]["name"] == word),
                "{}",
                rule["metadata"]
            );
        }
    }
    Ok(())
}

#[test]
fn the_audit_scanner_finds_a_rule_without_a_wildcard() -> Result<()> {
    let objects = render(json!({}))?;
    let audited = of_kind(&objects, "ClusterAdmissionPolicy")
        .filter(|policy| policy["spec"]["backgroundAudit"] == true);
    let rules = audited
        .flat_map(|policy| items(&policy["spec"]["rules"]))
        .filter(|rule| !rule.to_string().contains('*'));
    assert_eq!(rules.map(|rule| &rule["operations"]).collect::<Vec<_>>(), [&json!(["CREATE"])]);
    Ok(())
}

#[test]
fn shutdown_times_follow_the_binarys() -> Result<()> {
    let default = guard_model::duration::parse_duration(timing::DEFAULT_DRAIN_TIMEOUT).unwrap().as_secs();
    let margin = timing::EXIT_MARGIN.as_secs();
    for (values, drain, grace) in [
        (json!({}), default, default + margin),
        (json!({"drainTimeoutSeconds": 7}), 7, 7 + margin),
        (json!({"terminationGracePeriodSeconds": 200}), default, 200),
    ] {
        let objects = render(json!({"sidecar": values}))?;
        let (pod, job) = (&spec_of(&objects, "Deployment")["template"]["spec"], spec_of(&objects, "Job"));
        assert_has(&pod["containers"], &format!("--shutdown-drain-timeout={drain}s"));
        assert_eq!(pod["terminationGracePeriodSeconds"], grace);
        let sweep = grace + timing::LEASE_DURATION.as_secs() + drain;
        assert_has(&job["template"], &format!("--timeout={sweep}s"));
        assert_eq!(job["activeDeadlineSeconds"], sweep + timing::SWEEP_MARGIN.as_secs());
    }
    Ok(())
}

#[test]
fn rights_follow_the_features() -> Result<()> {
    let verbs = |sidecar: Value, resource: &str| {
        let objects = render(merged(
            no_policy(sidecar),
            &json!({"protection": {"enabled": false}, "namespaceRefusal": {"enabled": false}}),
        ))?;
        let rules = of_kind(&objects, "ClusterRole").flat_map(|role| items(&role["rules"]));
        let rules = rules.filter(|rule| items(&rule["resources"]).contains(&json!(resource)));
        Ok::<_, anyhow::Error>(
            rules.flat_map(|rule| items(&rule["verbs"])).map(text).collect::<Vec<_>>().join(" "),
        )
    };
    assert_eq!(verbs(json!({}), "secrets")?, "get list watch");
    assert_eq!(verbs(json!({"recovery": {"enabled": true}}), "secrets")?, "get list watch patch");
    assert_eq!(verbs(json!({"dryRun": true}), "helmreleases")?, "get list watch");
    let least = json!({"tenantCleanup": {"enabled": false}, "namespaceTeardown": {"enabled": false}, "recordUninstalls": false, "inventory": []});
    assert_eq!(verbs(least.clone(), "namespaces")? + &verbs(least, "clusters")?, "");
    Ok(())
}

/// The kubelet's and the Job controller's part in an uninstall. Returns the sweep's report.
pub async fn play_the_sweep(guard: &Guard<'_>, sidecar: &rig::sidecar::Sidecar) -> Result<String> {
    let (rig, job, deployment) = (guard.rig, guard.object("Job")?, path_of(guard.object("Deployment")?));
    appears(rig, job).await?;
    let stop_when_scaled_down = async {
        wait_until("the scale-down", async || Ok(rig.api.read(&deployment).await?["spec"]["replicas"] == 0))
            .await?;
        sidecar.stop().await
    };
    let sweep = guard.prepare_sweep(&[]).await?;
    let report = tokio::try_join!(sweep.run(), stop_when_scaled_down)?.0.ok()?;
    complete_job(rig, job).await.map(|()| report)
}

async fn lifecycle(rig: &Rig, helm_folder: &str) -> Result<()> {
    let namespace = format!("{}-guard", rig.namespace);
    let scope = json!({"namespaceSelector": {"matchLabels": rig.labels()}});
    let values = all([
        required_values()?,
        json!({"policy": scope, "namespaceHold": scope, "sidecar": {"selector": rig.selector()}}),
    ]);
    let values = merged(values, &json!({"namespaceRefusal": {"enabled": false}}));
    let helm = format!("{} -n {namespace}", tools::installed(helm_folder, "helm")?.display());
    let chart = tools::chart()?.display().to_string();
    run(rig, &format!("echo '{values}' | {helm} install {namespace} '{chart}' --create-namespace -f -"))
        .await?;
    run(
        rig,
        &format!("{helm} upgrade {namespace} '{chart}' --reuse-values --set sidecar.recovery.enabled=true"),
    )
    .await?;
    let rendered =
        run(rig, &format!("{helm} get manifest {namespace} && {helm} get hooks {namespace}")).await?;
    let guard = Guard::adopt(rig, namespace.clone(), yaml_documents(&rendered)?).await?;

    let sidecar = guard.sidecar().await?;
    let disk = rig.install("disk").await?;
    disk.suspend_as("ann").await?;
    disk.fenced().await?;
    let uninstall = format!("{helm} uninstall {namespace}");
    let (_, report) = tokio::try_join!(run(rig, &uninstall), play_the_sweep(&guard, &sidecar))?;
    assert_has(report, "Fences seen: 1. Remaining: 0.");
    assert!(!disk.is_fenced().await? && disk.is_suspended().await?);
    for object in &guard.objects {
        disappears(rig, object).await?;
    }
    Ok(())
}

#[test]
fn helm_4_installs_upgrades_and_uninstalls_it() -> Result<()> {
    scenario(async |rig| lifecycle(rig, "cluster").await)
}

#[test]
fn helm_3_installs_upgrades_and_uninstalls_it() -> Result<()> {
    scenario(async |rig| lifecycle(rig, "helm3").await)
}

#[test]
fn the_notes_say_whether_it_acts_yet() -> Result<()> {
    scenario(async |rig| {
        let chart = tools::chart()?.display().to_string();
        for (values, acts) in [
            ("policy.mode=protect,sidecar.dryRun=true", true),
            ("policy.mode=monitor", true),
            ("policy.mode=monitor,sidecar.dryRun=true", false),
            ("policy.mode=monitor,sidecar.enabled=false", false),
            ("policy.enabled=false,sidecar.dryRun=true", false),
        ] {
            let set = format!("--set policy.module=module,sidecar.image=image,{values}");
            let printed = run(rig, &format!("helm install notes '{chart}' --dry-run=client {set}")).await?;
            let said = (printed.contains("now uninstalls it"), printed.contains("changes nothing yet"));
            assert_eq!(said, (acts, !acts), "{values}");
        }
        Ok(())
    })
}

#[test]
fn the_policy_awaits_only_a_sidecar_that_writes_protections_marks() -> Result<()> {
    for (sidecar, protects, awaits) in [
        (json!({}), true, json!(true)),
        (json!({}), false, Value::Null),
        (json!({"dryRun": true}), true, Value::Null),
        (json!({"enabled": false}), true, Value::Null),
    ] {
        let objects = render(json!({"sidecar": sidecar, "protection": {"enabled": protects}}))?;
        assert_eq!(
            spec_of(&objects, "ClusterAdmissionPolicy")["settings"]["awaitSidecar"],
            awaits,
            "{sidecar}"
        );
    }
    Ok(())
}
