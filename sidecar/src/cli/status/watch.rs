//! `status --watch`: what is there now, and then each change.

use std::collections::{HashMap, HashSet};
use std::pin::pin;

use futures::StreamExt;
use helmrelease::text::printable;
use jiff::Timestamp;
use kube::Api;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use serde::Serialize;

use super::{HEADER, Report, Summary, is_listed};
use crate::cli::args::{Format, Listing};
use crate::cli::output;
use crate::cli::session::Session;
use crate::cluster::PAGE_SIZE;
use crate::cluster::watched::{Watched, failure};
use crate::release::Key;

#[derive(Serialize)]
struct Change<'a> {
    #[serde(flatten)]
    release: &'a Summary,
    gone: bool,
}

/// Rows come one at a time, so a column can only widen.
struct Rows {
    format: Format,
    widths: [usize; HEADER.len()],
}

impl Rows {
    fn line(&mut self, row: [String; HEADER.len()]) -> String {
        let cell = |(text, width): (String, &mut usize)| {
            let text = if text.is_empty() { "-".to_owned() } else { printable(&text) };
            *width = text.chars().count().max(*width);
            format!("{text:width$}   ", width = *width)
        };
        row.into_iter().zip(&mut self.widths).map(cell).collect::<String>().trim_end().to_owned() + "\n"
    }

    fn change(&mut self, release: &Summary, gone: bool) -> anyhow::Result<String> {
        let mut row = release.row(Timestamp::now());
        if gone {
            "gone".clone_into(&mut row[2]);
        }
        let separator = if self.format == Format::Yaml { "---\n" } else { "" };
        Ok(separator.to_owned() + &output::render(self.format, &Change { release, gone }, || self.line(row))?)
    }
}

/// Returns when nothing reads the output any more.
pub async fn run(
    session: &Session,
    args: &Listing,
    scope: Option<&str>,
    report: Report,
) -> anyhow::Result<()> {
    let mut rows = Rows { format: args.output, widths: [0; HEADER.len()] };
    let first: Vec<[String; HEADER.len()]> = [HEADER.map(String::from)]
        .into_iter()
        .chain(report.releases.iter().map(|it| it.row(Timestamp::now())))
        .collect();
    first.iter().for_each(|row| _ = rows.line(row.clone()));
    let mut text = output::render(args.output, &report, || {
        let above = report
            .kustomizations
            .tables()
            .into_iter()
            .filter(|table| !table.is_empty())
            .map(|table| table + "\n");
        above.chain(first.into_iter().map(|row| rows.line(row))).collect()
    })?;

    let mut shown: HashMap<Key, Summary> =
        report.releases.into_iter().map(|it| (Key::new(&it.namespace, &it.name), it)).collect();
    let client = session.cluster.client.clone();
    let api: Api<Watched> =
        scope.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
    let config = watcher::Config::default().page_size(PAGE_SIZE).labels(&args.selector.to_string());
    let (mut events, mut unseen) = (pin!(watcher::watcher(api, config).default_backoff()), HashSet::new());
    while output::print_while_read(&std::mem::take(&mut text))? {
        match events.next().await.transpose().map_err(failure) {
            Ok(Some(Event::Init)) => unseen = shown.keys().cloned().collect(),
            Ok(Some(Event::Apply(Watched { release, .. }) | Event::InitApply(Watched { release, .. }))) => {
                let (key, now) =
                    (release.key(), Summary::of(&release, &session.owner_annotations, Timestamp::now()));
                unseen.remove(&key);
                if shown.remove(&key).map_or(is_listed(&release), |before| before != now) {
                    text = rows.change(&now, false)?;
                }
                shown.extend(is_listed(&release).then_some((key, now)));
            }
            Ok(Some(Event::Delete(Watched { release, .. }))) => {
                text = shown
                    .remove(&release.key())
                    .map(|last| rows.change(&last, true))
                    .transpose()?
                    .unwrap_or_default();
            }
            Ok(Some(Event::InitDone)) => {
                let vanished = unseen.drain().filter_map(|key| shown.remove(&key));
                text = vanished.map(|last| rows.change(&last, true)).collect::<anyhow::Result<String>>()?;
            }
            Ok(None) => break,
            Err(error) if error.is_forbidden() || error.code == Some(401) => return Err(error.into()),
            Err(error) => output::warn(&format!("the watch failed, and starts again: {error}")),
        }
    }
    Ok(())
}
