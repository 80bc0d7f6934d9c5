//! `status --watch`: what is there now, and then each change.

use std::collections::{HashMap, HashSet};

use futures::StreamExt;
use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use super::{Report, is_listed};
use crate::cli::args::{Format, Listing, PauseFilter};
use crate::cli::session::Session;
use crate::cli::standing::{HEADER, Standing};
use crate::cli::{installs, output};
use guard_client::watch::{self, Scope};
use guard_model::clock::between;
use guard_model::enforcement::cover::Cover;
use guard_model::object::Kind;
use guard_model::release::{Key, Release};
use guard_model::timing::TEST_AGAIN;

#[derive(Serialize)]
struct Change<'a> {
    #[serde(flatten)]
    release: &'a Standing,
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

    fn change(&mut self, release: &Standing, gone: bool) -> anyhow::Result<String> {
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
    filter: &PauseFilter,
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

    let mut shown: HashMap<Key, Standing> =
        report.releases.into_iter().map(|it| (Key::new(&it.namespace, &it.name), it)).collect();
    let labels = args.selector.to_string();
    let mut changes = session.cluster.watch::<Release>(&Scope {
        namespace: scope,
        labels: &labels,
        ..Scope::of(&Kind::Release)
    });
    // What went between the report and the watch's first listing.
    let mut unseen: HashSet<Key> = shown.keys().cloned().collect();
    let mut fresher: Option<Cover> = None;
    while output::print_while_read(&std::mem::take(&mut text))? {
        let gone = match changes.next().await {
            Some(watch::Change::Set(key, release)) => {
                if between(fresher.as_ref().unwrap_or(&session.cover).read_at, Timestamp::now()) >= TEST_AGAIN
                {
                    fresher =
                        Some(installs::cover(session).await.unwrap_or_else(|error| Cover {
                            unread: Some(error.message),
                            ..Cover::default()
                        }));
                }
                let cover = fresher.as_ref().unwrap_or(&session.cover);
                let now = Standing::of(&release, &session.settings, cover, Timestamp::now());
                let is_listed = is_listed(&release, filter, &session.settings);
                if shown.remove(&key).map_or(is_listed, |before| before != now) {
                    text = rows.change(&now, false)?;
                }
                unseen.remove(&key);
                shown.extend(is_listed.then_some((key, now)));
                continue;
            }
            Some(watch::Change::Gone(key, _)) => [key].into(),
            Some(watch::Change::Listed) => std::mem::take(&mut unseen),
            Some(watch::Change::Listing) => continue,
            Some(watch::Change::Failed(error)) if error.is_forbidden() || error.code == Some(401) => {
                return Err(error.into());
            }
            Some(watch::Change::Failed(error)) => {
                output::warn(&format!("the watch failed, and starts again: {error}"));
                continue;
            }
            None => break,
        };
        text = gone
            .iter()
            .filter_map(|key| shown.remove(key))
            .map(|last| rows.change(&last, true))
            .collect::<anyhow::Result<String>>()?;
    }
    Ok(())
}
