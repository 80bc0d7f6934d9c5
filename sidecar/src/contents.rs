//! What an uninstall destroys, removes and leaves: a pure function of Helm's revisions.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::helm::Rendered;
use crate::manifest::{self, ManifestError, Object, RESOURCE_POLICY, Reference};

/// One `Kind.group` a line. The chart has the list, since it grants the rights for these kinds.
pub const WELL_KNOWN_DATA_KINDS: &str = include_str!("../../charts/helmrelease-guard/data-kinds.txt");

/// Where discovery is not asked, these are taken to be the cluster-scoped kinds.
const CLUSTER_SCOPED: [&str; 11] = [
    "APIService",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "IngressClass",
    "MutatingWebhookConfiguration",
    "Namespace",
    "PersistentVolume",
    "PriorityClass",
    "StorageClass",
    "ValidatingWebhookConfiguration",
];

/// An uninstall leaves each item that is spared. Of the others it destroys the data, and removes the rest.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub items: Vec<Item>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// For a StatefulSet's claims, the name is what comes before the ordinal.
    pub object: Reference,
    pub is_series: bool,
    pub is_data: bool,
    /// `None` when the uninstall deletes it.
    pub spared: Option<Spared>,
}

/// Why an uninstall leaves an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spared {
    ResourcePolicy,
    CrdFolder,
    Retained,
    Hook,
    Propagation,
    Stranded,
}

pub struct Rules<'a> {
    /// Each is `Kind.group`.
    pub data_kinds: &'a [String],
    /// `spec.uninstall.deletionPropagation` is `orphan`.
    pub orphans_dependents: bool,
}

impl Contents {
    /// Adds one revision. The newest must come first: Helm deletes only its manifest.
    pub fn add(
        &mut self,
        revision: &Rendered,
        is_newest: bool,
        rules: &Rules<'_>,
    ) -> Result<(), ManifestError> {
        let mut found = Vec::new();
        let mut add_all = |text: &str, spared: Option<Spared>| {
            for object in manifest::read(text)? {
                found.extend(items_of(object, &revision.namespace, spared, rules));
            }
            Ok(())
        };
        add_all(&revision.manifest, (!is_newest).then_some(Spared::Stranded))?;
        for hook in revision.hooks.iter().flatten() {
            let is_cleaned_up =
                hook.delete_policies.iter().flatten().any(|policy| policy == "hook-succeeded");
            // A hook may have only a generateName, and then cannot be told from its earlier runs.
            match if is_cleaned_up { Ok(()) } else { add_all(&hook.manifest, Some(Spared::Hook)) } {
                Err(ManifestError::Incomplete(_)) => {}
                result => result?,
            }
        }
        for file in revision.crd_files() {
            add_all(&file, Some(Spared::CrdFolder))?;
        }
        let mut known: HashSet<[&str; 4]> = self.items.iter().map(|item| item.object.id()).collect();
        let new: Vec<Item> = found.iter().filter(|item| known.insert(item.object.id())).cloned().collect();
        self.items.extend(new);
        Ok(())
    }

    /// From Flux's inventory, which shows no keep policy, hook or StatefulSet claim.
    pub fn of_inventory(objects: impl Iterator<Item = Reference>, rules: &Rules<'_>) -> Self {
        let item = |object: Reference| Item {
            is_data: is_data(&object, rules.data_kinds),
            object,
            is_series: false,
            spared: None,
        };
        Self { items: objects.map(item).collect() }
    }

    pub fn destroys(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.spared.is_none() && item.is_data)
    }

    /// What it destroys, and what else it removes.
    pub fn deletes(&self) -> impl Iterator<Item = &Reference> {
        self.items.iter().filter(|item| item.spared.is_none()).map(|item| &item.object)
    }

    /// What it destroys, in a few words.
    pub fn at_stake(&self) -> Option<String> {
        const MOST_KINDS: usize = 4;
        let mut counts: BTreeMap<(bool, &str), usize> = BTreeMap::new();
        for item in self.destroys() {
            *counts.entry((item.is_series, &item.object.kind)).or_default() += 1;
        }
        let words =
            counts.iter().take(MOST_KINDS).map(|(&(is_series, kind), &count)| match (is_series, count) {
                (true, _) => "StatefulSet claims".to_owned(),
                (false, 1) => format!("1 {kind}"),
                (false, _) => {
                    format!("{count} {kind}{}", if kind.ends_with(['s', 'h', 'x']) { "es" } else { "s" })
                }
            });
        let words: Vec<String> =
            words.chain((counts.len() > MOST_KINDS).then(|| "and more".to_owned())).collect();
        (!words.is_empty()).then(|| words.join(", "))
    }
}

fn items_of(object: Object, target_namespace: &str, spared: Option<Spared>, rules: &Rules<'_>) -> Vec<Item> {
    let (fields, mut object) = (object.fields(), object.reference);
    if CLUSTER_SCOPED.contains(&object.kind.as_str()) {
        object.namespace.clear();
    } else if object.namespace.is_empty() {
        target_namespace.clone_into(&mut object.namespace);
    }
    // Helm keeps an object whatever the annotation says.
    let has_policy = fields["metadata"]["annotations"].get(RESOURCE_POLICY).is_some();
    let spared = spared.or(has_policy.then_some(Spared::ResourcePolicy));
    let mut items = if object.is("apps", "StatefulSet") {
        claims_of(&object, &fields["spec"], spared, rules)
    } else {
        Vec::new()
    };
    items.insert(0, Item { is_data: is_data(&object, rules.data_kinds), object, is_series: false, spared });
    items
}

fn claims_of(set: &Reference, spec: &Value, spared: Option<Spared>, rules: &Rules<'_>) -> Vec<Item> {
    let spared = match spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        true => spared.or(rules.orphans_dependents.then_some(Spared::Propagation)),
        false => Some(Spared::Retained),
    };
    let templates = spec["volumeClaimTemplates"].as_array().into_iter().flatten();
    let series = templates.filter_map(|template| template["metadata"]["name"].as_str()).map(|template| {
        Reference::new("v1", "PersistentVolumeClaim", &set.namespace, &format!("{template}-{}-", set.name))
    });
    series.map(|object| Item { object, is_series: true, is_data: true, spared }).collect()
}

pub fn is_data(object: &Reference, data_kinds: &[String]) -> bool {
    let is_listed = |name: &String| {
        let (kind, group) = name.split_once('.').unwrap_or((name, ""));
        kind.eq_ignore_ascii_case(&object.kind) && group == object.group()
    };
    object.is_claim()
        || object.is_crd()
        || object.is("", "PersistentVolume")
        || object.is("", "Namespace")
        || data_kinds.iter().any(is_listed)
}

/// Whether a claim's name is `prefix` and an ordinal.
pub fn is_in_series(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit()))
}

impl fmt::Display for Item {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.object, if self.is_series { "N" } else { "" })
    }
}

impl fmt::Display for Spared {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ResourcePolicy => "helm.sh/resource-policy keeps it",
            Self::CrdFolder => "Helm never deletes what is in crds/",
            Self::Retained => "its StatefulSet retains it",
            Self::Hook => "it is a hook with no delete policy",
            Self::Propagation => "deletionPropagation is orphan",
            Self::Stranded => "a failed upgrade stranded it: only an earlier revision has it",
        })
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
        format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}\n")
    }

    fn revision(mut stored: Value) -> Rendered {
        stored["namespace"] = json!("apps");
        serde_json::from_value(stored).unwrap()
    }

    #[test]
    fn each_object_falls_in_its_list() {
        let set = |name: &str, when: &str| {
            let spec = format!(
                "spec: {{volumeClaimTemplates: [{{metadata: {{name: data}}}}], persistentVolumeClaimRetentionPolicy: {{whenDeleted: {when}}}}}"
            );
            object("apps/v1", "StatefulSet", name, &spec)
        };
        let crd = |name: &str| object("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, "");
        let manifest = [
            object("v1", "PersistentVolumeClaim", "a", ""),
            object("v1", "PersistentVolumeClaim", "b", "  namespace: other"),
            object(
                "v1",
                "PersistentVolumeClaim",
                "kept",
                "  annotations: {helm.sh/resource-policy: anything}",
            ),
            object("example.com/v1", "Database", "listed", ""),
            object("other.com/v1", "Database", "unlisted", ""),
            crd("templated"),
            set("scratch", "Delete"),
            set("db", "Retain"),
        ];
        let hook = |name: &str, policies: Value| json!({"manifest": object("batch/v1", "Job", name, ""), "delete_policies": policies});
        let newest = revision(json!({
            "manifest": manifest.concat(),
            "hooks": [hook("stays", Value::Null), hook("goes", json!(["hook-succeeded"]))],
            "chart": {"files": [{"name": "crds/a.yaml", "data": STANDARD.encode(crd("folder"))}]},
        }));
        let earlier =
            revision(json!({"manifest": manifest[0].clone() + &object("v1", "ConfigMap", "dropped", "")}));

        let data_kinds = ["Database.example.com".to_owned()];
        let contents = |orphans_dependents: bool| {
            let (mut contents, rules) =
                (Contents::default(), Rules { data_kinds: &data_kinds, orphans_dependents });
            contents.add(&newest, true, &rules).and_then(|()| contents.add(&earlier, false, &rules)).unwrap();
            contents
        };
        let all = contents(false);
        let fates: Vec<_> =
            all.items.iter().map(|it| (it.object.to_string(), it.is_data, it.spared)).collect();
        let expected = [
            ("PersistentVolumeClaim apps/a", true, None),
            ("PersistentVolumeClaim other/b", true, None),
            ("PersistentVolumeClaim apps/kept", true, Some(Spared::ResourcePolicy)),
            ("Database apps/listed", true, None),
            ("Database apps/unlisted", false, None),
            ("CustomResourceDefinition templated", true, None),
            ("StatefulSet apps/scratch", false, None),
            ("PersistentVolumeClaim apps/data-scratch-", true, None),
            ("StatefulSet apps/db", false, None),
            ("PersistentVolumeClaim apps/data-db-", true, Some(Spared::Retained)),
            ("Job apps/stays", false, Some(Spared::Hook)),
            ("CustomResourceDefinition folder", true, Some(Spared::CrdFolder)),
            ("ConfigMap apps/dropped", false, Some(Spared::Stranded)),
        ];
        assert_eq!(fates, expected.map(|(name, is_data, spared)| (name.to_owned(), is_data, spared)));
        let stake = "1 CustomResourceDefinition, 1 Database, 2 PersistentVolumeClaims";
        assert_eq!(all.at_stake().unwrap(), format!("{stake}, StatefulSet claims"));
        assert_eq!(contents(true).at_stake().unwrap(), stake);
    }
}
