//! What the sidecar keeps of a HelmRelease. `spec.values` is never among it.

mod conditions;
mod inventory;
#[cfg(test)]
pub mod tests;
mod wire;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use helmrelease::identity::{Chart, Identity, KubeConfigRef, Names, Naming};
pub use helmrelease::identity::{Key, short_digest};
use helmrelease::intent::Choice;
use helmrelease::{Condition, HelmRelease, StringMap, keys};
use jiff::Timestamp;
use serde::Deserialize;

pub use self::inventory::{Inventory, InventoryEntry};
use crate::duration::parse_duration;
use crate::object::{Marked, Node, Target, applier, exemption, origin};
use crate::pause::Pause;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Release {
    pub base: HelmRelease,
    pub uid: String,
    pub resource_version: String,
    pub labels: StringMap,
    pub deleted_at: Option<Timestamp>,
    /// A field manager other than the guard's owns Helm's resource policy too.
    pub shares_keep: bool,
    pub spec: Spec,
    pub status: Status,
    /// The section that could not be read, and so holds defaults.
    pub unreadable: Option<&'static str>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "wire::SpecWire")]
pub struct Spec {
    suspend: bool,
    pub release_name: String,
    pub target_namespace: String,
    pub storage_namespace: String,
    pub service_account_name: String,
    pub kube_config: Option<Box<KubeConfigRef>>,
    pub depends_on: Vec<Key>,
    pub timeout: Option<String>,
    pub uninstall: Uninstall,
    /// `uninstall.deletionPropagation` is `orphan`.
    pub orphans_dependents: bool,
    /// It has `upgrade.remediation`, so a failed upgrade is undone.
    pub remediates: bool,
    /// Whether Flux undoes a failed install, and a failed upgrade, until it runs out of retries.
    undoes_failures: [bool; 2],
    /// Whether a failed Helm test fails an install, and an upgrade.
    heeds_tests: [bool; 2],
    chart: Option<Box<ChartName>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ChartName {
    reference: String,
    source_kind: String,
    change_strategy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Snapshot {
    pub version: u64,
    pub is_uninstalled: bool,
    has_passed_tests: bool,
    is_an_install: bool,
    chart_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Uninstall {
    pub timeout: Option<String>,
    pub disable_hooks: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "wire::StatusWire")]
pub struct Status {
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    pub last_attempted_generation: Option<i64>,
    pub last_handled_reconcile_at: Option<String>,
    pub storage_namespace: String,
    pub helm_chart: String,
    /// The Helm release that Flux remembers: at most the newest entry.
    pub history: Vec<Key>,
    /// Kept only while the release is being deleted.
    pub inventory: Inventory,
    /// The HelmRelease's `metadata.creationTimestamp`.
    pub created_at: Option<Timestamp>,
    /// The rest of the newest entry of the history.
    pub newest: Snapshot,
    /// Its inventory has a CRD.
    pub has_crds: bool,
    /// Stands for the chart and the values that Flux last tried.
    pub attempted: u64,
}

impl Release {
    /// Stands for a Helm release that has no HelmRelease, so that its stakes can be asked for.
    pub fn standing_for(storage: &Key) -> Self {
        let base = HelmRelease {
            namespace: storage.namespace.clone(),
            name: storage.name.clone(),
            ..HelmRelease::default()
        };
        let spec = Spec { release_name: storage.name.clone(), ..Spec::default() };
        Self { base, spec, uid: storage.to_string(), ..Self::default() }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn target(&self) -> Target {
        Target::release(self.key())
    }

    pub fn node(&self) -> Node<'_> {
        let Self { uid, base, shares_keep, .. } = self;
        Node {
            uid,
            annotations: &base.annotations,
            is_deleting: base.deleting,
            shares_keep: *shares_keep,
            is_restored: false,
        }
    }

    /// As much as a write of its marks needs.
    pub fn marked(&self) -> Marked {
        Marked {
            uid: self.uid.clone(),
            resource_version: self.resource_version.clone(),
            annotations: self.annotations.clone(),
            deleted_at: self.deleted_at,
            shares_keep: self.shares_keep,
            ..Marked::default()
        }
    }

    /// The label or the annotation that keeps every prune from deleting it.
    pub fn exemption(&self) -> Option<&'static str> {
        exemption(&self.labels, &self.annotations)
    }

    /// What may delete it, going by its labels.
    pub fn above(&self) -> impl Iterator<Item = Target> + use<> {
        Target::owners(self.applier(), self.parent())
    }

    /// It installs into another cluster, where its Helm revisions are too.
    pub fn is_remote(&self) -> bool {
        self.spec.kube_config.is_some()
    }

    pub fn kubeconfig_secret(&self) -> Option<&str> {
        Some(&self.spec.kube_config.as_ref()?.secret_ref.as_ref()?.name)
    }

    pub fn kubeconfig_config_map(&self) -> Option<&str> {
        Some(&self.spec.kube_config.as_ref()?.config_map_ref.as_ref()?.name)
    }

    /// `spec.dependsOn`, each with its namespace.
    pub fn dependencies(&self) -> impl Iterator<Item = Key> {
        self.spec.depends_on.iter().map(|Key { namespace, name }| {
            Key::new(if namespace.is_empty() { &self.namespace } else { namespace }, name)
        })
    }

    /// The HelmRelease whose chart made this one, by its labels. Whoever may write it can forge them.
    pub fn parent(&self) -> Option<Key> {
        origin(&self.labels)
    }

    /// The Kustomization that applied it, by its labels.
    pub fn applier(&self) -> Option<Key> {
        applier(&self.labels)
    }

    /// Deleting it would run an uninstall, or its uninstall is not over.
    pub fn has_uninstall_ahead(&self) -> bool {
        (self.has_flux_finalizer() || self.is_fenced()) && !self.is_orphan()
    }

    /// Flux has at least begun a Helm action for this very object.
    pub fn has_run(&self) -> bool {
        self.status.last_attempted_generation.is_some_and(|generation| generation > 0)
    }

    pub fn has_history(&self) -> bool {
        !self.status.history.is_empty()
    }

    pub fn inventory(&self) -> &[InventoryEntry] {
        self.status.inventory.entries.as_deref().unwrap_or_default()
    }

    pub fn naming(&self) -> Naming<'_> {
        let (spec, status) = (&self.spec, &self.status);
        let (name, target) = status.history.first().map_or(("", ""), |entry| (&entry.name, &entry.namespace));
        let chart = spec.chart.as_ref().map_or_else(Chart::default, |chart| Chart {
            reference: &chart.reference,
            source_kind: &chart.source_kind,
            change_strategy: &chart.change_strategy,
            installed: "",
        });
        Naming {
            namespace: &self.namespace,
            name: &self.name,
            kube_config: spec.kube_config.as_deref(),
            spec: Names {
                release: &spec.release_name,
                target_namespace: &spec.target_namespace,
                storage_namespace: &spec.storage_namespace,
            },
            installed: Names {
                release: name,
                target_namespace: target,
                storage_namespace: &status.storage_namespace,
            },
            chart: Chart { installed: &status.newest.chart_name, ..chart },
        }
    }

    pub fn identity(&self) -> Identity {
        self.naming().identity()
    }

    /// Its revisions, and every object of its inventory, are in its target namespace.
    pub fn is_confined_to_its_target(&self) -> bool {
        let target = self.target_namespace();
        let is_there = |entry: &InventoryEntry| {
            entry.id.split_once('_').is_some_and(|(namespace, _)| namespace == target)
        };
        !self.is_remote()
            && self.storage().namespace == target
            && !self.inventory().is_empty()
            && self.inventory().iter().all(is_there)
    }

    /// Where the chart's objects and hooks go.
    pub fn target_namespace(&self) -> &str {
        self.naming().target_namespace()
    }

    /// The Helm release's name, and the namespace of its revisions.
    pub fn storage(&self) -> Key {
        self.identity().storage
    }

    /// The Helm releases, in this cluster, that it has or is about to take over.
    pub fn claimed_storage(&self) -> impl Iterator<Item = Key> {
        self.naming()
            .resolves_to()
            .filter(|identity| identity.cluster.is_none())
            .map(|identity| identity.storage)
    }

    pub fn claims(&self, storage: &Key) -> bool {
        self.claimed_storage().any(|claimed| claimed == *storage)
    }

    /// `None` when it cannot be read, so that nothing is taken for overdue.
    pub fn uninstall_timeout(&self) -> Option<Duration> {
        match self.spec.uninstall.timeout.as_ref().or(self.spec.timeout.as_ref()) {
            Some(text) => parse_duration(text).ok(),
            None => Some(DEFAULT_UNINSTALL_TIMEOUT),
        }
    }

    pub fn is_ownerless(&self, owner_annotations: &[String]) -> bool {
        self.suspend && self.owner(owner_annotations).is_none()
    }

    pub fn pause(&self, owner_annotations: &[String]) -> Option<Pause> {
        self.suspend.then(|| Pause::read(&self.annotations, owner_annotations))
    }

    pub fn suspended_until(&self) -> Option<Timestamp> {
        self.pause(&[])?.until
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        !self.deleting && self.suspended_until().is_some_and(|until| until <= now)
    }

    /// Two versions of it that no other object's marks could tell apart. Most differ only in Flux's conditions.
    pub fn has_the_standing_of(&self, other: &Self) -> bool {
        let standing = |release: &Self| {
            let Self { status, shares_keep, .. } = release;
            let installed =
                (status.newest.clone(), status.has_crds, release.identity(), release.has_history());
            (installed, release.deleting, *shares_keep, release.gives_up_its_data(), release.is_stalled())
        };
        (&self.uid, &self.spec, &self.labels, &self.annotations, &self.finalizers, &self.status.history)
            == (
                &other.uid,
                &other.spec,
                &other.labels,
                &other.annotations,
                &other.finalizers,
                &other.status.history,
            )
            && standing(self) == standing(other)
    }

    /// Its `uninstall`, or a `reinstall` that names the change that Flux is about to make.
    pub fn gives_up_its_data(&self) -> bool {
        let is_pending = |approved: &str| {
            let naming = self.naming();
            // A folder need not be named as its chart, so only Flux's uninstall shows that a new one means a reinstall.
            let elsewhere = Naming { chart: Chart { reference: "", ..naming.chart }, ..naming };
            let before = [Some(naming), self.was_refused_a_deletion().then_some(elsewhere)];
            before.iter().flatten().any(|it| it.reinstall_as(&naming, true).as_deref() == Some(approved))
        };
        self.choice() == Choice::Uninstall || self.annotation(keys::REINSTALL).is_some_and(is_pending)
    }

    /// The revision that Flux believes Helm to have.
    pub fn remembered_revision(&self) -> Option<u64> {
        (self.has_history() && !self.status.newest.is_uninstalled).then_some(self.status.newest.version)
    }
}

/// A short digest that stays the same from one version of the program to the next.
pub fn fingerprint(parts: &[&str]) -> u64 {
    u64::from_str_radix(&short_digest(&parts.join("\n")), 16).unwrap_or_default()
}

pub const DEFAULT_UNINSTALL_TIMEOUT: Duration = Duration::from_secs(300);

impl Deref for Release {
    type Target = HelmRelease;

    fn deref(&self) -> &HelmRelease {
        &self.base
    }
}

impl DerefMut for Release {
    fn deref_mut(&mut self) -> &mut HelmRelease {
        &mut self.base
    }
}
