//! The kinds that get marks, and the names of such objects.

mod marked;
mod node;

use std::fmt;
use std::sync::Arc;

use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::marked::{Marked, exemption, shares_keep};
pub use self::node::{Kept, Node};
use crate::manifest::Reference;
use crate::release::{Key, Release};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Release,
    Kustomization,
    Namespace,
    Credential(Credential),
    Claim,
    Volume,
    Crd,
    StatefulSet,
    /// As `Kind.group`. Only discovery knows its version and its plural.
    Other(Arc<str>),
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

/// Labels or annotations, in whichever kind of map.
pub trait Pairs<'a>: IntoIterator<Item = (&'a String, &'a String)> + Copy {
    fn value(self, key: &str) -> Option<&'a str> {
        self.into_iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }
}

impl<'a, T: IntoIterator<Item = (&'a String, &'a String)> + Copy> Pairs<'a> for T {}

impl Kind {
    /// But [`Self::Other`].
    pub fn all() -> impl Iterator<Item = Self> {
        [
            Self::Release,
            Self::Kustomization,
            Self::Namespace,
            Self::Claim,
            Self::Volume,
            Self::Crd,
            Self::StatefulSet,
        ]
        .into_iter()
        .chain(Credential::ALL.map(Self::Credential))
    }

    pub fn of(group: &str, name: &str) -> Self {
        let known = Self::all().find(|kind| kind.name() == name && kind.group() == group);
        known.unwrap_or_else(|| Self::Other(format!("{name}.{group}").into()))
    }

    fn names(&self) -> [&str; 3] {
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
            Self::Claim => ["v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
            Self::Volume => ["v1", "PersistentVolume", "persistentvolumes"],
            Self::Crd => ["apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"],
            Self::StatefulSet => ["apps/v1", "StatefulSet", "statefulsets"],
            Self::Other(both) => ["", both.split('.').next().unwrap_or_default(), ""],
        }
    }

    pub fn api_version(&self) -> &str {
        self.names()[0]
    }

    pub fn name(&self) -> &str {
        self.names()[1]
    }

    pub fn plural(&self) -> &str {
        self.names()[2]
    }

    pub fn group(&self) -> &str {
        match self {
            Self::Other(both) => both.split_once('.').map_or("", |(_, group)| group),
            _ => self.api_version().rsplit_once('/').map_or("", |(group, _)| group),
        }
    }

    /// Its deletion deletes more, and can be refused for that. It takes approvals for what is beneath it.
    pub fn is_a_holder(&self) -> bool {
        matches!(self, Self::Release | Self::Kustomization | Self::Namespace)
    }

    /// An object of it can be `protected`.
    pub fn may_be_data(&self) -> bool {
        matches!(self, Self::Namespace | Self::Claim | Self::Volume | Self::Crd | Self::Other(_))
    }

    pub fn named(&self, key: Key) -> Target {
        Target { kind: self.clone(), key }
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

    pub fn of(object: &Reference) -> Self {
        Self { kind: Kind::of(object.group(), &object.kind), key: object.key() }
    }

    /// For [`Kind::Other`], its API version ends after the group.
    pub fn reference(&self) -> Reference {
        let api_version = match &self.kind {
            Kind::Other(_) => format!("{}/", self.kind.group()),
            kind => kind.api_version().to_owned(),
        };
        Reference::new(&api_version, self.kind.name(), &self.key.namespace, &self.key.name)
    }

    /// As `may-destroy` and Flux's messages name it: `Kind/namespace/name`, or `Kind/name`.
    pub fn entry(&self) -> String {
        format!("{}/{}", self.kind.name(), self.key.to_string().trim_start_matches('/'))
    }

    /// The Namespace that it lives in.
    pub fn home(&self) -> Option<Self> {
        (!self.key.namespace.is_empty()).then(|| Self::namespace(&self.key.namespace))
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
