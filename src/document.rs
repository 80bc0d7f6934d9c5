//! A HelmRelease in a request: reading what the rules need, and writing their changes back. All
//! else, `spec.values` above all, returns to the host as the text that it came as.

use helmrelease::HelmRelease;
use helmrelease::identity::{Chart, KubeConfigRef, Names, Naming};
use helmrelease::text::json_string;
use serde::de::IgnoredAny;

use crate::fields::{self, Object};
use crate::json::Json;

/// What the writer asks for.
pub fn desired(object: Object<'_>) -> Result<HelmRelease, String> {
    Ok(HelmRelease {
        namespace: object.read(fields::NAMESPACE)?,
        name: object.read(fields::NAME)?,
        annotations: object.read_map(fields::ANNOTATIONS)?,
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

/// The text that a [`Naming`] borrows, in the order of its fields.
#[derive(Default)]
pub struct NamingFields {
    object: [String; 2],
    /// Which cluster it is makes no difference to a rule.
    kube_config: Option<KubeConfigRef>,
    spec: [String; 3],
    installed: [String; 3],
    chart: [String; 4],
}

impl NamingFields {
    /// Only `stored` has a name and a status that can be trusted.
    pub fn read(object: Object<'_>, stored: Object<'_>) -> Result<Self, String> {
        let newest = |key: &str| stored.read_inside(fields::HISTORY, &["", key]);
        Ok(Self {
            object: [stored.read(fields::NAMESPACE)?, stored.read(fields::NAME)?],
            kube_config: object
                .read::<Option<IgnoredAny>>(fields::KUBE_CONFIG)?
                .map(|_| KubeConfigRef::default()),
            spec: [
                object.read(fields::RELEASE_NAME)?,
                object.read(fields::TARGET_NAMESPACE)?,
                object.read(fields::STORAGE_NAMESPACE)?,
            ],
            installed: [newest("name")?, newest("namespace")?, stored.read(fields::STORED_IN)?],
            chart: [
                object.read_inside(fields::CHART, &["spec", "chart"])?,
                object.read_inside(fields::CHART, &["spec", "sourceRef", "kind"])?,
                object.read_inside(fields::UPGRADE, &["chartNameChangeStrategy"])?,
                newest("chartName")?,
            ],
        })
    }

    pub fn borrow(&self) -> Naming<'_> {
        let [spec, installed] =
            [&self.spec, &self.installed].map(|[release, target_namespace, storage_namespace]| Names {
                release,
                target_namespace,
                storage_namespace,
            });
        let ([namespace, name], [reference, source_kind, change_strategy, installed_chart]) =
            (&self.object, &self.chart);
        let chart = Chart { reference, source_kind, change_strategy, installed: installed_chart };
        Naming { namespace, name, kube_config: self.kube_config.as_ref(), spec, installed, chart }
    }
}

/// Appends `object`, which reads as `sent`, with the annotations, finalizers and suspension of `changed`.
pub fn write(object: &Json<'_>, sent: &HelmRelease, changed: &HelmRelease, out: &mut String) {
    let (mut metadata, mut spec) = (Vec::new(), Vec::new());
    if sent.annotations != changed.annotations {
        let members = changed.annotations.iter().map(|(key, value)| (key.as_str(), json_string(value)));
        let mut annotations = String::new();
        write_object(None, &Vec::from_iter(members), &mut annotations);
        metadata.push(("annotations", annotations));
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
