//! `run`, `sweep` and `unmark`: the commands that the chart starts.

use clap::ValueEnum;
use helmrelease::text::printable;
use tokio::time::Instant;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::args::{Run, Shard, Sweep, Unmark};
use super::session::Session;
use super::{FINDINGS, output};
use crate::engine::Engine;
use crate::marks::{Feature, Marking};
use crate::plan::Settings;
use crate::{controller, sweep};

fn start(session: &Session, shard: &Shard) -> (Engine, Settings) {
    // Only our own lines: kube-rs logs the bodies that it cannot parse, values and all.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), shard.log_level);
    let json = tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false);
    tracing_subscriber::registry()
        .with(json.with_writer(std::io::stderr).log_internal_errors(false))
        .with(ours)
        .init();
    let engine = Engine::new(
        session.cluster.clone(),
        &session.namespace,
        shard.selector.clone(),
        &session.owner_annotations,
    );
    let own_release = shard.own_release.as_ref().map(|name| session.key(name));
    (engine, Settings { own_release, ..shard.planner.settings(&session.owner_annotations) })
}

pub async fn run(session: &Session, args: &Run) -> anyhow::Result<u8> {
    let (engine, config) = start(session, &args.shard);
    let options = controller::Options {
        listen: args.listen,
        deployment: args.deployment.clone(),
        drain_timeout: args.shutdown_drain_timeout,
        keep_records: args.shard.keep_records.get(),
        marking: Marking {
            data_kinds: args.data.kinds(),
            records_uninstalls: args.record_uninstalls,
            credential_timeout: args.credential_timeout,
            orders_across_namespaces: args.order_across_namespaces,
            ..args.shard.marking(&[])
        },
    };
    controller::run(&engine.for_dry_run(args.dry_run), &config, &options).await.map(|()| 0)
}

pub async fn sweep(session: &Session, args: &Sweep) -> anyhow::Result<u8> {
    let (engine, config) = start(session, &args.shard);
    let options = sweep::Options {
        deployment: args.deployment.clone(),
        job: args.job.clone(),
        timeout: args.timeout,
        keep_records: args.shard.keep_records.get(),
        marking: args.shard.marking(Feature::value_variants()),
    };
    let report = sweep::run(&engine, &config, &options).await;
    output::emit(args.output, &report, || {
        let rows = report.fences.iter().map(|fence| {
            [fence.namespace.clone(), fence.name.clone(), output::word(&fence.result), fence.reason.clone()]
        });
        let mut text = output::table(["NAMESPACE", "NAME", "RESULT", "REASON"], rows);
        text += &lines(&report.unmarked, &report.problems);
        text + &match report.remaining {
            Some(remaining) => format!("Fences seen: {}. Remaining: {remaining}.\n", report.fences.len()),
            None => "It is not known whether fences remain.\n".to_owned(),
        }
    })?;
    Ok(if report.is_clean() { 0 } else { FINDINGS })
}

pub async fn unmark(session: &Session, args: &Unmark) -> anyhow::Result<u8> {
    let marking = Marking {
        features: args.marks.0.clone(),
        shard: args.selector.clone(),
        default_account: args.default_service_account.clone(),
        ..Marking::default()
    };
    let unmarked = session.cluster.unmark(&marking, Instant::now() + args.timeout).await;
    output::print(&lines(&unmarked.removed, &unmarked.problems))?;
    Ok(if unmarked.problems.is_empty() { 0 } else { FINDINGS })
}

fn lines(unmarked: &[String], problems: &[String]) -> String {
    let line = |label: &str, text: &str| format!("{label}: {}\n", printable(text));
    let unmarked = unmarked.iter().map(|object| line("Unmarked", object));
    unmarked.chain(problems.iter().map(|problem| line("Problem", problem))).collect()
}
