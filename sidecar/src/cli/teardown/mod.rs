//! `teardown`: checks everything, shows its plan, asks, and only then deletes.

mod execute;
mod order;

use anyhow::{Context, anyhow, bail};
use helmrelease::commands;
use helmrelease::intent::Intent;
use helmrelease::refusal::NOT_YET;

use self::execute::Execution;
use super::args::Teardown;
use super::session::Session;
use super::{FINDINGS, output, preview};
use crate::cluster::releases;
use crate::plan::Settings;
use crate::release::Release;

pub async fn run(session: &Session, args: &Teardown) -> anyhow::Result<u8> {
    session.require_namespace().await?;
    let labels = args.selector.as_ref().map(ToString::to_string).unwrap_or_default();
    let found = session.cluster.releases(Some(&session.namespace), &labels).await?;
    let mut settings = session.settings();
    settings.config.cluster_release_label.clone_from(&args.cluster_release_label);
    let waves = order::waves(&found, &settings)
        .map_err(|cycle| anyhow!("these releases depend on each other: {}", cycle.join(" -> ")))?;
    let records = if args.abandon { Some(session.guard_namespace(&args.records).await?) } else { None };
    check(session, &settings, &found).await?;

    output::print(&plan(session, args, &waves))?;
    if !found.is_empty() {
        let preview = preview::of_releases(session, &args.data, &found, false).await?;
        output::print(&format!("\n{}", preview::text::plain(&preview)))?;
        preview::require_no_successor(&preview)?;
        preview::require_no_dependents(&preview)?;
    }
    if args.dry_run || (found.is_empty() && !args.delete_namespace) {
        return Ok(0);
    }
    if !args.yes && !output::confirm("An uninstall deletes volumes. Go ahead?")? {
        return Ok(FINDINGS);
    }

    let mut execution = Execution::new(session, args, &settings, &labels, waves.concat());
    execution.run().await;
    if let Some(namespace) = records
        && execution.abandon_remote(&namespace).await?
    {
        // What the abandoned releases blocked has had no time yet.
        execution.run().await;
    }
    if !execution.report().await? {
        return Ok(FINDINGS);
    }
    if args.delete_namespace {
        delete_namespace(session).await?;
    }
    Ok(0)
}

/// Refuses before anything is deleted, so that a doubt never leaves a half-done teardown.
async fn check(session: &Session, settings: &Settings, found: &[Release]) -> anyhow::Result<()> {
    for release in found.iter().filter(|release| !release.deleting) {
        if let Some(section) = release.unreadable {
            bail!("the {section} of HelmRelease {} cannot be read, so nothing was deleted", release.id());
        }
        if let Intent::InDoubt(doubt) = settings.intent(release) {
            output::note(&commands::unclear_deletion(release, doubt));
            let advice = commands::choices(release, &session.user().await?);
            for line in advice.lines() {
                output::note(
                    &line
                        .strip_prefix("  ")
                        .map_or(line.to_owned(), |command| format!("  {}", session.command(command))),
                );
            }
            bail!("nothing was deleted");
        }
        let trial = session.cluster.delete(&releases::path(&release.key()), &release.uid, true).await;
        // That refusal ends when its dependents have gone.
        let trial = trial.or_else(|error| {
            if error.message.contains(NOT_YET) && release.blocked_by().is_none() {
                Ok(())
            } else {
                Err(error)
            }
        });
        trial.with_context(|| format!("HelmRelease {} may not be deleted, so nothing was", release.id()))?;
    }
    Ok(())
}

fn plan(session: &Session, args: &Teardown, waves: &[Vec<Release>]) -> String {
    let rows = waves.iter().zip(1..).flat_map(|(wave, step): (&Vec<Release>, u32)| {
        wave.iter().map(move |release| {
            let action = if release.is_orphan() {
                "delete, and keep what it installed (orphan)"
            } else {
                "delete and uninstall"
            };
            let cluster = if release.is_remote() { "remote" } else { "local" };
            [step.to_string(), release.name.clone(), cluster.to_owned(), action.to_owned()]
        })
    });
    let mut text = output::table(["STEP", "HELMRELEASE", "CLUSTER", "ACTION"], rows);
    if waves.is_empty() {
        text += &format!("No HelmReleases to delete in namespace {}.\n", session.namespace);
    }
    if args.delete_namespace {
        text += &format!(
            "Then namespace {} is deleted, with all that is in it, orphans' objects too.\n",
            session.namespace
        );
    }
    text
}

async fn delete_namespace(session: &Session) -> anyhow::Result<()> {
    let (cluster, name) = (&session.cluster, &session.namespace);
    if let Some(new) = cluster.releases(Some(name), "").await?.first() {
        bail!(
            "HelmRelease {} has appeared since the plan, so the namespace stays. Does something recreate it?",
            new.id()
        );
    }
    let path = releases::namespace_path(name);
    let uid = cluster.get_metadata(&path).await?.and_then(|namespace| namespace.uid);
    let uid = uid.with_context(|| format!("there is no namespace {name}"))?;
    // The teardown-first refusal reads a cache, which may hold the last release for a moment.
    for _ in 0..10 {
        match cluster.delete(&path, &uid, true).await {
            Err(error) if error.message.contains("teardown-first") => tokio::time::sleep(execute::POLL).await,
            _ => break,
        }
    }
    cluster.delete(&path, &uid, false).await?;
    output::print(&format!("Namespace {name} is being deleted.\n"))
}
