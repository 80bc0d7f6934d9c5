//! What `check` points out, though the guard is at work.

use super::installs::Problem;
use super::survey::Found;
use crate::cli::session::Session;
use crate::commands::why_command;
use crate::settings::Feature;

pub fn all(session: &Session, found: &Found<'_>) -> Vec<Problem> {
    let mut all = Vec::new();
    for (kind, key, _) in found.world.data.all().filter(|(.., it)| it.node().is_left_behind()) {
        let object = kind.named(key.clone());
        all.push(Problem {
            cause: format!("{object} is left behind, so its app may be running without it"),
            fix: "To see the ways out:".to_owned(),
            command: Some(session.command(&why_command(&object))),
        });
    }
    let is_installed = !session.cover.installs.is_empty();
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
