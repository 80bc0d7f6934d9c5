//! What the guard is set to do. The sidecar has this from its flags, and commands from what the chart publishes.

use std::time::Duration;

use helmrelease::intent::{Intent, RequireDeletionPolicy};
use helmrelease::keys;
use helmrelease::refusal::Refusal;

use crate::object::spells;
use crate::release::{Key, Release, short_digest};
use crate::selector::Selector;

/// One `Kind.group` a line. The chart has the list, since it grants the rights for these kinds.
const WELL_KNOWN_DATA_KINDS: &str = include_str!("../../charts/helmrelease-guard/data-kinds.txt");
/// The chart's default too.
const SCRATCH_OWNERS: [&str; 5] = [
    "ReplicationSource.volsync.backube",
    "ReplicationDestination.volsync.backube",
    "DataUpload.velero.io",
    "DataDownload.velero.io",
    "PodVolumeRestore.velero.io",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Protection,
    Ordering,
    Credentials,
    Held,
    Undo,
}

impl Feature {
    pub const ALL: [Self; 5] = [Self::Protection, Self::Ordering, Self::Credentials, Self::Held, Self::Undo];

    /// As `--marks` has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Protection => "protection",
            Self::Ordering => "ordering",
            Self::Credentials => "credentials",
            Self::Held => "held",
            Self::Undo => "undo",
        }
    }

    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|feature| feature.name().eq_ignore_ascii_case(word))
    }
}

#[derive(Clone, Debug)]
pub struct Undo {
    pub keep: Duration,
    pub min_age: Duration,
    /// For each namespace.
    pub max_bytes: Option<u64>,
    /// Empty for all.
    pub classes: Vec<String>,
    pub namespaces: kube_core::Selector,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub owner_annotations: Vec<String>,
    pub require_deletion_policy: RequireDeletionPolicy,
    /// Those whose marks are written.
    pub features: Vec<Feature>,
    /// Each is `Kind.group`.
    pub data_kinds: Vec<String>,
    /// Each is `Kind.group`. A claim that only these own is no data.
    pub scratch_owners: Vec<String>,
    /// Admission refuses nothing, so nothing may be kept or deleted in its name.
    pub monitors: bool,
    /// Where admission acts.
    pub namespaces: kube_core::Selector,
    pub orders_across_namespaces: bool,
    /// What Flux impersonates for a release that names no ServiceAccount. Empty for none.
    pub default_account: String,
    pub credential_timeout: Duration,
    pub records_uninstalls: bool,
    pub fence_timeout: Duration,
    pub recovers: bool,
    /// How long past its uninstall timeout a revision must be before it is repaired.
    pub recovery_margin: Duration,
    pub tenant_cleanup: bool,
    pub tenant_grace: Duration,
    pub namespace_grace: Duration,
    pub cluster_release_label: String,
    pub namespace_teardown: bool,
    pub undo: Undo,
    pub shard: Selector,
    /// The Helm release that installed the sidecar: its name, and the namespace of its objects.
    pub own_release: Option<Key>,
    /// Give up every fence, and start nothing new.
    pub draining: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            owner_annotations: keys::DEFAULT_OWNER_ANNOTATIONS.map(String::from).into(),
            require_deletion_policy: RequireDeletionPolicy::Unowned,
            features: vec![Feature::Protection, Feature::Held],
            data_kinds: WELL_KNOWN_DATA_KINDS.lines().map(String::from).collect(),
            scratch_owners: SCRATCH_OWNERS.map(String::from).into(),
            monitors: false,
            namespaces: kube_core::Selector::default(),
            orders_across_namespaces: true,
            default_account: String::new(),
            credential_timeout: Duration::from_mins(15),
            records_uninstalls: true,
            fence_timeout: Duration::from_mins(10),
            recovers: false,
            recovery_margin: Duration::from_mins(1),
            tenant_cleanup: true,
            tenant_grace: Duration::from_mins(2),
            namespace_grace: Duration::from_mins(10),
            cluster_release_label: keys::CLUSTER_RELEASE_LABEL.to_owned(),
            namespace_teardown: true,
            undo: Undo {
                keep: Duration::from_hours(72),
                min_age: Duration::from_hours(1),
                max_bytes: None,
                classes: Vec::new(),
                namespaces: kube_core::Selector::default(),
            },
            shard: Selector::default(),
            own_release: None,
            draining: false,
        }
    }
}

impl Settings {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn protects(&self) -> bool {
        self.has(Feature::Protection)
    }

    /// Its marks make admission refuse to delete releases.
    pub fn refuses(&self) -> bool {
        self.protects() || self.has(Feature::Ordering)
    }

    pub fn marks_namespaces(&self) -> bool {
        self.refuses() || self.has(Feature::Held)
    }

    pub fn needs_contents(&self) -> bool {
        self.records_uninstalls || self.features.iter().any(|it| *it != Feature::Undo)
    }

    /// Whether a CRD of this name may define one of the data kinds. The chart's RBAC guesses the plural in the same way.
    pub fn may_define_data(&self, crd: &str) -> bool {
        let (plural, group) = crd.split_once('.').unwrap_or_default();
        let mut kinds = self.data_kinds.iter().filter_map(|listed| listed.split_once('.'));
        kinds.any(|listed| listed.1 == group && spells(plural, listed.0))
    }

    /// The data kinds that the user has added. An operator of a well-known kind is often not installed.
    pub fn own_data_kinds(&self) -> impl Iterator<Item = &String> {
        self.data_kinds.iter().filter(|listed| WELL_KNOWN_DATA_KINDS.lines().all(|known| known != *listed))
    }

    pub fn is_ours(&self, release: &Release) -> bool {
        self.shard.matches(&release.labels)
    }

    /// This shard's key on an object that shards share.
    pub fn own_key(&self, key: &str) -> String {
        match self.shard.selects_all() {
            true => key.to_owned(),
            false => format!("{key}-{}", short_digest(&self.shard.to_string())),
        }
    }

    /// The HelmRelease, in the same namespace, that provides a remote release's cluster.
    pub fn provider<'a>(&self, release: &'a Release) -> Option<&'a str> {
        let name = release.labels.get(&self.cluster_release_label)?;
        (release.is_remote() && !name.is_empty() && *name != release.name).then_some(name)
    }

    pub fn is_the_guard(&self, release: &Release) -> bool {
        !release.is_remote()
            && self.own_release == Some(Key::new(release.target_namespace(), &release.storage().name))
    }

    /// What admission answers to its DELETE, going by its marks.
    pub fn deletion_refusal(&self, release: &Release) -> Option<Refusal> {
        release.deletion_refusal(&self.owner_annotations, self.require_deletion_policy)
    }

    pub fn intent(&self, release: &Release) -> Intent {
        release.intent(&self.owner_annotations, self.require_deletion_policy)
    }
}

/// Whether a list of `Kind.group` has this kind.
pub fn lists(kinds: &[String], group: &str, kind: &str) -> bool {
    kinds.iter().any(|name| {
        let listed = name.split_once('.').unwrap_or((name, ""));
        listed.1 == group && spells(listed.0, kind)
    })
}
