//! Sits between the sidecar and the real API server, to log its calls and to delay or fail some.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{broadcast, watch};

use crate::api::Api;
use crate::process::lock;
use crate::wait::wait_until;

/// How the namespace of sentinel releases ends. A call about it is neither shown nor failed.
pub const SENTINELS: &str = "-sentinel";

#[derive(Clone, Debug)]
pub struct Call {
    pub method: String,
    pub path: String,
    pub query: String,
    pub body: Value,
    /// 0 until it is answered.
    pub code: u16,
    /// Of a watch that is open: the highest resource version that it has begun from or passed on.
    pub watched_to: Option<u64>,
    /// The sidecar tests admission on a timer. Such a call is neither shown nor failed.
    is_a_self_test: bool,
}

pub enum Fault {
    None,
    /// Answer with this code, and forward nothing.
    Refuse(u16),
    /// Forward it once the gate opens, even if the caller has gone by then.
    Delay(Gate),
    /// Forward it, and if it succeeds hold the answer until the gate opens.
    HoldAnswer(Gate),
    /// Ask the API server to watch from a version that it no longer has.
    Expire,
}

#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<bool>>);

type Rule = Box<dyn FnMut(&Call) -> Fault + Send>;

#[derive(Clone)]
pub struct Proxy(Arc<Shared>);

struct Shared {
    upstream: Api,
    url: String,
    calls: Mutex<Vec<Call>>,
    denied: Mutex<Vec<String>>,
    rule: Mutex<Rule>,
    /// How the paths of the watches to cut end.
    cut: broadcast::Sender<&'static str>,
}

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    async fn opened(&self) {
        let _ = self.0.subscribe().wait_for(|open| *open).await;
    }
}

impl Call {
    pub fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }

    fn is_hidden(&self) -> bool {
        self.path.contains(SENTINELS) || self.is_a_self_test
    }

    pub fn is_lease(&self) -> bool {
        self.path.contains("/leases")
    }

    pub fn is_write(&self) -> bool {
        self.method != "GET" && !self.is_lease()
    }

    pub fn lists_releases(&self) -> bool {
        self.path.ends_with("/helmreleases") && !self.is_watch()
    }

    pub fn lists_revisions_of_a_namespace(&self) -> bool {
        self.path.contains("/namespaces/") && self.path.ends_with("/secrets")
    }

    pub fn patches(&self, name: &str) -> bool {
        self.method == "PATCH" && self.path.ends_with(&format!("/helmreleases/{name}"))
    }
}

impl Proxy {
    pub async fn start(upstream: Api) -> Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let proxy = Self(Arc::new(Shared {
            upstream,
            url: format!("http://{}", listener.local_addr()?),
            calls: Mutex::default(),
            denied: Mutex::default(),
            rule: Mutex::new(Box::new(|_| Fault::None)),
            cut: broadcast::Sender::new(16),
        }));
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(handle).with_state(proxy.clone()))
                .into_future(),
        );
        Ok(proxy)
    }

    pub fn kubeconfig(&self) -> Value {
        crate::api::kubeconfig(&json!({"server": self.0.url}), "unused")
    }

    pub fn set_rule(&self, rule: impl FnMut(&Call) -> Fault + Send + 'static) {
        *lock(&self.0.rule) = Box::new(rule);
    }

    /// Refuses the calls that match with `code`.
    pub fn refuse(&self, code: u16, matches: impl Fn(&Call) -> bool + Send + 'static) {
        self.set_rule(move |call| if matches(call) { Fault::Refuse(code) } else { Fault::None });
    }

    /// Keeps the calls that match from the API server until the gate opens.
    pub fn delay(&self, mut matches: impl FnMut(&Call) -> bool + Send + 'static) -> Gate {
        let gate = Gate::default();
        let held = gate.clone();
        self.set_rule(move |call| if matches(call) { Fault::Delay(held.clone()) } else { Fault::None });
        gate
    }

    pub fn heal(&self) {
        self.set_rule(|_| Fault::None);
    }

    pub fn cut_watches(&self) {
        self.cut_watches_of("");
    }

    pub fn cut_watches_of(&self, resource: &'static str) {
        let _ = self.0.cut.send(resource);
    }

    pub fn calls(&self, matches: impl Fn(&Call) -> bool) -> Vec<Call> {
        lock(&self.0.calls).iter().filter(|call| !call.is_hidden() && matches(call)).cloned().collect()
    }

    pub fn self_test_calls(&self) -> usize {
        lock(&self.0.calls).iter().filter(|call| call.is_a_self_test).count()
    }

    pub async fn sees(&self, count: usize, matches: impl Fn(&Call) -> bool) -> Result<()> {
        wait_until(&format!("{count} matching calls"), async || Ok(self.calls(&matches).len() >= count)).await
    }

    pub async fn sees_more(&self, more: usize, matches: impl Fn(&Call) -> bool) -> Result<()> {
        self.sees(self.calls(&matches).len() + more, matches).await
    }

    /// An API server that is starting refuses everything until it has loaded RBAC, which is no missing right.
    pub async fn across_a_restart(&self, restart: impl Future<Output = Result<()>>) -> Result<()> {
        let before = self.denied();
        restart.await?;
        self.sees_more(1, |call| call.is_lease() && call.code == 200).await?;
        *lock(&self.0.denied) = before;
        Ok(())
    }

    /// What RBAC refused.
    pub fn denied(&self) -> Vec<String> {
        lock(&self.0.denied).clone()
    }

    async fn exchange(self, request: Request) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await?;
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
            code: 0,
            watched_to: None,
            is_a_self_test: head
                .headers
                .get("user-agent")
                .is_some_and(|it| it == "helmrelease-guard-self-test"),
        };
        let fault = if call.is_hidden() { Fault::None } else { lock(&self.0.rule)(&call) };
        let mut cut = self.0.cut.subscribe();
        let index = {
            let mut calls = lock(&self.0.calls);
            calls.push(call.clone());
            calls.len() - 1
        };
        match &fault {
            Fault::Refuse(code) => {
                lock(&self.0.calls)[index].code = *code;
                return Ok(failure(*code, "refused by the rig"));
            }
            Fault::Delay(gate) => gate.opened().await,
            Fault::Expire => head.uri = format!("{}?watch=true&resourceVersion=1", call.path).parse()?,
            Fault::None | Fault::HoldAnswer(_) => {}
        }
        head.headers.remove("authorization");
        head.headers.remove("host");
        let (mut head, body) =
            self.0.upstream.client.send(http::Request::from_parts(head, body.into())).await?.into_parts();
        head.headers.remove("transfer-encoding");
        lock(&self.0.calls)[index].code = head.status.as_u16();
        if let Fault::HoldAnswer(gate) = fault
            && head.status.is_success()
        {
            gate.opened().await;
        }
        if call.is_watch() && head.status.is_success() {
            let watch = OpenWatch { proxy: self.clone(), index };
            watch.passes(&call.query, "resourceVersion=");
            let is_cut = async move { while cut.recv().await.is_ok_and(|end| !call.path.ends_with(end)) {} };
            let events = Body::new(body).into_data_stream().take_until(is_cut).inspect(move |chunk| {
                chunk.iter().for_each(|bytes| {
                    watch.passes(&String::from_utf8_lossy(bytes), "\"resourceVersion\":\"")
                });
            });
            return Ok(Response::from_parts(head, Body::from_stream(events)));
        }
        let body = body.collect_bytes().await?;
        if head.status == 403 && String::from_utf8_lossy(&body).contains("forbidden: User") {
            lock(&self.0.denied).push(format!("{} {}", call.method, call.path));
        }
        Ok(Response::from_parts(head, body.into()))
    }
}

/// Keeps a call's `watched_to` up to date for as long as its stream lasts.
struct OpenWatch {
    proxy: Proxy,
    index: usize,
}

impl OpenWatch {
    /// Notes each number that follows `marker`.
    fn passes(&self, text: &str, marker: &str) {
        let number =
            |rest: &str| rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse::<u64>().ok();
        let call = &mut lock(&self.proxy.0.calls)[self.index];
        call.watched_to = text.split(marker).skip(1).filter_map(number).max().max(call.watched_to);
    }
}

impl Drop for OpenWatch {
    fn drop(&mut self) {
        lock(&self.proxy.0.calls)[self.index].watched_to = None;
    }
}

async fn handle(State(proxy): State<Proxy>, request: Request) -> Response {
    // A task of its own, so that a request lands whether or not its sender still waits.
    match tokio::spawn(proxy.exchange(request)).await {
        Ok(Ok(response)) => response,
        _ => failure(502, "the API server is not there"),
    }
}

fn failure(code: u16, message: &str) -> Response {
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "message": message, "reason": "Rig"});
    let mut response = Response::new(status.to_string().into());
    *response.status_mut() = http::StatusCode::from_u16(code).unwrap_or_default();
    response
}
