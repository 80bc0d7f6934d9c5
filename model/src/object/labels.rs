//! What Flux's and Helm's labels and annotations say about an object.

use helmrelease::identity::Key;
use helmrelease::keys;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

use crate::manifest::RESOURCE_POLICY;

/// Labels or annotations, in whichever kind of map.
pub trait Pairs<'a>: IntoIterator<Item = (&'a String, &'a String)> + Copy {
    fn value(self, key: &str) -> Option<&'a str> {
        self.into_iter().find(|(name, _)| *name == key).map(|(_, value)| value.as_str())
    }
}

impl<'a, T: IntoIterator<Item = (&'a String, &'a String)> + Copy> Pairs<'a> for T {}

/// The HelmRelease that an object's labels name.
pub fn origin<'a>(labels: impl Pairs<'a>) -> Option<Key> {
    Some(Key::new(labels.value(keys::ORIGIN_NAMESPACE_LABEL)?, labels.value(keys::ORIGIN_NAME_LABEL)?))
}

/// The Kustomization that an object's labels name.
pub fn applier<'a>(labels: impl Pairs<'a>) -> Option<Key> {
    let (namespace, name) = ("kustomize.toolkit.fluxcd.io/namespace", "kustomize.toolkit.fluxcd.io/name");
    let label = |key: &str| labels.value(key).filter(|value| !value.is_empty());
    Some(Key::new(label(namespace)?, label(name)?))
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

/// Whether a field manager other than the guard's owns Helm's resource policy.
pub fn shares_keep(managed_fields: &[ManagedFieldsEntry]) -> bool {
    let others = managed_fields.iter().filter(|entry| entry.manager.as_deref() != Some(keys::FIELD_MANAGER));
    let mut annotations =
        others.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0["f:metadata"]["f:annotations"]));
    annotations.any(|owned| owned.get(format!("f:{RESOURCE_POLICY}")).is_some())
}
