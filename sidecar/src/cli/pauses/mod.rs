//! `suspend`, `handover` and `resume`. Each decides on one object at a time, so it can be killed and run again.
//! As in kubectl, one failure does not stop the others.

mod choose;
pub mod courtesy;
mod ready;
mod resume;
mod sequel;
mod subject;
mod suspend;

use futures::StreamExt;
use helmrelease::text::printable;
use helmrelease::write::Write;
use jiff::Timestamp;
use serde::Serialize;

use self::choose::Chosen;
use self::courtesy::Notice;
pub use self::resume::resume;
use self::subject::Subject;
pub use self::suspend::{handover, suspend};
use super::args::{Format, Pauses};
use super::edit::TRIES;
use super::session::Session;
use super::{ERROR, FINDINGS, output};
use guard_model::manifest::Reference;
use guard_model::object::Kind;
use guard_model::pause::Pause;

const AT_ONCE: usize = 8;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Suspended,
    Resumed,
    /// It already was as asked.
    Unchanged,
    /// It is not this command's to change.
    Skipped,
    Failed,
}

/// What a command does to one object.
struct Step {
    outcome: Outcome,
    /// Reads on from the object's name.
    message: String,
    /// The one that it makes, ends or leaves alone.
    pause: Option<Pause>,
    write: Option<Write>,
    notice: Option<Notice>,
    follows: Vec<String>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    object: Reference,
    outcome: Outcome,
    message: String,
    owner: Option<String>,
    reason: Option<String>,
    until: Option<Timestamp>,
    /// What Flux or Git will do next.
    follows: Vec<String>,
    /// Once that has been waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    ready: Option<bool>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    dry_run: bool,
    objects: &'a [Row],
}

impl Step {
    fn leaving(outcome: Outcome, pause: Option<Pause>, message: String) -> Self {
        Self { outcome, message, pause, write: None, notice: None, follows: Vec::new() }
    }
}

/// Kustomizations go first: one that is paused applies nothing more, and one that is resumed brings Git's fix.
async fn carry_out(
    session: &Session,
    args: &Pauses,
    chosen: &[Chosen],
    decide: impl Fn(&Chosen, &Subject) -> anyhow::Result<Step>,
) -> anyhow::Result<Vec<Row>> {
    let mut rows = Vec::new();
    for kind in [Kind::Kustomization, Kind::Release] {
        let take = async |it: &Chosen| row(it, take_step(session, it, args.dry_run, &decide).await);
        let mut done = futures::stream::iter(chosen.iter().filter(|it| it.target.kind == kind))
            .map(take)
            .buffered(AT_ONCE);
        while let Some(row) = done.next().await {
            match row.outcome {
                Outcome::Failed => output::error(&anyhow::anyhow!("{}", row.message)),
                _ if args.output != Format::Table => {}
                _ => output::print(
                    &(printable(&row.message) + if args.dry_run { " (dry run)\n" } else { "\n" }),
                )?,
            }
            rows.push(row);
        }
    }
    Ok(rows)
}

async fn take_step(
    session: &Session,
    chosen: &Chosen,
    dry_run: bool,
    decide: impl Fn(&Chosen, &Subject) -> anyhow::Result<Step>,
) -> anyhow::Result<Step> {
    let mut subject = chosen.subject.as_ref().map_err(|error| anyhow::anyhow!("{error:#}"))?.clone();
    let mut tries = 0;
    loop {
        tries += 1;
        let mut step = decide(chosen, &subject)?;
        let Some(write) = step.write.take().filter(|_| !dry_run) else { return Ok(step) };
        match subject.write(session, write).await {
            Err(error) if error.is_conflict() && tries < TRIES => {
                subject = Subject::read(session, &chosen.target).await?
            }
            Err(error) => anyhow::bail!("{} was not changed: {error}", chosen.target),
            Ok(()) => {
                if let Some(notice) = &step.notice {
                    notice.publish(session, &chosen.target, subject.uid()).await;
                }
                return Ok(step);
            }
        }
    }
}

fn row(chosen: &Chosen, step: anyhow::Result<Step>) -> Row {
    let Step { outcome, message, pause, follows, .. } = match step {
        Ok(step) => Step { message: format!("{} {}", chosen.target, step.message), ..step },
        Err(error) => Step::leaving(Outcome::Failed, None, format!("{error:#}")),
    };
    let Pause { owner, reason, until, .. } = pause.unwrap_or_default();
    Row { object: chosen.target.reference(), outcome, message, owner, reason, until, follows, ready: None }
}

/// Prints the report, and returns the exit code.
fn finish(args: &Pauses, rows: &[Row]) -> anyhow::Result<u8> {
    output::emit(args.output, &Report { dry_run: args.dry_run, objects: rows }, String::new)?;
    let code = |row: &Row| match (row.outcome, row.ready) {
        (Outcome::Failed, _) => ERROR,
        (_, Some(false)) => FINDINGS,
        _ => 0,
    };
    Ok(rows.iter().map(code).max().unwrap_or_default())
}
