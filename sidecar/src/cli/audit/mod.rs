//! `audit`: what has already leaked. It only reads, and needs nothing installed.

mod objects;
mod report;
mod stranded;
mod unpruned;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::ensure;
use futures::StreamExt;
use indicatif::ProgressBar;
use jiff::Timestamp;

use self::report::{Item, Kind, Leftover, Report, section};
use super::args::Audit;
use super::session::{Session, nothing_matches};
use super::{ERROR, FINDINGS, installs, output};
use guard_client::ApiResult;
use guard_client::survey::Surveyor;
use guard_model::clock::between;
use guard_model::commands::{guard_command, helm_command, uninstall_command};
use guard_model::helm::{Header, Revision};
use guard_model::record::Record;
use guard_model::release::{DEFAULT_UNINSTALL_TIMEOUT, Key, Release};
use guard_model::verdict::survey::Want;

const AT_ONCE: usize = 8;
/// Beyond its timeout, so that an uninstall that is still running is not called stuck.
const STUCK_MARGIN: Duration = Duration::from_secs(60);

/// The HelmRelease that resolves to a Helm release.
struct Claim {
    key: Key,
    uninstall_timeout: Duration,
}

enum Class {
    Managed,
    HelmCli,
    Finding(Item),
    Unread(String),
    Gone,
}

pub async fn run(session: &Session, args: &Audit) -> anyhow::Result<u8> {
    if !args.listing.all_namespaces {
        session.require_namespace().await?;
    }
    let scope = session.scope(&args.listing).await;
    let mut report = audit(session, args, scope, &output::progress("Listing")).await?;
    if args.listing.all_namespaces && scope.is_some() {
        report.unread.push("other namespaces".to_owned());
    }
    output::emit(args.listing.output, &report, || report.text())?;
    Ok(match (report.unread.is_empty(), report.count() == 0) {
        (false, _) => ERROR,
        (true, false) => FINDINGS,
        (true, true) => 0,
    })
}

async fn audit(
    session: &Session,
    args: &Audit,
    scope: Option<&str>,
    progress: &ProgressBar,
) -> anyhow::Result<Report> {
    let stage = |name: &'static str| {
        progress.set_position(0);
        progress.set_message(name);
    };
    stage("Listing Helm revisions and HelmReleases");
    let labels = args.listing.selector.to_string();
    let surveyor = Surveyor::new(&session.cluster, &session.settings);
    let revisions = async {
        let found = session.cluster.newest_revisions(scope, &labels, || progress.inc(1)).await?;
        ensure!(labels.is_empty() || !found.is_empty(), nothing_matches("Helm release", scope, &labels));
        // Leaks are weighed by their claims, and the HelmReleases take far longer to list than both.
        surveyor.answer(scope.map(|it| Want::Claims(it.to_owned())).into_iter().collect(), &|| ()).await;
        Ok(found)
    };
    let claims = async {
        match claims(session, None, progress).await {
            Err(error) if error.is_forbidden() && scope.is_some() => {
                ApiResult::Ok((claims(session, scope, progress).await?, false))
            }
            claims => Ok((claims?, true)),
        }
    };
    let (revisions, claims) = tokio::join!(revisions, claims);
    let (revisions, (claims, sees_all)) = (revisions?, claims?);

    stage("Reading Helm revisions");
    let mut report = Report::default();
    let is_managed = |it: &Revision| claims.contains_key(&it.storage) && !it.is_uninstalling();
    let (managed, to_read): (Vec<Revision>, Vec<Revision>) =
        revisions.into_values().filter(Revision::is_live).partition(is_managed);
    report.managed = managed.len();
    let mut classes = futures::stream::iter(to_read)
        .map(|revision| classify(session, &surveyor, revision, &claims, sees_all))
        .buffered(AT_ONCE);
    while let Some(class) = classes.next().await {
        progress.inc(1);
        match class {
            Class::Managed => report.managed += 1,
            Class::HelmCli => report.helm_cli += 1,
            Class::Finding(item) => report.findings.push(item),
            Class::Unread(what) => report.unread.push(what),
            Class::Gone => {}
        }
    }
    report.weigh(session, &surveyor).await;
    let needs_records = !report.findings.is_empty() || args.objects;
    let (records, unread) = match installs::records(session, &args.records).await {
        Ok((found, damaged)) => {
            (found, damaged.iter().map(|name| format!("outcome record {name}: it is damaged")).collect())
        }
        Err(error) => {
            (Vec::new(), vec![format!("outcome records, so some leaks may be deliberate orphans: {error}")])
        }
    };
    report.unread.extend(unread.into_iter().filter(|_| needs_records));
    let (records, of_kustomizations): (Vec<Record>, Vec<Record>) =
        records.into_iter().partition(Record::is_of_a_release);
    report.set_orphans_aside(&records);
    if labels.is_empty() {
        report.unpruned = unpruned::find(session, scope, &of_kustomizations, &mut report.unread).await;
    }
    if args.objects {
        stage("Listing kinds");
        report.objects = Some(objects::find(session, scope, &records, progress, &mut report.unread).await?);
    }
    if args.stranded {
        stage("Looking for owners");
        report.stranded = Some(stranded::find(session, scope, progress, &mut report.unread).await?);
    }
    Ok(report)
}

async fn claims(
    session: &Session,
    namespace: Option<&str>,
    progress: &ProgressBar,
) -> ApiResult<HashMap<Key, Claim>> {
    let mut claims = HashMap::new();
    let note = |release: Release| {
        progress.inc(1);
        claims.extend(release.claimed_storage().map(|storage| (storage, Claim::of(&release))));
    };
    session.cluster.each_release(namespace, "", note).await?;
    Ok(claims)
}

/// Without `sees_all`, a HelmRelease in another namespace may resolve to it, so no uninstall is offered.
async fn classify(
    session: &Session,
    surveyor: &Surveyor<'_>,
    revision: Revision,
    claims: &HashMap<Key, Claim>,
    sees_all: bool,
) -> Class {
    let (header, payload) = match session.cluster.header_and_payload(&revision).await {
        Ok(Some(read)) => read,
        Ok(None) => return Class::Gone,
        Err(error) => return Class::Unread(format!("Helm release {}: {error}", revision.storage)),
    };
    if let Some(claim) = claims.get(&revision.storage) {
        return claim.classify(session, revision, &header);
    }
    let cleanup = session.command(&match sees_all {
        true => uninstall_command(&revision.storage, &header.target_namespace),
        false => helm_command("history", &revision.storage),
    });
    let Some(origin) = header.origin.clone() else {
        return match is_stuck(&revision, &header, DEFAULT_UNINSTALL_TIMEOUT) {
            true => Class::Finding(Item::new(Kind::Stuck, revision, None, cleanup)),
            false => Class::HelmCli,
        };
    };
    // The list may have covered one namespace only, and is a little old by now.
    match session.cluster.release(&origin).await {
        Ok(Some(release)) if release.unreadable.is_some() => {
            Class::Unread(format!("HelmRelease {origin}: it is malformed"))
        }
        Ok(Some(release)) if release.claims(&revision.storage) => {
            Claim::of(&release).classify(session, revision, &header)
        }
        // With a kubeconfig it may point back at this very cluster.
        Ok(Some(release)) if release.storage() == revision.storage => Class::Managed,
        Ok(_) => {
            surveyor.note_newest(&revision, payload).await;
            Class::Finding(Item::new(Kind::Leaked, revision, Some(origin), cleanup))
        }
        Err(error) => Class::Unread(format!(
            "HelmRelease {origin}, which made Helm release {}: {error}",
            revision.storage
        )),
    }
}

fn is_stuck(revision: &Revision, header: &Header, timeout: Duration) -> bool {
    let since = revision.uninstalling_since(header);
    since.is_some_and(|since| between(since, Timestamp::now()) > timeout + STUCK_MARGIN)
}

impl Claim {
    fn of(release: &Release) -> Self {
        Self {
            key: release.key(),
            uninstall_timeout: release.uninstall_timeout().unwrap_or(DEFAULT_UNINSTALL_TIMEOUT),
        }
    }

    /// A HelmRelease still wants this one, so the next step is `why` and not an uninstall.
    fn classify(&self, session: &Session, revision: Revision, header: &Header) -> Class {
        if !is_stuck(&revision, header, self.uninstall_timeout) {
            return Class::Managed;
        }
        let command = session.command(&guard_command("why", &self.key));
        Class::Finding(Item {
            is_unclaimed: false,
            ..Item::new(Kind::Stuck, revision, Some(self.key.clone()), command)
        })
    }
}
