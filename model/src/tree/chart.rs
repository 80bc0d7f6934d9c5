//! What a rendered tree shows of a release's chart.

use std::collections::BTreeSet;

use helmrelease::identity::chart_named_by;
use serde_json::Value;

use super::Now;
use super::Tree;
use crate::manifest::Reference;
use crate::object::Target;
use crate::release::Key;

/// The OCIRepository or the HelmChart behind `chartRef`.
pub fn source_of(release: &Key, fields: &Value) -> Option<Reference> {
    let source = &fields["spec"]["chartRef"];
    let namespace = source["namespace"].as_str().unwrap_or(&release.namespace);
    Some(Reference::new(
        "source.toolkit.fluxcd.io/v1",
        source["kind"].as_str()?,
        namespace,
        source["name"].as_str()?,
    ))
}

/// What the chart's path or URL is named after, which is nearly always the chart.
pub fn folder(release: &Key, fields: &Value, look_up: Now<'_>) -> Option<String> {
    let source = source_of(release, fields).and_then(|it| look_up(&it)).unwrap_or_default();
    let (own, shared) = (&fields["spec"]["chart"]["spec"], &source["spec"]);
    let paths = [(own, "chart"), (shared, "chart"), (shared, "url")];
    let (spec, path) = paths.into_iter().find_map(|(spec, key)| Some((spec, spec[key].as_str()?)))?;
    chart_named_by(path, spec["sourceRef"]["kind"].as_str().unwrap_or_default()).map(String::from)
}

/// What makes Flux upgrade it when it changes.
pub fn version(release: &Key, fields: &Value, look_up: Now<'_>) -> [Value; 4] {
    let (spec, source) =
        (&fields["spec"], source_of(release, fields).and_then(|it| look_up(&it)).unwrap_or_default());
    [&spec["values"], &spec["chart"]["spec"]["version"], &source["spec"]["ref"], &source["spec"]["version"]]
        .map(Value::clone)
}

impl Tree {
    pub(super) fn fields_of(&self, object: &Reference) -> Option<Value> {
        Some(self.get(&Target::of(object))?.fields())
    }

    /// The charts that its output's labels name, sub-charts too.
    pub(super) fn chart_names(&self, release: &Key) -> BTreeSet<String> {
        self.chart_labels
            .get(release)
            .into_iter()
            .flatten()
            .map(|label| without_version(label).to_owned())
            .collect()
    }
}

/// Of `NAME-VERSION`, where both may have dashes.
fn without_version(label: &str) -> &str {
    let is_a_version = |rest: &str| {
        let major = rest.trim_start_matches('v').split_once('.').map_or("", |(major, _)| major);
        !major.is_empty() && major.bytes().all(|byte| byte.is_ascii_digit())
    };
    label
        .match_indices('-')
        .find(|(at, _)| is_a_version(&label[at + 1..]))
        .map_or(label, |(at, _)| &label[..at])
}

#[test]
fn a_label_names_its_chart() {
    let labels = ["app-template-4.1.1", "s3-2-v1.0.0-rc.1", "plain"];
    assert_eq!(labels.map(without_version), ["app-template", "s3-2", "plain"]);
}
