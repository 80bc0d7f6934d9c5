//! Everything that the planner may ask for, and whose Helm release that shows it to be.

use std::ops::Deref;

use super::{Authorship, Facts, Lookup, Question};
use crate::helm::{Details, Revision};
use crate::release::{Key, Release};

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    pub facts: Facts,
    /// Of the newest revision. It comes with [`Question::Authorship`].
    pub details: Details,
    /// Another live HelmRelease that resolves to the same Helm release, in whichever cluster.
    pub successor: Option<Lookup<Option<Key>>>,
}

/// What must be looked up before the planner can decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    Fact(Question),
    Successor,
}

pub type Answer<T> = Result<T, Need>;

/// Whose a live revision is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ownership {
    Ours,
    /// Another HelmRelease resolves to it too.
    Shared(Key),
    /// An earlier HelmRelease of the same name made it, and may have left it on purpose.
    Inherited,
    /// It carries the labels of another HelmRelease, or of none.
    Foreign,
}

impl Findings {
    pub(super) fn successor(&self) -> Answer<&Lookup<Option<Key>>> {
        self.successor.as_ref().ok_or(Need::Successor)
    }

    pub(super) fn ownership(&self, release: &Release, revision: &Revision) -> Answer<Lookup<Ownership>> {
        Ok(match self.authorship()? {
            Err(cause) => Err(cause.clone()),
            Ok(Authorship { rival: Some(rival), .. }) => Ok(Ownership::Shared(rival.clone())),
            Ok(authorship) if !authorship.carries_labels_of(release) => Ok(Ownership::Foreign),
            Ok(authorship) if authorship.is_of(release) && self.is_recent(release, revision) => {
                Ok(Ownership::Ours)
            }
            Ok(_) => Ok(Ownership::Inherited),
        })
    }

    /// No older than the HelmRelease, or already being uninstalled. That Flux has run proves nothing:
    /// it says so before an upgrade that then fails to render.
    fn is_recent(&self, release: &Release, revision: &Revision) -> bool {
        let has_released = release.has_history()
            || release
                .condition("Released")
                .is_some_and(|released| !matches!(&*released.reason, "InstallFailed" | "UpgradeFailed"));
        let is_younger = match release.status.created_at {
            // Both times are in whole seconds, so a tie says nothing.
            Some(created) if revision.modified_at == Some(created) => has_released,
            created => revision.modified_at >= created,
        };
        is_younger || revision.is_uninstalling() || self.details.uninstall_began.is_some()
    }
}

impl From<Facts> for Findings {
    /// With nothing else known, the only possible successor is the rival.
    fn from(facts: Facts) -> Self {
        let rival = facts.authorship.as_ref().and_then(|found| found.as_ref().ok()?.rival.clone());
        Self { facts, details: Details::default(), successor: Some(Ok(rival)) }
    }
}

impl From<Question> for Need {
    fn from(question: Question) -> Self {
        Self::Fact(question)
    }
}

impl Deref for Findings {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.facts
    }
}
