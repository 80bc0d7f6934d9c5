//! The cluster, the Git repository that Flux applies there, and the registry.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use helmrelease::keys;
use rig::api::{Api, collection, condition, merged, object, path_of, text};
use rig::flux::GitServer;
use rig::process::{Daemon, Output, command, output, scratch, scratch_file, serial};
use rig::tools;
use rig::wait::wait_up_to;
use serde_json::{Value, json};

/// It covers pulling images on a new cluster.
pub const LONG: Duration = Duration::from_mins(8);
const REGISTRY_PORT: u16 = 5000;

pub struct Site {
    pub api: Api,
    kubeconfig: PathBuf,
    git: GitServer,
    pub registry: String,
    /// A folder of Kubewarden's packaged charts, for a cluster that cannot reach their repository.
    pub mirror: Option<PathBuf>,
}

pub fn step(what: &str) {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    println!("{:>4} s  {what}", STARTED.elapsed().as_secs());
}

fn required(variable: &str, what: &str) -> Result<PathBuf> {
    tools::named_by(variable)?.with_context(|| format!("{variable} must name {what}"))
}

pub fn release(namespace: &str, name: &str) -> Value {
    object("helm.toolkit.fluxcd.io/v2", keys::KIND, namespace, name)
}

pub fn annotated(manifest: &Value, key: &str, value: &str) -> Value {
    merged(manifest.clone(), &json!({"metadata": {"annotations": {key: value}}}))
}

fn kustomization(folder: &str) -> Value {
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "flux-system", folder)
}

impl Site {
    /// It only reads.
    pub async fn open() -> Result<Self> {
        let kubeconfig = required("CLUSTER_KUBECONFIG", "the kubeconfig of a cluster that may be ruined")?;
        let api = Api::connect(&yaml_serde::from_slice(&std::fs::read(&kubeconfig)?)?).await?;
        for crd in api.list(&collection("apiextensions.k8s.io/v1", "CustomResourceDefinition", "")).await? {
            let (name, spec) = (text(&crd["metadata"]["name"]), &crd["spec"]);
            if name.ends_with(".fluxcd.io") {
                let [group, version, plural] =
                    [&spec["group"], &crd["status"]["storedVersions"][0], &spec["names"]["plural"]].map(text);
                let objects = api.list(&format!("/apis/{group}/{version}/{plural}?limit=1")).await?;
                ensure!(
                    objects.is_empty(),
                    "this cluster already has {name}, so it is someone's: use an empty one"
                );
            }
        }
        let host = std::env::var("CLUSTER_HOST")
            .context("CLUSTER_HOST must be this machine's address, as the cluster reaches it")?;
        for (variable, what) in
            [("FLUX_MANIFESTS", "Flux's install.yaml"), ("FLUX", "the flux CLI"), ("KWCTL", "kwctl")]
        {
            required(variable, what)?;
        }
        let (registry, mirror) = (format!("{host}:{REGISTRY_PORT}"), tools::named_by("KUBEWARDEN_CHARTS")?);
        Ok(Self { api, kubeconfig, git: GitServer::start(&host).await?, registry, mirror })
    }

    pub async fn shell(&self, script: &str) -> Result<Output> {
        let flux = format!("flux() {{ '{}' \"$@\"; }}", required("FLUX", "the flux CLI")?.display());
        let mut shell = command("sh");
        shell.args(["-ec", &format!("{flux}\n{script}")]).env("KUBECONFIG", &self.kubeconfig);
        output(shell.env("REGISTRY", &self.registry).current_dir(tools::root())).await
    }

    pub async fn run(&self, script: &str) -> Result<String> {
        self.shell(script).await?.ok().with_context(|| script.to_owned())
    }

    /// Starts the registry, and pushes this version and the last release to it.
    pub async fn publish(&self) -> Result<Daemon> {
        step("Publishing");
        let config = json!({"version": 0.1, "http": {"addr": self.registry}, "storage": {"filesystem": {"rootdirectory": scratch("registry")}}});
        let mut registry = command("docker-registry");
        registry.arg("serve").arg(scratch_file("registry.yml", config.to_string())?);
        let registry = Daemon::spawn("registry", registry)?;
        registry.serving(async || tokio::net::TcpStream::connect(&self.registry).await.is_ok()).await?;
        let kwctl = required("KWCTL", "kwctl")?;
        let settings = format!("export KWCTL='{}' PLAIN_HTTP=1 STORAGE_DRIVER=vfs", kwctl.display());
        // dist/ is built already, and the rig's shell has no Rust.
        let make = r#"make() { command make --assume-old=dist "$@"; }"#;
        let recipe = tools::block_after("docs/install.md", "## Publish it")?;
        self.run(&format!("{settings}\n{make}\n{recipe}")).await?;
        self.run(&format!("{settings}\nDIST=.tools/released/dist scripts/publish.sh")).await?;
        if let Some(folder) = &self.mirror {
            let push = "helm push --plain-http \"$chart\" \"oci://$REGISTRY/kubewarden\"";
            self.run(&format!("for chart in '{}'/*.tgz; do {push}; done", folder.display())).await?;
        }
        Ok(registry)
    }

    pub async fn install_flux(&self) -> Result<()> {
        step("Installing Flux");
        let manifests = required("FLUX_MANIFESTS", "Flux's install.yaml")?;
        self.run(&format!("kubectl apply --server-side -f '{}'", manifests.display())).await?;
        self.run("kubectl -n flux-system wait deployment --all --for=condition=Available --timeout=280s")
            .await?;
        let repository = self.git.root.join("site");
        self.run(&format!("mkdir '{0}' && cp -r rig/fixtures/postgres '{0}'/", repository.display())).await?;
        for folder in ["platform", "apps"] {
            self.push(folder, &[]).await?;
            let source = json!({"kind": "GitRepository", "name": "site"});
            let spec = json!({"spec": {"interval": "1h", "retryInterval": "20s", "prune": true, "path": folder, "sourceRef": source}});
            self.api.apply(&merged(kustomization(folder), &spec)).await?;
        }
        Ok(())
    }

    async fn push(&self, folder: &str, objects: &[Value]) -> Result<String> {
        let folder = self.git.root.join("site").join(folder);
        std::fs::create_dir_all(&folder)?;
        std::fs::write(
            folder.join("objects.yaml"),
            objects.iter().map(|it| format!("---\n{it}\n")).collect::<String>(),
        )?;
        std::fs::write(folder.join("kustomization.yaml"), "resources: [objects.yaml]\n")?;
        let revision = self.git.commit("site").await?;
        let source = self.git.repository("flux-system", "site");
        self.api.apply(&annotated(&source, keys::REQUESTED_AT, &serial().to_string())).await?;
        Ok(revision)
    }

    /// Makes these objects all that the folder holds. Returns the Ready condition once Flux has tried that.
    pub async fn merge(&self, folder: &str, objects: &[Value]) -> Result<Value> {
        let revision = self.push(folder, objects).await?;
        let has_tried = |it: &Value| {
            it["status"]["lastAttemptedRevision"] == revision && condition(it, "Ready")["status"] != "Unknown"
        };
        Ok(condition(&self.until(&kustomization(folder), "to try the commit", has_tried).await?, "Ready")
            .clone())
    }

    pub async fn commit(&self, folder: &str, objects: &[Value]) -> Result<()> {
        let ready = self.merge(folder, objects).await?;
        ensure!(ready["status"] == "True", "the commit failed: {ready}");
        Ok(())
    }

    pub async fn until(&self, object: &Value, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let path = path_of(object);
        wait_up_to(LONG, &format!("{path} {what}"), async || {
            let found = self.api.read(&path).await?;
            ensure!(holds(&found), "it says {}", condition(&found, "Ready"));
            Ok(Some(found))
        })
        .await
    }

    pub async fn ready(&self, release: &Value) -> Result<Value> {
        let is_ready = |it: &Value| {
            let ready = condition(it, "Ready");
            ready["status"] == "True" && ready["observedGeneration"] == it["metadata"]["generation"]
        };
        self.until(release, "to be Ready", is_ready).await
    }

    pub async fn gone(&self, object: &Value) -> Result<()> {
        let path = path_of(object);
        wait_up_to(LONG, &format!("{path} to go"), async || {
            Ok(self.api.get(&path).await?.is_none().then_some(()))
        })
        .await
    }

    /// Waits for `check` to exit so and to print that, and returns all that it prints.
    pub async fn check_says(&self, patience: Duration, code: i32, text: &str) -> Result<String> {
        wait_up_to(patience, &format!("check to exit {code} with {text:?}"), async || {
            let said = self.shell("helmrelease-guard check").await?;
            ensure!(said.code == code && said.stdout.contains(text), "{said:?}");
            Ok(Some(said.stdout))
        })
        .await
    }
}
