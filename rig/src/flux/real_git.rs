//! The real source-controller and kustomize-controller.

use std::path::Path;

use anyhow::{Result, bail};

use super::GitServer;
use crate::control_plane::ControlPlane;
use crate::process::{Daemon, command, free_port, output, scratch};
use crate::tools;

pub struct RealGit {
    pub server: GitServer,
    _controllers: [Daemon; 2],
}

impl RealGit {
    /// `None` unless the variables name the programs.
    pub async fn start(plane: &ControlPlane) -> Result<Option<Self>> {
        let (source, kustomize) =
            match (tools::named_by("SOURCE_CONTROLLER")?, tools::named_by("KUSTOMIZE_CONTROLLER")?) {
                (Some(source), Some(kustomize)) => (source, kustomize),
                (None, None) => return Ok(None),
                _ => bail!("set both SOURCE_CONTROLLER and KUSTOMIZE_CONTROLLER, or neither"),
            };
        let (server, storage) = (GitServer::start("127.0.0.1").await?, scratch("artifacts"));
        std::fs::create_dir(&storage)?;
        let address = format!("127.0.0.1:{}", free_port()?);
        let serving = [
            format!("--storage-path={}", storage.display()),
            format!("--storage-addr={address}"),
            format!("--storage-adv-addr={address}"),
        ];
        let controllers = tokio::try_join!(
            controller("source-controller", &source, &serving, plane),
            controller("kustomize-controller", &kustomize, &[], plane)
        )?;
        let charts = server.root.join("charts");
        output(command("cp").arg("-RL").arg(tools::fixtures()).arg(&charts)).await?.ok()?;
        for (variable, name) in [("RIG_CHARTS", "public"), ("RIG_UPGRADES", "upgrades")] {
            if let Some(folder) = tools::named_by(variable)? {
                output(command("cp").arg("-RL").arg(folder).arg(charts.join(name))).await?.ok()?;
            }
        }
        server.commit("charts").await?;
        plane.api.apply(&server.repository("flux-system", "charts")).await?;
        Ok(Some(Self { server, _controllers: controllers.into() }))
    }
}

async fn controller(
    name: &str,
    program: &Path,
    arguments: &[String],
    plane: &ControlPlane,
) -> Result<Daemon> {
    let port = free_port()?;
    let mut controller = command(program);
    controller.env("KUBECONFIG", plane.flux_kubeconfig(name).await?).args(arguments).args([
        "--metrics-addr=0",
        &format!("--health-addr=127.0.0.1:{port}"),
        &format!("--watch-label-selector={}={}", super::LABEL, super::REAL),
        "--concurrent=12",
    ]);
    let daemon = Daemon::spawn(name, controller)?;
    daemon.listening(port).await?;
    Ok(daemon)
}
