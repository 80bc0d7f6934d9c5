//! Flux's Kustomizations, which apply and prune HelmReleases.

use std::collections::{BTreeMap, HashSet};

use helmrelease::Condition;
use helmrelease::identity::KubeConfigRef;
use helmrelease::refusal::NOT_YET;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::{ApiResult, Cluster, Path, found};
use crate::manifest::Reference;
use crate::marks::Target;
use crate::marks::prunes::{Prune, Refused};
use crate::release::{Inventory, Key};

pub const GROUP: &str = "kustomize.toolkit.fluxcd.io";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Kustomization {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub prune: bool,
    pub suspend: bool,
    pub deletion_policy: String,
    pub target_namespace: String,
    pub kube_config: Option<KubeConfigRef>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    conditions: Vec<Condition>,
    inventory: Inventory,
}

pub fn path(key: &Key) -> Path {
    collection(Some(&key.namespace)).join(&key.name)
}

fn collection(namespace: Option<&str>) -> Path {
    Path::of(&format!("{GROUP}/v1"), namespace, "kustomizations")
}

/// The label or annotation for whose sake no prune deletes this object.
pub fn exemption(metadata: &ObjectMeta) -> Option<String> {
    exemption_in(
        &metadata.labels.iter().chain(&metadata.annotations).collect::<Vec<&BTreeMap<String, String>>>(),
    )
}

/// The same, from its labels and annotations.
pub fn exemption_in(maps: &[&BTreeMap<String, String>]) -> Option<String> {
    [("prune", "disabled"), ("reconcile", "disabled"), ("ssa", "Ignore")].into_iter().find_map(
        |(name, value)| {
            let key = format!("{GROUP}/{name}");
            maps.iter()
                .any(|map| map.get(&key).is_some_and(|it| it.eq_ignore_ascii_case(value)))
                .then(|| format!("{key}: {value}"))
        },
    )
}

impl Kustomization {
    pub fn has_inventory(&self) -> bool {
        self.status.inventory.entries.is_some()
    }

    /// Why it deletes nothing, when it is itself deleted or else when Git changes.
    pub fn spares_all(&self, is_deleted: bool) -> Option<&'static str> {
        match (is_deleted, self.spec.deletion_policy.as_str()) {
            _ if self.spec.suspend => Some("is suspended"),
            (true, "Orphan") => Some("has deletionPolicy: Orphan"),
            (true, "Delete" | "WaitForTermination") => None,
            _ => (!self.spec.prune).then_some("has prune: false"),
        }
    }

    pub fn key(&self) -> Key {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        Key::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }

    pub fn inventory(&self) -> impl Iterator<Item = Reference> {
        let entries = self.status.inventory.entries.iter().flatten();
        entries.filter_map(|entry| Reference::from_inventory(&entry.id, &entry.version))
    }

    fn ready(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.kind == "Ready")
    }

    /// Its inventory and its conditions are about to change.
    pub fn is_reconciling(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "Unknown")
    }

    /// After a failed apply, it may lack objects that were applied.
    pub fn has_current_inventory(&self) -> bool {
        let got_past_the_apply = |it: &Condition| {
            it.status == "True" || matches!(&*it.reason, "PruneFailed" | "HealthCheckFailed")
        };
        self.has_inventory()
            && self.spec.kube_config.is_none()
            && self.ready().is_some_and(got_past_the_apply)
    }

    /// It may have applied this object since then, and so believes it to be there.
    pub fn has_applied_since(&self, target: &Target, since: Timestamp) -> bool {
        let ran_at =
            self.ready().and_then(|ready| ready.last_transition_time.as_ref()?.parse::<Timestamp>().ok());
        let is_listed = || self.inventory().any(|it| it.kind == target.kind.name() && it.key() == target.key);
        self.metadata.deletion_timestamp.is_none()
            && (self.is_reconciling() || (ran_at >= Some(since) && is_listed()))
    }

    /// The HelmReleases and Namespaces of its inventory.
    pub fn targets(&self) -> impl Iterator<Item = Target> {
        self.inventory().filter_map(|object| match object.is("", "Namespace") {
            true => Some(Target::namespace(&object.name)),
            false => object.is_release().then(|| Target::release(object.key())),
        })
    }

    /// What the guard would not let it prune, as `Kind/namespace/name` or `Kind/name`, and the refusal.
    pub fn refused_prunes(&self) -> Vec<(&str, &str)> {
        let failed = self.ready().filter(|ready| ready.reason == "PruneFailed");
        let parts: Vec<&str> = failed.map_or("", |it| &it.message).split(" delete failed: ").collect();
        let refusals = parts.windows(2).filter(|pair| pair[1].contains("helmrelease-guard"));
        refusals.filter_map(|pair| Some((pair[0].rsplit([' ', ';']).next()?, pair[1]))).collect()
    }

    /// A reconcile wipes the last one's message, so meanwhile what was refused `before` stands.
    pub fn prune(&self, before: Option<&Prune>, is_ours: bool) -> Prune {
        if self.metadata.deletion_timestamp.is_some() {
            let all = self.targets().filter(|_| self.spares_all(true).is_none());
            let refused = Some(all.map(|target| Refused { target, is_retried: true }).collect());
            return Prune { refused, is_reconciling: false, is_ours };
        }
        if self.is_reconciling() {
            return Prune {
                refused: before.and_then(|it| it.refused.clone()),
                is_reconciling: true,
                is_ours,
            };
        }
        let refusals = self.refused_prunes();
        let listed: HashSet<Target> =
            if refusals.is_empty() { HashSet::new() } else { self.targets().collect() };
        let refused = refusals.into_iter().filter_map(|(id, refusal)| {
            let (target, by_a_mark) = match id.split('/').collect::<Vec<&str>>()[..] {
                ["Namespace", name] => (Target::namespace(name), true),
                ["HelmRelease", namespace, name] => {
                    (Target::release(Key::new(namespace, name)), refusal.contains(NOT_YET))
                }
                _ => return None,
            };
            Some(Refused { is_retried: by_a_mark && listed.contains(&target), target })
        });
        Prune { refused: Some(refused.collect()), is_reconciling: false, is_ours }
    }
}

impl Cluster {
    pub async fn kustomization(&self, key: &Key) -> ApiResult<Option<Kustomization>> {
        self.get(&path(key)).await
    }

    /// None where the cluster has no kustomize-controller.
    pub async fn each_kustomization(
        &self,
        namespace: Option<&str>,
        each: impl FnMut(Kustomization),
    ) -> ApiResult<()> {
        found(self.list(&collection(namespace), "", each).await).map(drop)
    }
}
