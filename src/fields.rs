//! Every field of a HelmRelease that the policy reads. There is no other way to read one, so a test
//! that varies each of [`ALL`] varies everything that a rule can depend on.

use helmrelease::StringMap;
use serde::de::DeserializeOwned;

use crate::json::Json;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    RELEASE_NAME = spec.releaseName, "a string";
    STORAGE_NAMESPACE = spec.storageNamespace, "a string";
    CHART = spec.chart, "a chart template";
    UPGRADE = spec.upgrade, "an object of upgrade settings";
    TARGET_NAMESPACE = spec.targetNamespace, "a string";
    KUBE_CONFIG = spec.kubeConfig, "a reference to a Secret or a ConfigMap";
    OBSERVED_GENERATION = status.observedGeneration, "a whole number";
    CONDITIONS = status.conditions, "a list of conditions";
    STORED_IN = status.storageNamespace, "a string";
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

    /// A map of strings. A server-side apply may bring a null in it, which the API server stores as "".
    pub fn read_map(self, field: Field) -> Result<StringMap, String> {
        let mut map = StringMap::new();
        let Some(scanned) = self.scan(field)? else { return Ok(map) };
        if !scanned.is_object() {
            return Err(self.wrong(field));
        }
        for (key, value) in scanned.children {
            map.insert(
                key,
                value.parse::<Option<String>>().ok_or_else(|| self.wrong(field))?.unwrap_or_default(),
            );
        }
        Ok(map)
    }

    /// A string inside a field, or "" when it is absent. An empty key stands for a list's first item.
    pub fn read_inside(self, field: Field, keys: &[&str]) -> Result<String, String> {
        let Some(scanned) = self.scan(field)? else { return Ok(String::new()) };
        let inner = keys.iter().try_fold(&scanned, |json, key| match *key {
            "" => json.children.first().map(|(_, first)| first),
            key => json.get(key),
        });
        inner.map_or(Some(String::new()), Json::parse).ok_or_else(|| self.wrong(field))
    }

    fn scan(self, field: Field) -> Result<Option<Json<'a>>, String> {
        let member = self.json.section(self.path, field.section)?.get(field.key);
        member.map(|member| Json::scan(member.text).ok_or_else(|| self.wrong(field))).transpose()
    }

    fn wrong(self, field: Field) -> String {
        format!("{}.{}.{} must be {}", self.path, field.section, field.key, field.form)
    }
}
