//! What the scenario files share.

pub use anyhow::{Context, Result};
pub use futures::future::try_join_all;
pub use helmrelease::keys::*;
pub use rig::api::{APPLY, JSON, JSON_PATCH, MERGE, items, merged, object, path_of, text};
pub use rig::cluster::Cluster;
pub use rig::flux::{self, Point};
pub use rig::proxy::{Call, Fault, Gate};
pub use rig::release::{Release, condition, has_finalizer, suspension};
pub use rig::volumes::Disk;
pub use rig::wait::{wait_for, wait_until};
pub use rig::{Rig, isolated, records, scenario};
pub use serde_json::{Value, json};

use base64::{Engine, engine::general_purpose::STANDARD};
use rig::control_plane::{ControlPlane, Role};
use rig::guard::{Guard, preset};
use rig::sidecar::Sidecar;

pub const EVERYTHING: [&str; 4] = ["ConfigMap", "PersistentVolumeClaim", "ClusterRole", "record"];
pub const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub const SLOW: &str = "example.com/slow";

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

pub fn served_by(which: &str) -> Value {
    json!({"metadata": {"labels": {flux::LABEL: which}}})
}

pub fn annotated(manifest: &Value, annotations: Value) -> Value {
    merged(manifest.clone(), &json!({"metadata": {"annotations": annotations}}))
}

pub fn suspended(manifest: &Value, suspend: bool) -> Value {
    merged(manifest.clone(), &json!({"spec": {"suspend": suspend}}))
}

/// The annotations that a refusal says to commit, in its order.
pub fn advised(message: &str) -> Vec<(&str, &str)> {
    let lines = commands(message).into_iter().filter_map(|line| line.split_once(": "));
    lines.map(|(key, value)| (key, value.trim_end_matches(';').trim_matches('"'))).collect()
}

pub const HELMRELEASE_CRD: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/helmreleases.helm.toolkit.fluxcd.io";

pub fn always_fenced() -> Value {
    json!({"metadata": {"labels": {FENCE_LABEL: "true"}}})
}

pub fn no_policy(sidecar: Value) -> Value {
    json!({"policy": {"enabled": false}, "sidecar": sidecar})
}

pub fn with_objects(objects: Value) -> Value {
    json!({"spec": {"values": {"objects": objects}}})
}

/// Several merge patches as one. A null removes a field from the result, and does not stay in it.
pub fn all<const N: usize>(patches: [Value; N]) -> Value {
    patches.iter().fold(json!({}), merged)
}

pub fn uninstall_timeout(timeout: &str) -> Value {
    json!({"spec": {"uninstall": {"timeout": timeout}}})
}

pub fn as_hook(object: Value) -> Value {
    merged(object, &json!({"metadata": {"annotations": {"helm.sh/hook": "pre-delete"}}}))
}

/// A pre-delete Job. No Pod runs, so it never ends unless the scenario ends it.
pub fn hook_job(namespace: &str, name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "hook", "image": "none"}]});
    as_hook(merged(object("batch/v1", "Job", namespace, name), &json!({"spec": {"template": {"spec": pod}}})))
}

/// A release whose uninstall fails in its hook, soon and every time.
pub fn failing_hook(rig: &Rig, name: &str) -> Value {
    all([with_objects(json!([hook_job(&rig.namespace, name)])), uninstall_timeout("2s")])
}

pub async fn appears(rig: &Rig, object: &Value) -> Result<Value> {
    wait_for(&path_of(object), async || rig.api.get(&path_of(object)).await).await
}

pub async fn disappears(rig: &Rig, object: &Value) -> Result<()> {
    wait_until(&format!("{} to go", path_of(object)), async || {
        Ok(rig.api.get(&path_of(object)).await?.is_none())
    })
    .await
}

/// Reports a Job as complete, as its controller would.
pub async fn complete_job(rig: &Rig, job: &Value) -> Result<()> {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let report = async |kinds: &[&str]| {
        let conditions: Value = kinds.iter().map(|kind| json!({"type": kind, "status": "True"})).collect();
        let status =
            json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
        rig.api.patch(&format!("{}/status", path_of(job)), json!({"status": status})).await?.ok().map(drop)
    };
    // Newer API servers require the first condition, and older ones refuse it.
    match report(&["SuccessCriteriaMet", "Complete"]).await {
        Ok(()) => Ok(()),
        Err(_) => report(&["Complete"]).await,
    }
}

/// A ServiceAccount for Flux to impersonate, and the binding that gives it every right in the namespace.
pub fn account(namespace: &str, name: &str) -> [Value; 2] {
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}],
    });
    [
        object("v1", "ServiceAccount", namespace, name),
        merged(object(RBAC, "RoleBinding", namespace, name), &binding),
    ]
}

/// Those two, applied in the scenario's namespace.
pub async fn service_account(rig: &Rig, name: &str) -> Result<(Value, Value)> {
    let [account, binding] = account(&rig.namespace, name);
    rig.api.apply(&account).await?;
    rig.api.apply(&binding).await?;
    Ok((account, binding))
}

pub fn impersonating(account: &str) -> Value {
    json!({"spec": {"serviceAccountName": account, "values": {"clusterRole": false}}})
}

/// The commands in a message: its indented lines.
pub fn commands(message: &str) -> Vec<&str> {
    message.lines().filter_map(|line| line.strip_prefix("  ")).collect()
}

pub async fn run(rig: &Rig, command: &str) -> Result<String> {
    rig.shell(command).await?.ok().with_context(|| command.to_owned())
}

/// Fenced releases that no Flux serves. Those named in `deleting` are being deleted, and so wait for ever.
pub async fn fenced_releases(rig: &Rig, live: &[&str], deleting: &[&str]) -> Result<Vec<Release>> {
    let fenced = all([always_fenced(), json!({"metadata": {"finalizers": [FLUX_FINALIZER, FENCE]}})]);
    let releases =
        try_join_all(live.iter().chain(deleting).map(|name| rig.seed(name, fenced.clone()))).await?;
    try_join_all(releases[live.len()..].iter().map(Release::delete)).await?;
    Ok(releases)
}

/// A second real API server, and the Secret that points Flux at it.
pub struct Tenant {
    pub plane: std::sync::Arc<ControlPlane>,
    pub secret: Value,
}

impl Tenant {
    /// One of its own, which the scenario may break.
    pub async fn start(rig: &Rig) -> Result<Self> {
        Self::on(rig, ControlPlane::start(Role::Tenant).await?.into()).await
    }

    /// One that stays up.
    pub async fn shared(rig: &Rig) -> Result<Self> {
        static SHARED: tokio::sync::OnceCell<std::sync::Arc<ControlPlane>> =
            tokio::sync::OnceCell::const_new();
        let plane =
            SHARED.get_or_try_init(async || ControlPlane::start(Role::Tenant).await.map(Into::into)).await?;
        Self::on(rig, plane.clone()).await
    }

    async fn on(rig: &Rig, plane: std::sync::Arc<ControlPlane>) -> Result<Self> {
        plane.api.apply(&object("v1", "Namespace", "", &rig.namespace)).await?;
        let data = json!({"data": {"value": STANDARD.encode(std::fs::read(&plane.kubeconfig)?)}});
        let secret = merged(object("v1", "Secret", &rig.namespace, "tenant-kubeconfig"), &data);
        rig.api.apply(&secret).await?;
        Ok(Self { plane, secret })
    }

    /// A release in the tenant, whose cluster the release `cluster` provides.
    pub async fn install(&self, rig: &Rig, name: &str, patch: Value) -> Result<Release> {
        let remote = json!({
            "metadata": {"labels": {CLUSTER_RELEASE_LABEL: "cluster"}},
            "spec": {"kubeConfig": {"secretRef": {"name": "tenant-kubeconfig"}}, "values": {"volume": false}},
        });
        let release = rig.install_with(name, merged(remote, &patch)).await?;
        Ok(Release { target: self.plane.api.clone(), ..release })
    }

    pub async fn corrupt_kubeconfig(&self, rig: &Rig) -> Result<()> {
        rig.api
            .patch(&path_of(&self.secret), json!({"data": {"value": STANDARD.encode("{not a kubeconfig")}}))
            .await?
            .ok()
            .map(drop)
    }
}

pub fn short_graces() -> Value {
    json!({"sidecar": {"tenantCleanup": {"grace": "1s", "namespaceGrace": "1s"}}})
}

/// The volume, which must be there.
pub async fn volume_of(release: &Release) -> Result<Option<String>> {
    Ok(Some(release.volume().await?.context("it has no volume")?))
}

pub async fn assert_kept(release: &Release, volume: &Option<String>) -> Result<()> {
    release.gone().await?;
    assert_eq!(release.volume().await?, *volume, "{} lost its volume", release.name);
    Ok(())
}

/// The recommended preset, and its sidecar.
pub async fn recommended(rig: &Rig) -> Result<(Guard<'_>, Sidecar)> {
    running(rig, preset("recommended")?).await
}

/// The chart with these values, and its sidecar.
pub async fn running(rig: &Rig, values: Value) -> Result<(Guard<'_>, Sidecar)> {
    let guard = rig.guard(values).await?;
    let sidecar = guard.sidecar().await?;
    Ok((guard, sidecar))
}

pub fn stateless() -> Value {
    json!({"spec": {"values": {"volume": false}}})
}

pub fn within(namespace: &Value) -> Value {
    json!({"metadata": {"namespace": namespace["metadata"]["name"]}})
}

/// The manifest of one more namespace of the scenario.
pub fn own_namespace(rig: &Rig, suffix: &str) -> Value {
    let named = object("v1", "Namespace", "", &format!("{}{suffix}", rig.namespace));
    merged(named, &json!({"metadata": {"labels": rig.labels()}}))
}

/// Waits for a Namespace's `blocked-by` to be this, or with "" to be gone.
pub async fn blocked_by(rig: &Rig, namespace: &Value, expected: &str) -> Result<()> {
    wait_until(&format!("{} to be blocked by {expected:?}", path_of(namespace)), async || {
        let mark = rig.api.read(&path_of(namespace)).await?["metadata"]["annotations"][BLOCKED_BY].take();
        anyhow::ensure!(text(&mark) == expected, "it says {mark}");
        Ok(true)
    })
    .await
}

pub fn claim(namespace: &str, name: &str) -> Value {
    let spec =
        json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    merged(object("v1", "PersistentVolumeClaim", namespace, name), &spec)
}

/// A StatefulSet, whose real controller makes the claim `data-NAME-0`, and the ServiceAccount that its Pod needs.
pub fn stateful_set(namespace: &str, name: &str, when_deleted: &str) -> [Value; 2] {
    let pod = json!({
        "metadata": {"labels": {"app": name}},
        "spec": {"serviceAccountName": name, "containers": [{"name": "none", "image": "none"}]},
    });
    let spec = json!({"spec": {
        "serviceName": name,
        "selector": {"matchLabels": {"app": name}},
        "template": pod,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim("", "")["spec"]}],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted},
    }});
    [
        merged(object("apps/v1", "StatefulSet", namespace, name), &spec),
        object("v1", "ServiceAccount", namespace, name),
    ]
}

/// A CRD of the kind `Thing`, in a group of the scenario's own.
pub fn thing_crd(rig: &Rig) -> Value {
    let group = format!("{}.example.com", rig.namespace);
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Thing", "plural": "things"}, "versions": [version]});
    merged(
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("things.{group}")),
        &json!({"spec": spec}),
    )
}

pub fn approved(manifest: &Value) -> Value {
    annotated(manifest, json!({DELETION_POLICY: "uninstall"}))
}

/// The patch that lets a release go with its data.
pub fn approval() -> Value {
    approved(&json!({}))
}

/// Approves a data object, and deletes it.
pub async fn destroy(rig: &Rig, object: &Value) -> Result<()> {
    rig.api.patch(&path_of(object), approval()).await?.ok()?;
    // The sidecar may be first, with one that was left behind.
    let reply = rig.api.delete(&path_of(object)).await?;
    if reply.code == 404 { Ok(()) } else { reply.ok().map(drop) }
}

/// The patch that refuses its deletion, whatever is approved above it.
pub fn confirm() -> Value {
    annotated(&json!({}), json!({DELETION_POLICY: "confirm"}))
}

/// `Kind namespace/name` for each entry of a JSON report's list.
pub fn listed(entries: &Value) -> Vec<String> {
    let id = |entry: &Value| {
        format!("{} {}/{}", text(&entry["kind"]), text(&entry["namespace"]), text(&entry["name"]))
    };
    items(entries).iter().map(id).collect()
}

/// An admission policy that refuses to delete this ConfigMap.
pub async fn forbid_deleting(rig: &Rig, config_map: &Value) -> Result<()> {
    let policy = json!({"spec": {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": rig.labels()},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["DELETE"],
                               "resourceNames": [config_map["metadata"]["name"]]}],
        },
        "validations": [{"expression": "false", "message": "another team's rule"}],
    }});
    let binding = json!({"spec": {"policyName": rig.namespace, "validationActions": ["Deny"]}});
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        rig.apply_until_the_end(&merged(
            object(rig::policy_server::ADMISSION, kind, "", &rig.namespace),
            &spec,
        ))
        .await?;
    }
    let (path, trial) = (path_of(config_map), json!({"dryRun": ["All"]}));
    wait_until("the refusal", async || Ok(rig.api.send("DELETE", &path, JSON, &trial).await?.code >= 400))
        .await
}

/// Upgrades a release that has ConfigMap `a` to a revision that drops it, and fails on an invalid name.
pub async fn fail_an_upgrade(release: &Release) -> Result<()> {
    release.change(with_objects(json!([object("v1", "ConfigMap", &release.namespace, "Not Valid")]))).await?;
    release
        .until("to remember the failure", |it| it["status"]["history"][0]["version"].as_u64() > Some(1))
        .await
        .map(drop)
}
