//! The kinds that get marks, and what is kept of such an object.

use std::collections::BTreeMap;
use std::fmt;

use helmrelease::intent::Choice;
use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::manifest::Reference;
use crate::release::{Key, Release, applier, origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Release,
    Kustomization,
    Namespace,
    Credential(Credential),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Credential {
    ServiceAccount,
    RoleBinding,
    ClusterRoleBinding,
    Role,
    ClusterRole,
    Secret,
    ConfigMap,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    pub kind: Kind,
    pub key: Key,
}

/// What is kept of an object that gets marks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marked {
    pub resource_version: String,
    /// Only the guard's own.
    pub annotations: BTreeMap<String, String>,
    pub is_held: bool,
    pub finalizers: Vec<String>,
    pub deleted_at: Option<Timestamp>,
    /// The HelmRelease whose chart made it.
    pub origin: Option<Box<Key>>,
    /// The Kustomization that applied it.
    pub applier: Option<Box<Key>>,
    /// A label or an annotation keeps every prune from deleting it.
    pub is_exempt: bool,
    /// Flux or a controller would make it again after a deletion, and it is neither a hook nor one of Kubernetes' own.
    pub is_managed: bool,
}

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Release, Self::Kustomization, Self::Namespace]
            .into_iter()
            .chain(Credential::ALL.map(Self::Credential))
    }

    fn names(self) -> [&'static str; 3] {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        match self {
            Self::Release => ["helm.toolkit.fluxcd.io/v2", keys::KIND, "helmreleases"],
            Self::Kustomization => ["kustomize.toolkit.fluxcd.io/v1", "Kustomization", "kustomizations"],
            Self::Namespace => ["v1", "Namespace", "namespaces"],
            Self::Credential(Credential::ServiceAccount) => ["v1", "ServiceAccount", "serviceaccounts"],
            Self::Credential(Credential::RoleBinding) => [RBAC, "RoleBinding", "rolebindings"],
            Self::Credential(Credential::ClusterRoleBinding) => {
                [RBAC, "ClusterRoleBinding", "clusterrolebindings"]
            }
            Self::Credential(Credential::Role) => [RBAC, "Role", "roles"],
            Self::Credential(Credential::ClusterRole) => [RBAC, "ClusterRole", "clusterroles"],
            Self::Credential(Credential::Secret) => ["v1", "Secret", "secrets"],
            Self::Credential(Credential::ConfigMap) => ["v1", "ConfigMap", "configmaps"],
        }
    }

    pub fn api_version(self) -> &'static str {
        self.names()[0]
    }

    pub fn name(self) -> &'static str {
        self.names()[1]
    }

    pub fn plural(self) -> &'static str {
        self.names()[2]
    }

    fn group(self) -> &'static str {
        self.api_version().rsplit_once('/').map_or("", |(group, _)| group)
    }
}

impl Credential {
    /// Bindings come before roles, since they say who uses those.
    pub const ALL: [Self; 7] = [
        Self::ServiceAccount,
        Self::RoleBinding,
        Self::ClusterRoleBinding,
        Self::Role,
        Self::ClusterRole,
        Self::Secret,
        Self::ConfigMap,
    ];

    pub fn is_binding(self) -> bool {
        matches!(self, Self::RoleBinding | Self::ClusterRoleBinding)
    }

    pub fn is_kubeconfig(self) -> bool {
        matches!(self, Self::Secret | Self::ConfigMap)
    }

    pub fn named(self, key: Key) -> Target {
        Target { kind: Kind::Credential(self), key }
    }
}

impl Target {
    pub fn release(key: Key) -> Self {
        Self { kind: Kind::Release, key }
    }

    pub fn kustomization(key: Key) -> Self {
        Self { kind: Kind::Kustomization, key }
    }

    pub fn namespace(name: &str) -> Self {
        Self { kind: Kind::Namespace, key: Key::new("", name) }
    }

    /// What may delete this release, going by its labels.
    pub fn above(release: &Release) -> impl Iterator<Item = Self> + use<> {
        Self::owners(release.applier(), release.parent())
    }

    fn owners(applier: Option<Key>, parent: Option<Key>) -> impl Iterator<Item = Self> {
        applier.map(Self::kustomization).into_iter().chain(parent.map(Self::release))
    }

    /// `None` for a kind that gets no marks.
    pub fn of(object: &Reference) -> Option<Self> {
        let kind = Kind::all().find(|kind| object.is(kind.group(), kind.name()))?;
        Some(Self { kind, key: object.key() })
    }

    pub fn reference(&self) -> Reference {
        Reference::new(self.kind.api_version(), self.kind.name(), &self.key.namespace, &self.key.name)
    }

    /// Its deletion deletes more, and can be refused for that.
    pub fn is_a_holder(&self) -> bool {
        !matches!(self.kind, Kind::Credential(_))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.name(), self.key.to_string().trim_start_matches('/'))
    }
}

pub fn key_of(metadata: &ObjectMeta) -> Key {
    Key::new(metadata.namespace.as_deref().unwrap_or_default(), metadata.name.as_deref().unwrap_or_default())
}

/// The label or annotation for whose sake no prune deletes an object.
pub fn exemption(
    labels: &BTreeMap<String, String>,
    annotations: &BTreeMap<String, String>,
) -> Option<&'static str> {
    const MARKS: [&str; 3] = [
        "kustomize.toolkit.fluxcd.io/prune: disabled",
        "kustomize.toolkit.fluxcd.io/reconcile: disabled",
        "kustomize.toolkit.fluxcd.io/ssa: Ignore",
    ];
    MARKS.into_iter().find(|mark| {
        let (key, value) = mark.split_once(": ").unwrap_or_default();
        [labels, annotations].iter().any(|map| map.get(key).is_some_and(|it| it.eq_ignore_ascii_case(value)))
    })
}

impl Marked {
    pub fn of(metadata: ObjectMeta) -> Self {
        let (labels, mut annotations) =
            (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let (origin, applier) = (origin(&labels).map(Box::new), applier(&labels).map(Box::new));
        let is_applied = origin.is_some()
            || applier.is_some()
            || labels.contains_key("resourceset.fluxcd.controlplane.io/name");
        let is_managed = (is_applied || metadata.owner_references.is_some_and(|owners| !owners.is_empty()))
            && !annotations.contains_key("helm.sh/hook")
            && !labels.contains_key("kubernetes.io/bootstrapping");
        let is_exempt = exemption(&labels, &annotations).is_some();
        annotations.retain(|key, _| key.contains("helmrelease-guard.io/"));
        Self {
            resource_version: metadata.resource_version.unwrap_or_default(),
            annotations,
            is_held: labels.contains_key(keys::HELD_LABEL),
            finalizers: metadata.finalizers.unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            origin,
            applier,
            is_exempt,
            is_managed,
        }
    }

    pub fn of_release(release: &Release) -> Self {
        Self {
            resource_version: release.resource_version.clone(),
            annotations: release.annotations.clone(),
            ..Self::default()
        }
    }

    /// What may delete it, going by its labels.
    pub fn above(&self) -> impl Iterator<Item = Target> + use<> {
        Target::owners(self.applier.as_deref().cloned(), self.origin.as_deref().cloned())
    }

    /// A blank one counts as absent.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        Some(self.annotations.get(key)?.trim()).filter(|value| !value.is_empty())
    }

    pub fn is_approved(&self) -> bool {
        self.annotation(keys::DELETION_POLICY).is_some_and(|text| Choice::parse(text) == Choice::Uninstall)
    }

    /// Admission asks nothing about its DELETE.
    pub fn passes(&self) -> bool {
        self.deleted_at.is_some() || self.is_approved()
    }

    pub fn has_shared_mark(&self) -> bool {
        self.is_held || self.is_in_use()
    }

    pub fn is_in_use(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::IN_USE)
    }
}
