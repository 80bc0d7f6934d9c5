//! An object that gets marks, and the patch that gives it them. Every kind shares this.

use std::collections::BTreeMap;
use std::fmt;

use helmrelease::keys;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::{Value, json};

use crate::release::{Key, Release, applier, origin};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Release,
    Namespace,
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
    /// Once it is deleted: the Kustomization that applied it.
    pub applier: Option<Box<Key>>,
    /// One of Kubernetes' own roles or bindings.
    pub is_built_in: bool,
}

/// What an object should have. What is not here stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// `None` removes a key.
    pub annotations: BTreeMap<String, Option<String>>,
    pub held: Option<bool>,
    pub in_use: Option<bool>,
}

impl Kind {
    /// Bindings come before roles, since they say who uses those.
    pub const ALL: [Self; 9] = [
        Self::Release,
        Self::Namespace,
        Self::ServiceAccount,
        Self::RoleBinding,
        Self::ClusterRoleBinding,
        Self::Role,
        Self::ClusterRole,
        Self::Secret,
        Self::ConfigMap,
    ];

    fn names(self) -> [&'static str; 3] {
        const RBAC: &str = "rbac.authorization.k8s.io/v1";
        match self {
            Self::Release => ["helm.toolkit.fluxcd.io/v2", keys::KIND, "helmreleases"],
            Self::Namespace => ["v1", "Namespace", "namespaces"],
            Self::ServiceAccount => ["v1", "ServiceAccount", "serviceaccounts"],
            Self::RoleBinding => [RBAC, "RoleBinding", "rolebindings"],
            Self::ClusterRoleBinding => [RBAC, "ClusterRoleBinding", "clusterrolebindings"],
            Self::Role => [RBAC, "Role", "roles"],
            Self::ClusterRole => [RBAC, "ClusterRole", "clusterroles"],
            Self::Secret => ["v1", "Secret", "secrets"],
            Self::ConfigMap => ["v1", "ConfigMap", "configmaps"],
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

    pub fn is_binding(self) -> bool {
        matches!(self, Self::RoleBinding | Self::ClusterRoleBinding)
    }

    pub fn is_kubeconfig(self) -> bool {
        matches!(self, Self::Secret | Self::ConfigMap)
    }
}

impl Target {
    pub fn new(kind: Kind, key: Key) -> Self {
        Self { kind, key }
    }

    pub fn release(key: Key) -> Self {
        Self::new(Kind::Release, key)
    }

    pub fn namespace(name: &str) -> Self {
        Self::new(Kind::Namespace, Key::new("", name))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.kind.name(), self.key.to_string().trim_start_matches('/'))
    }
}

impl Marked {
    pub fn of(kind: Kind, metadata: ObjectMeta) -> (Target, Self) {
        let key = Key {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
        };
        let (labels, annotations) =
            (metadata.labels.unwrap_or_default(), metadata.annotations.into_iter().flatten());
        let marked = Self {
            resource_version: metadata.resource_version.unwrap_or_default(),
            annotations: annotations.filter(|(key, _)| key.contains("helmrelease-guard.io/")).collect(),
            is_held: labels.contains_key(keys::HELD_LABEL),
            finalizers: metadata.finalizers.unwrap_or_default(),
            applier: metadata.deletion_timestamp.as_ref().and_then(|_| applier(&labels)).map(Box::new),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            origin: origin(&labels).map(Box::new),
            is_built_in: labels.contains_key("kubernetes.io/bootstrapping"),
        };
        (Target { kind, key }, marked)
    }

    pub fn of_release(release: &Release) -> Self {
        let (resource_version, annotations) = (release.resource_version.clone(), release.annotations.clone());
        Self { resource_version, annotations, ..Self::default() }
    }

    pub fn has_shared_mark(&self) -> bool {
        self.is_held || self.is_in_use()
    }

    pub fn is_in_use(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::IN_USE)
    }
}

impl Marks {
    pub fn set(mut self, key: &str, value: Option<String>) -> Self {
        self.annotations.insert(key.to_owned(), value);
        self
    }

    /// A merge patch of its metadata, or `None` when it has these marks already.
    pub fn changes(&self, current: &Marked) -> Option<Value> {
        let mut metadata = json!({});
        for (key, value) in &self.annotations {
            if current.annotations.get(key) != value.as_ref() {
                metadata["annotations"][key] = json!(value);
            }
        }
        if let Some(held) = self.held.filter(|held| *held != current.is_held) {
            metadata["labels"] = json!({keys::HELD_LABEL: held.then_some("true")});
        }
        // A deleting object takes no new finalizer.
        let can_change =
            |in_use: &bool| *in_use != current.is_in_use() && !(*in_use && current.deleted_at.is_some());
        if let Some(in_use) = self.in_use.filter(can_change) {
            let others = current.finalizers.iter().map(String::as_str).filter(|name| *name != keys::IN_USE);
            metadata["finalizers"] = others.chain(in_use.then_some(keys::IN_USE)).collect();
        }
        (metadata != json!({})).then_some(metadata)
    }
}
