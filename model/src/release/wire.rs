//! A HelmRelease as the API server sends it.

use std::collections::BTreeMap;

use helmrelease::identity::{Key, KubeConfigRef};
use helmrelease::{Condition, HelmRelease};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{ChartName, Inventory, Release, Snapshot, Spec, Status, Uninstall, fingerprint};
use crate::manifest::RESOURCE_POLICY;
use crate::object::shares_keep;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpecWire {
    suspend: bool,
    release_name: String,
    target_namespace: String,
    storage_namespace: String,
    service_account_name: String,
    kube_config: Option<Box<KubeConfigRef>>,
    depends_on: Vec<Key>,
    timeout: Option<String>,
    uninstall: UninstallWire,
    chart: Option<ChartTemplate>,
    install: Action,
    upgrade: Action,
    test: Test,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct UninstallWire {
    timeout: Option<String>,
    disable_hooks: bool,
    deletion_propagation: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartTemplate {
    spec: ChartSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ChartSpec {
    chart: String,
    source_ref: SourceRef,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SourceRef {
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Action {
    chart_name_change_strategy: String,
    remediation: Option<Remediation>,
    strategy: Strategy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Remediation {
    retries: i64,
    remediate_last_failure: bool,
    ignore_test_failures: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Test {
    enable: bool,
    ignore_failures: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Strategy {
    name: String,
}

impl From<SpecWire> for Spec {
    fn from(wire: SpecWire) -> Self {
        let heeds_tests = [&wire.install, &wire.upgrade].map(|action| {
            let ignores = action.remediation.as_ref().and_then(|it| it.ignore_test_failures);
            wire.test.enable && !ignores.unwrap_or(wire.test.ignore_failures)
        });
        let undoes_failures = [&wire.install, &wire.upgrade].map(|action| {
            let remediation =
                action.remediation.as_ref().filter(|_| action.strategy.name != "RetryOnFailure");
            remediation.is_some_and(|it| it.retries != 0 || it.remediate_last_failure)
        });
        let change_strategy = wire.upgrade.chart_name_change_strategy;
        Self {
            suspend: wire.suspend,
            release_name: wire.release_name,
            target_namespace: wire.target_namespace,
            storage_namespace: wire.storage_namespace,
            service_account_name: wire.service_account_name,
            kube_config: wire.kube_config,
            depends_on: wire.depends_on,
            timeout: wire.timeout,
            uninstall: Uninstall {
                timeout: wire.uninstall.timeout,
                disable_hooks: wire.uninstall.disable_hooks,
            },
            orphans_dependents: wire.uninstall.deletion_propagation == "orphan",
            remediates: wire.upgrade.remediation.is_some(),
            undoes_failures,
            heeds_tests,
            chart: wire.chart.map(|ChartTemplate { spec }| {
                Box::new(ChartName {
                    reference: spec.chart,
                    source_kind: spec.source_ref.kind,
                    change_strategy,
                })
            }),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatusWire {
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    last_attempted_generation: Option<i64>,
    last_attempted_revision: String,
    last_attempted_release_action: String,
    last_attempted_config_digest: String,
    last_handled_reconcile_at: Option<String>,
    storage_namespace: String,
    helm_chart: String,
    history: Vec<HistoryEntry>,
    inventory: Inventory,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct HistoryEntry {
    namespace: String,
    name: String,
    version: u64,
    status: String,
    chart_name: String,
    /// `None` until the tests have run.
    test_hooks: Option<BTreeMap<String, Option<TestHook>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TestHook {
    phase: String,
}

impl From<StatusWire> for Status {
    fn from(wire: StatusWire) -> Self {
        let newest = wire.history.into_iter().next();
        Self {
            observed_generation: wire.observed_generation,
            conditions: wire.conditions,
            last_attempted_generation: wire.last_attempted_generation,
            last_handled_reconcile_at: wire.last_handled_reconcile_at,
            storage_namespace: wire.storage_namespace,
            helm_chart: wire.helm_chart,
            history: newest
                .as_ref()
                .map_or(Vec::new(), |entry| vec![Key::new(&entry.namespace, &entry.name)]),
            has_crds: wire
                .inventory
                .entries
                .iter()
                .flatten()
                .any(|it| it.id.ends_with("_CustomResourceDefinition")),
            inventory: wire.inventory,
            created_at: None,
            attempted: fingerprint(&[&wire.last_attempted_revision, &wire.last_attempted_config_digest]),
            newest: newest.map_or_else(Snapshot::default, |entry| Snapshot {
                version: entry.version,
                is_uninstalled: entry.status == "uninstalled",
                has_passed_tests: entry
                    .test_hooks
                    .is_some_and(|all| all.values().flatten().all(|it| it.phase != "Failed")),
                is_an_install: wire.last_attempted_release_action == "install",
                chart_name: entry.chart_name,
            }),
        }
    }
}

#[derive(Deserialize)]
struct Wire {
    metadata: Metadata,
    spec: Option<Box<RawValue>>,
    status: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    /// Read only for a release that has Helm's resource policy: it is as large as the values.
    managed_fields: Option<Box<RawValue>>,
}

/// An odd spec or status marks the release and fails nothing: it would fail the whole list.
impl<'de> Deserialize<'de> for Release {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Wire { mut metadata, spec, status } = Wire::deserialize(deserializer)?;
        let mut unreadable = None;
        let spec: Spec = section(spec.as_deref(), "spec", &mut unreadable);
        let mut status: Status = section(status.as_deref(), "status", &mut unreadable);
        status.created_at = metadata.creation_timestamp;
        if metadata.deletion_timestamp.is_none() {
            status.inventory = Inventory::default();
        }
        let shares_keep = (metadata.managed_fields.as_deref())
            .filter(|_| metadata.annotations.contains_key(RESOURCE_POLICY))
            .is_some_and(|fields| {
                shares_keep(&serde_json::from_str::<Vec<_>>(fields.get()).unwrap_or_default())
            });
        // It holds a copy of the values.
        metadata.annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        Ok(Self {
            base: HelmRelease {
                namespace: metadata.namespace,
                name: metadata.name,
                generation: metadata.generation,
                deleting: metadata.deletion_timestamp.is_some(),
                annotations: metadata.annotations.into_iter().collect(),
                finalizers: metadata.finalizers,
                suspend: spec.suspend,
                observed_generation: status.observed_generation,
                conditions: std::mem::take(&mut status.conditions),
            },
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            labels: metadata.labels.into_iter().collect(),
            deleted_at: metadata.deletion_timestamp,
            shares_keep,
            spec,
            status,
            unreadable,
        })
    }
}

fn section<T: DeserializeOwned + Default>(
    raw: Option<&RawValue>,
    name: &'static str,
    unreadable: &mut Option<&'static str>,
) -> T {
    serde_json::from_str(raw.map_or("{}", RawValue::get)).unwrap_or_else(|_| {
        *unreadable = Some(name);
        T::default()
    })
}
