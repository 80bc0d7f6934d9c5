//! What is kept of an object that gets marks.

use helmrelease::identity::Key;
use helmrelease::intent::Choice;
use helmrelease::{StringMap, keys};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Target;
use super::labels::{applier, exemption, origin, shares_keep};
use super::node::Node;
use crate::manifest::RESOURCE_POLICY;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marked {
    pub uid: String,
    pub resource_version: String,
    /// Only the guard's own, and Helm's resource policy.
    pub annotations: StringMap,
    pub is_held: bool,
    pub finalizers: Vec<String>,
    pub deleted_at: Option<Timestamp>,
    /// The HelmRelease whose chart made it.
    pub origin: Option<Box<Key>>,
    /// The name and the target namespace of the Helm release that made it, where Flux has not labelled it.
    pub helm_release: Option<Box<Key>>,
    pub is_hook: bool,
    /// The Kustomization that applied it.
    pub applier: Option<Box<Key>>,
    /// The label or the annotation that keeps every prune from deleting it.
    pub exemption: Option<&'static str>,
    /// The uids in its owner references.
    pub owner_uids: Vec<String>,
    /// Velero has made it from a backup.
    pub is_restored: bool,
    /// A field manager other than the guard's owns Helm's resource policy too.
    pub shares_keep: bool,
    /// Flux or a controller would make it again after a deletion, and it is neither a hook nor one of Kubernetes' own.
    pub is_managed: bool,
}

impl Marked {
    pub fn of(metadata: ObjectMeta) -> Self {
        let shares_keep = shares_keep(metadata.managed_fields.as_deref().unwrap_or_default());
        let labels = metadata.labels.unwrap_or_default();
        let mut annotations = StringMap::from_iter(metadata.annotations.unwrap_or_default());
        let (origin, applier) = (origin(&labels).map(Box::new), applier(&labels).map(Box::new));
        let is_applied = origin.is_some()
            || applier.is_some()
            || labels.contains_key("resourceset.fluxcd.controlplane.io/name");
        let is_hook = annotations.contains_key("helm.sh/hook");
        let helm_release = (annotations.get("meta.helm.sh/release-namespace"))
            .zip(annotations.get("meta.helm.sh/release-name"))
            .filter(|_| origin.is_none())
            .map(|(namespace, name)| Box::new(Key::new(namespace, name)));
        let owner_uids =
            Vec::from_iter(metadata.owner_references.into_iter().flatten().map(|owner| owner.uid));
        let is_managed = (is_applied || !owner_uids.is_empty())
            && !is_hook
            && !labels.contains_key("kubernetes.io/bootstrapping");
        let exemption = exemption(&labels, &annotations);
        annotations.retain(|key, _| key.contains("helmrelease-guard.io/") || key == RESOURCE_POLICY);
        Self {
            uid: metadata.uid.unwrap_or_default(),
            helm_release,
            is_hook,
            resource_version: metadata.resource_version.unwrap_or_default(),
            // A copy has no spare capacity.
            annotations: annotations.clone(),
            is_held: labels.contains_key(keys::HELD_LABEL),
            finalizers: metadata.finalizers.unwrap_or_default(),
            deleted_at: metadata.deletion_timestamp.map(|time| time.0),
            origin,
            applier,
            exemption,
            owner_uids,
            is_restored: labels.contains_key("velero.io/restore-name"),
            shares_keep,
            is_managed,
        }
    }

    /// Two versions that differ only in what is not kept of them.
    pub fn has_the_standing_of(&self, other: &Self) -> bool {
        *self == Self { resource_version: self.resource_version.clone(), ..other.clone() }
    }

    /// What may delete it, going by its labels.
    pub fn above(&self) -> impl Iterator<Item = Target> + use<> {
        Target::owners(self.applier.as_deref().cloned(), self.origin.as_deref().cloned())
    }

    pub fn node(&self) -> Node<'_> {
        Node {
            uid: &self.uid,
            annotations: &self.annotations,
            is_deleting: self.deleted_at.is_some(),
            shares_keep: self.shares_keep,
            is_restored: self.is_restored,
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.node().annotation(key)
    }

    pub fn is_approved(&self) -> bool {
        self.node().choice() == Choice::Uninstall
    }

    /// Flux or Helm made it, going by its own word.
    pub fn is_applied(&self) -> bool {
        self.origin.is_some() || self.applier.is_some() || self.helm_release.is_some()
    }

    /// Flux applied it, or it has a mark or a deletion policy.
    pub fn is_of_interest(&self) -> bool {
        self.is_applied() || !self.annotations.is_empty()
    }

    /// Admission asks nothing about its DELETE.
    pub fn passes(&self) -> bool {
        self.deleted_at.is_some() || (self.is_approved() && self.annotation(keys::CONFIRMS).is_none())
    }

    /// It has Helm's `keep`, and not only because the guard wrote that.
    pub fn says_keep(&self) -> bool {
        self.node().has_keep() && (self.shares_keep || self.annotation(keys::KEPT).is_none())
    }

    pub fn has_shared_mark(&self) -> bool {
        self.is_held || self.is_in_use()
    }

    pub fn is_in_use(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::IN_USE)
    }
}
