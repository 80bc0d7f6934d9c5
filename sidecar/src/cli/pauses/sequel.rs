//! What Flux and Git will do once a pause ends.

use std::fmt;

use super::choose::Chosen;
use super::subject::Subject;
use crate::cli::session::Session;
use guard_model::kustomization::Kustomization;
use guard_model::marks::prunes;
use guard_model::object::Target;
use guard_model::release::{Key, Release};
use guard_model::world::World;

pub enum Sequel {
    /// It is being deleted.
    Uninstall,
    /// This has dropped it, and has been refused its deletion.
    Prune {
        by: Target,
        is_still_refused: bool,
    },
    Reinstall(String),
    /// Another HelmRelease uses the Helm release that this one's uninstall would take.
    Successor(Key),
    /// By this field manager.
    SuspendedAgain(String),
    NewRevision(String),
}

impl Sequel {
    pub fn is_an_uninstall(&self) -> bool {
        matches!(self, Self::Uninstall | Self::Prune { is_still_refused: false, .. } | Self::Reinstall(_))
    }
}

/// `appliers` has the Kustomizations above it.
pub async fn of(
    session: &Session,
    chosen: &Chosen,
    subject: &Subject,
    appliers: &World,
) -> anyhow::Result<Vec<Sequel>> {
    let mut sequels = Vec::from_iter(chosen.applier.clone().map(Sequel::SuspendedAgain));
    let release = match subject {
        Subject::Release(release) => release,
        Subject::Kustomization(it) => {
            let revision = session.cluster.source_revision(it).await.unwrap_or_default();
            sequels.extend(
                revision.filter(|now| Some(now) != it.attempted_revision.as_ref()).map(Sequel::NewRevision),
            );
            return Ok(sequels);
        }
    };
    if release.deleting {
        sequels.push(Sequel::Uninstall);
    } else if let Some(by) = pruner(session, release, appliers).await {
        let mut resumed = release.clone();
        subject.resumption(session).apply(&mut resumed);
        sequels.push(Sequel::Prune {
            by,
            is_still_refused: session.settings.deletion_refusal(&resumed).is_some(),
        });
    }
    sequels.extend(release.naming().reinstall_as(&release.naming(), true).map(Sequel::Reinstall));
    if sequels.iter().any(Sequel::is_an_uninstall) {
        let successor = session.observer().successor(release).await.map_err(|error| {
            anyhow::anyhow!(
                "resuming {} would uninstall it, and who else needs it cannot be seen: {error}",
                chosen.target
            )
        })?;
        sequels.extend(successor.map(Sequel::Successor));
    }
    Ok(sequels)
}

async fn pruner(session: &Session, release: &Release, appliers: &World) -> Option<Target> {
    let is_waiting = |it: &&Kustomization| it.is_deleting() || it.is_failing_to_prune();
    if let Some(it) = prunes::pruner(appliers, release).filter(is_waiting) {
        return Some(Target::kustomization(it.key.clone()));
    }
    let parent = session.cluster.release(&release.parent()?).await.ok()??;
    let names_it = |reason: &str| {
        parent.condition(reason).is_some_and(|it| it.message.contains(&format!("{} ", release.id())))
    };
    let has_dropped_it = parent.upgrade_was_refused() && names_it("Released");
    (has_dropped_it || (parent.deleting && !parent.is_orphan())).then(|| parent.target())
}

/// Reads on from the object's name and a colon.
impl fmt::Display for Sequel {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uninstall => write!(out, "it is being deleted, so Flux will uninstall it"),
            Self::Prune { by, is_still_refused: false } => {
                write!(out, "Git has removed it, so {by} will delete it, and Flux will uninstall it")
            }
            Self::Prune { by, .. } => {
                write!(out, "Git has removed it, and {by} will still be refused its deletion")
            }
            Self::Reinstall(change) => {
                write!(out, "Flux will uninstall it and install it anew, for the change {change}")
            }
            Self::Successor(other) => write!(out, "that would uninstall the Helm release of {other}"),
            Self::SuspendedAgain(applier) => {
                write!(
                    out,
                    "Git will suspend it again: the manifest that {applier} applies says so. Commit the change there"
                )
            }
            Self::NewRevision(revision) => {
                write!(
                    out,
                    "its source has moved on, so it will apply {revision}, and prune what that has dropped"
                )
            }
        }
    }
}
