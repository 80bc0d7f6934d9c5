//! One scenario's share of a cluster: its own namespaces, releases and guard.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex};

use anyhow::{Result, ensure};
use futures::FutureExt;
use helmrelease::keys;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::api::{Api, collection, merged, object, path_of, text};
use crate::cluster::Cluster;
use crate::flux::{self, Pause, Point};
use crate::policy_server::{ADMISSION, PolicyServer};
use crate::process::{Output, lock, serial, tail};
use crate::proxy::Proxy;
use crate::release::Release;
use crate::volumes::Disk;
use crate::wait::wait_until;
use crate::{PRIVATE, records};

const SCENARIO_LABEL: &str = "rig/scenario";
/// Each sidecar lists all that earlier scenarios have left, which soon costs more than a new cluster.
const SCENARIOS_PER_CLUSTER: usize = 40;

pub struct Rig {
    pub cluster: Arc<Cluster>,
    pub api: Api,
    pub namespace: String,
    to_delete: Mutex<Vec<String>>,
    proxies: Mutex<Vec<Proxy>>,
    logs: Mutex<Vec<PathBuf>>,
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));
    RUNTIME.block_on(future)
}

/// Runs on a cluster that it shares with other scenarios.
pub fn scenario(body: impl AsyncFnOnce(&Rig) -> Result<()>) -> Result<()> {
    isolated(shared_cluster(), body)
}

async fn shared_cluster() -> Result<Arc<Cluster>> {
    static SHARED: tokio::sync::Mutex<Option<(Arc<Cluster>, usize)>> = tokio::sync::Mutex::const_new(None);
    let mut shared = SHARED.lock().await;
    let (cluster, uses) = match shared.take().filter(|(_, uses)| *uses < SCENARIOS_PER_CLUSTER) {
        Some(current) => current,
        None => (Cluster::start().await?, 0),
    };
    *shared = Some((cluster.clone(), uses + 1));
    Ok(cluster)
}

/// Runs on a cluster of its own, which it may break.
pub fn isolated(
    cluster: impl Future<Output = Result<Arc<Cluster>>>,
    body: impl AsyncFnOnce(&Rig) -> Result<()>,
) -> Result<()> {
    block_on(Box::pin(async {
        let rig = Rig::new(cluster.await?).await?;
        let result =
            AssertUnwindSafe(async { body(&rig).await.and_then(|()| rig.check()) }).catch_unwind().await;
        if !matches!(result, Ok(Ok(()))) {
            rig.describe().await;
        }
        rig.clean_up().await;
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }))
}

impl Rig {
    pub async fn new(cluster: Arc<Cluster>) -> Result<Self> {
        let rig = Self {
            api: cluster.plane.api.clone(),
            cluster,
            namespace: format!("apps{}", serial()),
            to_delete: Mutex::default(),
            proxies: Mutex::default(),
            logs: Mutex::default(),
        };
        rig.add_namespace("").await?;
        Ok(rig)
    }

    pub fn labels(&self) -> Value {
        json!({SCENARIO_LABEL: self.namespace})
    }

    pub fn selector(&self) -> String {
        format!("{SCENARIO_LABEL}={}", self.namespace)
    }

    pub async fn add_namespace(&self, suffix: &str) -> Result<String> {
        let name = format!("{}{suffix}", self.namespace);
        self.api
            .apply(&merged(
                object("v1", "Namespace", "", &name),
                &json!({"metadata": {"labels": self.labels()}}),
            ))
            .await?;
        Ok(name)
    }

    pub async fn serve(&self, policies: Vec<Value>) -> Result<PolicyServer> {
        let server = PolicyServer::start(policies).await?;
        let configurations = server.register(&self.api).await?;
        lock(&self.to_delete).extend(configurations.iter().map(path_of));
        Ok(server)
    }

    /// Admission rules are removed when the scenario ends: they would slow the others down.
    pub async fn apply_until_the_end(&self, object: &Value) -> Result<()> {
        if object["apiVersion"] == ADMISSION {
            lock(&self.to_delete).push(path_of(object));
        }
        self.api.apply(object).await.map(drop)
    }

    /// A HelmRelease of the fixture chart, with `patch` merged in.
    pub fn manifest(&self, name: &str, patch: Value) -> Value {
        let served_by = if self.cluster.real_flux.is_some() { flux::REAL } else { flux::STAND_IN };
        let defaults = json!({
            "metadata": {"labels": merged(self.labels(), &json!({flux::LABEL: served_by}))},
            "spec": {
                "interval": "1h",
                "chartRef": {"kind": "HelmChart", "name": "app", "namespace": "flux-system"},
                "install": {"disableWait": true},
                "upgrade": {"disableWait": true},
                "values": {"password": PRIVATE},
            },
        });
        let named = object("helm.toolkit.fluxcd.io/v2", keys::KIND, &self.namespace, name);
        let manifest = merged(merged(named, &defaults), &patch);
        if manifest["spec"]["chart"].is_null() {
            manifest
        } else {
            merged(manifest, &json!({"spec": {"chartRef": null}}))
        }
    }

    /// A patch that takes the chart from a folder of rig/fixtures. The real Flux needs source-controller for that.
    pub fn chart_in(&self, folder: &str) -> Value {
        let is_real = self.cluster.real_flux.is_some() && self.cluster.real_git.is_some();
        let labels = json!({"labels": {flux::LABEL: if is_real { flux::REAL } else { flux::STAND_IN }}});
        let source = json!({"kind": "GitRepository", "name": "charts", "namespace": "flux-system"});
        json!({"metadata": labels, "spec": {"chart": {"metadata": labels, "spec": {"chart": format!("./{folder}"), "sourceRef": source}}}})
    }

    pub async fn create(&self, name: &str, patch: Value) -> Result<Release> {
        Release::create(&self.api, self.manifest(name, patch)).await
    }

    /// A release that something else created from this manifest.
    pub async fn find(&self, manifest: &Value) -> Result<Release> {
        Ok(Release::of(&self.api, manifest.clone(), &self.api.read(&path_of(manifest)).await?))
    }

    /// Leaves the newest revision `uninstalling`: the real Helm begins an uninstall, and may delete nothing.
    pub async fn interrupt_uninstall(&self, namespace: &str, name: &str) -> Result<()> {
        let user = "rig-interrupter";
        let role = json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "update"]}]});
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": user},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        });
        for (kind, body) in [("Role", role), ("RoleBinding", binding)] {
            self.api
                .apply(&merged(object("rbac.authorization.k8s.io/v1", kind, namespace, user), &body))
                .await?;
        }
        wait_until("Helm to leave a revision uninstalling", async || {
            let helm = self
                .shell(&format!("helm uninstall --no-hooks --kube-as-user={user} -n {namespace} {name}"))
                .await?;
            let newest = records::newest(&self.api, namespace, name).await?.unwrap_or_default();
            ensure!(newest["metadata"]["labels"]["status"] == "uninstalling", "{helm:?}");
            Ok(true)
        })
        .await
    }

    pub async fn install(&self, name: &str) -> Result<Release> {
        self.install_with(name, json!({})).await
    }

    pub async fn install_with(&self, name: &str, patch: Value) -> Result<Release> {
        self.create(name, patch).await?.installed().await
    }

    /// An installed release of one ConfigMap, made without Helm, that no Flux serves yet.
    pub async fn seed(&self, name: &str, patch: Value) -> Result<Release> {
        self.seed_of(name, patch, &[]).await
    }

    /// The same, with further objects in its manifest. They are not created.
    pub async fn seed_of(&self, name: &str, patch: Value, further: &[Value]) -> Result<Release> {
        let defaults = json!({
            "metadata": {"labels": {flux::LABEL: flux::STOPPED}, "finalizers": [keys::FLUX_FINALIZER]},
            "spec": {"uninstall": {"disableWait": true}, "values": {"volume": false, "clusterRole": false, "webhook": false}},
        });
        let release = self.create(name, merged(defaults, &patch)).await?;
        // In Flux's order: a status that names a missing revision means unknown contents.
        let revision = records::seeded_with(&release.namespace, &release.namespace, name, further)?;
        self.api.create(&revision).await?.ok()?;
        self.api.create(&records::seeded_object(&release.namespace, name)).await?.ok()?;
        release.pretend_installed().await?;
        Ok(release)
    }

    /// Writes a file on the volume of any claim.
    pub async fn write_to(&self, namespace: &str, claim: &str, contents: &str) -> Result<Disk> {
        Disk::of(&self.api, namespace, claim).await?.write(contents)
    }

    /// The release must be served by the stand-in.
    pub fn pause(&self, release: &Release, point: Point) -> Pause {
        self.cluster.stand_in.pause(&release.path, point)
    }

    pub async fn shell(&self, script: &str) -> Result<Output> {
        self.cluster.plane.shell(script).await
    }

    /// Runs `helmrelease-guard -n NAMESPACE ARGUMENTS`.
    pub async fn cli(&self, arguments: &str) -> Result<Output> {
        let output = self.shell(&format!("helmrelease-guard -n {} {arguments}", self.namespace)).await?;
        ensure!(!format!("{output:?}").contains(PRIVATE), "values were printed: {output:?}");
        Ok(output)
    }

    pub(crate) fn check_rbac_of(&self, proxy: &Proxy) {
        lock(&self.proxies).push(proxy.clone());
    }

    pub(crate) fn check_log(&self, log: &Path) {
        lock(&self.logs).push(log.to_owned());
    }

    /// Ends a rig that a scenario made beside its own.
    pub async fn finish(&self) -> Result<()> {
        let checked = self.check();
        self.clean_up().await;
        checked
    }

    /// What must hold in every scenario.
    fn check(&self) -> Result<()> {
        let denied: Vec<String> = lock(&self.proxies).iter().flat_map(Proxy::denied).collect();
        ensure!(denied.is_empty(), "the chart's RBAC does not allow {denied:?}");
        for log in lock(&self.logs).iter() {
            let text = std::fs::read_to_string(log)?;
            ensure!(
                !text.contains(PRIVATE) && !text.contains("panicked"),
                "{} holds values or a panic",
                log.display()
            );
        }
        Ok(())
    }

    async fn releases(&self) -> Vec<Value> {
        let all = collection("helm.toolkit.fluxcd.io/v2", keys::KIND, "");
        let path = format!("{all}?labelSelector={}", self.selector().replace('=', "%3D"));
        self.api.list(&path).await.unwrap_or_default()
    }

    async fn describe(&self) {
        for release in self.releases().await.into_iter().take(6) {
            let brief = json!({"metadata": {"managedFields": null}, "spec": {"values": null}, "status": {"inventory": null}});
            eprintln!("{}", merged(release, &brief));
        }
        for log in lock(&self.logs).iter().rev().take(2) {
            eprintln!("--- {}\n{}", log.display(), tail(log));
        }
    }

    /// Flux would go on retrying whatever the scenario left failing.
    async fn clean_up(&self) {
        let paths = std::mem::take(&mut *lock(&self.to_delete));
        for path in paths {
            let _ = self.api.delete(&path).await;
        }
        // Commands find installs through their bindings, and would read every earlier scenario's.
        for (api_version, kind) in [
            ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding"),
            (ADMISSION, "ValidatingAdmissionPolicyBinding"),
            (ADMISSION, "ValidatingAdmissionPolicy"),
        ] {
            let all = collection(api_version, kind, "");
            for found in self.api.list(&all).await.unwrap_or_default() {
                let name = text(&found["metadata"]["name"]);
                if name.starts_with(&format!("{}-", self.namespace)) {
                    let _ = self.api.delete(&format!("{all}/{name}")).await;
                }
            }
        }
        for release in self
            .releases()
            .await
            .iter()
            .filter(|release| release["metadata"]["labels"][flux::LABEL] != flux::STOPPED)
        {
            let _ = self
                .api
                .patch(&path_of(release), json!({"metadata": {"labels": {flux::LABEL: flux::STOPPED}}}))
                .await;
        }
    }
}
