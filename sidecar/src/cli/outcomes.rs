//! `outcomes`: how deletions ended.

use helmrelease::text::{clipped, printable};
use jiff::Timestamp;
use serde::Serialize;

use super::args::{Format, Outcomes};
use super::output;
use super::session::Session;
use crate::aftermath::FullRecord;
use crate::clock::between;
use crate::duration::age;
use crate::record::helm_command;

#[derive(Serialize)]
struct Report {
    records: Vec<FullRecord>,
}

pub async fn run(session: &Session, args: &Outcomes) -> anyhow::Result<u8> {
    let (now, (mut records, unreadable)) = (Timestamp::now(), session.records(&args.records).await?);
    records.retain(|FullRecord { record, .. }| {
        (args.all_namespaces || record.release.namespace == session.namespace)
            && args.since.is_none_or(|since| between(record.recorded_at, now) <= since)
    });
    // An uninstall is offered only by `why`, which first checks that nothing has taken the release over.
    for FullRecord { record, .. } in records.iter_mut().filter(|full| full.record.advises_uninstall()) {
        record.cleanup = record.aimed(helm_command("history", &record.storage));
    }
    for name in unreadable {
        output::note(&printable(&format!("Outcome record {name} is damaged.")));
    }
    if records.is_empty() && args.output == Format::Table {
        output::note("No outcome records. An uninstall that destroyed no data and left nothing has none.");
    }
    let report = Report { records };
    output::emit(args.output, &report, || {
        let rows = report.records.iter().map(|FullRecord { record, aftermath }| {
            [
                record.release.namespace.clone(),
                record.release.name.clone(),
                record.outcome.name().to_owned(),
                age(between(record.recorded_at, now)),
                aftermath.destroyed.len().to_string(),
                aftermath.left.len().to_string(),
                clipped(&record.reason, 100),
            ]
        });
        output::table(["NAMESPACE", "NAME", "OUTCOME", "AGE", "DESTROYED", "LEFT", "REASON"], rows)
    })?;
    Ok(0)
}
