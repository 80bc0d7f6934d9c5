//! What is kept of an object that gets marks.

use helmrelease::intent::Choice;
use helmrelease::{StringMap, keys};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta};

use super::{Node, Pairs, Target};
use crate::manifest::RESOURCE_POLICY;
use crate::release::{Key, Release, applier, origin};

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
    /// A label or an annotation keeps every prune from deleting it.
    pub is_exempt: bool,
    /// A field manager other than the guard's owns Helm's resource policy too.
    pub shares_keep: bool,
    /// Flux or a controller would make it again after a deletion, and it is neither a hook nor one of Kubernetes' own.
    pub is_managed: bool,
}

/// The label or annotation for whose sake no prune deletes an object.
pub fn exemption<'a>(labels: impl Pairs<'a>, annotations: impl Pairs<'a>) -> Option<&'static str> {
    const MARKS: [&str; 3] = [
        "kustomize.toolkit.fluxcd.io/prune: disabled",
        "kustomize.toolkit.fluxcd.io/reconcile: disabled",
        "kustomize.toolkit.fluxcd.io/ssa: Ignore",
    ];
    MARKS.into_iter().find(|mark| {
        let (key, value) = mark.split_once(": ").unwrap_or_default();
        [labels.value(key), annotations.value(key)].iter().flatten().any(|it| it.eq_ignore_ascii_case(value))
    })
}

pub fn shares_keep(managed_fields: &[ManagedFieldsEntry]) -> bool {
    let others = managed_fields.iter().filter(|entry| entry.manager.as_deref() != Some(keys::FIELD_MANAGER));
    let mut annotations =
        others.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0["f:metadata"]["f:annotations"]));
    annotations.any(|owned| owned.get(format!("f:{RESOURCE_POLICY}")).is_some())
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
        let is_managed = (is_applied || metadata.owner_references.is_some_and(|owners| !owners.is_empty()))
            && !is_hook
            && !labels.contains_key("kubernetes.io/bootstrapping");
        let is_exempt = exemption(&labels, &annotations).is_some();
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
            is_exempt,
            shares_keep,
            is_managed,
        }
    }

    pub fn of_release(release: &Release) -> Self {
        Self {
            uid: release.uid.clone(),
            resource_version: release.resource_version.clone(),
            annotations: release.annotations.clone(),
            shares_keep: release.shares_keep,
            ..Self::default()
        }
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
        self.deleted_at.is_some() || self.is_approved()
    }

    pub fn has_shared_mark(&self) -> bool {
        self.is_held || self.is_in_use()
    }

    pub fn is_in_use(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::IN_USE)
    }
}
