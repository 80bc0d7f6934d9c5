//! The real source-controller and kustomize-controller, and `git http-backend` for them to clone from.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail};
use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::api::{merged, object};
use crate::control_plane::ControlPlane;
use crate::process::{Daemon, command, free_port, output, scratch};
use crate::tools;

pub struct RealGit {
    /// Each folder in it is a repository, served under its name.
    pub root: PathBuf,
    url: String,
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
        let (root, storage) = (scratch("git"), scratch("artifacts"));
        std::fs::create_dir(&root)?;
        std::fs::create_dir(&storage)?;
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(serve).with_state(root.clone())).into_future(),
        );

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
        let git = Self { root, url, _controllers: controllers.into() };
        let charts = git.root.join("charts");
        output(command("cp").arg("-RL").arg(tools::fixtures()).arg(&charts)).await?.ok()?;
        if let Some(public) = tools::named_by("RIG_CHARTS")? {
            output(command("cp").arg("-RL").arg(public).arg(charts.join("public"))).await?.ok()?;
        }
        git.commit("charts").await?;
        plane.api.apply(&git.repository("flux-system", "charts")).await?;
        Ok(Some(git))
    }

    /// Commits all that the folder `name` holds, and returns the revision as Flux names it.
    pub async fn commit(&self, name: &str) -> Result<String> {
        let script = "git init -q --initial-branch=main && git add . \
                      && git -c user.name=rig -c user.email=rig@localhost commit -qm change --allow-empty && git rev-parse HEAD";
        let commit =
            output(command("sh").args(["-c", script]).current_dir(self.root.join(name))).await?.ok()?;
        Ok(format!("main@sha1:{}", commit.trim()))
    }

    /// The GitRepository for the folder `name`.
    pub fn repository(&self, namespace: &str, name: &str) -> Value {
        let source = json!({
            "metadata": {"labels": {super::LABEL: super::REAL}},
            "spec": {"interval": "1h", "timeout": "60s", "url": format!("{}/{name}", self.url), "ref": {"branch": "main"}},
        });
        merged(object("source.toolkit.fluxcd.io/v1", "GitRepository", namespace, name), &source)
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

async fn serve(
    State(root): State<PathBuf>,
    request: Request,
) -> Result<Response, (http::StatusCode, String)> {
    backend(&root, request).await.map_err(|error| (http::StatusCode::BAD_GATEWAY, format!("{error:#}")))
}

/// As CGI.
async fn backend(root: &Path, request: Request) -> Result<Response> {
    let (head, body) = request.into_parts();
    let content_type = head.headers.get("content-type").and_then(|value| value.to_str().ok());
    let mut git = command("git");
    git.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", content_type.unwrap_or_default()),
    ]);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    git.stdin.take().context("no input")?.write_all(&axum::body::to_bytes(body, usize::MAX).await?).await?;
    let answer = git.wait_with_output().await?.stdout;
    let end = answer.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("no headers")?;
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(&answer[..end])?.lines().filter_map(|line| line.split_once(": ")) {
        response = match name {
            "Status" => response.status(value.split(' ').next().unwrap_or_default()),
            _ => response.header(name, value),
        };
    }
    Ok(response.body(answer[end + 4..].to_vec().into())?)
}
