//! Every field of a HelmRelease that the policy reads. There is no other way to read one, so a test
//! that varies each of [`ALL`] varies everything that a rule can depend on.

use serde::de::DeserializeOwned;

use crate::json::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    pub section: &'static str,
    pub key: &'static str,
    /// What it must be, for an error.
    form: &'static str,
}

macro_rules! fields {
    ($($name:ident = $section:ident.$key:ident, $form:literal;)*) => {
        $(pub(crate) const $name: Field = Field { section: stringify!($section), key: stringify!($key), form: $form };)*
        pub const ALL: &[Field] = &[$($name),*];
    };
}

fields! {
    NAMESPACE = metadata.namespace, "a string";
    NAME = metadata.name, "a string";
    ANNOTATIONS = metadata.annotations, "a map of strings";
    FINALIZERS = metadata.finalizers, "a list of strings";
    DELETED_AT = metadata.deletionTimestamp, "a time";
    GENERATION = metadata.generation, "a whole number";
    SUSPEND = spec.suspend, "true or false";
    TARGET_NAMESPACE = spec.targetNamespace, "a string";
    KUBE_CONFIG = spec.kubeConfig, "a reference to a Secret or a ConfigMap";
    OBSERVED_GENERATION = status.observedGeneration, "a whole number";
    CONDITIONS = status.conditions, "a list of conditions";
    HISTORY = status.history, "a list of revisions";
}

/// A HelmRelease in a request.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    json: &'a Json<'a>,
    /// `object` or `oldObject`.
    path: &'static str,
}

impl<'a> Object<'a> {
    pub fn new(json: &'a Json<'a>, path: &'static str) -> Self {
        Self { json, path }
    }

    /// The default when it is absent. The error names the field and never quotes it.
    pub fn read<T: DeserializeOwned + Default>(self, field: Field) -> Result<T, String> {
        let section = self.json.section(self.path, field.section)?;
        section.field(&[self.path, field.section].join("."), field.key, field.form)
    }
}
