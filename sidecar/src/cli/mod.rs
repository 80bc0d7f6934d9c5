//! The command line.

mod args;
mod audit;
mod connection;
mod delete;
mod orphan;
mod outcomes;
mod output;
mod preview;
mod service;
mod session;
mod several;
mod status;
mod suspension;
mod teardown;
mod why;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use helmrelease::text::printable;

use args::{Cli, Command};
use session::Session;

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
    let session = || Session::open(&global);
    match command {
        Command::Status(args) => status::run(&session().await?, &args).await,
        Command::Why(args) => why::run(&session().await?, &args).await,
        Command::Preview(args) => preview::run(&session().await?, &args).await,
        Command::Delete(args) => delete::run(&session().await?, &args).await,
        Command::Outcomes(args) => outcomes::run(&session().await?, &args).await,
        Command::Audit(args) => audit::run(&session().await?, &args).await,
        Command::Suspend(args) => suspension::suspend(&session().await?, &args).await,
        Command::Resume(args) => suspension::resume(&session().await?, &args).await,
        Command::Orphan(args) => orphan::run(&session().await?, &args).await,
        Command::Teardown(args) => {
            anyhow::ensure!(
                global.namespace.is_some(),
                "teardown deletes releases, so name their namespace with -n"
            );
            teardown::run(&session().await?, &args).await
        }
        Command::Run(args) => service::run(&session().await?, &args).await,
        Command::Sweep(args) => service::sweep(&session().await?, &args).await,
        Command::Unmark(args) => service::unmark(&session().await?, &args).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "helmrelease-guard", &mut script);
            output::print(&String::from_utf8_lossy(&script)).map(|()| 0)
        }
    }
}
