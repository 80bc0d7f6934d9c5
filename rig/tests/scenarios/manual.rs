//! What the manual tells people to type.

use std::collections::{BTreeMap, BTreeSet};

use rig::tools::block_after;

use crate::support::*;

#[test]
fn every_link_leads_somewhere() -> Result<()> {
    let root = rig::tools::root();
    let mut pages = Vec::from(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(|page| root.join(page)));
    pages.extend(std::fs::read_dir(root.join("docs"))?.flatten().map(|entry| entry.path()));
    let anchor = |line: &str| {
        let title = line.strip_prefix('#')?.trim_start_matches(['#', ' ']).to_lowercase();
        Some(title.replace(' ', "-").replace(|it: char| !it.is_alphanumeric() && it != '-', ""))
    };
    for page in &pages {
        for link in
            std::fs::read_to_string(page)?.split("](").skip(1).filter_map(|rest| rest.split(')').next())
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_it = || {
                std::fs::read_to_string(&target)
                    .is_ok_and(|it| it.lines().filter_map(anchor).any(|it| it == heading))
            };
            assert!(target.exists() && (heading.is_empty() || has_it()), "{}: {link}", page.display());
        }
    }
    Ok(())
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
fn a_pause_can_be_claimed_by_hand() -> Result<()> {
    scenario(async |rig| {
        let (_guard, git) = (rig.guard(json!({})).await?, rig.git().await?);
        let db = git.install(&rig.manifest("db", json!({}))).await?;
        let flux = rig::tools::named_by("FLUX")?.unwrap_or(rig::tools::fixtures().join("bin/flux"));
        let script =
            block_after("docs/other-tools.md", "## Annotating by hand")?.replace("apps", &rig.namespace);
        run(rig, &format!("set -e; flux() {{ '{}' \"$@\"; }}\n{script}", flux.display())).await?;
        git.retry().await?;
        assert!(db.is_suspended().await?);
        assert_eq!(db.annotation(SUSPENDED_BY).await?, "storage-team");
        Ok(())
    })
}

/// What is in backticks in one column of a section's tables, for each row.
fn column(heading: &str, index: usize) -> Result<Vec<Vec<String>>> {
    let page = std::fs::read_to_string(rig::tools::root().join("docs/reference.md"))?;
    let section = page
        .split_once(&format!("# {heading}\n"))
        .context("no such heading")?
        .1
        .split("\n#")
        .next()
        .unwrap_or_default();
    let cells = section
        .lines()
        .filter(|line| line.starts_with("| `"))
        .filter_map(|row| row.split('|').nth(index + 1));
    Ok(cells.map(|cell| cell.split('`').skip(1).step_by(2).map(String::from).collect()).collect())
}

/// Down to the values that users fill themselves.
fn full_keys(path: &str, value: &Value) -> Vec<String> {
    match value.as_object().filter(|inner| {
        !inner.is_empty()
            && ![".sidecar.resources", ".policy.server", ".sidecar.dashboard.labels"].contains(&path)
    }) {
        Some(inner) => {
            inner.iter().flat_map(|(key, value)| full_keys(&format!("{path}.{key}"), value)).collect()
        }
        None => vec![path[1..].to_owned()],
    }
}

#[track_caller]
fn assert_same(
    documented: impl IntoIterator<Item = String>,
    real: impl IntoIterator<Item = String>,
    what: &str,
) {
    let (documented, real) = (BTreeSet::from_iter(documented), BTreeSet::from_iter(real));
    assert_eq!(documented.symmetric_difference(&real).collect::<Vec<_>>(), [""; 0], "{what}");
}

#[test]
fn the_reference_has_exactly_the_values_flags_and_metrics() -> Result<()> {
    scenario(async |rig| {
        let values = std::fs::read(rig::tools::root().join("charts/helmrelease-guard/values.yaml"))?;
        assert_same(
            column("Chart values", 0)?.concat(),
            full_keys("", &yaml_serde::from_slice(&values)?),
            "values",
        );

        let metrics = rig.guard(no_policy(json!({}))).await?.sidecar().await?.metrics().await?;
        let declared = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE "));
        let documented = column("Metrics", 0)?
            .concat()
            .into_iter()
            .map(|name| name.split('{').next().unwrap_or_default().to_owned());
        assert_same(
            documented,
            declared.map(|it| it.replace(" counter", "_total").replace(" gauge", "")),
            "metrics",
        );

        let flags_of = async |command: &str| {
            let help = rig.cli(&format!("{command} --help")).await?.ok()?;
            let starts = help
                .lines()
                .filter(|line| line.trim().starts_with('-'))
                .flat_map(|line| line.split_whitespace().take(2));
            anyhow::Ok(
                starts
                    .filter(|word| word.starts_with("--"))
                    .map(|word| word.replace("[=<BOOL>]", ""))
                    .collect::<BTreeSet<_>>(),
            )
        };
        let (global, reference) = (
            flags_of("completions").await?,
            std::fs::read_to_string(rig::tools::root().join("docs/reference.md"))?,
        );
        global
            .iter()
            .filter(|flag| *flag != "--help")
            .for_each(|flag| assert_has(&reference, &format!("`{flag}`")));
        let names = column("Commands", 0)?
            .concat()
            .into_iter()
            .map(|it| it.split(' ').next().unwrap_or_default().to_owned());
        let mut documented: BTreeMap<String, Vec<String>> = names.zip(column("Commands", 2)?).collect();
        for command in ["run", "sweep"] {
            let flags = column("`run` and `sweep`", 0)?.concat();
            documented.insert(
                command.to_owned(),
                flags.iter().map(|it| it.replace(&format!("{command} "), "")).collect(),
            );
        }
        for command in ["run", "sweep", "why"] {
            documented
                .entry(command.to_owned())
                .or_default()
                .extend(column("The planner flags", 0)?.concat());
        }
        let help = rig.cli("--help").await?.ok()?;
        let listed =
            help.split("\n\n").find_map(|part| part.strip_prefix("Commands:\n")).unwrap_or_default().lines();
        let listed = listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        assert_same(documented.keys().cloned(), listed.map(String::from), "commands");
        for (command, flags) in documented {
            assert_same(
                flags.into_iter().filter(|it| it.starts_with("--")),
                &flags_of(&command).await? - &global,
                &command,
            );
        }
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
        let script = block_after("CHANGELOG.md", "that 0.1.0 claimed")?;
        run(rig, &script.replace(" -A ", &format!(" -n {} ", rig.namespace))).await?;
        assert_has(rig.api.delete(&by_git.path).await?.refused()?, "has the deletion policy confirm");
        by_git.resume().await?;
        for release in [by_git, by_ann, nameless] {
            assert_eq!(release.annotation(DELETION_POLICY).await?, Value::Null);
        }
        Ok(())
    })
}
