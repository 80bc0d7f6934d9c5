//! What the planner may need to know beyond the release itself.

use jiff::Timestamp;

use super::Decided;
use crate::helm::{Contents, Revision};
use crate::progress::Source;
use crate::release::{Key, Release};

/// A failed look-up holds its cause, and is never taken for "absent".
pub type Lookup<T> = Result<T, String>;

#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The highest revision in Helm's storage.
    pub newest: Option<Lookup<Option<Revision>>>,
    pub authorship: Option<Lookup<Authorship>>,
    pub objects: Option<Objects>,
    pub sightings: Option<Vec<Sighting>>,
    pub terminating: Option<Terminating>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    Newest,
    Authorship,
    Objects,
    Sightings,
    Terminating,
}

#[derive(Clone, Debug, Default)]
pub struct Authorship {
    pub contents: Contents,
    /// Another HelmRelease that resolves to the same Helm release.
    pub rival: Option<Key>,
}

/// The entries of `status.inventory` that were not seen to be gone.
#[derive(Clone, Debug, Default)]
pub struct Objects {
    pub terminating: Vec<String>,
    /// Present, or not readable.
    pub others: Vec<String>,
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

impl Authorship {
    /// The part of "ours" that needs no times: the labels, no rival, and a Flux that has run.
    pub fn is_of(&self, release: &Release) -> bool {
        self.carries_labels_of(release) && self.rival.is_none() && release.has_run()
    }

    pub fn carries_labels_of(&self, release: &Release) -> bool {
        self.contents.origin == Some(release.key())
    }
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
    pub(super) fn live_revision(&self) -> Decided<Lookup<Option<&Revision>>> {
        Ok(match self.newest.as_ref().ok_or(Question::Newest)? {
            Ok(newest) => Ok(newest.as_ref().filter(|revision| revision.is_live())),
            Err(cause) => Err(cause.clone()),
        })
    }

    pub(super) fn authorship(&self) -> Decided<&Lookup<Authorship>> {
        self.authorship.as_ref().ok_or(Question::Authorship)
    }

    pub(super) fn carries_labels_of(&self, release: &Release) -> bool {
        matches!(&self.authorship, Some(Ok(authorship)) if authorship.carries_labels_of(release))
    }

    pub(super) fn objects(&self) -> Decided<&Objects> {
        self.objects.as_ref().ok_or(Question::Objects)
    }

    pub(super) fn sightings(&self) -> Decided<&[Sighting]> {
        self.sightings.as_deref().ok_or(Question::Sightings)
    }

    pub(super) fn terminating(&self) -> Decided<Terminating> {
        self.terminating.ok_or(Question::Terminating)
    }
}
