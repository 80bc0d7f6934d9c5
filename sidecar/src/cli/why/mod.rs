//! `why`: what holds a deletion or a suspension, and what to type next.

pub mod holds;

use anyhow::Context;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use self::holds::{Hold, Surroundings};
use super::args::Why;
use super::output;
use super::session::Session;
use super::status::Summary;
use crate::engine::Observer;
use crate::plan::Config;
use crate::record::Record;
use crate::release::{Key, Release};

#[derive(Serialize)]
struct Report {
    /// `None` once it is gone.
    release: Option<Summary>,
    holds: Vec<Hold>,
    record: Option<Record>,
}

pub async fn run(session: &Session, args: &Why) -> anyhow::Result<u8> {
    let key = Key::new(&session.namespace, &args.name);
    let Some(release) = session.find(&args.name).await? else {
        let missing = || format!("there is no HelmRelease {key}");
        let (records, _) = session
            .records(&args.records)
            .await
            .with_context(|| missing() + ", and outcome records cannot be read")?;
        let record = records.into_iter().rfind(|record| record.release == key);
        let record = record
            .with_context(|| missing() + ", and no outcome record of one. A clean uninstall leaves none")?;
        let text = describe(session, &record);
        return output::emit(
            args.output,
            &Report { release: None, holds: Vec::new(), record: Some(record) },
            || text,
        )
        .map(|()| 0);
    };
    let holds = explain(session, &args.planner.config(&session.owner_annotations), &release).await;
    let state = match (release.deleting, release.suspend) {
        (true, _) => "is being deleted",
        (false, true) => "is suspended",
        (false, false) => "is neither suspended nor being deleted",
    };
    let text = format!("HelmRelease {key} {state}.\n{}", holds::text(&holds));
    let summary = Summary::of(&release, &session.owner_annotations, Timestamp::now());
    output::emit(args.output, &Report { release: Some(summary), holds, record: None }, || text).map(|()| 0)
}

/// What it may not read it leaves out, so that it still helps a user with few rights.
pub async fn explain(session: &Session, config: &Config, release: &Release) -> Vec<Hold> {
    let cluster = &session.cluster;
    let observer = Observer { cluster, config, records: None, cache: None };
    let revision = if release.is_remote() {
        None
    } else {
        cluster.newest_revision(&release.storage()).await.ok().flatten()
    };
    let surroundings = Surroundings {
        plan: observer.plan(release).await,
        is_uninstalling: revision.is_some_and(|revision| revision.is_uninstalling()),
        namespace_is_terminating: cluster.is_terminating(&release.namespace).await.unwrap_or(false),
        now: Timestamp::now(),
    };
    let mut holds = holds::of(release, config, &surroundings);
    for hold in &mut holds {
        hold.command = session.command(&hold.command);
    }
    holds
}

fn describe(session: &Session, record: &Record) -> String {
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
    lines.extend(record.may_remain.iter().map(|what| format!("May remain: {what}")));
    lines.push("To deal with what remains:".to_owned());
    lines.push(format!("  {}", session.command(&record.cleanup)));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
