//! `outcomes`: how deletions ended.

use helmrelease::text::{clipped, printable};
use jiff::Timestamp;
use serde::Serialize;

use super::args::{Format, Outcomes};
use super::session::Session;
use super::{installs, output};
use guard_model::clock::between;
use guard_model::commands::helm_command;
use guard_model::duration::age;
use guard_model::record::Record;

#[derive(Serialize)]
struct Report {
    records: Vec<Record>,
}

pub async fn run(session: &Session, args: &Outcomes) -> anyhow::Result<u8> {
    let (now, (mut records, unreadable)) =
        (Timestamp::now(), installs::records(session, &args.records).await?);
    // A namespace that has been deleted still has its records.
    if !args.all_namespaces && records.iter().all(|it| it.release.namespace != session.namespace) {
        session.require_namespace().await?;
    }
    records.retain(|record| {
        (args.all_namespaces || record.release.namespace == session.namespace)
            && args.since.is_none_or(|since| between(record.recorded_at, now) <= since)
    });
    // An uninstall is offered only by `why`, which first checks that nothing has taken the release over.
    for record in records.iter_mut().filter(|record| record.advises_uninstall()) {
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
        let rows = report.records.iter().map(|record| {
            [
                record.release.namespace.clone(),
                format!("{}{}", if record.is_of_a_release() { "" } else { "ks/" }, record.release.name),
                record.outcome.name().to_owned(),
                age(between(record.recorded_at, now)),
                record.destroyed.len().to_string(),
                record.left.len().to_string(),
                clipped(&record.reason, 100),
            ]
        });
        output::table(["NAMESPACE", "NAME", "OUTCOME", "AGE", "DESTROYED", "LEFT", "REASON"], rows)
    })?;
    Ok(0)
}
