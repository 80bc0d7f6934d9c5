//! Finds the cluster and the credentials as kubectl does. No error here quotes a kubeconfig or a plugin's output.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail, ensure};
use http::Uri;
use kube::client::AuthError;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::args::Global;
use guard_client::auth_failure;

/// The client, and the context's namespace.
pub async fn connect(global: &Global) -> anyhow::Result<(kube::Client, String)> {
    let mut config = match kubeconfig(global)? {
        Some(file) => {
            from_kubeconfig(file, global.context.clone()).await.context("cannot use the kubeconfig")?
        }
        None => kube::Config::incluster()
            .map_err(|_| anyhow!("found no cluster: set KUBECONFIG or pass --kubeconfig"))?,
    };
    // A hidden retry could land a write long after its deadline.
    config.default_retry = false;
    if global.user.is_some() {
        config.auth_info.impersonate.clone_from(&global.user);
        config.auth_info.impersonate_groups = Some(global.groups.clone());
    }
    let (namespace, plugin) = (config.default_namespace.clone(), config.auth_info.exec.clone());
    let client = kube::Client::try_from(config).map_err(|error| match (&error, plugin) {
        (kube::Error::Auth(AuthError::AuthExecStart(cause)), Some(plugin)) => {
            let hint = plugin.install_hint.map(|hint| format!(". {}", hint.trim())).unwrap_or_default();
            anyhow!(
                "cannot run the kubeconfig's exec plugin {}: {cause}{hint}",
                plugin.command.unwrap_or_default()
            )
        }
        (kube::Error::ProxyProtocolUnsupported { .. }, _) => {
            anyhow!("the proxy's scheme must be http, https or socks5")
        }
        _ => anyhow!(auth_failure(&error).unwrap_or_else(|| format!("cannot use the kubeconfig: {error}"))),
    })?;
    Ok((client, namespace))
}

/// `None` where nothing names one and the usual file is absent. A broken one is an error, and never a
/// reason to try the Pod's own cluster.
fn kubeconfig(global: &Global) -> anyhow::Result<Option<Kubeconfig>> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let file = match (&global.kubeconfig, &listed) {
        (Some(path), _) => Kubeconfig::read_from(path),
        (None, Some(list)) => {
            let present: Vec<PathBuf> = std::env::split_paths(list).filter(|path| path.exists()).collect();
            ensure!(!present.is_empty(), "no file that KUBECONFIG names exists: {}", list.display());
            present
                .iter()
                .try_fold(Kubeconfig::default(), |all, path| all.merge(Kubeconfig::read_from(path)?))
        }
        (None, None) => Kubeconfig::read(),
    };
    let is_chosen = global.kubeconfig.is_some() || global.context.is_some() || listed.is_some();
    match file {
        Ok(file) => Ok(Some(file)),
        Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) if !is_chosen => Ok(None),
        Err(error @ KubeconfigError::ReadConfig(..)) => bail!("{error}"),
        Err(_) => bail!("the kubeconfig is not valid: check it with kubectl config view"),
    }
}

async fn from_kubeconfig(mut file: Kubeconfig, context: Option<String>) -> anyhow::Result<kube::Config> {
    let chosen = context.as_ref().or(file.current_context.as_ref());
    let current = file.contexts.iter().find(|it| Some(&it.name) == chosen).and_then(|it| it.context.as_ref());
    let cluster =
        file.clusters.iter_mut().find(|it| current.is_some_and(|current| current.cluster == it.name));
    let mut own_proxy = None;
    if let Some(cluster) = cluster.and_then(|named| named.cluster.as_mut()) {
        cluster.server = cluster.server.take().map(|server| with_scheme("https", &server));
        // NO_PROXY applies only to the environment's proxy, and kube-rs would apply it to this one too.
        own_proxy = cluster.proxy_url.take().filter(|url| !url.is_empty());
    }
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &options).await.map_err(|error| anyhow!("{error}"))?;
    let from_environment = config.proxy_url.take().filter(|_| takes_https_proxy(&config.cluster_url));
    let proxy = own_proxy.or(from_environment.map(|url| url.to_string()));
    config.proxy_url =
        proxy.map(|url| with_scheme("http", &url).parse()).transpose().context("its proxy is no URL")?;
    // kube-rs would send a file's last newline too.
    if let Some(path) = config.auth_info.token_file.as_ref().filter(|_| config.auth_info.token.is_none()) {
        let token =
            std::fs::read_to_string(path).with_context(|| format!("cannot read its tokenFile {path}"))?;
        config.auth_info.token = (token.trim() != token).then(|| token.trim().into());
    }
    Ok(config)
}

fn with_scheme(scheme: &str, address: &str) -> String {
    if address.contains("://") { address.to_owned() } else { format!("{scheme}://{address}") }
}

/// Go sends neither plain HTTP nor loopback through HTTPS_PROXY.
fn takes_https_proxy(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback =
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    server.scheme_str() == Some("https") && !is_loopback
}
