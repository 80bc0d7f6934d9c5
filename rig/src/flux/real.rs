//! The real helm-controller, with the fixture chart served as source-controller would serve it.

use std::path::Path;

use anyhow::Result;
use axum::{Router, routing::get};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::api::{object, path_of};
use crate::control_plane::ControlPlane;
use crate::process::{Daemon, command, free_port, output, scratch};
use crate::tools;

pub struct RealFlux {
    pub daemon: Daemon,
}

impl RealFlux {
    pub async fn start(program: &Path, plane: &ControlPlane) -> Result<Self> {
        serve_chart(plane).await?;
        let port = free_port()?;
        let mut controller = command(program);
        controller.env("KUBECONFIG", plane.flux_kubeconfig("helm-controller").await?).args([
            "--metrics-addr=0",
            &format!("--health-addr=127.0.0.1:{port}"),
            &format!("--watch-label-selector={}={}", super::LABEL, super::REAL),
            // Scenarios share it, and some keep a worker waiting on purpose.
            "--concurrent=24",
            "--requeue-dependency=1s",
        ]);
        let daemon = Daemon::spawn("helm-controller", controller)?;
        daemon.listening(port).await?;
        Ok(Self { daemon })
    }
}

async fn serve_chart(plane: &ControlPlane) -> Result<()> {
    let folder = scratch("chart");
    output(command("helm").arg("package").arg(tools::fixture_chart()).arg("--destination").arg(&folder))
        .await?
        .ok()?;
    let archive = std::fs::read(folder.join("app-1.0.0.tgz"))?;
    let digest = format!("sha256:{:x}", Sha256::digest(&archive));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/app.tgz", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/app.tgz", get(archive))).into_future());

    let mut chart = object("source.toolkit.fluxcd.io/v1", "HelmChart", "flux-system", "app");
    chart["spec"] =
        json!({"chart": "app", "interval": "1h", "sourceRef": {"kind": "HelmRepository", "name": "rig"}});
    plane.api.apply(&chart).await?;
    let time = "2020-01-01T00:00:00Z";
    let status = json!({"status": {
        "observedGeneration": 1,
        "artifact": {"url": url, "digest": digest, "revision": "1.0.0", "path": "app.tgz", "lastUpdateTime": time},
        "conditions": [{"type": "Ready", "status": "True", "reason": "Served", "message": "", "lastTransitionTime": time}],
    }});
    plane.api.patch(&format!("{}/status", path_of(&chart)), status).await?.ok().map(drop)
}
