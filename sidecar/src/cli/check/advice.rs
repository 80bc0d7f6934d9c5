//! What `check` points out, though the guard is at work.

use super::installs::Problem;
use super::survey::Found;
use crate::cli::explain::undo;
use crate::cli::session::Session;
use guard_model::commands::why_command;
use guard_model::object::{Kind, Target};
use guard_model::settings::Feature;

pub fn all(session: &Session, found: &Found<'_>) -> Vec<Problem> {
    let mut all = Vec::new();
    let objects = found.world.objects();
    for (object, _) in objects.iter().filter(|(_, marked)| marked.node().is_left_behind()) {
        all.push(Problem {
            cause: format!("{object} is left behind, so its app may be running without it"),
            fix: "To see the ways out:".to_owned(),
            command: Some(session.command(&why_command(object))),
        });
    }
    let mut is_any_at_stake = false;
    for (Target { key, .. }, marked) in objects.iter().filter(|(object, _)| object.kind == Kind::Claim) {
        let Some(claim) = found.world.claims.get(key) else { continue };
        is_any_at_stake |=
            claim.is_bound && claim.volume.as_ref().is_some_and(|it| !found.retained.contains(it));
        let named = claim.volume.as_ref().filter(|_| !claim.is_bound).and_then(|it| found.kept.get(it));
        let holds = undo::waiting(key, marked).or(named.and_then(|kept| undo::pending(key, kept)));
        all.extend(holds.map(|it| Problem {
            cause: it.detail,
            fix: format!("{}:", it.advice),
            command: Some(session.command(&it.command)),
        }));
    }
    let is_installed = !session.cover.installs.is_empty();
    if is_installed && is_any_at_stake && session.cover.undo().is_none() {
        all.push(Problem {
            cause: "A volume that is deleted anyway, by an operator or after a wrong approval, cannot be brought back".to_owned(),
            fix: "undo.enabled keeps it for three days, at the price of its storage.".to_owned(),
            command: None,
        });
    }
    if is_installed && found.with_credentials > 0 && !session.settings.has(Feature::Credentials) {
        all.push(Problem {
            cause: format!(
                "HelmReleases in Git that need an account or a kubeconfig to uninstall: {}. A prune that takes that too leaks them",
                found.with_credentials
            ),
            fix: "credentialHold.enabled prevents that, and delays revocations.".to_owned(),
            command: None,
        });
    }
    all
}
