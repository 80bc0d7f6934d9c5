//! etcd, kube-apiserver and kube-controller-manager, on loopback.

use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use crate::api::kubeconfig;
use crate::api::{Api, JSON, merged, object, path_of, text};
use crate::process::{Daemon, Output, command, free_port, output, scratch, scratch_file};
use crate::{tools, volumes};

/// No Job controller: no Pod can run, so scenarios finish Jobs themselves.
const CONTROLLERS: &str =
    "namespace,garbagecollector,persistentvolume-binder,pvc-protection,pv-protection,statefulset";

/// A self-signed certificate for 127.0.0.1.
pub struct Certificate {
    pub file: PathBuf,
    pub key_file: PathBuf,
    pub base64: String,
}

impl Certificate {
    pub fn new() -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        Ok(Self {
            file: scratch_file("tls.crt", made.cert.pem())?,
            key_file: scratch_file("tls.key", made.signing_key.serialize_pem())?,
            base64: STANDARD.encode(made.cert.pem()),
        })
    }
}

pub struct ControlPlane {
    pub api: Api,
    /// An administrator's, named `admin`.
    pub kubeconfig: PathBuf,
    pub etcd: Daemon,
    pub apiserver: Daemon,
    _controller_manager: Option<Daemon>,
    _volumes: Option<JoinSet<()>>,
    cluster: Value,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Management,
    /// No controller manager, and it gives up on a dead etcd quickly.
    Tenant,
}

impl ControlPlane {
    pub async fn start(role: Role) -> Result<Self> {
        let (etcd, etcd_url) = start_etcd().await?;
        let (port, certificate) = (free_port()?, Certificate::new()?);
        // Other users of this machine can reach loopback too.
        let secret = format!("{:x}", fastrand::u128(..));
        let tokens = format!(
            "admin-{secret},admin,1,system:masters\nmanager-{secret},system:kube-controller-manager,2\n"
        );
        let flag = |name: &str, path: &PathBuf| format!("--{name}={}", path.display());
        let mut apiserver = command(tools::kubernetes("kube-apiserver")?);
        apiserver.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.1.0.0/24",
            "--authorization-mode=RBAC",
            "--enable-priority-and-fairness=false",
            "--service-account-issuer=rig",
            if role == Role::Tenant { "--request-timeout=5s" } else { "--request-timeout=60s" },
            &format!("--secure-port={port}"),
            &format!("--etcd-servers={etcd_url}"),
            &flag("tls-cert-file", &certificate.file),
            &flag("tls-private-key-file", &certificate.key_file),
            &flag("service-account-key-file", &certificate.file),
            &flag("service-account-signing-key-file", &certificate.key_file),
            &flag("token-auth-file", &scratch_file("tokens.csv", tokens)?),
        ]);
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": certificate.base64});
        let admin = kubeconfig(&cluster, &format!("admin-{secret}"));
        let mut plane = Self {
            api: Api::connect(&admin).await?,
            kubeconfig: scratch_file("kubeconfig", admin.to_string())?,
            apiserver: Daemon::spawn("kube-apiserver", apiserver)?,
            etcd,
            _controller_manager: None,
            _volumes: None,
            cluster,
        };
        plane.ready().await?;
        if role == Role::Management {
            let own = scratch_file(
                "kubeconfig",
                kubeconfig(&plane.cluster, &format!("manager-{secret}")).to_string(),
            )?;
            let mut manager = command(tools::kubernetes("kube-controller-manager")?);
            manager.args(["--secure-port=0", "--leader-elect=false", "--use-service-account-credentials"]);
            manager.args([flag("kubeconfig", &own), format!("--controllers={CONTROLLERS}")]);
            // At its default rate, the binder would make scenarios queue for their volumes.
            manager.args(["--enable-hostpath-provisioner", "--kube-api-qps=200", "--kube-api-burst=400"]);
            plane._volumes = Some(volumes::provide(&plane.api).await?);
            plane._controller_manager = Some(Daemon::spawn("kube-controller-manager", manager)?);
        }
        Ok(plane)
    }

    pub async fn restart_apiserver(&self) -> Result<()> {
        self.apiserver.kill().await?;
        self.apiserver.start()?;
        self.ready().await
    }

    async fn ready(&self) -> Result<()> {
        self.apiserver.serving(async || self.api.read("/readyz").await.is_ok()).await
    }

    /// A kubeconfig with a ServiceAccount's own token, and so its own rights.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> Result<Value> {
        let path = format!("{}/token", path_of(&object("v1", "ServiceAccount", namespace, account)));
        let issued = self
            .api
            .send("POST", &path, JSON, &json!({"spec": {"expirationSeconds": 86_400}}))
            .await?
            .ok()?;
        Ok(kubeconfig(&self.cluster, text(&issued["status"]["token"])))
    }

    /// A kubeconfig file for one of Flux's controllers: its usual ServiceAccount, with every right.
    pub async fn flux_kubeconfig(&self, controller: &str) -> Result<PathBuf> {
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": controller, "namespace": "flux-system"}],
        });
        self.api.apply(&object("v1", "ServiceAccount", "flux-system", controller)).await?;
        let name = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", controller);
        self.api.apply(&merged(name, &binding)).await?;
        scratch_file("kubeconfig", self.kubeconfig_of("flux-system", controller).await?.to_string())
    }

    /// Runs a shell command as the administrator, with kubectl, helm and helmrelease-guard at hand.
    pub async fn shell(&self, script: &str) -> Result<Output> {
        let output = output(command("sh").args(["-c", script]).env("KUBECONFIG", &self.kubeconfig)).await;
        output.with_context(|| script.to_owned())
    }
}

async fn start_etcd() -> Result<(Daemon, String)> {
    let port = free_port()?;
    let (url, peer) = (format!("http://127.0.0.1:{port}"), format!("http://127.0.0.1:{}", free_port()?));
    let mut etcd = command(tools::installed("cluster", "etcd")?);
    etcd.arg("--data-dir")
        .arg(scratch("etcd"))
        .args(["--unsafe-no-fsync", "--quota-backend-bytes=8589934592"]);
    etcd.args(["--listen-client-urls", &url, "--advertise-client-urls", &url, "--listen-peer-urls", &peer]);
    etcd.args(["--initial-advertise-peer-urls", &peer, "--initial-cluster", &format!("default={peer}")]);
    let etcd = Daemon::spawn("etcd", etcd)?;
    etcd.listening(port).await?;
    Ok((etcd, url))
}
