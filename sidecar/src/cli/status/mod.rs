//! `status`: who suspended what, what is protected, and what is being deleted.

mod data;
mod kustomizations;
mod watch;

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use self::kustomizations::Applied;
use super::args::{Format, Status};
use super::output;
use super::session::Session;
use super::standing::{HEADER, Standing};
use crate::release::Release;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    releases: Vec<Standing>,
    #[serde(flatten)]
    kustomizations: kustomizations::Report,
}

fn is_listed(release: &Release) -> bool {
    release.choice() != Choice::Unset
        || release.is_protected()
        || release.blocked_by().or(release.needed_by()).is_some()
        || release.suspend
        || release.is_fenced()
        || release.deleting
        || release.unreadable.is_some()
}

pub async fn run(session: &Session, Status { listing: args, watch }: &Status) -> anyhow::Result<u8> {
    let (now, mut releases, mut applied) = (Timestamp::now(), Vec::new(), Applied::default());
    let scope = session.scope(args).await;
    let summarise = |release: Release| {
        applied.add(&release, &session.settings);
        releases.extend(
            is_listed(&release).then(|| Standing::of(&release, &session.settings, &session.cover, now)),
        );
    };
    session.cluster.each_release(scope, &args.selector.to_string(), summarise).await?;
    let report =
        Report { releases, kustomizations: kustomizations::report(session, args, scope, &applied).await };
    let lapses = report.releases.iter().flat_map(|it| &it.lapse).chain(report.kustomizations.lapses());
    for cause in lapses.map(|it| &it.cause).collect::<BTreeSet<&String>>() {
        output::warn(&format!(
            "do not count on a refusal: {cause}. Run: {}",
            session.command("helmrelease-guard check")
        ));
    }
    if *watch {
        return watch::run(session, args, scope, report).await.map(|()| 0);
    }
    let mut tables = vec![output::table(HEADER, report.releases.iter().map(|release| release.row(now)))];
    tables.extend(report.kustomizations.tables());
    tables.retain(|table| !table.is_empty());
    if tables.is_empty() && args.output == Format::Table {
        let place = scope.map_or("any namespace".to_owned(), |name| format!("namespace {name}"));
        output::note(&printable(&format!("No suspended, protected or deleting HelmReleases in {place}.")));
    }
    output::emit(args.output, &report, || tables.join("\n")).map(|()| 0)
}
