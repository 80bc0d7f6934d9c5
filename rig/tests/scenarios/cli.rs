//! `status`, `suspend`, `resume`, `orphan` and `audit`, and how every command fails.

use rig::process::{Output, free_port, scratch, scratch_file};
use rig::tools;

use crate::support::*;

/// Where no guard is installed, the note on that may come first.
#[track_caller]
pub fn assert_one_error(output: Output, part: &str) {
    let lines = output.stderr.lines().skip_while(|line| line.starts_with("No install of the guard"));
    assert_eq!((output.code, lines.count()), (2, 1), "{output:?}");
    assert_has(output.stderr, part);
}

/// A kubeconfig file with only these rights in the scenario's namespace.
pub async fn limited(rig: &Rig, name: &str, rules: Value) -> Result<String> {
    let (_, binding) = service_account(rig, name).await?;
    rig.api.delete(&path_of(&binding)).await?.ok()?;
    rig.api
        .apply(&merged(
            object("rbac.authorization.k8s.io/v1", "Role", &rig.namespace, name),
            &json!({"rules": rules}),
        ))
        .await?;
    rig.api.apply(&merged(binding, &json!({"roleRef": {"kind": "Role", "name": name}}))).await?;
    let kubeconfig = rig.cluster.plane.kubeconfig_of(&rig.namespace, name).await?;
    Ok(scratch_file("kubeconfig", kubeconfig.to_string())?.display().to_string())
}

#[test]
fn each_failure_is_one_clear_line() -> Result<()> {
    scenario(async |rig| {
        let nowhere = rig::control_plane::kubeconfig(
            &json!({"server": format!("http://127.0.0.1:{}", free_port()?)}),
            "none",
        );
        let nowhere = scratch_file("kubeconfig", nowhere.to_string())?;
        let broken = scratch_file("kubeconfig", format!("users: {}", rig::PRIVATE))?;
        let powerless = limited(rig, "nobody", json!([])).await?;
        for command in
            ["status", "audit", "why a", "suspend a --reason b", "resume a", "orphan a", "teardown --yes"]
        {
            assert_one_error(
                rig.cli(&format!("{command} --kubeconfig {}", nowhere.display())).await?,
                "cannot reach the API server",
            );
            assert_one_error(rig.cli(&format!("{command} --kubeconfig {powerless}")).await?, "forbidden");
        }
        for command in ["why a", "suspend a --reason b", "resume a", "orphan a"] {
            assert_one_error(rig.cli(command).await?, "there is no HelmRelease");
        }
        for (command, part) in [
            ("suspend a --reason b --for soon", "a number and a unit"),
            ("teardown --timeout 5", "a number and a unit"),
            ("suspend a --reason ' '", "must not be blank"),
            ("why 'a\nb'", "a Kubernetes name"),
            ("status -l 'a b'", "key=value"),
            ("status --context none", "none"),
            ("status --kubeconfig missing", "missing"),
            (&format!("status --kubeconfig {}", broken.display()), "not valid"),
        ] {
            assert_one_error(rig.cli(command).await?, part);
        }
        assert_one_error(rig.shell("env -u KUBECONFIG helmrelease-guard status").await?, "found no cluster");
        Ok(())
    })
}

#[test]
fn a_closed_pipe_is_no_panic() -> Result<()> {
    scenario(async |rig| {
        for arguments in [&["completions", "bash"][..], &["status", "-o", "json"], &["--help"]] {
            let (reader, writer) = std::io::pipe()?;
            drop(reader);
            let mut command = rig::process::command(tools::guard_binary()?);
            command.args(arguments).env("KUBECONFIG", &rig.cluster.plane.kubeconfig).stdout(writer);
            assert_eq!(command.status().await?.code(), Some(0));
        }
        assert_has(rig.cli("completions zsh").await?.ok()?, "teardown");
        Ok(())
    })
}

#[test]
fn suspend_status_and_resume() -> Result<()> {
    scenario(async |rig| {
        rig.seed("nameless", suspension(json!({SUSPEND_UNTIL: "2020-01-01"}))).await?;
        let _guard = rig.guard(json!({})).await?;
        let (disk, theirs) = tokio::try_join!(rig.seed("disk", json!({})), rig.seed("theirs", json!({})))?;
        rig.api.as_user("bob").patch(&theirs.path, suspension(json!({SUSPENDED_BY: "bob"}))).await?.ok()?;
        rig.cli("suspend disk --reason 'volume repair' --for 2h").await?.ok()?;
        let managers = disk.read().await?["metadata"]["managedFields"].to_string();
        assert!(managers.contains("\"helmrelease-guard\"") && !managers.contains("kubectl"));

        let report = rig.cli("status -o json").await?.json()?;
        let (mine, nameless) = (&report["releases"][0], &report["releases"][1]);
        assert_eq!(
            json!([mine["owner"], mine["user"], mine["reason"], mine["overdue"]]),
            json!(["admin", "admin", "volume repair", false])
        );
        let [since, until] =
            ["suspendedAt", "until"].map(|field| text(&mine[field]).parse::<jiff::Timestamp>().unwrap());
        assert!((7100..=7201).contains(&until.duration_since(since).as_secs()));
        assert_eq!(json!([nameless["ownerless"], nameless["overdue"]]), json!([true, true]));
        assert_eq!(yaml_serde::from_str::<Value>(&rig.cli("status -o yaml").await?.ok()?)?, report);
        assert_has(
            rig.cli(&format!("status -A -l {}", rig.selector())).await?.ok()?,
            "suspended,UNVERIFIED,OWNERLESS,OVERDUE",
        );

        assert_one_error(rig.cli("resume theirs").await?, "suspended by bob");
        assert_one_error(rig.cli("resume nameless").await?, "--force");
        assert_one_error(rig.cli("suspend theirs --reason mine").await?, "already suspended by bob");
        for command in ["resume disk", "resume disk", "resume theirs --force"] {
            rig.cli(&format!("{command} --no-wait")).await?.ok()?;
        }
        assert!(!disk.is_suspended().await? && !theirs.is_suspended().await?);
        assert_eq!(disk.annotation(SUSPENDED_BY).await?, Value::Null);
        Ok(())
    })
}

#[test]
fn an_owner_or_a_reason_stays_text() -> Result<()> {
    scenario(async |rig| {
        let nasty = "a\"'$(id)\n\u{1b}[2J\u{9b}\u{202e}b";
        let disk = rig.seed("disk", json!({})).await?;
        let quoted = format!("'{}'", nasty.replace('\'', r"'\''"));
        let mut shown = rig.cli(&format!("suspend disk --owner {quoted} --reason {quoted}")).await?.ok()?;
        assert_eq!(disk.annotation(SUSPEND_REASON).await?, nasty);
        assert_eq!(rig.cli("status -o json").await?.json()?["releases"][0]["owner"], nasty);
        assert_eq!(
            yaml_serde::from_str::<Value>(&rig.cli("status -o yaml").await?.ok()?)?["releases"][0]["owner"],
            nasty
        );
        assert_eq!(rig.cli("status").await?.ok()?.lines().count(), 2);
        for command in ["status", "status -o json", "status -o yaml", "why disk", "resume disk"] {
            let output = rig.cli(command).await?;
            shown += &(output.stdout + &output.stderr);
        }
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
        Ok(())
    })
}

#[test]
fn it_works_as_a_kubectl_plugin_and_keeps_the_context_in_its_commands() -> Result<()> {
    scenario(async |rig| {
        let folder = scratch("plugins");
        std::fs::create_dir(&folder)?;
        std::os::unix::fs::symlink(tools::guard_binary()?, folder.join("kubectl-helmrelease_guard"))?;
        let with_plugin = |command: &str| format!("PATH={}:$PATH; {command}", folder.display());
        let disk = rig.seed("disk", suspension(json!({}))).await?;
        let why = run(
            rig,
            &with_plugin(&format!("kubectl helmrelease-guard why disk -n {} --context rig", rig.namespace)),
        )
        .await?;
        assert!(commands(&why)[0].starts_with("kubectl helmrelease-guard --context=rig suspend"), "{why}");
        run(rig, &with_plugin(commands(&why)[0])).await?;
        assert_eq!(disk.annotation(SUSPENDED_BY).await?, "admin");
        Ok(())
    })
}

fn kinds(list: &Value) -> Value {
    items(list).iter().map(|item| (text(&item["storage"]["name"]), item["kind"].clone())).collect()
}

#[test]
fn audit_tells_leaks_from_orphans_and_helm_cli_releases() -> Result<()> {
    scenario(async |rig| {
        let (leak, orphan, _managed, _stuck) = tokio::try_join!(
            rig.install_with("leak", stateless()),
            rig.install("orphan"),
            rig.install("managed"),
            rig.seed("stuck", uninstall_timeout("1s"))
        )?;
        run(rig, &format!("helm install by-cli '{}' -n {}", tools::fixture_chart().display(), rig.namespace))
            .await?;
        assert_has(
            rig.cli("audit").await?.ok()?,
            "Findings: 0. Orphaned on purpose: 0. Managed by Flux: 4. Made by the Helm CLI: 1.",
        );

        leak.change(suspension(json!({}))).await?;
        leak.delete().await?;
        leak.gone().await?;
        rig.interrupt_uninstall(&rig.namespace, "stuck").await?;
        // Its object has no namespace of its own, and a namesake beside its record.
        let target = rig.add_namespace("-target").await?;
        let (far, namesake) =
            (records::seeded_object(&target, "far"), records::seeded_object(&rig.namespace, "far"));
        for object in [&records::seeded(&rig.namespace, &target, "far")?, &far, &namesake] {
            rig.api.apply(object).await?;
        }
        let guard = rig.guard(json!({})).await?;
        let _sidecar = guard.sidecar().await?;
        rig.cli("orphan orphan").await?.ok()?;
        orphan.delete().await?;
        guard.record(&orphan).await?;
        orphan.kept().await?;

        let is_overdue = |audit: &Output| audit.stdout.contains(r#""kind": "stuck""#);
        let audit = wait_for("the uninstall to be overdue", async || {
            Ok(Some(rig.cli("audit -o json").await?).filter(is_overdue))
        })
        .await?;
        let report = audit.json()?;
        assert_eq!(kinds(&report["findings"]), json!({"far": "leaked", "leak": "leaked", "stuck": "stuck"}));
        assert_eq!((kinds(&report["orphans"]), audit.code), (json!({"orphan": "orphaned"}), 1));
        for command in commands(&rig.cli("audit").await?.stdout) {
            run(rig, command).await?;
        }
        assert_eq!(kinds(&rig.cli("audit -o json").await?.json()?["findings"]), json!({"stuck": "stuck"}));
        rig.api.read(&path_of(&namesake)).await?;
        disappears(rig, &far).await?;
        wait_until("the clean-up", async || Ok(leak.leftovers().await?.is_empty())).await
    })
}

#[test]
fn audit_pages_and_never_counts_what_it_cannot_read_as_clean() -> Result<()> {
    scenario(async |rig| {
        use futures::{StreamExt, TryStreamExt};
        let create = async |index: u32| {
            rig.api
                .create(&records::seeded(&rig.namespace, &rig.namespace, &format!("r{index}"))?)
                .await?
                .ok()
                .map(drop)
        };
        futures::stream::iter(0..510).map(Ok).try_for_each_concurrent(4, create).await?;
        assert_eq!(items(&rig.cli("audit -o json").await?.json()?["findings"]).len(), 510);

        let rules =
            json!([{"apiGroups": ["", GROUP], "resources": ["secrets", "helmreleases"], "verbs": ["list"]}]);
        let output = rig
            .cli(&format!("audit -l name=r1 --kubeconfig {}", limited(rig, "lister", rules).await?))
            .await?;
        assert_eq!(output.code, 2);
        assert_has(&output.stdout, &format!("Could not read Helm release {}/r1", rig.namespace));
        Ok(())
    })
}
