//! What an uninstall destroys, removes and leaves: a pure function of Helm's revisions.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::helm::Rendered;
use crate::manifest::{self, Allowance, ManifestError, Object, RESOURCE_POLICY, Reference};
use crate::release::{Key, Release};
use crate::settings::Settings;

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
    /// Claims that the uninstall leaves, while it deletes a Secret that their workload reads. A password that the
    /// chart generated does not come back with a revert.
    pub locked: Vec<Uses>,
    /// The child releases that an upgrade has failed to delete.
    pub dropped: Vec<Key>,
    /// The HelmRelease whose labels the newest revision carries.
    pub origin: Option<Key>,
    /// Why this may not be all.
    pub unknown: Option<Unknown>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Unknown {
    /// Flux remembers this revision, and Helm does not have it.
    Missing(u64),
    Unreadable {
        secret: Key,
        cause: String,
    },
    NoInventory,
    /// The API server's error.
    Unanswered(String),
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

pub struct Rules {
    data_kinds: Vec<String>,
    /// `spec.uninstall.deletionPropagation` is `orphan`.
    orphans_dependents: bool,
}

/// What the Pods of a workload use, all in its namespace.
#[derive(Clone, Debug)]
pub struct Uses {
    pub claims: Vec<Item>,
    pub secrets: Vec<Reference>,
}

impl Rules {
    pub fn of(release: &Release, settings: &Settings) -> Self {
        Self { data_kinds: settings.data_kinds.clone(), orphans_dependents: release.spec.orphans_dependents }
    }
}

impl Contents {
    /// Adds one revision. The newest must come first: Helm deletes only its manifest.
    pub fn add(
        &mut self,
        revision: &Rendered,
        is_newest: bool,
        rules: &Rules,
        allowance: &mut Allowance,
    ) -> Result<(), ManifestError> {
        let (mut found, mut workloads) = (Vec::new(), Vec::new());
        let mut add_all = |text: &str, spared: Option<Spared>| {
            for object in manifest::read_within(text, allowance)? {
                let fields = object.fields();
                let items = items_of(object, &fields, &revision.namespace, spared, rules);
                workloads.extend(
                    spared.is_none().then(|| Uses::of(&items, &fields["spec"]["template"]["spec"])).flatten(),
                );
                found.extend(items);
            }
            Ok(())
        };
        add_all(&revision.manifest, (!is_newest).then_some(Spared::Stranded))?;
        for hook in revision.lasting_hooks() {
            // A hook may have only a generateName, and then cannot be told from its earlier runs.
            match add_all(hook, Some(Spared::Hook)) {
                Err(ManifestError::Incomplete(_)) => {}
                result => result?,
            }
        }
        for file in revision.crd_files() {
            add_all(&file, Some(Spared::CrdFolder))?;
        }
        let mut known: HashSet<[&str; 4]> = self.items.iter().map(|item| item.object.id()).collect();
        let new: Vec<Item> = found.iter().filter(|item| known.insert(item.object.id())).cloned().collect();
        let stranded =
            new.iter().filter(|item| item.spared == Some(Spared::Stranded) && item.object.is_release());
        self.dropped.extend(stranded.map(|item| item.object.key()));
        self.items.extend(new);
        if is_newest {
            self.origin = revision.origin();
            self.locked = self.locked_by(workloads);
        }
        Ok(())
    }

    /// The newest revision undoes the upgrade to `failed`, which still wants its children gone.
    pub fn note_rollback_of(&mut self, failed: &Self) {
        let wanted: HashSet<Key> =
            failed.deletes().filter(|it| it.is_release()).map(Reference::key).collect();
        let children = self.deletes().filter(|it| it.is_release()).map(Reference::key);
        self.dropped = children.filter(|child| failed.unknown.is_none() && !wanted.contains(child)).collect();
    }

    /// From Flux's inventory, which shows no keep policy, hook or StatefulSet claim.
    pub fn of_inventory(objects: Option<Vec<Reference>>, rules: &Rules) -> Self {
        let item = |object: Reference| Item {
            is_data: is_data(&object, &rules.data_kinds),
            object,
            is_series: false,
            spared: None,
        };
        let unknown = objects.is_none().then_some(Unknown::NoInventory);
        Self { items: objects.into_iter().flatten().map(item).collect(), unknown, ..Self::default() }
    }

    pub fn destroys(&self) -> impl Iterator<Item = &Item> {
        self.items.iter().filter(|item| item.spared.is_none() && item.is_data)
    }

    /// What it destroys, and what else it removes.
    pub fn deletes(&self) -> impl Iterator<Item = &Reference> {
        self.items.iter().filter(|item| item.spared.is_none()).map(|item| &item.object)
    }

    fn locked_by(&self, mut workloads: Vec<Uses>) -> Vec<Uses> {
        let deleted: HashSet<[&str; 4]> = self.deletes().map(Reference::id).collect();
        workloads.retain_mut(|Uses { claims, secrets }| {
            claims.retain(|claim| !deleted.contains(&claim.object.id()));
            secrets.retain(|secret| deleted.contains(&secret.id()));
            !claims.is_empty() && !secrets.is_empty()
        });
        workloads
    }
}

impl Uses {
    /// `items` are the workload, and then its own claims.
    fn of(items: &[Item], pod: &Value) -> Option<Self> {
        let (workload, series) = items.split_first().filter(|_| pod.is_object())?;
        let named = |kind: &'static str| {
            move |name: &Value| Some(Reference::new("v1", kind, &workload.object.namespace, name.as_str()?))
        };
        let containers = || each(&pod["containers"]).chain(each(&pod["initContainers"]));
        let secrets =
            (containers().flat_map(|it| each(&it["env"])).map(|it| &it["valueFrom"]["secretKeyRef"]["name"]))
                .chain(containers().flat_map(|it| each(&it["envFrom"])).map(|it| &it["secretRef"]["name"]))
                .chain(each(&pod["volumes"]).map(|it| &it["secret"]["secretName"]))
                .chain(
                    each(&pod["volumes"])
                        .flat_map(|it| each(&it["projected"]["sources"]))
                        .map(|it| &it["secret"]["name"]),
                );
        let mounted = each(&pod["volumes"]).map(|it| &it["persistentVolumeClaim"]["claimName"]);
        let mounted = mounted.filter_map(named("PersistentVolumeClaim"));
        let mounted = mounted.map(|object| Item { object, is_series: false, is_data: true, spared: None });
        Some(Self {
            claims: series.iter().cloned().chain(mounted).collect(),
            secrets: secrets.filter_map(named("Secret")).collect(),
        })
    }
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn items_of(
    object: Object,
    fields: &Value,
    target_namespace: &str,
    spared: Option<Spared>,
    rules: &Rules,
) -> Vec<Item> {
    let mut object = object.reference;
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
    items.insert(0, Item { is_data: is_data(&object, &rules.data_kinds), object, is_series: false, spared });
    items
}

fn claims_of(set: &Reference, spec: &Value, spared: Option<Spared>, rules: &Rules) -> Vec<Item> {
    let spared = match spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete" {
        true => spared.or(rules.orphans_dependents.then_some(Spared::Propagation)),
        false => Some(Spared::Retained),
    };
    let templates = each(&spec["volumeClaimTemplates"]);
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
        || object.is_namespace()
        || data_kinds.iter().any(is_listed)
}

/// Whether a claim's name is `prefix` and an ordinal.
pub fn is_in_series(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit()))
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
        (stored["namespace"], stored["info"]) = (json!("apps"), json!({}));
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

        let contents = |orphans_dependents: bool| {
            let rules = Rules { data_kinds: vec!["Database.example.com".to_owned()], orphans_dependents };
            let (mut contents, mut allowance) = (Contents::default(), Allowance::default());
            contents.add(&newest, true, &rules, &mut allowance).unwrap();
            contents.add(&earlier, false, &rules, &mut allowance).unwrap();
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
        assert_eq!([all.destroys().count(), contents(true).destroys().count()], [5, 4]);
    }

    #[test]
    fn a_claim_is_locked_when_it_stays_and_its_workloads_secret_goes() {
        let mount = "volumes: [{persistentVolumeClaim: {claimName: data}}]";
        let locked = |pod: &str, others: &[String]| {
            let workload =
                object("apps/v1", "Deployment", "db", &format!("spec: {{template: {{spec: {{{pod}}}}}}}"));
            let (mut contents, rules) =
                (Contents::default(), Rules::of(&Release::default(), &Settings::default()));
            let revision = revision(json!({"manifest": workload + &others.concat()}));
            contents.add(&revision, true, &rules, &mut Allowance::default()).unwrap();
            contents.locked.len()
        };
        let secret = |rest: &str| object("v1", "Secret", "password", rest);
        for pod in [
            format!("{mount}, containers: [{{env: [{{valueFrom: {{secretKeyRef: {{name: password}}}}}}]}}]"),
            format!("{mount}, initContainers: [{{envFrom: [{{secretRef: {{name: password}}}}]}}]"),
            mount.replace(']', ", {secret: {secretName: password}}]"),
            mount.replace(']', ", {projected: {sources: [{secret: {name: password}}]}}]"),
        ] {
            assert_eq!(locked(&pod, &[secret("")]), 1, "{pod}");
            assert_eq!(locked(&pod, &[]), 0);
            assert_eq!(locked(&pod, &[secret("  annotations: {helm.sh/resource-policy: keep}")]), 0);
            assert_eq!(locked(&pod, &[secret(""), object("v1", "PersistentVolumeClaim", "data", "")]), 0);
        }
        assert_eq!(locked(mount, &[secret("")]), 0);
    }
}
