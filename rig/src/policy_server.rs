//! Serves ClusterAdmissionPolicies and registers their webhooks, as Kubewarden's controller would.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Map, Value, json};

use crate::api::{Api, JSON, collection, merged, object, text};
use crate::control_plane::Certificate;
use crate::process::{Daemon, command, free_port, scratch_file, serial};
use crate::tools;
use crate::wait::wait_until;

pub const ADMISSION: &str = "admissionregistration.k8s.io/v1";

pub struct PolicyServer {
    daemon: Daemon,
    pub port: u16,
    pub certificate: Certificate,
    policies: Vec<Value>,
}

impl PolicyServer {
    pub async fn start(policies: Vec<Value>) -> Result<Self> {
        Self::start_as(tools::named_by("POLICY_SERVER")?, policies).await
    }

    /// Plays another controller's webhook, which annotates these resources in every update.
    pub async fn stamping(api: &Api, resources: &[&str]) -> Result<Self> {
        let server = Self::start_as(None, Vec::new()).await?;
        let webhook = json!({
            "name": "stamp.example.com",
            "clientConfig": {"url": format!("https://127.0.0.1:{}/stamp", server.port), "caBundle": server.certificate.base64},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": resources, "operations": ["UPDATE"]}],
        });
        let named = object(ADMISSION, "MutatingWebhookConfiguration", "", "stamp");
        api.apply(&merged(named, &json!({"webhooks": [webhook]}))).await?;
        server.register(api).await?;
        Ok(server)
    }

    /// With no `program`, the stand-in.
    async fn start_as(program: Option<PathBuf>, policies: Vec<Value>) -> Result<Self> {
        let entry = |policy: &Value| {
            let spec = &policy["spec"];
            let entry = json!({
                "module": spec["module"], "policyMode": spec["mode"], "allowedToMutate": spec["mutating"], "settings": spec["settings"],
            });
            (text(&policy["metadata"]["name"]).to_owned(), entry)
        };
        let entries: Map<String, Value> = policies.iter().map(entry).collect();
        let (port, certificate) = (free_port()?, Certificate::new()?);
        let mut server = match program {
            Some(program) => {
                let mut server = command(program);
                server.args(["--workers=2", "--ignore-kubernetes-connection-failure", "--log-level=warn"]);
                server.arg(format!("--readiness-probe-port={}", free_port()?));
                // Otherwise it fetches Sigstore's trust root from the internet.
                server.arg("--sigstore-trust-config").arg(tools::root().join("test_data/no-trust-root.json"));
                server
            }
            None => {
                let mut server = command(tools::built("rig-host")?);
                server.arg("serve");
                server
            }
        };
        server.args(["--addr=127.0.0.1", &format!("--port={port}")]);
        server.arg("--cert-file").arg(&certificate.file).arg("--key-file").arg(&certificate.key_file);
        server.arg("--policies").arg(scratch_file("policies.yml", json!(entries).to_string())?);
        let daemon = Daemon::spawn("policy-server", server)?;
        daemon.listening(port).await?;
        Ok(Self { daemon, port, certificate, policies })
    }

    pub async fn stop(&self) -> Result<()> {
        self.daemon.kill().await
    }

    pub async fn start_again(&self) -> Result<()> {
        self.daemon.start()?;
        self.daemon.listening(self.port).await
    }

    /// Returns the configurations, named as Kubewarden names them, once the API server has loaded them.
    pub async fn register(&self, api: &Api) -> Result<Vec<Value>> {
        let name = format!("rig-{}", serial());
        // It fails every call, for one probe object, which shows when the configuration is in force.
        let sentinel = json!({"metadata": {"name": format!("{name}-sentinel")}, "spec": {
            "failurePolicy": "Fail",
            "objectSelector": {"matchLabels": {"rig/probe": name}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}],
        }});
        let configuration = |policy: &Value| {
            let name = format!("clusterwide-{}", text(&policy["metadata"]["name"]));
            let named = object(ADMISSION, "MutatingWebhookConfiguration", "", &name);
            merged(named, &json!({"webhooks": [self.webhook(policy)]}))
        };
        let configurations: Vec<Value> = self.policies.iter().chain([&sentinel]).map(configuration).collect();
        for configuration in &configurations {
            api.apply(configuration).await?;
        }
        probe_until(api, &name, "sentinel").await?;
        Ok(configurations)
    }

    fn webhook(&self, policy: &Value) -> Value {
        let (name, spec) = (text(&policy["metadata"]["name"]), &policy["spec"]);
        let url = format!("https://127.0.0.1:{}/validate/{name}", self.port);
        let webhook = json!({
            "name": format!("clusterwide-{name}.kubewarden.admission"),
            "clientConfig": {"url": url, "caBundle": self.certificate.base64},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": spec["failurePolicy"],
            "rules": spec["rules"],
            "matchConditions": spec["matchConditions"],
            "objectSelector": spec["objectSelector"],
            // Kubewarden drops matchLabels here.
            "namespaceSelector": {"matchExpressions": spec["namespaceSelector"]["matchExpressions"]},
        });
        merged(json!({}), &webhook)
    }

    /// How often the API server has called the policies, by its own metrics. The sidecar's probes do not count.
    pub async fn calls(&self, api: &Api) -> Result<u64> {
        let metrics = api.read("/metrics").await?;
        let names = self
            .policies
            .iter()
            .map(|policy| format!("name=\"clusterwide-{}.kubewarden", text(&policy["metadata"]["name"])));
        let names: Vec<String> = names.collect();
        let counts = text(&metrics).lines().filter(|line| {
            line.starts_with("apiserver_admission_webhook_request_total")
                && !line.contains("code=\"412\"")
                && names.iter().any(|name| line.contains(name))
        });
        Ok(counts.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum())
    }
}

/// Dry-runs a ConfigMap labelled `rig/probe` until it is refused with `message`.
pub async fn probe_until(api: &Api, probe: &str, message: &str) -> Result<()> {
    let config_map = json!({"metadata": {"name": "probe", "labels": {"rig/probe": probe}}});
    let path = format!("{}?dryRun=All", collection("v1", "ConfigMap", "default"));
    let refused = async || Ok(api.send("POST", &path, JSON, &config_map).await?.message().contains(message));
    wait_until("the API server to load an admission rule", refused).await
}
