//! Keeps the sidecar from fencing again: its Deployment is stopped, and its Lease is held.

use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use crate::engine::Engine;
use guard_client::lease::Election;
use guard_client::{deployment, found};
use guard_model::release::Key;
use guard_model::timing::LEASE_POLL;

pub struct Takeover<'a> {
    engine: &'a Engine,
    deployment: Option<&'a str>,
    stopped: watch::Sender<Result<(), String>>,
    leads: watch::Sender<bool>,
}

impl<'a> Takeover<'a> {
    pub fn new(engine: &'a Engine, deployment: Option<&'a str>) -> Self {
        let stopped =
            deployment.map_or(Ok(()), |name| Err(format!("there was no time to stop Deployment {name}")));
        Self { engine, deployment, stopped: watch::Sender::new(stopped), leads: watch::Sender::new(false) }
    }

    /// Runs `work` while it tries both, each until it succeeds. Neither waits for the other.
    pub async fn during<T>(&self, election: &mut Election, work: impl Future<Output = T>) -> T {
        tokio::select! {
            done = work => done,
            ((), never) = async { tokio::join!(self.stop_deployment(), self.lead(election)) } => never,
        }
    }

    pub async fn wait_to_lead(&self, deadline: Instant) {
        let _ = timeout_at(deadline, self.leads.subscribe().wait_for(|leads| *leads)).await;
    }

    pub async fn wait_for_the_stop(&self, deadline: Instant) {
        let _ = timeout_at(deadline, self.stopped.subscribe().wait_for(Result::is_ok)).await;
    }

    pub fn problems(&self) -> Vec<String> {
        let lease = (!*self.leads.borrow()).then(|| {
            format!("could not take Lease {}, so a sidecar may fence releases again", self.engine.lease)
        });
        self.stopped.borrow().clone().err().into_iter().chain(lease).collect()
    }

    async fn stop_deployment(&self) {
        let Some(name) = self.deployment else { return };
        let namespace = &self.engine.lease.namespace;
        let scale = deployment::path(&Key::new(namespace, name)).join("scale");
        let to_zero = json!({"spec": {"replicas": 0}});
        while let Err(error) = found(self.engine.cluster.patch(&scale, &to_zero).await) {
            self.stopped.send_modify(|it| *it = Err(format!("could not stop Deployment {name}: {error}")));
            sleep(LEASE_POLL).await;
        }
        self.stopped.send_modify(|it| *it = Ok(()));
    }

    async fn lead<Never>(&self, election: &mut Election) -> Never {
        loop {
            let attempt = election.try_to_lead().await;
            // Where no Lease can be made, no sidecar can lead either.
            self.leads.send_replace(attempt.clone().unwrap_or_else(|error| error.lacks_namespace()));
            if matches!(attempt, Ok(true)) {
                election.hold().await;
                self.leads.send_replace(false);
            }
            sleep(LEASE_POLL).await;
        }
    }
}
