//! `suspend` and `handover`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use jiff::Timestamp;

use super::choose::{self, Chosen};
use super::courtesy::{Notice, require_own};
use super::subject::Subject;
use super::{AT_ONCE, Outcome, Step, carry_out, finish};
use crate::cli::args::{Handover, Suspend};
use crate::cli::edit::git_will_undo;
use crate::cli::output;
use crate::cli::session::{Session, place};
use guard_model::clock::after;
use guard_model::object::{Kind, Target};
use guard_model::pause::{Caller, Pause, Terms};

pub async fn suspend(session: &Session, args: &Suspend) -> anyhow::Result<u8> {
    let (caller, pauses) = (session.caller().await?, &args.pauses);
    let mut chosen = choose::all(session, pauses, &[Kind::Release]).await?;
    ensure!(!chosen.is_empty(), "there is no HelmRelease in {}", place(choose::scope(session, pauses)));
    if args.with_kustomizations {
        let appliers = chosen
            .iter()
            .filter_map(applier_of)
            .filter(|it| chosen.iter().all(|named| !named.is_named || named.target != *it));
        let read = |target: Target| Chosen::read(session, target, false);
        let appliers: BTreeSet<Target> = appliers.collect();
        chosen.extend(
            futures::stream::iter(appliers).map(read).buffered(AT_ONCE).collect::<Vec<Chosen>>().await,
        );
    }
    let terms = Terms {
        owner: args.owner.as_deref(),
        reason: Some(&args.reason),
        until: args.duration.map(deadline),
        clears_deadline: args.no_deadline,
    };
    let decide = |it: &Chosen, subject: &Subject| match subject.pause(session) {
        pause if !it.is_named && subject.is_deleting() => {
            Ok(Step::leaving(Outcome::Skipped, pause, "is skipped: it is being deleted".to_owned()))
        }
        Some(pause) if !it.is_named && !pauses.force => {
            let message = format!("is skipped: it is already suspended by {pause}");
            Ok(Step::leaving(Outcome::Skipped, Some(pause), message))
        }
        before => {
            let mut step = set(subject, before.as_ref(), terms, &caller, pauses.force)?;
            // Its Kustomization applies nothing while it is paused too.
            let is_spared = args.with_kustomizations && applier_of(it).is_some();
            let applier = it.applier.iter().filter(|_| before.is_none() && !is_spared);
            step.follows.extend(
                applier.map(|applier| git_will_undo(&format!("the suspension of {}", it.target), applier)),
            );
            Ok(step)
        }
    };
    let rows = carry_out(session, pauses, &chosen, decide).await?;
    rows.iter().flat_map(|row| &row.follows).for_each(|it| output::warn(it));
    if let Some(owner) = terms
        .owner
        .filter(|it| !caller.answers_to(it) && rows.iter().any(|row| row.outcome == Outcome::Suspended))
    {
        output::warn(&format!(
            "{} is neither you nor a group of yours, so you will need --force to resume",
            output::brief(owner)
        ));
    }
    finish(pauses, &rows)
}

pub async fn handover(session: &Session, args: &Handover) -> anyhow::Result<u8> {
    let (caller, pauses) = (session.caller().await?, &args.pauses);
    let chosen = choose::paused(session, pauses, &args.filter).await?;
    ensure!(!chosen.is_empty(), "nothing is paused in {}", place(choose::scope(session, pauses)));
    let terms = Terms {
        owner: Some(&args.to),
        reason: None,
        until: args.duration.map(deadline),
        clears_deadline: false,
    };
    let decide = |it: &Chosen, subject: &Subject| {
        let pause = subject.pause(session).with_context(|| format!("{} is not suspended", it.target))?;
        let (outcome, message) = match pauses.force || pause.belongs_to(&caller) {
            _ if subject.is_deleting() && !it.is_named => {
                (Outcome::Skipped, "is skipped: it is being deleted".to_owned())
            }
            _ if !args.filter.passes(Some(&pause)) => {
                (Outcome::Skipped, format!("is skipped: it is now suspended by {pause}"))
            }
            false if pause.owner.as_ref() == Some(&args.to) => {
                (Outcome::Unchanged, format!("is already suspended by {pause}"))
            }
            false if !it.is_named && !args.filter.is_given() => {
                (Outcome::Skipped, format!("is skipped: it is suspended by {pause}"))
            }
            _ => return set(subject, Some(&pause), terms, &caller, pauses.force),
        };
        Ok(Step::leaving(outcome, Some(pause), message))
    };
    finish(pauses, &carry_out(session, pauses, &chosen, decide).await?)
}

fn set(
    subject: &Subject,
    before: Option<&Pause>,
    terms: Terms<'_>,
    caller: &Caller,
    force: bool,
) -> anyhow::Result<Step> {
    let target = subject.target();
    let advice = if target.kind == Kind::Release { ". To stop its uninstall, use orphan" } else { "" };
    ensure!(!subject.is_deleting(), "{target} is being deleted{advice}");
    before.iter().try_for_each(|pause| require_own(&target, pause, caller, force))?;
    let pause = Pause::on_terms(before, terms, caller, Timestamp::now());
    let until = pause.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
    Ok(Step {
        outcome: Outcome::Suspended,
        message: format!("is suspended by {pause}{until}"),
        write: Some(pause.write_over(before)),
        notice: before.and_then(|before| Notice::changed(before, &pause, caller)),
        pause: Some(pause),
        follows: Vec::new(),
    })
}

fn applier_of(chosen: &Chosen) -> Option<Target> {
    Some(Target::kustomization(chosen.subject.as_ref().ok()?.release()?.applier()?))
}

/// In whole seconds, as it is written.
fn deadline(duration: Duration) -> Timestamp {
    let exact = after(Timestamp::now(), duration);
    Timestamp::from_second(exact.as_second()).unwrap_or(exact)
}
