//! Reads Kubernetes manifests that a tenant may have written, under caps. No error quotes one.

mod read;
pub mod shapes;
mod shared;
mod skim;

use std::fmt;

use helmrelease::identity::Key;
use helmrelease::keys;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::read::{Allowance, ManifestError, read, read_within};
pub use self::shared::SharedReader;

pub const RESOURCE_POLICY: &str = "helm.sh/resource-policy";

/// Which object it is. A cluster-scoped one has no namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reference {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    /// With the namespace as it was written.
    pub reference: Reference,
    /// The few other fields that are read, as JSON: a tree for each object would be ten times the size.
    fields: Box<str>,
}

impl Reference {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(String::from);
        Self { api_version, kind, namespace, name }
    }

    pub fn group(&self) -> &str {
        self.api_version.rsplit_once('/').map_or("", |(group, _)| group)
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && self.group() == group
    }

    pub fn is_claim(&self) -> bool {
        self.is("", "PersistentVolumeClaim")
    }

    pub fn is_release(&self) -> bool {
        self.is(keys::GROUP, keys::KIND)
    }

    pub fn is_kustomization(&self) -> bool {
        self.is("kustomize.toolkit.fluxcd.io", "Kustomization")
    }

    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    /// Of a built-in kind that most charts have, and that the sidecar may read by default.
    pub fn is_commonplace(&self) -> bool {
        let kinds =
            ["ConfigMap", "Service", "ServiceAccount", "Deployment", "ClusterRole", "ClusterRoleBinding"];
        !self.is_custom() && kinds.contains(&self.kind.as_str())
    }

    /// Of a kind that a CRD brings.
    pub fn is_custom(&self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }

    /// Part of its name is still a variable, or encrypted.
    pub fn is_unnamed(&self) -> bool {
        [&self.kind, &self.namespace, &self.name].iter().any(|part| known_start(part).is_some())
    }

    /// Whether that could be this one, once its name is known.
    pub fn may_stand_for(&self, other: &Self) -> bool {
        let fits = |own: &str, others: &str| {
            known_start(own).map_or(own == others, |start| others.starts_with(start))
        };
        fits(&self.kind, &other.kind)
            && fits(&self.namespace, &other.namespace)
            && fits(&self.name, &other.name)
    }

    /// The same for every API version of one object.
    pub fn id(&self) -> [&str; 4] {
        [self.group(), &self.kind, &self.namespace, &self.name]
    }

    /// Reads an entry of Flux's inventories: `namespace_name_group_kind`, with each colon of the name as `__`.
    pub fn from_inventory(id: &str, version: &str) -> Option<Self> {
        let (namespace, rest) = id.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_').filter(|(name, _)| !name.is_empty())?;
        let api_version = format!("{group}/{version}");
        Some(Self::new(api_version.trim_start_matches('/'), kind, namespace, &name.replace("__", ":")))
    }
}

/// What comes before a variable that was not substituted, a SOPS value, or flate's placeholder for one.
pub fn known_start(text: &str) -> Option<&str> {
    ["${", "ENC[", "..PLACEHOLDER_"].iter().filter_map(|mark| text.find(mark)).min().map(|at| &text[..at])
}

impl fmt::Display for Reference {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(out, "{} {}", self.kind, self.name),
            namespace => write!(out, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

impl Object {
    /// The object, less everything that is not read.
    pub fn fields(&self) -> Value {
        serde_json::from_str(&self.fields).unwrap_or_default()
    }

    pub fn label_as_applied_by(&mut self, kustomization: &Key) {
        let mut fields = self.fields();
        let mut labels = fields["metadata"]["labels"].as_object().cloned().unwrap_or_default();
        for (part, text) in [("namespace", &kustomization.namespace), ("name", &kustomization.name)] {
            labels.insert(format!("kustomize.toolkit.fluxcd.io/{part}"), text.as_str().into());
        }
        fields["metadata"]["labels"] = labels.into();
        self.fields = fields.to_string().into();
    }

    /// For one that a renderer printed: the first field whose type no HelmRelease or Kustomization may have.
    pub fn misfit(&self) -> Option<String> {
        shapes::RENDERED.misfit(&self.fields()).map(|path| path.trim_start_matches('.').to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_fluxs_ids() {
        let read =
            |id: &str| Reference::from_inventory(id, "v1").map(|it| format!("{} {it}", it.api_version));
        assert_eq!(read("apps_db__Service").unwrap(), "v1 Service apps/db");
        assert_eq!(read("_a__b_rbac.io_ClusterRole").unwrap(), "rbac.io/v1 ClusterRole a:b");
        assert_eq!((read("apps___Secret"), read("junk")), (None, None));
    }
}
