//! /healthz, /startupz, /readyz and /metrics.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use axum::{Router, extract::State, routing::get};
use http::{HeaderName, StatusCode, header};
use tokio::net::TcpListener;

use super::metrics::Metrics;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn start(address: SocketAddr, metrics: Arc<Metrics>) -> anyhow::Result<()> {
    let listener = match TcpListener::bind(address).await {
        // `[::]` means every interface, on a kernel without IPv6 too.
        Err(_) if address.is_ipv6() && address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        bound => bound,
    };
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/startupz", get(started))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(metrics);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

async fn started(State(metrics): State<Arc<Metrics>>) -> (StatusCode, &'static str) {
    match metrics.has_started() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "admission is not at work yet, and the log says why\n"),
    }
}

async fn ready(State(metrics): State<Arc<Metrics>>) -> (StatusCode, &'static str) {
    match metrics.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "cannot read the Lease, or has not listed HelmReleases yet\n")
        }
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> ([(HeaderName, &'static str); 1], String) {
    ([(header::CONTENT_TYPE, OPENMETRICS)], metrics.encode())
}
