//! policy-server's HTTPS interface and its policies.yml.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path as Route, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::{Router, routing::post, serve::Listener};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig, server::TlsStream};

use wasmtime_provider::wasmtime::Result;

use crate::policy::Policy;

const LARGEST_BODY: usize = 2 << 20;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    addr: IpAddr,
    #[arg(long)]
    port: u16,
    #[arg(long)]
    cert_file: PathBuf,
    #[arg(long)]
    key_file: PathBuf,
    #[arg(long)]
    policies: PathBuf,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    module: String,
    policy_mode: String,
    allowed_to_mutate: bool,
    settings: Value,
}

type Answer = ([(HeaderName, &'static str); 1], String);
type Policies = Arc<HashMap<String, (Entry, Policy)>>;

#[tokio::main]
pub async fn serve(options: &Options) -> Result<()> {
    let entries: HashMap<String, Entry> = yaml_serde::from_slice(&std::fs::read(&options.policies)?)?;
    let mut policies = HashMap::new();
    for (name, entry) in entries {
        let policy =
            Policy::load(Path::new(entry.module.trim_start_matches("file://")), entry.settings.clone())?;
        policies.insert(name, (entry, policy));
    }
    let certificate = CertificateDer::from_pem_file(&options.cert_file)?;
    let key = PrivateKeyDer::from_pem_file(&options.key_file)?;
    // kube-rs already builds ring, and loopback needs no post-quantum key exchange.
    #[allow(deprecated)]
    let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = tls.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let listener = Https(TcpListener::bind((options.addr, options.port)).await?, Arc::new(tls).into());
    let routes = Router::new()
        .route("/validate/{policy}", post(validate))
        .route("/stamp", post(stamp))
        .layer(DefaultBodyLimit::max(LARGEST_BODY));
    Ok(axum::serve(listener, routes.with_state(Arc::new(policies))).await?)
}

async fn validate(
    State(policies): State<Policies>,
    Route(name): Route<String>,
    body: Bytes,
) -> Result<Answer, StatusCode> {
    let (entry, policy) = policies.get(&name).ok_or(StatusCode::NOT_FOUND)?;
    let mut review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let request = review.get_mut("request").ok_or(StatusCode::UNPROCESSABLE_ENTITY)?.take();
    let mut response = tokio::task::block_in_place(|| policy.evaluate(request));
    if entry.policy_mode == "monitor" {
        response = json!({"uid": response["uid"], "allowed": true, "warnings": response["warnings"]});
    } else if !entry.allowed_to_mutate && !response["patch"].is_null() {
        response =
            json!({"uid": response["uid"], "allowed": false, "status": {"message": "not allowed to mutate"}});
    }
    Ok(answer(&response))
}

/// Plays another controller's webhook, which changes the object in every write.
async fn stamp(body: Bytes) -> Result<Answer, StatusCode> {
    let review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
    let (uid, object) = (&review["request"]["uid"], &review["request"]["object"]);
    let mut stamped = object.clone();
    stamped["metadata"]["annotations"]["example.com/last-write"] = uid.clone();
    let patch = STANDARD.encode(json_patch::diff(object, &stamped).to_string());
    Ok(answer(&json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch})))
}

fn answer(response: &Value) -> Answer {
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    ([(header::CONTENT_TYPE, "application/json")], review.to_string())
}

struct Https(TcpListener, TlsAcceptor);

impl Listener for Https {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.0).await;
            let _ = stream.set_nodelay(true);
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, peer);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
