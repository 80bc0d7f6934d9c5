//! An object's JSON, split into members in one pass. Only the members that a rule needs are
//! parsed. The others, `spec.values` above all, go back to the host as the text they came as.

use std::collections::BTreeMap;
use std::fmt;

use helmrelease::HelmRelease;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::{Value, value::RawValue};

#[derive(Default)]
pub struct Document<'a> {
    metadata: Members<'a>,
    spec: Members<'a>,
    rest: Members<'a>,
}

#[derive(Default)]
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Document<'a> {
    /// What the writer asks for. An error names the field and never quotes it.
    pub fn desired(&self, path: &str) -> Result<HelmRelease, String> {
        let metadata = format!("{path}.metadata");
        Ok(HelmRelease {
            namespace: self.metadata.read(&metadata, "namespace", "a string")?,
            name: self.metadata.read(&metadata, "name", "a string")?,
            annotations: self.metadata.read(&metadata, "annotations", "a map of strings")?,
            finalizers: self.metadata.read(&metadata, "finalizers", "a list of strings")?,
            suspend: self.spec.read(&format!("{path}.spec"), "suspend", "true or false")?,
            ..HelmRelease::default()
        })
    }

    /// Adds what only the stored object can tell: on a PUT the new one holds whatever was sent.
    pub fn stored(&self, path: &str) -> Result<HelmRelease, String> {
        let mut release = self.desired(path)?;
        let metadata = format!("{path}.metadata");
        let deleted_at: String = self.metadata.read(&metadata, "deletionTimestamp", "a time")?;
        release.deleting = !deleted_at.is_empty();
        if release.deleting {
            release.generation = self.metadata.read(&metadata, "generation", "a whole number")?;
            let status: Members<'a> = self.rest.read(path, "status", "an object")?;
            let path = format!("{path}.status");
            release.observed_generation = status.read(&path, "observedGeneration", "a whole number")?;
            release.conditions = status.read(&path, "conditions", "a list of conditions")?;
        }
        Ok(release)
    }

    /// Appends the object, with the annotations, finalizers and suspension of `release`.
    pub fn write(&self, release: &HelmRelease, out: &mut String) {
        let annotations: BTreeMap<String, String> =
            self.metadata.read("", "annotations", "").unwrap_or_default();
        let finalizers: Vec<String> = self.metadata.read("", "finalizers", "").unwrap_or_default();
        let suspend: bool = self.spec.read("", "suspend", "").unwrap_or_default();

        let mut metadata = Vec::new();
        if annotations != release.annotations {
            metadata.push(("annotations", Value::from_iter(release.annotations.clone())));
        }
        if finalizers != release.finalizers {
            metadata.push(("finalizers", Value::from(release.finalizers.clone())));
        }
        let mut spec = Vec::new();
        if suspend != release.suspend {
            spec.push(("suspend", Value::from(release.suspend)));
        }

        out.push('{');
        self.rest.write(&[], out);
        for (key, members, changes) in [("metadata", &self.metadata, metadata), ("spec", &self.spec, spec)] {
            if !members.0.is_empty() || !changes.is_empty() {
                write_member(key, "{", out);
                members.write(&changes, out);
                out.push('}');
            }
        }
        out.push('}');
    }

    /// The length of the members' text, to size the reply.
    pub fn size(&self) -> usize {
        [&self.metadata, &self.spec, &self.rest]
            .iter()
            .flat_map(|members| &members.0)
            .map(|(key, raw)| key.len() + raw.get().len())
            .sum()
    }
}

impl<'a> Members<'a> {
    /// An absent or null member reads as the default.
    fn read<T: Deserialize<'a> + Default>(&self, path: &str, key: &str, form: &str) -> Result<T, String> {
        match self.0.iter().rfind(|(name, _)| name == key) {
            Some((_, raw)) if raw.get() != "null" => {
                serde_json::from_str(raw.get()).map_err(|_| format!("{path}.{key} must be {form}"))
            }
            _ => Ok(T::default()),
        }
    }

    fn write(&self, changes: &[(&str, Value)], out: &mut String) {
        for (key, raw) in &self.0 {
            if changes.iter().all(|(changed, _)| changed != key) {
                write_member(key, raw.get(), out);
            }
        }
        for (key, value) in changes {
            write_member(key, &value.to_string(), out);
        }
    }
}

fn write_member(key: &str, json: &str, out: &mut String) {
    if !out.ends_with('{') {
        out.push(',');
    }
    out.push_str(&Value::from(key).to_string());
    out.push(':');
    out.push_str(json);
}

/// Splits an object's members, and those of `metadata` and `spec` when `nested`.
struct Splitter {
    nested: bool,
}

impl<'de> Visitor<'de> for Splitter {
    type Value = Document<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self.nested {
            true => "object and oldObject to be JSON objects",
            false => "metadata and spec to be JSON objects",
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut document = Document::default();
        while let Some(key) = map.next_key::<String>()? {
            let section = match key.as_str() {
                "metadata" if self.nested => &mut document.metadata,
                "spec" if self.nested => &mut document.spec,
                _ => {
                    document.rest.0.push((key, map.next_value()?));
                    continue;
                }
            };
            *section = map.next_value::<Option<Members<'de>>>()?.unwrap_or_default();
        }
        Ok(document)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Document<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Splitter { nested: true })
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(deserializer.deserialize_map(Splitter { nested: false })?.rest)
    }
}
