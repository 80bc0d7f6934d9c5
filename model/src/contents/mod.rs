//! What an uninstall destroys, removes and leaves: a pure function of Helm's revisions.

pub mod summary;
#[cfg(test)]
mod tests;
pub mod words;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::helm::Rendered;
use crate::manifest::{self, Allowance, ManifestError, Object, RESOURCE_POLICY, Reference};
use crate::release::{Key, Release};
use crate::settings::{self, Settings};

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
    /// `None` when no revision is deployed, as in a first install.
    pub deployed: Option<Deployed>,
    /// The same for the revisions that have failed since, if the newest is one of them.
    pub failed: Option<Deployed>,
    /// The HelmRelease whose labels the newest revision carries.
    pub origin: Option<Key>,
    /// Why this may not be all.
    pub unknown: Option<Unknown>,
}

/// What the last revision that succeeded has applied, as far as that gets marks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployed {
    pub revision: u64,
    /// No later revision has been tried, and `objects` are all.
    pub is_final: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<Applied>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub object: Reference,
    /// The manifest itself says `keep`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_keep: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hook: bool,
}

/// Which of a release's revisions one is.
#[derive(Clone, Copy)]
pub struct Rank {
    pub is_newest: bool,
    /// Its number, if its status is `deployed`.
    pub deployed: Option<u64>,
    /// Its number, if its status is `failed`.
    pub failed: Option<u64>,
}

impl Rank {
    pub const NEWEST: Self = Self { is_newest: true, deployed: None, failed: None };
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
    /// The renderer printed nothing of its chart.
    Unrendered,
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
    /// Its resource policy is not `keep`, so an upgrade would delete it.
    OtherResourcePolicy,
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
        rank: Rank,
        rules: &Rules,
        allowance: &mut Allowance,
    ) -> Result<(), ManifestError> {
        let mut objects = Vec::new();
        let mut read = |text: &str, spared: Option<Spared>| {
            manifest::read_within(text, allowance)
                .map(|all| objects.extend(all.into_iter().map(|it| (it, spared))))
        };
        read(&revision.manifest, (!rank.is_newest).then_some(Spared::Stranded))?;
        for hook in revision.lasting_hooks() {
            // A hook may have only a generateName, and then cannot be told from its earlier runs.
            match read(hook, Some(Spared::Hook)) {
                Err(ManifestError::Incomplete(_)) => {}
                result => result?,
            }
        }
        for file in revision.crd_files() {
            read(&file, Some(Spared::CrdFolder))?;
        }
        self.add_objects(objects, &revision.namespace, rank, rules);
        if rank.is_newest {
            self.origin = revision.origin();
        }
        Ok(())
    }

    /// The same for a revision's objects, each with why an uninstall leaves it. `namespace` is its target.
    pub fn add_objects(
        &mut self,
        objects: Vec<(Object, Option<Spared>)>,
        namespace: &str,
        Rank { is_newest, deployed, failed }: Rank,
        rules: &Rules,
    ) {
        let (mut found, mut workloads, mut applied) = (Vec::new(), Vec::new(), Vec::new());
        for (object, spared) in objects {
            let fields = object.fields();
            let items = items_of(object, &fields, namespace, spared, rules);
            let is_templated = matches!(spared, None | Some(Spared::Stranded));
            workloads.extend(
                is_templated.then(|| Uses::of(&items, &fields["spec"]["template"]["spec"])).flatten(),
            );
            applied.extend(
                items
                    .first()
                    .filter(|_| spared != Some(Spared::CrdFolder))
                    .and_then(|it| Applied::of(it, &fields)),
            );
            found.extend(items);
        }
        let mut known: HashSet<[&str; 4]> = self.items.iter().map(|item| item.object.id()).collect();
        let new: Vec<Item> = found.iter().filter(|item| known.insert(item.object.id())).cloned().collect();
        let stranded =
            new.iter().filter(|item| item.spared == Some(Spared::Stranded) && item.object.is_release());
        self.dropped.extend(stranded.map(|item| item.object.key()));
        let is_new = |object: &Reference| new.iter().any(|item| item.object == *object);
        self.items.extend(new.iter().cloned());
        // Any other hook's claim is made afresh for each run, on purpose.
        let mounted: HashSet<[&str; 4]> =
            workloads.iter().flat_map(|it| &it.claims).map(|it| it.object.id()).collect();
        applied.retain(|it| !it.is_hook || it.has_keep || mounted.contains(&it.object.id()));
        match (deployed, failed, &mut self.failed) {
            (Some(revision), ..) => {
                self.deployed = Some(Deployed { revision, is_final: is_newest, objects: applied })
            }
            (_, Some(revision), _) if is_newest => {
                self.failed = Some(Deployed { revision, is_final: true, objects: applied })
            }
            (_, Some(_), Some(later)) => {
                later.objects.extend(applied.into_iter().filter(|it| is_new(&it.object)))
            }
            _ => {}
        }
        if is_newest {
            self.locked = self.locked_by(workloads);
        }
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

impl Applied {
    fn of(Item { object, is_data, spared, .. }: &Item, fields: &Value) -> Option<Self> {
        let is_hook = *spared == Some(Spared::Hook);
        let leads_to_data =
            object.is_release() || object.is_kustomization() || object.is("apps", "StatefulSet");
        let matters = if is_hook { object.is_claim() } else { *is_data || leads_to_data };
        let has_keep = fields["metadata"]["annotations"][RESOURCE_POLICY] == "keep";
        matters.then(|| Self { object: object.clone(), has_keep, is_hook })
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

/// With the namespace that Helm gives it.
pub fn placed(mut object: Reference, target_namespace: &str) -> Reference {
    if CLUSTER_SCOPED.contains(&object.kind.as_str()) {
        object.namespace.clear();
    } else if object.namespace.is_empty() {
        target_namespace.clone_into(&mut object.namespace);
    }
    object
}

fn items_of(
    object: Object,
    fields: &Value,
    target_namespace: &str,
    spared: Option<Spared>,
    rules: &Rules,
) -> Vec<Item> {
    let object = placed(object.reference, target_namespace);
    // An uninstall keeps an object whatever the annotation says.
    let policy = fields["metadata"]["annotations"].get(RESOURCE_POLICY);
    let spared = spared
        .or(policy
            .map(|word| if word == "keep" { Spared::ResourcePolicy } else { Spared::OtherResourcePolicy }));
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
    object.is_claim()
        || object.is_crd()
        || object.is("", "PersistentVolume")
        || object.is_namespace()
        || settings::lists(data_kinds, object.group(), &object.kind)
}

/// Whether a claim's name is `prefix` and an ordinal.
pub fn is_in_series(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix)
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|byte| byte.is_ascii_digit()))
}
