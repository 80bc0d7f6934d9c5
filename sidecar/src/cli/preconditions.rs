//! What `delete` and `teardown` check before they delete anything, since the guard would refuse halfway.

use anyhow::bail;
use guard_model::object::Target;
use guard_model::stakes::obstacles::{Cause, Obstacle};
use guard_model::verdict::report::{Forecast, Verdict};
use helmrelease::keys;

use super::session::Session;
use super::{explain, output};

pub fn require_no_successor(verdict: &Verdict) -> anyhow::Result<()> {
    for Forecast { release, successor, .. } in verdict.uninstalls() {
        if let Some(successor) = successor {
            bail!(
                "HelmRelease {successor} uses the Helm release of {release}, so nothing was deleted. To leave it to that one, delete {release} with --orphan"
            );
        }
    }
    Ok(())
}

pub fn require_no_dependents(verdict: &Verdict) -> anyhow::Result<()> {
    match verdict.obstacles().find(|it| matches!(it.cause, Cause::Dependent(_))) {
        Some(obstacle) => bail!(
            "{obstacle}, so nothing was deleted. Delete that too, or set {}=true on it",
            keys::IGNORE_DEPENDENTS
        ),
        None => Ok(()),
    }
}

/// Fails where an uninstall would be refused data that approving these releases does not free.
pub fn require_no_other_data(session: &Session, verdict: &Verdict) -> anyhow::Result<()> {
    let goes = |owner: &Target| verdict.uninstalls().any(|it| Target::release(it.release.clone()) == *owner);
    let is_anothers = |it: &&Obstacle| match &it.cause {
        Cause::Guarded(owner) => !owner.as_ref().is_some_and(goes),
        cause => matches!(cause, Cause::Confirm | Cause::Shares(..)),
    };
    let Some(obstacle) = verdict.obstacles().find(is_anothers) else { return Ok(()) };
    output::note(&explain::text(&explain::aimed(
        session,
        explain::of_obstacles(std::slice::from_ref(obstacle)),
    )));
    bail!("nothing was deleted")
}
