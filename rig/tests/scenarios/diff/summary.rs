//! The summary for a pull request, and the action that posts it.

use std::path::PathBuf;

use rig::process::scratch;
use rig::tools;

use super::*;

/// Ten environments lose `data`, one of them `cache` too, and an eleventh is safe.
fn environments() -> Result<[PathBuf; 2]> {
    let [before, after] = [scratch("before"), scratch("after")];
    for index in 0..11 {
        let staying: &[&str] =
            [&[][..], &["cache"], &["data", "cache"]][usize::from(index > 0) + usize::from(index == 10)];
        for (folder, claims) in [(&before, &["data", "cache"][..]), (&after, staying)] {
            std::fs::create_dir_all(folder)?;
            std::fs::write(folder.join(format!("env{index}.yaml")), yaml(&repository(claims))?)?;
        }
    }
    Ok([before, after])
}

#[test]
fn environments_share_a_row() -> Result<()> {
    let [before, after] = environments()?;
    let report = block_on(diff_paths(&before, &after, "--environments -o json"))?.json()?;
    let losses: Vec<usize> = items(&report["environments"]).iter().map(|it| destroyed(it).len()).collect();
    assert_eq!(losses, [2, 1, 0, 1, 1, 1, 1, 1, 1, 1, 1]);

    std::fs::remove_file(before.join("env10.yaml"))?;
    let said = block_on(diff_paths(&before, &after, "--environments -o markdown"))?.stdout;
    let rows: Vec<&str> = said.lines().filter(|it| it.starts_with("| DESTROYED")).collect();
    assert!(
        rows.len() == 2 && rows[0].ends_with("In env0` |") && rows[1].ends_with("In all 10 environments` |"),
        "{said}"
    );
    assert_has(&said, "`helmrelease-guard.io/may-destroy: PersistentVolumeClaim/apps/data`");

    std::fs::remove_file(after.join("env1.yaml"))?;
    assert_has(
        block_on(diff_paths(&before, &after, "--environments"))?.stdout,
        "has no output of it. In env1",
    );
    Ok(())
}

#[test]
fn names_stay_text_in_markdown() -> Result<()> {
    let nasty = "a|b`\n<img src=x> [c](d) @team\u{1b}[2J";
    let said = diff(&repository(&[nasty]), &repository(&[]), "-o markdown")?.stdout;
    assert_eq!(said.matches("<img").count(), 2, "{said}");
    for line in said.lines() {
        let outside: String = line.split('`').step_by(2).collect();
        assert!(!outside.contains(['<', '[', '@']) && !line.contains('\u{1b}'), "{line}");
        assert!(!line.starts_with('|') || line.replace("\\|", "").matches('|').count() == 4, "{line}");
    }
    Ok(())
}

#[test]
fn the_action_writes_the_summary_and_fails_as_diff_does() -> Result<()> {
    let action: Value = yaml_serde::from_slice(&std::fs::read(tools::root().join("action.yml"))?)?;
    let (step, [before, after]) = (&action["runs"]["steps"][0], environments()?);
    for (after, code, words) in [
        (&after, 1, "**This destroys data that nobody has approved. Unapproved: 11."),
        (&before, 0, "**This destroys no data."),
        (&PathBuf::from("-$(missing)"), 2, "**The check failed, so nothing is known.**"),
    ] {
        let given = json!({"before": before, "after": after, "environments": "true", "binary": tools::guard_binary()?});
        let (mut runner, summary) = (command("bash"), scratch_file("summary.md", "")?);
        // As a runner fills them in.
        for (variable, expression) in step["env"].as_object().context("no env")? {
            let name = text(expression).trim_start_matches("${{ inputs.").trim_end_matches(" }}");
            runner.env(variable, given[name].as_str().unwrap_or(text(&action["inputs"][name]["default"])));
        }
        runner
            .env("GITHUB_ACTION_PATH", tools::root())
            .env("GITHUB_STEP_SUMMARY", &summary)
            .args(["-c", text(&step["run"])]);
        assert_eq!(block_on(output(&mut runner))?.code, code);
        assert!(std::fs::read_to_string(&summary)?.starts_with(words), "{words}");
    }
    Ok(())
}

#[test]
fn the_manual_and_the_workflow_find_a_removed_claim() -> Result<()> {
    let (home, flate) =
        (scratch("pull-request"), tools::named_by("FLATE")?.unwrap_or(tools::fixtures().join("bin/flate")));
    let spec = json!({"spec": {"interval": "1h", "prune": true, "path": "./apps", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}}});
    let apps =
        merged(object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", "apps"), &spec);
    for (file, object) in [
        ("clusters/prod/apps.yaml", apps),
        ("apps/data.yaml", claim("apps", "data")),
        ("apps/settings.yaml", object("v1", "ConfigMap", "apps", "settings")),
    ] {
        let path = home.join("before").join(file);
        std::fs::create_dir_all(path.parent().context("no folder")?)?;
        std::fs::write(path, yaml(&[object])?)?;
    }
    let set_up = format!(
        "ln -s '{}' flate; ln -s '{}' helmrelease-guard; ln -s '{}' kubectl; PATH=$PWD:$PATH; RUNNER_TEMP=$PWD
         git -C before init -qb main; git -C before add .; git -C before -c user.name=rig -c user.email=rig@localhost commit -qm first
         git clone -q before after; rm after/apps/data.yaml",
        flate.display(),
        tools::guard_binary()?.display(),
        tools::installed("cluster", "kubectl")?.display()
    );
    let workflow: Value =
        yaml_serde::from_slice(&std::fs::read(tools::root().join("examples/pull-request.yml"))?)?;
    let [.., render, action] = items(&workflow["jobs"]["diff"]["steps"]) else {
        anyhow::bail!("it has no steps")
    };
    assert!(text(&action["uses"]).ends_with(env!("CARGO_PKG_VERSION")));
    let [before, after] = ["before", "after"].map(|side| text(&action["with"][side]));
    let script = format!(
        "set -e; {set_up}\n{}\nhelmrelease-guard diff --environments {before} {after} || echo \"exit $?\"\ncd after\n{}",
        text(&render["run"]),
        tools::block_after("docs/pull-requests.md", "## With no cluster")?
    );
    let said = block_on(output(
        command("bash").current_dir(&home).env("XDG_CACHE_HOME", home.join("cache")).args(["-c", &script]),
    ))?;
    let losses = said.stdout.matches("DESTROYED   PersistentVolumeClaim apps/data").count();
    assert!(said.code == 1 && losses == 2 && said.stdout.contains("exit 1"), "{said:?}");
    Ok(())
}
