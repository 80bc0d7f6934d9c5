//! Waits for Flux to reconcile what was resumed.

use std::time::Duration;

use futures::StreamExt;
use helmrelease::Condition;
use tokio::time::{Instant, sleep};

use super::subject::Subject;
use super::{AT_ONCE, Row};
use crate::cli::output;
use crate::cli::session::Session;
use guard_model::duration::age;
use guard_model::object::Target;

const POLL: Duration = Duration::from_millis(250);
/// Flux says False while it waits for these, which may have been resumed just now too.
const PASSING: [&str; 3] = ["DependencyNotReady", "SourceNotReady", "HelmChartNotReady"];

enum State {
    Ready,
    Waiting(String),
    Failed(String),
}

pub async fn wait_for(session: &Session, rows: Vec<&mut Row>, timeout: Duration) {
    let (started, progress) = (Instant::now(), output::progress("Waiting for Flux. Done"));
    let wait = async |row: &mut Row| {
        let target = Target::of(&row.object);
        let failure = loop {
            match Subject::read(session, &target).await.map(|it| state(session, &it)) {
                Ok(State::Ready) => break None,
                Ok(State::Failed(why)) => break Some(why),
                Ok(State::Waiting(why)) if started.elapsed() >= timeout => {
                    break Some(format!("is not Ready after {}: {why}", age(timeout)));
                }
                Ok(State::Waiting(_)) => sleep(POLL).await,
                Err(error) => break Some(format!("is not known to be Ready: {error:#}")),
            }
        };
        row.ready = Some(failure.is_none());
        if let Some(failure) = failure {
            row.message = format!("{target} {failure}");
            progress.suspend(|| output::warn(&row.message));
        }
        progress.inc(1);
        row.ready == Some(true)
    };
    let results: Vec<bool> = futures::stream::iter(rows).map(wait).buffer_unordered(AT_ONCE).collect().await;
    progress.finish_and_clear();
    if !results.is_empty() {
        output::note(&format!("Ready: {} of {}.", results.iter().filter(|it| **it).count(), results.len()));
    }
}

/// Only the reason of Flux's condition is shown: its message may quote values.
fn state(session: &Session, subject: &Subject) -> State {
    let (generation, ready): (i64, Option<&Condition>) = match subject {
        Subject::Release(it) => (it.generation, it.condition("Ready")),
        Subject::Kustomization(it) => (it.generation, it.ready.as_ref()),
    };
    // Where nothing has changed, Flux may leave its condition as it was.
    let is_handled = subject.release().is_some_and(|it| it.flux_handled_generation());
    match (
        ready.filter(|it| is_handled || it.observed_generation == Some(generation)),
        subject.pause(session),
    ) {
        _ if subject.is_deleting() => State::Failed("is being deleted".to_owned()),
        (_, Some(pause)) => State::Failed(format!("is suspended again, by {pause}")),
        (None, _) => State::Waiting("Flux has not looked at it".to_owned()),
        (Some(it), _) if it.status == "True" => State::Ready,
        (Some(it), _) if it.status == "False" && !PASSING.contains(&it.reason.as_str()) => {
            State::Failed(format!("is not Ready: Flux says {}", it.reason))
        }
        (Some(it), _) => State::Waiting(format!("Flux says {}", it.reason)),
    }
}
