//! The state.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use guard_model::release::{InventoryEntry, Key, Release};
use helmrelease::{Condition, keys};
use jiff::Timestamp;

use crate::Setup;
use crate::flux::Flux;
use crate::sidecar::Sidecar;

/// One version of the release. States share it, and hash it once.
#[derive(Clone, Debug)]
pub struct Version(Arc<Release>, u64);

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct World {
    pub object: Option<Version>,
    /// The chart's objects exist.
    pub installed: bool,
    pub has_helm_record: bool,
    pub author: Author,
    /// Another live HelmRelease resolves to the same Helm release.
    pub has_successor: bool,
    pub webhook_is_down: bool,
    /// And its provider is being deleted.
    pub tenant_is_dead: bool,
    /// Its ServiceAccount or kubeconfig Secret is missing.
    pub lacks_credentials: bool,
    pub now: Timestamp,
    pub flux: Flux,
    pub sidecar: Sidecar,
    pub disturbances_left: u8,
    pub notes: Notes,
}

/// Who wrote Helm's newest revision.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Author {
    ThisRelease,
    /// An earlier HelmRelease of the same name.
    Namesake,
    Stranger,
}

/// What the properties need to know of the past. No party reads it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Notes {
    /// Someone asked for the release to stay, or it met something that no promise covers.
    pub excused: bool,
    pub must_be_kept: bool,
    /// Git suspended it, and nobody has said what a deletion should do.
    pub unconfirmed: bool,
    /// Someone orphaned it while it was live, and nobody has taken that back.
    pub promised: bool,
    /// It holds data, and nobody has confirmed its uninstall or got round admission.
    pub protected: bool,
    /// The guard let an uninstall happen that its promise forbids.
    pub unjustified: bool,
    /// The sidecar has let the deletion go, or has seen it end.
    pub judged: bool,
    pub recorded: bool,
}

impl World {
    pub fn new(setup: Setup, disturbances: u8) -> Self {
        let mut release = Release { uid: "uid".to_owned(), ..Release::default() };
        (release.namespace, release.name) = ("apps".to_owned(), "db".to_owned());
        (release.generation, release.observed_generation) = (1, Some(1));
        release.finalizers = vec![keys::FLUX_FINALIZER.to_owned()];
        release.conditions = vec![condition("InstallSucceeded", "", 1)];
        release.status.created_at = Some(Timestamp::UNIX_EPOCH);
        release.status.last_attempted_generation = Some(1);
        release.status.inventory.entries =
            Some(vec![InventoryEntry { id: "object".to_owned(), version: "v1".to_owned() }]);
        remember(&mut release, true);
        if setup == Setup::BothFenced {
            release.labels.insert(keys::FENCE_LABEL.to_owned(), "true".to_owned());
        }
        if setup == Setup::BothRemote {
            release.spec.kube_config = Some(Box::default());
        }
        if setup == Setup::BothProtected {
            release.annotate(keys::HOLDS, "1 PersistentVolumeClaim");
        }
        let object = Some(Version::new(release));
        Self {
            flux: Flux::new(object.clone()),
            object,
            installed: true,
            has_helm_record: true,
            author: Author::ThisRelease,
            has_successor: false,
            webhook_is_down: false,
            tenant_is_dead: false,
            lacks_credentials: false,
            now: Timestamp::UNIX_EPOCH,
            sidecar: Sidecar::default(),
            disturbances_left: disturbances,
            notes: Notes {
                protected: setup == Setup::BothProtected,
                excused: setup == Setup::BothUnmarked,
                ..Notes::default()
            },
        }
    }

    pub fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    /// Another HelmRelease needs the Helm release, or it is not this one's.
    pub fn is_someone_elses(&self) -> bool {
        self.has_successor || (self.has_helm_record && self.author != Author::ThisRelease)
    }

    pub fn is_deleting(&self) -> bool {
        self.object.as_ref().is_some_and(|release| release.deleting)
    }
}

pub fn condition(reason: &str, message: &str, generation: i64) -> Condition {
    Condition {
        kind: "Released".to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        observed_generation: Some(generation),
        ..Condition::default()
    }
}

/// Sets or clears the part of the status without which Flux skips an uninstall.
pub fn remember(release: &mut Release, remembers: bool) {
    release.status.history = Vec::from_iter(remembers.then(|| Key::new("apps", "db")));
    release.status.storage_namespace = if remembers { "apps" } else { "" }.to_owned();
}

impl Version {
    pub fn new(release: Release) -> Self {
        let mut hasher = DefaultHasher::new();
        release.hash(&mut hasher);
        Self(Arc::new(release), hasher.finish())
    }
}

impl Deref for Version {
    type Target = Release;

    fn deref(&self) -> &Release {
        &self.0
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.1 == other.1
    }
}

impl Hash for Version {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.1.hash(hasher);
    }
}
