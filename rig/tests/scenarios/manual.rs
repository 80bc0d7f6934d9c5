//! What the manual tells people to type.

use crate::support::*;

/// The shell block that follows a heading.
pub fn block_after(page: &str, heading: &str) -> Result<String> {
    let page = std::fs::read_to_string(rig::tools::root().join(page))?;
    let block =
        page.split_once(heading).and_then(|(_, rest)| rest.split_once("```sh\n")?.1.split_once("```"));
    Ok(block.context("no such block")?.0.to_owned())
}

#[test]
fn the_readmes_commands_work_as_written() -> Result<()> {
    scenario(async |rig| {
        let _guard = rig.guard(json!({})).await?;
        let type_in = async |after: &str| {
            let block =
                block_after("README.md", after)?.replace("-n apps ", &format!("-n {} ", rig.namespace));
            run(rig, &format!("set -e\n{block}")).await
        };
        for break_glass in ["## Break-glass", "with kubectl alone"] {
            let db = rig.install("db").await?;
            assert_has(type_in("roll it out in stages").await?, "for volume repair");
            assert!(!db.is_suspended().await?);
            type_in(break_glass).await?;
            db.delete().await?;
            db.kept().await?;
        }
        Ok(())
    })
}

#[test]
fn fences_can_be_removed_by_hand() -> Result<()> {
    scenario(async |rig| {
        let releases = fenced_releases(rig, &["live"], &["deleting"]).await?;
        // Other scenarios share the cluster.
        let script =
            block_after("docs/removal.md", "## By hand")?.replace(" -A ", &format!(" -n {} ", rig.namespace));
        run(rig, &script).await?;
        for release in releases {
            assert_eq!(release.read().await?["metadata"]["finalizers"], json!([FLUX_FINALIZER]));
        }
        Ok(())
    })
}

#[test]
fn the_reference_names_every_flag_value_and_metric() -> Result<()> {
    scenario(async |rig| {
        let reference = std::fs::read_to_string(rig::tools::root().join("docs/reference.md"))?;
        let mut names = Vec::new();
        for command in [
            "status", "preview", "delete", "outcomes", "why", "audit", "suspend", "resume", "orphan",
            "teardown", "run", "sweep", "unmark",
        ] {
            let help = rig.cli(&format!("{command} --help")).await?.ok()?;
            let flags = help.split_whitespace().filter(|word| word.starts_with("--") && *word != "--help");
            names.extend(flags.map(String::from));
        }
        let metrics = rig.guard(no_policy(json!({}))).await?.sidecar().await?.metrics().await?;
        names.extend(
            metrics
                .lines()
                .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
                .map(String::from),
        );
        let values: Value = yaml_serde::from_slice(&std::fs::read(
            rig::tools::root().join("charts/helmrelease-guard/values.yaml"),
        )?)?;
        let sections = values.as_object().into_iter().flatten();
        names.extend(
            sections.flat_map(|(_, keys)| keys.as_object().into_iter().flatten().map(|(key, _)| key.clone())),
        );
        names.retain(|name| !reference.contains(name));
        assert_eq!(names, [""; 0]);
        Ok(())
    })
}

#[test]
fn the_upgrade_step_marks_what_was_claimed_for_git_and_nothing_else() -> Result<()> {
    scenario(async |rig| {
        let claimed_by = |user: &str| suspension(json!({SUSPENDED_BY: user, SUSPENDED_VIA: user}));
        let by_git = rig.seed("by-git", claimed_by(flux::KUSTOMIZE_CONTROLLER)).await?;
        let by_ann = rig.seed("by-ann", claimed_by("ann")).await?;
        let nameless = rig.seed("nameless", suspension(json!({}))).await?;
        let _guard = rig.guard(json!({})).await?;
        let script = block_after("docs/install.md", "that 0.1.0 claimed")?;
        run(rig, &script.replace(" -A ", &format!(" -n {} ", rig.namespace))).await?;
        assert_has(rig.api.delete(&by_git.path).await?.refused()?, "has the deletion policy confirm");
        by_git.resume().await?;
        for release in [by_git, by_ann, nameless] {
            assert_eq!(release.annotation(DELETION_POLICY).await?, Value::Null);
        }
        Ok(())
    })
}
