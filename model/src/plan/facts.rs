//! What the planner may need to know beyond the release itself.

use jiff::Timestamp;

use crate::contents::Contents;
use crate::helm::{Header, Revision};
use crate::progress::Source;
use crate::release::{Key, Release};

/// A decision, or the fact that must be looked up first.
pub type Answer<T> = Result<T, Question>;

/// A failed look-up holds its cause, and is never taken for "absent".
pub type Lookup<T> = Result<T, String>;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The highest revision in Helm's storage.
    pub newest: Option<Lookup<Option<Revision>>>,
    pub authorship: Option<Lookup<Authorship>>,
    /// What uninstalling that revision deletes.
    pub contents: Option<Lookup<Contents>>,
    /// Whether the release, or all its data, is approved for deletion.
    pub is_given_up: Option<Lookup<bool>>,
    /// Another live HelmRelease that resolves to the same Helm release, in whichever cluster.
    pub successor: Option<Lookup<Option<Key>>>,
    pub objects: Option<Objects>,
    pub sightings: Option<Vec<Sighting>>,
    pub terminating: Option<Terminating>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Newest,
    Authorship,
    Contents,
    IsGivenUp,
    Successor,
    Objects,
    Sightings,
    Terminating,
}

#[derive(Clone, Debug, Default)]
pub struct Authorship {
    pub header: Header,
    /// Another HelmRelease that resolves to the same Helm release.
    pub rival: Option<Key>,
}

/// The entries of `status.inventory` that were not seen to be gone.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub terminating: Vec<String>,
    /// Present, or not readable.
    pub others: Vec<String>,
    /// With no inventory: an object of its last manifest that was seen to be gone.
    pub gone_witness: Option<String>,
}

/// One look at an object whose end would mean the end of a tenant.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub source: Source,
    pub name: String,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// Not deleting, or a providing release that is orphan and so leaves its cluster running.
    Staying,
    Deleting {
        uid: String,
        since: Timestamp,
    },
    Gone,
    Unknown,
}

/// Whether the release's own namespace, and the one that it installs into, are being deleted or gone.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terminating {
    pub own: bool,
    pub target: bool,
}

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

impl Facts {
    /// Why Helm's revisions could not be read, if they could not.
    pub fn failure(&self) -> Option<&str> {
        match (&self.newest, &self.authorship) {
            (Some(Err(cause)), _) | (_, Some(Err(cause))) => Some(cause),
            _ => None,
        }
    }

    /// The highest revision, unless its status is `uninstalled`.
    pub(super) fn live_revision(&self) -> Answer<Lookup<Option<&Revision>>> {
        Ok(match self.newest.as_ref().ok_or(Question::Newest)? {
            Ok(newest) => Ok(newest.as_ref().filter(|revision| revision.is_live())),
            Err(cause) => Err(cause.clone()),
        })
    }

    pub(super) fn authorship(&self) -> Answer<&Lookup<Authorship>> {
        self.authorship.as_ref().ok_or(Question::Authorship)
    }

    /// The newest revision's, once its authorship has been looked up.
    pub(super) fn header(&self) -> Option<&Header> {
        Some(&self.authorship.as_ref()?.as_ref().ok()?.header)
    }

    pub(super) fn carries_labels_of(&self, release: &Release) -> bool {
        self.header().is_some_and(|header| header.origin == Some(release.key()))
    }

    pub(super) fn ownership(&self, release: &Release, revision: &Revision) -> Answer<Lookup<Ownership>> {
        Ok(match self.authorship()? {
            Err(cause) => Err(cause.clone()),
            Ok(Authorship { rival: Some(rival), .. }) => Ok(Ownership::Shared(rival.clone())),
            Ok(_) if !self.carries_labels_of(release) => Ok(Ownership::Foreign),
            Ok(Authorship { header, .. }) if release.has_run() && is_recent(release, revision, header) => {
                Ok(Ownership::Ours)
            }
            Ok(_) => Ok(Ownership::Inherited),
        })
    }

    pub(super) fn contents(&self) -> Answer<&Lookup<Contents>> {
        self.contents.as_ref().ok_or(Question::Contents)
    }

    pub(super) fn is_given_up(&self) -> Answer<&Lookup<bool>> {
        self.is_given_up.as_ref().ok_or(Question::IsGivenUp)
    }

    pub(super) fn successor(&self) -> Answer<&Lookup<Option<Key>>> {
        self.successor.as_ref().ok_or(Question::Successor)
    }

    pub(super) fn objects(&self) -> Answer<&Objects> {
        self.objects.as_ref().ok_or(Question::Objects)
    }

    pub(super) fn sightings(&self) -> Answer<&[Sighting]> {
        self.sightings.as_deref().ok_or(Question::Sightings)
    }

    pub(super) fn terminating(&self) -> Answer<Terminating> {
        self.terminating.ok_or(Question::Terminating)
    }
}

/// No older than the HelmRelease, or already being uninstalled. That Flux has run proves nothing:
/// it says so before an upgrade that then fails to render.
fn is_recent(release: &Release, revision: &Revision, header: &Header) -> bool {
    let has_released = release.has_history()
        || release
            .condition("Released")
            .is_some_and(|released| !matches!(&*released.reason, "InstallFailed" | "UpgradeFailed"));
    let is_younger = match release.status.created_at {
        // Both times are in whole seconds, so a tie says nothing.
        Some(created) if revision.modified_at == Some(created) => has_released,
        created => revision.modified_at >= created,
    };
    is_younger || revision.is_uninstalling() || header.uninstall_began.is_some()
}
