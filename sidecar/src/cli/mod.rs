//! The command line.

mod aim;
mod args;
mod audit;
mod census;
mod check;
mod connection;
mod delete;
mod diff;
mod edit;
mod explain;
mod input;
mod installs;
mod log;
mod orphan;
mod outcomes;
mod output;
mod pauses;
mod preconditions;
mod preview;
mod report;
mod service;
mod session;
mod stakes;
mod standing;
mod status;
mod teardown;
mod volumes;
mod why;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use helmrelease::text::printable;

use args::{Cli, Command};
use installs::Question;
use session::Session;

use guard_model::settings::Settings;

/// The command worked, and found something wrong or unfinished.
const FINDINGS: u8 = 1;
const ERROR: u8 = 2;

pub async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let text = error.to_string();
            let cause = text.rsplit_once("\n\n").map_or(text.as_str(), |(cause, _hint)| cause);
            output::note(&printable(cause));
            return ExitCode::from(ERROR);
        }
        Err(error) => error.exit(),
    };
    ExitCode::from(dispatch(cli).await.unwrap_or_else(|error| {
        output::error(&error);
        ERROR
    }))
}

async fn dispatch(Cli { command, global }: Cli) -> anyhow::Result<u8> {
    // The commands that the chart starts are told everything. The others ask the cluster, and flags override that.
    let told = || Session::open(&global);
    let with_installs = async || {
        let mut session = told().await?;
        session.cover = installs::cover(&session).await?;
        anyhow::Ok(session)
    };
    // Choosing among shards lists the namespace's releases.
    let asking = async |question: Question<'_>, flags: &dyn Fn(&mut Settings)| {
        let mut session = with_installs().await?;
        session.settings = installs::settings(&session, question).await;
        global.apply(&mut session.settings);
        flags(&mut session.settings);
        anyhow::Ok(session)
    };
    let (here, none) = (Question::default(), &|_: &mut Settings| ());
    let quietly = Question { is_quiet: true, ..here };
    match command {
        Command::Check(args) => {
            let is_everywhere = args.all_namespaces || global.namespace.is_none();
            let session = asking(Question { is_everywhere, ..quietly }, &|it| args.data.apply(it)).await?;
            check::run(&session, is_everywhere, args.output).await
        }
        Command::Status(args) => {
            status::run(
                &asking(Question { is_everywhere: args.listing.all_namespaces, ..here }, none).await?,
                &args,
            )
            .await
        }
        Command::Why(args) => why::run(&asking(here, &|it| args.planner.apply(it)).await?, &args).await,
        Command::Preview(args) => {
            let namespace = args.kustomization.as_ref().map(|key| key.namespace.as_str());
            let is_everywhere = args.all_namespaces || args.filename.is_some();
            preview::run(
                &asking(Question { namespace, is_everywhere, ..here }, &|it| args.data.apply(it)).await?,
                &args,
            )
            .await
        }
        Command::Diff(args) => diff::run(&args),
        Command::Delete(args) => delete::run(&asking(here, &|it| args.data.apply(it)).await?, &args).await,
        Command::Volumes(args) => volumes::list(&with_installs().await?, &args).await,
        Command::Restore(args) => volumes::restore(&asking(quietly, none).await?, &args).await,
        Command::Purge(args) => volumes::purge(&with_installs().await?, &args).await,
        Command::Outcomes(args) => outcomes::run(&told().await?, &args).await,
        Command::Audit(args) => {
            audit::run(
                &asking(Question { is_everywhere: args.listing.all_namespaces, ..here }, none).await?,
                &args,
            )
            .await
        }
        Command::Suspend(args) => pauses::suspend(&asking(quietly, none).await?, &args).await,
        Command::Handover(args) => pauses::handover(&asking(quietly, none).await?, &args).await,
        Command::Resume(args) => {
            let question = Question { is_everywhere: args.pauses.all_namespaces, ..quietly };
            pauses::resume(&asking(question, none).await?, &args).await
        }
        Command::Orphan(args) => orphan::run(&asking(quietly, none).await?, &args).await,
        Command::Teardown(args) => {
            anyhow::ensure!(
                global.namespace.is_some(),
                "teardown deletes releases, so name their namespace with -n"
            );
            teardown::run(&asking(here, &|it| args.apply(it)).await?, &args).await
        }
        Command::Run(args) => service::run(&told().await?, &args).await,
        Command::Sweep(args) => service::sweep(&told().await?, &args).await,
        Command::Unmark(args) => service::unmark(&told().await?, &args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "helmrelease-guard", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
    }
}
