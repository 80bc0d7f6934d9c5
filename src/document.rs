//! A HelmRelease in a request: reading what the rules need, and writing their changes back. All
//! else, `spec.values` above all, returns to the host as the text that it came as.

use helmrelease::HelmRelease;
use helmrelease::text::json_string;

use crate::json::Json;

/// What the writer asks for.
pub fn desired(object: &Json<'_>, path: &str) -> Result<HelmRelease, String> {
    let (metadata, spec) = (object.section(path, "metadata")?, object.section(path, "spec")?);
    let in_metadata = format!("{path}.metadata");
    Ok(HelmRelease {
        namespace: metadata.field(&in_metadata, "namespace", "a string")?,
        name: metadata.field(&in_metadata, "name", "a string")?,
        annotations: metadata.field(&in_metadata, "annotations", "a map of strings")?,
        finalizers: metadata.field(&in_metadata, "finalizers", "a list of strings")?,
        suspend: spec.field(&format!("{path}.spec"), "suspend", "true or false")?,
        ..HelmRelease::default()
    })
}

/// Adds what only the stored object can tell: on a PUT the new one holds whatever was sent.
pub fn stored(object: &Json<'_>, path: &str) -> Result<HelmRelease, String> {
    let mut release = desired(object, path)?;
    let metadata = object.section(path, "metadata")?;
    release.deleting = metadata.get("deletionTimestamp").is_some();
    if release.deleting {
        release.generation = metadata.field(&format!("{path}.metadata"), "generation", "a whole number")?;
        let (status, in_status) = (object.section(path, "status")?, format!("{path}.status"));
        release.observed_generation = status.field(&in_status, "observedGeneration", "a whole number")?;
        release.conditions = status.field(&in_status, "conditions", "a list of conditions")?;
    }
    Ok(release)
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
