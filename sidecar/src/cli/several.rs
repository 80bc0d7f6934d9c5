//! Runs a command on each chosen release. As in kubectl, one failure does not stop the others.

use super::args::Chosen;
use super::session::Session;
use super::{ERROR, output};
use crate::release::Release;

/// Returns the worst exit code. `--all` and `-l` take only the releases that `applies` to.
pub async fn each(
    session: &Session,
    chosen: &Chosen,
    applies: impl Fn(&Release) -> bool,
    command: impl AsyncFn(&str) -> anyhow::Result<u8>,
) -> anyhow::Result<u8> {
    let mut names = chosen.names.clone();
    if names.is_empty() {
        session.require_namespace().await?;
        let keep = |release: Release| names.extend(applies(&release).then(|| release.name.clone()));
        session.cluster.each_release(Some(&session.namespace), &chosen.labels(), keep).await?;
    }
    if names.is_empty() {
        output::note(&format!("No HelmReleases to change in namespace {}.", session.namespace));
    }
    let mut worst = 0;
    for name in &names {
        worst = worst.max(command(name).await.unwrap_or_else(|error| {
            output::error(&error);
            ERROR
        }));
    }
    Ok(worst)
}
