//! `status`: who suspended what, what is protected, and what is being deleted.

mod data;
mod kustomizations;
mod watch;

use std::collections::BTreeSet;

use anyhow::ensure;
use helmrelease::intent::Choice;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use self::kustomizations::Applied;
use super::args::{Format, PauseFilter, Status};
use super::session::{Session, nothing_matches, place};
use super::standing::{HEADER, Standing};
use super::{check, output};
use guard_model::release::Release;
use guard_model::settings::Settings;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    releases: Vec<Standing>,
    #[serde(flatten)]
    kustomizations: kustomizations::Report,
}

fn is_listed(release: &Release, filter: &PauseFilter, settings: &Settings) -> bool {
    if filter.is_given() {
        return filter.passes(release.pause(&settings.owner_annotations).as_ref());
    }
    release.choice() != Choice::Unset
        || release.is_protected()
        || release.blocked_by().or(release.needed_by()).is_some()
        || release.suspend
        || release.is_fenced()
        || release.deleting
        || release.unreadable.is_some()
}

pub async fn run(session: &Session, Status { listing: args, filter, watch }: &Status) -> anyhow::Result<u8> {
    let (now, mut releases, mut applied) = (Timestamp::now(), Vec::new(), Applied::default());
    let scope = session.scope(args).await;
    if scope.is_some() {
        session.require_namespace().await?;
    }
    let summarise = |release: Release| {
        applied.add(&release, &session.settings);
        releases.extend(
            is_listed(&release, filter, &session.settings)
                .then(|| Standing::of(&release, &session.settings, &session.cover, now)),
        );
    };
    session.cluster.each_release(scope, &args.selector.to_string(), summarise).await?;
    let labels = args.selector.to_string();
    // A watch may be waiting for the first one.
    ensure!(
        *watch || labels.is_empty() || !applied.is_empty(),
        nothing_matches("HelmRelease", scope, &labels)
    );
    let kustomizations = kustomizations::report(session, args, scope, &applied).await;
    let report = Report { releases, kustomizations: kustomizations.narrowed(filter) };
    let lapses = report.releases.iter().flat_map(|it| &it.lapse).chain(report.kustomizations.lapses());
    for cause in lapses.map(|it| &it.cause).collect::<BTreeSet<&String>>() {
        output::warn(&format!(
            "do not count on a refusal: {cause}. Run: {}",
            session.command("helmrelease-guard check")
        ));
    }
    if session.settings.protects() {
        check::kinds::gaps(session).await.iter().for_each(|gap| output::warn(gap));
    }
    if *watch {
        return watch::run(session, args, filter, scope, report).await.map(|()| 0);
    }
    let mut tables = vec![output::table(HEADER, report.releases.iter().map(|release| release.row(now)))];
    tables.extend(report.kustomizations.tables());
    tables.retain(|table| !table.is_empty());
    if tables.is_empty() && args.output == Format::Table {
        let what =
            if filter.is_given() { "such pause" } else { "suspended, protected or deleting HelmReleases" };
        output::note(&printable(&format!("No {what} in {}.", place(scope))));
    }
    output::emit(args.output, &report, || tables.join("\n")).map(|()| 0)
}
