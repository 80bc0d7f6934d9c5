//! `helmrelease-guard run`: wait for the Lease, reconcile, and on a signal hand over or drain.

mod inspections;
mod keeper;
mod marker;
mod metrics;
mod queue;
mod reconcile;
mod self_test;
mod server;
mod watch;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures::future::{OptionFuture, join3};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use self::keeper::Keeper;
use self::metrics::Metrics;
use self::reconcile::Reconciler;
use crate::drain::Drain;
use crate::engine::Engine;
use guard_client::enforcement::Installed;
use guard_client::lease::Election;
use guard_model::release::Key;
use guard_model::settings::Feature;
use guard_model::timing::{LEASE_ATTEMPT, LEASE_POLL};

pub struct Options {
    pub listen: SocketAddr,
    /// The sidecar's own Deployment, which tells a restart from a removal.
    pub deployment: Option<String>,
    pub drain_timeout: Duration,
    pub keep_records: usize,
    pub installed: Installed,
    /// The ConfigMap for the result of testing that.
    pub state: Option<Key>,
}

pub async fn run(engine: &Engine, options: &Options) -> anyhow::Result<()> {
    let stop = stop_on_signal().context("cannot listen for signals")?;
    let metrics = Arc::new(Metrics::new(engine));
    server::start(options.listen, metrics.clone()).await?;
    let start = async {
        self_test::await_enforcement(engine, &options.installed).await;
        metrics.set_started();
        std::future::pending().await
    };
    tokio::select! {
        () = serve(engine, options, &metrics, &stop) => Ok(()),
        never = start => never,
    }
}

async fn serve(engine: &Engine, options: &Options, metrics: &Metrics, stop: &CancellationToken) {
    let reconciler = || Reconciler::new(engine, metrics, options.keep_records);

    if engine.dry_run {
        tracing::info!("dry run: taking no Lease and writing nothing");
        stop.run_until_cancelled(reconciler().run()).await;
        return;
    }
    let mut election = Election::new(&engine.cluster, engine.lease.clone());
    while campaign(&mut election, stop, metrics).await {
        tracing::info!(lease = %engine.lease, "leading");
        metrics.set_leader(true);
        let reconciler = reconciler();
        let lead = async {
            // Stopping drops the reconciles in flight. The drain settles any fence that they sent.
            let tests = options
                .state
                .as_ref()
                .map(|it| self_test::keep_testing(engine, &options.installed, metrics, it));
            let keeper = engine.settings.has(Feature::Undo).then(|| Keeper::new(engine, metrics));
            let undo = OptionFuture::from(keeper.as_ref().map(Keeper::run));
            stop.run_until_cancelled(join3(reconciler.run(), OptionFuture::from(tests), undo)).await;
            let deadline = Instant::now() + options.drain_timeout;
            if is_restart(engine, options, deadline).await {
                let _ = timeout(LEASE_POLL / 2, reconciler.save_summaries()).await;
                return tracing::info!("restarting, so the fences and marks stay for the next leader");
            }
            let departures = timeout_at(deadline, reconciler.finish_departures());
            let drain = Drain::new(engine);
            let _ = tokio::join!(departures, drain.on_shutdown(deadline));
        };
        let lost = tokio::select! {
            () = lead => false,
            () = election.hold() => true,
        };
        metrics.set_leader(false);
        if !lost {
            election.release().await;
            // No later leader will see these. A record is written once, so this needs no Lease.
            let _ = timeout(LEASE_ATTEMPT, reconciler.finish_departures()).await;
            return;
        }
        engine.cache.take();
        tracing::warn!("lost the Lease: the fences are the next leader's");
    }
    tracing::info!("stopping without the Lease, so draining nothing");
}

/// Whether another sidecar follows. While the API server does not answer, a drain could do nothing either.
async fn is_restart(engine: &Engine, options: &Options, deadline: Instant) -> bool {
    let Some(name) = &options.deployment else { return false };
    let deployment = Key::new(&engine.lease.namespace, name);
    let ask = async {
        loop {
            match engine.cluster.wants_a_sidecar(&deployment, &engine.settings.shard).await {
                Ok(wanted) => return wanted,
                Err(error) => {
                    tracing::warn!(%error, "cannot tell a restart from a removal");
                    if error.is_forbidden() {
                        return false;
                    }
                }
            }
            sleep(LEASE_POLL).await;
        }
    };
    timeout_at(deadline, ask).await.unwrap_or(false)
}

/// True once this process leads. A stop never cuts an attempt short: whoever wins the Lease must drain or release it.
async fn campaign(election: &mut Election, stop: &CancellationToken, metrics: &Metrics) -> bool {
    while !stop.is_cancelled() {
        let attempt = election.try_to_lead().await;
        metrics.set_ready(matches!(attempt, Ok(false)));
        match attempt {
            Ok(true) => return true,
            Ok(false) => {}
            Err(error) => {
                tracing::warn!(%error, "cannot take the Lease");
                if election.is_holder().await {
                    return true;
                }
            }
        }
        stop.run_until_cancelled(sleep(LEASE_POLL)).await;
    }
    false
}

fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let stop = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, stop) = (signal(kind)?, stop.clone());
        tokio::spawn(async move {
            signals.recv().await;
            tracing::info!("asked to stop");
            stop.cancel();
        });
    }
    Ok(stop)
}
