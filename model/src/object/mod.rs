//! The kinds that get marks, and the names of such objects.

pub mod entries;
mod labels;
mod marked;
pub mod memory;
mod node;

use std::fmt;
use std::sync::Arc;

use helmrelease::identity::Key;
use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::labels::{Pairs, applier, exemption, origin, shares_keep};
pub use self::marked::Marked;
pub use self::node::{Node, Saved};
use crate::manifest::Reference;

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

    /// Whether kubectl would take a word for this kind: its name, its plural or its short name, and then its group if any.
    pub fn is_spelt(&self, typed: &str) -> bool {
        let (word, group) = typed.split_once('.').map_or((typed, None), |(word, group)| (word, Some(group)));
        let short = match self {
            Self::Release => "hr",
            Self::Kustomization => "ks",
            Self::Namespace => "ns",
            Self::Claim => "pvc",
            Self::Volume => "pv",
            Self::Crd => "crd",
            _ => self.name(),
        };
        (spells(word, self.name()) || word.eq_ignore_ascii_case(short))
            && group.is_none_or(|group| group == self.group())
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

    /// The Kustomization that has applied an object, and the release whose chart has made it.
    pub fn owners(applier: Option<Key>, parent: Option<Key>) -> impl Iterator<Item = Self> {
        applier.map(Self::kustomization).into_iter().chain(parent.map(Self::release))
    }

    pub fn of(object: &Reference) -> Self {
        Self { kind: Kind::of(object.group(), &object.kind), key: object.key() }
    }

    pub fn is(&self, object: &Reference) -> bool {
        self.key.name == object.name && *self == Self::of(object)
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

    /// The reverse of [`Self::entry`], for the kinds that are built in.
    pub fn from_entry(entry: &str) -> Option<Self> {
        let (kind, rest) = entry.split_once('/')?;
        let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
        Kind::all().find(|known| known.name() == kind).map(|kind| kind.named(Key::new(namespace, name)))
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

/// Whether a word is this kind or a regular plural of it, in any letter case.
pub fn spells(word: &str, kind: &str) -> bool {
    let ending_after = |stem: &str| {
        let (start, ending) = word.split_at_checked(stem.len())?;
        start.eq_ignore_ascii_case(stem).then(|| ending.to_ascii_lowercase())
    };
    matches!(ending_after(kind).as_deref(), Some("" | "s" | "es"))
        || kind.strip_suffix('y').and_then(ending_after).as_deref() == Some("ies")
}
