//! `resume`: says what will follow, asks before an uninstall, resumes, and waits for Ready.

use std::collections::HashMap;
use std::io::{self, IsTerminal};

use anyhow::{anyhow, bail, ensure};
use futures::StreamExt;

use super::choose::{self, Chosen};
use super::courtesy::{Notice, require_own};
use super::sequel::{self, Sequel};
use super::subject::Subject;
use super::{AT_ONCE, Outcome, Step, carry_out, finish, ready};
use crate::cli::args::Resume;
use crate::cli::session::{Session, place};
use crate::cli::{FINDINGS, output, stakes};
use guard_model::object::Target;
use guard_model::pause::Caller;
use guard_model::release::Release;

type Sequels = HashMap<Target, anyhow::Result<Vec<Sequel>>>;

pub async fn resume(session: &Session, args: &Resume) -> anyhow::Result<u8> {
    let (caller, pauses) = (session.caller().await?, &args.pauses);
    let chosen = choose::paused(session, pauses, &args.filter).await?;
    if chosen.is_empty() {
        output::note(&format!("Nothing is paused in {}.", place(choose::scope(session, pauses))));
    }
    let step = |it: &Chosen, subject: &Subject| step(session, args, it, subject, &caller);
    let sequels =
        foresee(session, &chosen, |it, subject| step(it, subject).is_ok_and(|it| it.write.is_some())).await;
    let uninstalls =
        |target: &Target| sequels.get(target).into_iter().flatten().flatten().any(Sequel::is_an_uninstall);
    let must_ask = !args.yes && !pauses.dry_run && sequels.keys().any(uninstalls);
    if must_ask && io::stdin().is_terminal() && !output::confirm("An uninstall deletes volumes. Go ahead?")? {
        return Ok(FINDINGS);
    }

    let decide = |it: &Chosen, subject: &Subject| {
        let (mut step, target) = (step(it, subject)?, &it.target);
        let Some(found) = sequels.get(target).filter(|_| step.write.is_some()) else {
            ensure!(step.write.is_none(), "{target} has changed meanwhile, so it was not resumed");
            return Ok(step);
        };
        let found = found.as_ref().map_err(|error| anyhow!("{error}"))?;
        if let Some(successor) = found.iter().find(|it| matches!(it, Sequel::Successor(_))) {
            bail!("{target} was not resumed: {successor}");
        }
        ensure!(
            !subject.is_deleting() || uninstalls(target),
            "{target} is being deleted, so it was not resumed"
        );
        ensure!(
            !(must_ask && uninstalls(target)) || io::stdin().is_terminal(),
            "{target} was not resumed, since that leads to an uninstall. There is no terminal to ask on: add --yes to go ahead"
        );
        step.follows = found.iter().map(Sequel::to_string).collect();
        Ok(step)
    };
    let mut rows = carry_out(session, pauses, &chosen, decide).await?;
    if !args.no_wait && !pauses.dry_run {
        let goes = |target: &Target| {
            let mut found = sequels.get(target).into_iter().flatten().flatten();
            found.any(|it| it.is_an_uninstall() && !matches!(it, Sequel::Reinstall(_)))
        };
        let stays = rows.iter_mut().filter(|row| {
            matches!(row.outcome, Outcome::Resumed | Outcome::Unchanged) && !goes(&Target::of(&row.object))
        });
        ready::wait_for(session, stays.collect(), args.timeout).await;
    }
    finish(pauses, &rows)
}

fn step(
    session: &Session,
    args: &Resume,
    chosen: &Chosen,
    subject: &Subject,
    caller: &Caller,
) -> anyhow::Result<Step> {
    let (target, pause) = (&chosen.target, subject.pause(session));
    let is_orphan = subject.release().is_some_and(|it| it.is_marked_orphan());
    let skip = |why: String| Ok(Step::leaving(Outcome::Skipped, pause.clone(), format!("is skipped: {why}")));
    match &pause {
        // Ending an orphan, or resuming a deletion, leads to an uninstall.
        _ if !chosen.is_named && (is_orphan || subject.is_deleting()) => {
            let what = if subject.is_deleting() { "being deleted" } else { "an orphan" };
            return skip(format!("it is {what}, so it is resumed only by name"));
        }
        None if !is_orphan => {
            return Ok(Step::leaving(Outcome::Unchanged, None, "was not suspended".to_owned()));
        }
        None => {}
        Some(pause) => {
            let is_asked_for = chosen.is_named || args.filter.is_given() || args.pauses.force;
            if !args.filter.passes(Some(pause)) || !(is_asked_for || pause.belongs_to(caller)) {
                return skip(format!("it is suspended by {pause}"));
            }
            if let Some(release) =
                subject.release().filter(|it| it.deleting && (is_orphan || it.is_protected()))
            {
                let how = if release.is_orphan() { "as an orphan" } else { "with no confirmation" };
                bail!("{target} is being deleted {how}, and resuming it would uninstall it");
            }
            require_own(target, pause, caller, args.pauses.force)?;
        }
    }
    let state = if pause.is_some() { "is resumed" } else { "was not suspended" };
    let orphan = if is_orphan { ", and is no longer an orphan: deleting it will uninstall it" } else { "" };
    Ok(Step {
        outcome: Outcome::Resumed,
        message: format!("{state}{orphan}"),
        write: Some(subject.resumption(session)),
        notice: pause.as_ref().map(|it| Notice::ended(it, caller)),
        pause,
        follows: Vec::new(),
    })
}

/// Finds and says what follows for each one that will be resumed.
async fn foresee(
    session: &Session,
    chosen: &[Chosen],
    is_resumed: impl Fn(&Chosen, &Subject) -> bool,
) -> Sequels {
    let resumed: Vec<(&Chosen, &Subject)> = chosen
        .iter()
        .filter_map(|it| Some((it, it.subject.as_ref().ok()?)))
        .filter(|(it, subject)| is_resumed(it, subject))
        .collect();
    let keys = resumed.iter().filter_map(|(_, subject)| subject.release().and_then(Release::applier));
    let (appliers, unread) = stakes::appliers(session, keys).await;
    if let Some(error) = unread {
        output::warn(&format!("whether a prune is waiting cannot be seen: {error}"));
    }
    let look = async |(it, subject): (&Chosen, &Subject)| {
        (it.target.clone(), sequel::of(session, it, subject, &appliers).await)
    };
    let found: Vec<(Target, anyhow::Result<Vec<Sequel>>)> =
        futures::stream::iter(resumed).map(look).buffered(AT_ONCE).collect().await;
    for (target, sequels) in &found {
        for sequel in sequels.iter().flatten().filter(|it| !matches!(it, Sequel::Successor(_))) {
            output::warn(&format!("once {target} is resumed: {sequel}"));
        }
    }
    found.into_iter().collect()
}
