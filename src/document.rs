//! A HelmRelease in a request: reading what the rules need, and writing their changes back. All
//! else, `spec.values` above all, returns to the host as the text that it came as.

use helmrelease::HelmRelease;
use helmrelease::identity::{Key, KubeConfigRef, Names, Naming};
use helmrelease::text::json_string;
use serde::de::IgnoredAny;

use crate::fields::{self, Object};
use crate::json::Json;

/// What the writer asks for.
pub fn desired(object: Object<'_>) -> Result<HelmRelease, String> {
    Ok(HelmRelease {
        namespace: object.read(fields::NAMESPACE)?,
        name: object.read(fields::NAME)?,
        annotations: object.read(fields::ANNOTATIONS)?,
        finalizers: object.read(fields::FINALIZERS)?,
        suspend: object.read(fields::SUSPEND)?,
        ..HelmRelease::default()
    })
}

/// Adds what only the stored object can tell: on a PUT the new one holds whatever was sent.
pub fn stored(object: Object<'_>) -> Result<HelmRelease, String> {
    let mut release = desired(object)?;
    release.deleting = object.read::<Option<IgnoredAny>>(fields::DELETED_AT)?.is_some();
    if release.deleting {
        release.generation = object.read(fields::GENERATION)?;
        release.observed_generation = object.read(fields::OBSERVED_GENERATION)?;
        release.conditions = object.read(fields::CONDITIONS)?;
    }
    Ok(release)
}

/// The text that a [`Naming`] borrows.
#[derive(Default)]
pub struct NamingFields {
    namespace: String,
    target_namespace: String,
    kube_config: Option<KubeConfigRef>,
    history: Vec<Key>,
}

impl NamingFields {
    pub fn read(object: Object<'_>) -> Result<Self, String> {
        Ok(Self {
            namespace: object.read(fields::NAMESPACE)?,
            target_namespace: object.read(fields::TARGET_NAMESPACE)?,
            kube_config: object.read(fields::KUBE_CONFIG)?,
            history: object.read(fields::HISTORY)?,
        })
    }

    pub fn borrow(&self) -> Naming<'_> {
        let installed = self.history.first().map(|entry| Names::new(&entry.name, &entry.namespace, ""));
        let spec = Names::new("", &self.target_namespace, "");
        Naming::new(&self.namespace, "", self.kube_config.as_ref(), spec, installed.unwrap_or_default())
    }
}

/// Appends `object`, which reads as `sent`, with the annotations, finalizers and suspension of `changed`.
pub fn write(object: &Json<'_>, sent: &HelmRelease, changed: &HelmRelease, out: &mut String) {
    let (mut metadata, mut spec) = (Vec::new(), Vec::new());
    if sent.annotations != changed.annotations {
        metadata.push(("annotations", serde_json::to_string(&changed.annotations).unwrap_or_default()));
    }
    if sent.finalizers != changed.finalizers {
        metadata.push(("finalizers", serde_json::to_string(&changed.finalizers).unwrap_or_default()));
    }
    if sent.suspend != changed.suspend {
        spec.push(("suspend", changed.suspend.to_string()));
    }
    let mut sections = Vec::new();
    for (key, changes) in [("metadata", metadata), ("spec", spec)] {
        if !changes.is_empty() {
            let mut section = String::new();
            write_object(object.get(key), &changes, &mut section);
            sections.push((key, section));
        }
    }
    write_object(Some(object), &sections, out);
}

fn write_object(object: Option<&Json<'_>>, changes: &[(&str, String)], out: &mut String) {
    let members =
        object.iter().flat_map(|object| &object.children).map(|(key, json)| (key.as_str(), json.text));
    let kept = members.filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
    out.push('{');
    for (index, (key, text)) in
        kept.chain(changes.iter().map(|(key, text)| (*key, text.as_str()))).enumerate()
    {
        out.extend([if index > 0 { "," } else { "" }, &json_string(key), ":", text]);
    }
    out.push('}');
}
