//! Kubeconfigs and proxies that work in kubectl. Each case runs kubectl too.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rig::control_plane::Certificate;
use rig::process::{Output, free_port, scratch_file};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::cli::assert_one_error;
use crate::support::*;

/// The administrator's kubeconfig, with these merged into its cluster and in place of its user.
fn kubeconfig(rig: &Rig, cluster: Value, user: Option<Value>) -> Result<String> {
    let mut file = admin(rig)?;
    file["clusters"][0]["cluster"] = merged(file["clusters"][0]["cluster"].take(), &cluster);
    user.into_iter().for_each(|user| file["users"][0]["user"] = user);
    Ok(scratch_file("kubeconfig", file.to_string())?.display().to_string())
}

fn admin(rig: &Rig) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(&rig.cluster.plane.kubeconfig)?)?)
}

fn address(rig: &Rig) -> Result<String> {
    Ok(text(&admin(rig)?["clusters"][0]["cluster"]["server"]).replace("https://", ""))
}

async fn status(rig: &Rig, environment: &str) -> Result<Output> {
    rig.shell(&format!("{environment} helmrelease-guard status")).await
}

async fn works(rig: &Rig, environment: &str) -> Result<()> {
    status(rig, environment).await?.ok().with_context(|| environment.to_owned())?;
    run(rig, &format!("{environment} kubectl get helmreleases")).await.map(drop)
}

async fn skip_head(stream: &mut BufReader<impl AsyncRead + Unpin>) -> Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
    Ok(())
}

/// An HTTP proxy that joins every CONNECT to the API server, and counts them.
async fn proxy(rig: &Rig) -> Result<(String, Arc<AtomicUsize>)> {
    let (listener, server, count) =
        (TcpListener::bind("127.0.0.1:0").await?, address(rig)?, Arc::new(AtomicUsize::new(0)));
    let proxy = (listener.local_addr()?.to_string(), count.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            count.fetch_add(1, Ordering::SeqCst);
            let (mut client, server) = (BufReader::new(client), server.clone());
            tokio::spawn(async move {
                skip_head(&mut client).await?;
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                anyhow::Ok(
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?)
                        .await?,
                )
            });
        }
    });
    Ok(proxy)
}

#[test]
fn proxies_apply_as_in_kubectl() -> Result<()> {
    scenario(async |rig| {
        let ((proxy, count), dead) = (proxy(rig).await?, format!("http://127.0.0.1:{}", free_port()?));
        // Only the proxy can reach this name.
        let hidden = json!({"server": "https://cluster.invalid:6443", "tls-server-name": "127.0.0.1"});
        let behind = kubeconfig(rig, hidden.clone(), None)?;
        let with_its_own =
            kubeconfig(rig, merged(hidden, &json!({"proxy-url": format!("http://{proxy}")})), None)?;
        for environment in [
            format!("KUBECONFIG={behind} HTTPS_PROXY=http://{proxy}"),
            format!("KUBECONFIG={behind} https_proxy={proxy} NO_PROXY=10.0.0.0/8,.other.invalid"),
            format!("KUBECONFIG={with_its_own} HTTPS_PROXY={dead} NO_PROXY=cluster.invalid"),
        ] {
            works(rig, &environment).await?;
        }
        let before = count.load(Ordering::SeqCst);
        // This address is the API server's too, and is not taken for loopback.
        let near = json!({"server": format!("https://{}", address(rig)?.replace("127.0.0.1", "0.0.0.0")), "tls-server-name": "127.0.0.1"});
        works(
            rig,
            &format!(
                "KUBECONFIG={} HTTPS_PROXY=http://{proxy} NO_PROXY=0.0.0.0",
                kubeconfig(rig, near, None)?
            ),
        )
        .await?;
        works(rig, &format!("HTTPS_PROXY=http://{proxy}")).await?;
        assert_eq!(count.load(Ordering::SeqCst), before);
        Ok(())
    })
}

#[test]
fn lists_token_files_and_bare_addresses_work() -> Result<()> {
    scenario(async |rig| {
        let token = scratch_file("token", format!("{}\n", text(&admin(rig)?["users"][0]["user"]["token"])))?;
        for file in [
            format!("missing:{}:", rig.cluster.plane.kubeconfig.display()),
            kubeconfig(rig, json!({}), Some(json!({"tokenFile": token})))?,
        ] {
            works(rig, &format!("KUBECONFIG={file}")).await?;
        }
        status(rig, &format!("KUBECONFIG={}", kubeconfig(rig, json!({"server": address(rig)?}), None)?))
            .await?
            .ok()?;
        for server in ["", "/path", "a b"] {
            assert_one_error(
                status(rig, &format!("KUBECONFIG={}", kubeconfig(rig, json!({"server": server}), None)?))
                    .await?,
                "kubeconfig",
            );
        }
        assert_one_error(status(rig, "KUBECONFIG=missing:absent").await?, "missing:absent");
        Ok(())
    })
}

#[test]
fn an_exec_plugin_is_named_and_never_quoted() -> Result<()> {
    scenario(async |rig| {
        let credential = |token: &str, expires: &str| json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": token, "expirationTimestamp": expires}});
        let with_plugin = |command: &str, script: String| {
            let exec = json!({
                "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
                "command": command, "args": ["-c", script], "installHint": "Ask the platform team.",
            });
            anyhow::Ok(format!("KUBECONFIG={}", kubeconfig(rig, json!({}), Some(json!({"exec": exec})))?))
        };
        let valid = credential(text(&admin(rig)?["users"][0]["user"]["token"]), "2999-01-01T00:00:00Z");
        works(rig, &with_plugin("sh", format!("echo '{valid}'"))?).await?;
        let (expired, ran) = (
            credential(rig::PRIVATE, "2000-01-01T00:00:00Z"),
            rig::process::scratch("runs").display().to_string(),
        );
        for (command, script, expected) in [
            ("sh", format!("echo '{expired}'; exit 3"), "exec plugin sh failed (exit status: 3)"),
            ("sh", format!("echo '[{}'", rig::PRIVATE), "did not print an ExecCredential"),
            // It fails only when the token is renewed.
            (
                "sh",
                format!("echo '{expired}'; echo >>{ran}; [ $(wc -l <{ran}) -lt 4 ]"),
                "exec plugin sh failed",
            ),
            (
                "no-such-plugin",
                String::new(),
                "no-such-plugin: No such file or directory (os error 2). Ask the platform team.",
            ),
        ] {
            let output = status(rig, &with_plugin(command, script)?).await?;
            assert!(!format!("{output:?}").contains(rig::PRIVATE), "{output:?}");
            assert_one_error(output, expected);
        }
        Ok(())
    })
}

/// A stand-in for an identity provider. The token that it issues is a ServiceAccount's, which the API server accepts.
async fn identity_provider(certificate: &Certificate, token: &str) -> Result<String> {
    let chain = vec![CertificateDer::from_pem_file(&certificate.file)?];
    // kube-rs already builds ring, and loopback needs no post-quantum key exchange.
    #[allow(deprecated)]
    let tls = ServerConfig::builder();
    let tls = tls
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(&certificate.key_file)?)?;
    let (acceptor, listener) =
        (tokio_rustls::TlsAcceptor::from(Arc::new(tls)), TcpListener::bind("127.0.0.1:0").await?);
    let url = format!("https://{}", listener.local_addr()?);
    let body = json!({"token_endpoint": format!("{url}/token"), "id_token": token, "access_token": "unused"})
        .to_string();
    let answer = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (acceptor, answer) = (acceptor.clone(), answer.clone());
            tokio::spawn(async move {
                let mut client = BufReader::new(acceptor.accept(client).await?);
                skip_head(&mut client).await?;
                client.write_all(answer.as_bytes()).await?;
                client.flush().await?;
                anyhow::Ok(tokio::io::copy(&mut client, &mut tokio::io::sink()).await?)
            });
        }
    });
    Ok(url)
}

#[test]
fn an_expired_oidc_token_is_refreshed() -> Result<()> {
    scenario(async |rig| {
        service_account(rig, "reader").await?;
        let (reader, certificate) =
            (rig.cluster.plane.kubeconfig_of(&rig.namespace, "reader").await?, Certificate::new()?);
        let config = json!({
            "idp-issuer-url": identity_provider(&certificate, text(&reader["users"][0]["user"]["token"])).await?,
            "client-id": "cli", "client-secret": "secret", "refresh-token": "refresh",
            "id-token": format!("e30.{}.none", URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)),
        });
        let file =
            kubeconfig(rig, json!({}), Some(json!({"auth-provider": {"name": "oidc", "config": config}})))?;
        let environment = format!("SSL_CERT_FILE={} KUBECONFIG={file}", certificate.file.display());
        for command in ["helmrelease-guard status", "kubectl get helmreleases"] {
            run(rig, &format!("{environment} {command} -n {}", rig.namespace)).await?;
        }
        Ok(())
    })
}
