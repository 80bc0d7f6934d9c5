//! `check`: am I safe? Whether admission enforces, whether the sidecar is well, and which data that covers.

mod advice;
mod approvals;
mod coverage;
mod installs;
pub mod kinds;
mod survey;

use helmrelease::text::printable;
use serde::Serialize;

use self::coverage::Row;
use self::installs::{Health, Problem};
use super::args::Format;
use super::session::Session;
use super::volumes::Prospects;
use super::{FINDINGS, output};
use guard_model::enforcement::State;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// What protection leaves out altogether.
    unguarded: Vec<String>,
    enforcement: State,
    installs: Vec<Health>,
    problems: Vec<Problem>,
    flux: Flux,
    /// It does not change the exit code.
    advice: Vec<Problem>,
    approvals: Vec<approvals::Approval>,
    coverage: Vec<Row>,
    /// The kinds that this user may not list.
    unread: Vec<String>,
}

#[derive(Serialize)]
struct Flux {
    version: Option<String>,
    limits: Vec<&'static str>,
}

impl Flux {
    fn of(version: Option<String>) -> Self {
        const LIMITS: [(u32, &str); 2] = [
            (3, "Before 2.3 it has no helm.toolkit.fluxcd.io/v2, which the sidecar and these commands read"),
            (
                9,
                "Before 2.9 it never retries a refused prune. status then gives the command that finishes one",
            ),
        ];
        let minor =
            version.as_deref().and_then(|it| it.strip_prefix("v2.")?.split('.').next()?.parse::<u32>().ok());
        let limits = LIMITS.into_iter().filter(|(until, _)| minor.is_some_and(|it| it < *until));
        Self { version, limits: limits.map(|(_, text)| text).collect() }
    }
}

pub async fn run(session: &Session, is_everywhere: bool, format: Format) -> anyhow::Result<u8> {
    let found = survey::read(session, is_everywhere).await?;
    let (enforcement, installs, problems) = installs::examine(session, found.scope);
    let report = Report {
        unguarded: kinds::gaps(session).await,
        enforcement,
        installs,
        problems,
        coverage: coverage::rows(session, &found, &Prospects::read(session).await),
        advice: advice::all(session, &found),
        approvals: approvals::all(&found),
        flux: Flux::of(found.flux_version),
        unread: found.unread,
    };
    output::emit(format, &report, || report.text())?;
    Ok(if report.problems.is_empty() { 0 } else { FINDINGS })
}

impl Report {
    /// Problems come last, where a long table cannot push them off the screen.
    fn text(&self) -> String {
        let mut lines =
            vec![format!("Flux: {}", self.flux.version.as_deref().unwrap_or("its version cannot be read"))];
        lines.extend(self.flux.limits.iter().map(|limit| format!("  {limit}.")));
        lines.extend(self.installs.iter().map(Health::line));
        lines.extend(
            (!self.unread.is_empty())
                .then(|| format!("Not shown, as you may not list them: {}", self.unread.join(", "))),
        );
        lines.push(coverage::summary(&self.coverage));
        lines.push(format!("Enforcement: {}", self.enforcement.name()));
        let paragraph = |Problem { cause, fix, command }: &Problem| {
            let lines = [format!("{}.", output::sentence(cause)), fix.clone()];
            joined(lines.into_iter().chain(command.iter().map(|command| format!("  {command}"))))
        };
        let unguarded = joined(self.unguarded.iter().map(|gap| format!("{gap}.")));
        let mut parts = vec![unguarded, coverage::table(&self.coverage), approvals::table(&self.approvals)];
        parts.extend(
            self.advice
                .iter()
                .map(paragraph)
                .chain([joined(lines)])
                .chain(self.problems.iter().map(paragraph)),
        );
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<String>>().join("\n")
    }
}

fn joined(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| printable(&line) + "\n").collect()
}

#[test]
fn an_older_flux_has_more_limits() {
    let limits = |version: &str| Flux::of(Some(version.to_owned())).limits.len();
    assert_eq!(["v2.2.3", "v2.8.8", "v2.9.0", "v2.10.1", "latest"].map(limits), [2, 1, 0, 0, 0]);
}
