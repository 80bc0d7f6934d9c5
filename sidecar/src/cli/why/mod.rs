//! `why`: what stands in the way of a deletion, or who suspended a release, and what to type next.

pub mod obstacles;

use anyhow::{Context, bail};
use helmrelease::identity::Identity;
use helmrelease::keys;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use self::obstacles::{Obstacle, Surroundings};
use super::args::Why;
use super::output;
use super::session::Session;
use super::status::Summary;
use crate::aftermath::FullRecord;
use crate::cluster::objects::Finder;
use crate::cluster::{ApiResult, Path};
use crate::manifest::Reference;
use crate::plan::{Outcome, Settings};
use crate::record::{Record, helm_command};
use crate::release::{Key, Release};

#[derive(Serialize)]
struct Report {
    /// `None` once it is gone.
    release: Option<Summary>,
    #[serde(rename = "holds")]
    obstacles: Vec<Obstacle>,
    record: Option<FullRecord>,
}

pub async fn run(session: &Session, args: &Why) -> anyhow::Result<u8> {
    let key = Key::new(&session.namespace, &args.name);
    let Some(release) = session.find(&args.name).await? else { return gone(session, args, &key).await };
    let obstacles = explain(session, &args.planner.settings(&session.owner_annotations), &release).await;
    let state = match (release.deleting, release.suspend) {
        (true, _) => "is being deleted",
        (false, true) => "is suspended",
        (false, false) => "is neither suspended nor being deleted",
    };
    let text = format!("HelmRelease {key} {state}.\n{}", obstacles::text(&obstacles));
    let summary = Summary::of(&release, &session.owner_annotations, Timestamp::now());
    output::emit(args.output, &Report { release: Some(summary), obstacles, record: None }, || text)
        .map(|()| 0)
}

async fn gone(session: &Session, args: &Why, key: &Key) -> anyhow::Result<u8> {
    let missing = format!("there is no HelmRelease {key}");
    let records = match session.records(&args.records).await {
        Err(error) if error.is_forbidden() => Err(format!("you may not read outcome records: {error}")),
        read => Ok(read.with_context(|| format!("{missing}, and outcome records cannot be read"))?.0),
    };
    let (unread, records) = (records.as_ref().err().cloned(), records.unwrap_or_default());
    let mut record = records.into_iter().rfind(|full| full.record.release == *key);
    let text = match &mut record {
        Some(full) => {
            let change = check_advice(session, &mut full.record).await;
            describe(session, full, change)
        }
        None => {
            let about = format!("involvedObject.kind={},involvedObject.name={}", keys::KIND, key.name);
            let was_there =
                session.cluster.has_any(&Path::of("v1", Some(&key.namespace), "events"), &about).await;
            let was_there = was_there.unwrap_or(false);
            match unread {
                Some(cause) if was_there => {
                    output::warn(&cause);
                    format!("HelmRelease {key} is gone.\n")
                }
                Some(cause) => bail!("{missing}, and {cause}"),
                None if was_there => format!(
                    "HelmRelease {key} is gone, and has no outcome record: it destroyed no data and left nothing, or no sidecar saw it go.\n"
                ),
                None => bail!("{missing}, and neither an outcome record nor a recent Event has heard of one"),
            }
        }
    };
    output::emit(args.output, &Report { release: None, obstacles: Vec::new(), record }, || text).map(|()| 0)
}

/// The objects that a failed uninstall should have deleted, and that are not even terminating.
async fn undeleted(session: &Session, release: &Release) -> Vec<Reference> {
    if release.uninstall_error().is_none() || release.is_remote() {
        return Vec::new();
    }
    let contents = session.cluster.read_contents(release, &[]).await.unwrap_or_default().contents;
    let deleted = contents.items.iter().filter(|item| item.spared.is_none() && !item.is_series);
    Finder::new(&session.cluster).survivors(deleted).await.into_iter().map(|item| item.object).collect()
}

/// What it may not read it leaves out, so that it still helps a user with few rights.
pub async fn explain(session: &Session, config: &Settings, release: &Release) -> Vec<Obstacle> {
    let cluster = &session.cluster;
    let observer = session.observer(config);
    let revision = if release.is_remote() {
        None
    } else {
        cluster.newest_revision(&release.storage()).await.ok().flatten()
    };
    let surroundings = Surroundings {
        plan: observer.plan(release).await,
        is_uninstalling: revision.is_some_and(|revision| revision.is_uninstalling()),
        namespace_is_terminating: cluster.is_terminating_or_gone(&release.namespace).await.unwrap_or(false),
        undeleted: undeleted(session, release).await,
        now: Timestamp::now(),
    };
    let mut obstacles = obstacles::of(release, config, &surroundings);
    for obstacle in &mut obstacles {
        obstacle.command = session.command(&obstacle.command);
    }
    obstacles
}

/// A record's uninstall was right when it was written. This withdraws it unless it still is, and says why.
async fn check_advice(session: &Session, record: &mut Record) -> Option<String> {
    if !record.advises_uninstall() {
        return None;
    }
    let change = what_changed(session, record).await.unwrap_or_else(|error| {
        Some(format!("Whether something else uses it now cannot be seen: {error}"))
    })?;
    record.cleanup = record.aimed(helm_command("history", &record.storage));
    Some(change)
}

async fn what_changed(session: &Session, record: &Record) -> ApiResult<Option<String>> {
    let cluster = &session.cluster;
    let claimants = match record.remote {
        false => cluster.claimants(&Identity::local(record.storage.clone())).await?,
        // A record does not name its cluster, so any remote release of that name may be in it.
        true => {
            let mut neighbours = cluster.releases(Some(&record.release.namespace), "").await?;
            neighbours.retain(|other| other.is_remote() && other.storage() == record.storage);
            neighbours
        }
    };
    if let Some(claimant) = claimants.first() {
        return Ok(Some(format!("HelmRelease {} now resolves to this Helm release", claimant.id())));
    }
    if record.remote {
        return Ok(None);
    }
    let newest = cluster.newest_revision(&record.storage).await?;
    let is_newer = newest.is_some_and(|revision| revision.modified_at > Some(record.recorded_at));
    Ok(is_newer.then(|| "This Helm release has been installed or upgraded since".to_owned()))
}

fn describe(
    session: &Session,
    FullRecord { record, aftermath }: &FullRecord,
    change: Option<String>,
) -> String {
    let mut lines = vec![format!(
        "HelmRelease {} is gone. It ended as {} at {:.0}: {}.",
        record.release,
        record.outcome.name(),
        record.recorded_at,
        record.reason
    )];
    let details = [
        ("Owner", &record.owner),
        ("Suspended for", &record.suspend_reason),
        ("Flux's last error", &record.flux_error),
    ];
    lines
        .extend(details.into_iter().filter_map(|(label, text)| Some(format!("{label}: {}", text.as_ref()?))));
    lines.extend(
        aftermath.lifted.then(|| "It was suspended, and the guard lifted that to uninstall it.".to_owned()),
    );
    for (label, list) in
        [("Destroyed", &aftermath.destroyed), ("Left", &aftermath.left), ("May remain", &record.may_remain)]
    {
        lines.extend(list.iter().map(|what| format!("{label}: {what}")));
    }
    if record.outcome != Outcome::Uninstalled {
        lines.push(
            change.map_or("To deal with what remains:".to_owned(), |change| {
                format!("{change}. To look at it:")
            }),
        );
        lines.push(format!("  {}", session.command(&record.cleanup)));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}
