//! `git http-backend`, for the real source-controller to clone from.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::response::Response;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::api::{merged, object};
use crate::process::{command, output, scratch};

pub struct GitServer {
    /// Each folder in it is a repository, served under its name.
    pub root: PathBuf,
    url: String,
}

impl GitServer {
    pub async fn start(host: &str) -> Result<Self> {
        let (root, listener) = (scratch("git"), tokio::net::TcpListener::bind((host, 0)).await?);
        std::fs::create_dir(&root)?;
        let url = format!("http://{}", listener.local_addr()?);
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(serve).with_state(root.clone())).into_future(),
        );
        Ok(Self { root, url })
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
