//! The real binary, as the chart's ServiceAccount and with the chart's arguments.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::api::{Api, JSON, object, path_of, text};
use crate::guard::Guard;
use crate::process::{Daemon, Output, command, free_port, output, scratch_file};
use crate::proxy::Proxy;
use crate::release::Release;
use crate::tools;
use crate::wait::{wait_for, wait_until};

/// A workload that has not started yet, so that a scenario can first set faults on its proxy.
pub struct Launch<'a> {
    guard: &'a Guard<'a>,
    /// The program, and what comes before the chart's arguments.
    program: Vec<String>,
    arguments: Vec<String>,
    kubeconfig: PathBuf,
    direct_kubeconfig: PathBuf,
    port: u16,
    pub proxy: Proxy,
}

pub struct Sidecar {
    pub daemon: Daemon,
    pub proxy: Proxy,
    pub port: u16,
    pub(crate) protects: bool,
    http: Api,
    admin: Api,
    deployment: String,
}

impl<'a> Guard<'a> {
    /// A sidecar that leads, and has tested admission.
    pub async fn sidecar(&'a self) -> Result<Sidecar> {
        let sidecar = self.prepare_sidecar().await?.spawn().await?;
        sidecar.leads().await?;
        let state = path_of(&self.state()?);
        wait_for("its first test of admission", async || self.rig.api.get(&state).await).await?;
        Ok(sidecar)
    }

    /// The ConfigMap in which the leader publishes its test.
    pub fn state(&self) -> Result<Value> {
        let name = format!("{}-state", text(&self.object("Deployment")?["metadata"]["name"]));
        Ok(object("v1", "ConfigMap", &self.namespace, &name))
    }

    pub async fn prepare_sidecar(&'a self) -> Result<Launch<'a>> {
        self.prepare_sidecar_with(&[]).await
    }

    pub async fn prepare_sidecar_with(&'a self, overrides: &[&str]) -> Result<Launch<'a>> {
        let port = free_port()?;
        self.prepare("Deployment", &[overrides, &[&format!("--listen=127.0.0.1:{port}")]].concat(), port)
            .await
    }

    pub async fn prepare_sweep(&'a self, overrides: &[&str]) -> Result<Launch<'a>> {
        self.prepare("Job", overrides, 0).await
    }

    async fn prepare(&'a self, kind: &'a str, overrides: &[&str], port: u16) -> Result<Launch<'a>> {
        let (arguments, direct) = self.workload(kind, overrides).await?;
        let proxy = Proxy::start(Api::connect(&direct).await?).await?;
        self.rig.check_rbac_of(&proxy);
        let kubeconfig = scratch_file("kubeconfig", proxy.kubeconfig().to_string())?;
        let direct_kubeconfig = scratch_file("kubeconfig", direct.to_string())?;
        let program = vec![tools::guard_binary()?.display().to_string()];
        Ok(Launch { guard: self, program, arguments, kubeconfig, direct_kubeconfig, port, proxy })
    }
}

impl Launch<'_> {
    /// For measurements, which the proxy would distort.
    pub fn direct(self) -> Self {
        Self { kubeconfig: self.direct_kubeconfig.clone(), ..self }
    }

    /// Another build.
    pub fn through(self, program: Vec<String>) -> Self {
        Self { program, ..self }
    }

    fn command(&self) -> Result<tokio::process::Command> {
        let (program, before) = self.program.split_first().context("no program")?;
        let mut binary = command(program);
        binary.args(before).args(&self.arguments).env("KUBECONFIG", &self.kubeconfig);
        Ok(binary)
    }

    pub async fn spawn(&self) -> Result<Sidecar> {
        let daemon = Daemon::spawn("sidecar", self.command()?)?;
        self.guard.rig.check_log(&daemon.log);
        daemon.listening(self.port).await?;
        let http = Api::on_loopback(self.port).await?;
        let (admin, deployment) = (self.guard.rig.api.clone(), path_of(self.guard.object("Deployment")?));
        let protects =
            self.arguments.iter().any(|it| it.starts_with("--marks=") && it.contains("protection"));
        Ok(Sidecar { daemon, protects, proxy: self.proxy.clone(), port: self.port, http, admin, deployment })
    }

    pub async fn run(&self) -> Result<Output> {
        let result = output(&mut self.command()?).await?;
        self.guard.rig.check_log(&scratch_file("sweep.log", format!("{}{}", result.stderr, result.stdout))?);
        Ok(result)
    }
}

impl Sidecar {
    pub async fn probe(&self, path: &str) -> Result<u16> {
        Ok(self.http.send("GET", path, JSON, &Value::Null).await?.code)
    }

    pub async fn metrics(&self) -> Result<String> {
        Ok(text(&self.http.read("/metrics").await?).to_owned())
    }

    /// A series' value, named without its prefix.
    pub async fn gauge(&self, series: &str) -> Result<f64> {
        let (metrics, name) = (self.metrics().await?, format!("helmrelease_guard_{series} "));
        Ok(metrics.lines().find_map(|line| line.strip_prefix(&name)).context("no such series")?.parse()?)
    }

    /// Waits for a series, named without its prefix, to have this value.
    pub async fn reports(&self, series: &str, value: u64) -> Result<()> {
        let line = format!("helmrelease_guard_{series} {value}");
        wait_until(&line, async || Ok(self.metrics().await?.lines().any(|found| found == line))).await
    }

    pub async fn ready(&self) -> Result<()> {
        wait_until("the sidecar to be ready", async || Ok(self.probe("/readyz").await? == 200)).await
    }

    pub async fn leads(&self) -> Result<()> {
        self.reports("leader", 1).await?;
        self.ready().await
    }

    /// Its log lines whose message starts so.
    pub fn logged(&self, message: &str) -> Vec<Value> {
        let log = self.daemon.logged();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        lines.filter(|line| text(&line["message"]).starts_with(message)).collect()
    }

    pub async fn logs(&self, message: &str) -> Result<Value> {
        wait_for(&format!("the sidecar to log {message}"), async || Ok(self.logged(message).pop())).await
    }

    /// The steps that it has taken on a release.
    pub fn steps(&self, release: &Release) -> Vec<String> {
        let id = format!("{}/{}", release.namespace, release.name);
        let acted = self.logged("acted").into_iter().filter(|line| line["release"] == id);
        acted.map(|line| text(&line["step"]).to_owned()).collect()
    }

    pub async fn outcome(&self, release: &Release) -> Result<String> {
        let find =
            async || Ok(self.logged("deletion ended").into_iter().find(|line| line["uid"] == release.uid));
        let line = wait_for(&format!("an outcome for {}", release.name), find).await?;
        line["outcome"].as_str().map(String::from).context("no outcome")
    }

    /// Scales its Deployment to zero, and sends SIGTERM as the kubelet would.
    pub async fn scale_to_zero(&self) -> Result<()> {
        self.admin.patch(&self.deployment, json!({"spec": {"replicas": 0}})).await?.ok()?;
        self.daemon.signal("TERM").await
    }

    /// That, and a clean exit.
    pub async fn stop(&self) -> Result<()> {
        self.scale_to_zero().await?;
        self.exits().await
    }

    pub async fn exits(&self) -> Result<()> {
        let status = self.daemon.exited().await?;
        ensure!(status.success(), "the sidecar ended with {status}");
        Ok(())
    }
}
