//! `run`, `sweep` and `unmark`: the commands that the chart starts.

use helmrelease::text::printable;
use tokio::time::Instant;

use super::args::{Run, Shard, Sweep, Unmark};
use super::session::Session;
use super::{FINDINGS, log, output};
use guard_client::enforcement::Installed;
use guard_controller::engine::Engine;
use guard_controller::leader;
use guard_controller::sweep;
use guard_controller::sweep::history;
use guard_model::settings::{Feature, Settings};

fn start(session: &Session, shard: &Shard, mut settings: Settings) -> Engine {
    log::start(shard.log_level);
    shard.apply(&mut settings);
    settings.own_release = shard.own_release.as_ref().map(|name| session.key(name));
    Engine::new(session.cluster.clone(), &session.namespace, settings)
}

pub async fn run(session: &Session, args: &Run) -> anyhow::Result<u8> {
    let settings = Settings {
        records_uninstalls: args.record_uninstalls,
        credential_timeout: args.credential_timeout,
        orders_across_namespaces: args.order_across_namespaces,
        ..session.settings.clone()
    };
    let engine = start(session, &args.shard, settings).for_dry_run(args.dry_run);
    let options = leader::Options {
        listen: args.listen,
        deployment: args.deployment.clone(),
        drain_timeout: args.shutdown_drain_timeout,
        keep_records: args.shard.keep_records.get(),
        installed: Installed {
            webhooks: args.webhooks.clone(),
            policies: args.admission_policies.clone(),
            revision: args.policy_revision.clone(),
            monitors: engine.settings.monitors,
        },
        state: args.shard.state.as_deref().map(|name| session.key(name)),
    };
    leader::run(&engine, &options).await.map(|()| 0)
}

pub async fn sweep(session: &Session, args: &Sweep) -> anyhow::Result<u8> {
    // It reads no contents ahead of time, and so could not say what an uninstall destroyed.
    let settings =
        Settings { features: Feature::ALL.to_vec(), records_uninstalls: false, ..session.settings.clone() };
    let engine = start(session, &args.shard, settings);
    let options = sweep::Options {
        deployment: args.deployment.clone(),
        job: args.job.clone(),
        timeout: args.timeout,
        config_maps: args.shard.state.iter().chain(&args.history).map(|name| session.key(name)).collect(),
        rollback_rights: args.history.clone(),
        keep_records: args.shard.keep_records.get(),
    };
    let report = sweep::run(&engine, &options).await;
    output::emit(args.output, &report, || {
        let rows = report.fences.iter().map(|fence| {
            [fence.namespace.clone(), fence.name.clone(), output::word(&fence.result), fence.reason.clone()]
        });
        let mut text = output::table(["NAMESPACE", "NAME", "RESULT", "REASON"], rows);
        text +=
            &lines(&report.unmarked, &report.spared, &report.kept, &report.kept_volumes, &report.problems);
        text + &match report.remaining {
            Some(remaining) => format!("Fences seen: {}. Remaining: {remaining}.\n", report.fences.len()),
            None => "It is not known whether fences remain.\n".to_owned(),
        }
    })?;
    Ok(if report.is_clean() { 0 } else { FINDINGS })
}

pub async fn unmark(session: &Session, args: &Unmark) -> anyhow::Result<u8> {
    let (cluster, deadline) = (&session.cluster, Instant::now() + args.timeout);
    let mut named = Settings {
        features: args.marks.iter().chain(&args.keep).flat_map(|features| features.0.clone()).collect(),
        shard: args.selector.0.clone(),
        default_account: args.default_service_account.clone(),
        ..Settings::default()
    };
    args.data.apply(&mut named);
    let (earlier, now) = match (&args.history, args.new_selector.clone()) {
        (Some(name), _) => (history::read(cluster, &session.key(name)).await?, named),
        (None, Some(shard)) => (vec![named.clone()], Settings { shard, ..named }),
        (None, None) => (vec![named.clone()], Settings { features: Vec::new(), ..named }),
    };
    let mut code = 0;
    for earlier in &earlier {
        let unmarked =
            history::retire(cluster, &session.namespace, earlier, &now, args.keeps, deadline).await;
        output::print(&lines(
            &unmarked.removed,
            &Vec::from_iter(unmarked.spared),
            &Vec::from_iter(unmarked.kept),
            &unmarked.kept_volumes,
            &unmarked.problems,
        ))?;
        code = if unmarked.problems.is_empty() { code } else { FINDINGS };
    }
    if let Some(name) = args.history.as_ref().filter(|_| code == 0) {
        history::cut_short(cluster, &session.key(name), &now, &args.selector.1).await?;
    }
    Ok(code)
}

fn lines(
    unmarked: &[String],
    spared: &[String],
    kept: &[String],
    volumes: &[String],
    problems: &[String],
) -> String {
    let line = |label: &str, text: &str| format!("{label}: {}\n", printable(text));
    let unmarked = unmarked.iter().map(|object| line("Unmarked", object));
    let advice = "Flux was being refused those, and now leaves them alone. Delete by hand what should go.\n";
    let spared = spared
        .iter()
        .map(|object| line("Spared", object))
        .chain((!spared.is_empty()).then(|| advice.to_owned()));
    let advice = "To take those off too, run: helmrelease-guard unmark --marks=protection --keeps\n";
    let kept = (kept.iter().map(|object| line("Still has helm.sh/resource-policy keep", object)))
        .chain((!kept.is_empty()).then(|| advice.to_owned()));
    let advice = "They no longer expire. To bring one back, run helmrelease-guard restore. To free them: helmrelease-guard purge -A --all\n";
    let volumes = volumes
        .iter()
        .map(|it| line("Still kept", it))
        .chain((!volumes.is_empty()).then(|| advice.to_owned()));
    unmarked
        .chain(spared)
        .chain(kept)
        .chain(volumes)
        .chain(problems.iter().map(|problem| line("Problem", problem)))
        .collect()
}
