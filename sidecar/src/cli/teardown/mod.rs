//! `teardown`: checks everything, shows its plan, asks, and only then deletes.

mod execute;

use anyhow::{Context, anyhow, bail};
use helmrelease::commands;
use helmrelease::intent::Doubt;
use helmrelease::refusal::NOT_YET;
use jiff::Timestamp;

use self::execute::{Execution, world_of};
use super::args::Teardown;
use super::preconditions;
use super::session::Session;
use super::{FINDINGS, explain, installs, output, report, stakes};
use guard_client::releases;
use guard_model::object::Kind;
use guard_model::release::Release;
use guard_model::stakes::obstacles::{Cause, Obstacle};
use guard_model::stakes::order;
use guard_model::verdict::report::Verdict;
use guard_model::world::View;

pub async fn run(session: &Session, args: &Teardown) -> anyhow::Result<u8> {
    let labels = args.selector.as_ref().map(ToString::to_string).unwrap_or_default();
    let found = session.choose(Some(&session.namespace), args.selector.as_ref()).await?;
    let world = world_of(&found);
    let waves = order::waves(&View { world: &world, settings: &session.settings, now: Timestamp::now() })
        .map_err(|names| anyhow!("these releases wait for each other: {}", names.join(", ")))?;
    let records =
        if args.abandon { Some(installs::guard_namespace(session, &args.records).await?) } else { None };

    output::print(&plan(session, args, &waves))?;
    if !found.is_empty() || args.delete_namespace {
        let verdict = stakes::of_deleting(session, &found, args.delete_namespace).await?;
        output::print(&format!("\n{}", report::plain(&verdict)))?;
        preconditions::require_no_successor(&verdict)?;
        preconditions::require_no_dependents(&verdict)?;
        check(session, &found, &verdict).await?;
    }
    if args.dry_run || (found.is_empty() && !args.delete_namespace) {
        return Ok(0);
    }
    if !args.yes && !output::confirm("An uninstall deletes volumes. Go ahead?")? {
        return Ok(FINDINGS);
    }

    let mut execution = Execution::new(session, args, &labels, waves.concat().into_iter().cloned().collect());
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
async fn check(session: &Session, found: &[Release], verdict: &Verdict) -> anyhow::Result<()> {
    if let Some((release, section)) =
        found.iter().filter(|it| !it.deleting).find_map(|it| Some((it, it.unreadable?)))
    {
        bail!("the {section} of HelmRelease {} cannot be read, so nothing was deleted", release.id());
    }
    // A mark whose cause cannot be seen may be about these very releases, so admission has the last word on those.
    let lasting = verdict.obstacles().filter(|it| !matches!(it.cause, Cause::Marked(..)));
    if let Some(obstacle) = lasting.min_by_key(|it| (it.object.kind != Kind::Release, it.via.is_some())) {
        output::note(&advice(session, obstacle, found).await?);
        bail!("nothing was deleted");
    }
    for release in found.iter().filter(|release| !release.deleting) {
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

/// For one of its own releases that is in doubt, both ways to settle that.
async fn advice(session: &Session, obstacle: &Obstacle, found: &[Release]) -> anyhow::Result<String> {
    let (release, doubt) = match (found.iter().find(|it| it.target() == obstacle.object), &obstacle.cause) {
        (Some(release), Cause::Doubt(doubt)) => (release, *doubt),
        (Some(release), Cause::Data(_)) => (release, Doubt::HoldsData),
        _ => {
            return Ok(explain::text(&explain::aimed(
                session,
                explain::of_obstacles(std::slice::from_ref(obstacle)),
            )));
        }
    };
    let aimed = |line: &str| {
        line.strip_prefix("  ").map_or(line.to_owned(), |command| format!("  {}", session.command(command)))
    };
    let choices: Vec<String> =
        commands::choices(release, &session.caller().await?.name).lines().map(aimed).collect();
    Ok(format!("{}\n{}", commands::unclear_deletion(release, doubt), choices.join("\n")))
}

fn plan(session: &Session, args: &Teardown, waves: &[Vec<&Release>]) -> String {
    let rows = waves.iter().zip(1..).flat_map(|(wave, step): (&Vec<&Release>, u32)| {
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
    // The Namespace's marks come off a moment after its last release has gone.
    for _ in 0..10 {
        match cluster.delete(&path, &uid, true).await {
            Err(error) if error.message.contains("helmrelease-guard") => {
                tokio::time::sleep(execute::POLL).await
            }
            _ => break,
        }
    }
    cluster.delete(&path, &uid, false).await?;
    output::print(&format!("Namespace {name} is being deleted.\n"))
}
