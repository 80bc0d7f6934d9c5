//! `audit`: what has already leaked. It only reads, and needs nothing installed.

mod objects;
mod stranded;

use std::collections::HashMap;
use std::time::Duration;

use futures::StreamExt;
use helmrelease::text::printable;
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Serialize;

use super::args::Audit;
use super::session::Session;
use super::{ERROR, FINDINGS, installs, output};
use crate::clock::between;
use crate::cluster::ApiResult;
use crate::cluster::survey::Surveyor;
use crate::commands::{guard_command, helm_command, uninstall_command};
use crate::duration::age;
use crate::helm::{Header, Revision};
use crate::manifest::Reference;
use crate::plan::Outcome;
use crate::record::Record;
use crate::release::{DEFAULT_UNINSTALL_TIMEOUT, Key, Release};
use crate::stakes::words::some_of;

const AT_ONCE: usize = 8;
/// Beyond its timeout, so that an uninstall that is still running is not called stuck.
const STUCK_MARGIN: Duration = Duration::from_secs(60);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Leaks and stuck revisions.
    findings: Vec<Item>,
    /// Kept on purpose, by their outcome records.
    orphans: Vec<Item>,
    managed: usize,
    helm_cli: usize,
    unread: Vec<String>,
    #[serde(flatten)]
    objects: Option<objects::Report>,
    #[serde(flatten)]
    stranded: Option<stranded::Report>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    kind: Kind,
    storage: Key,
    revision: u64,
    status: String,
    modified_at: Option<Timestamp>,
    helm_release: Option<Key>,
    /// An uninstall only where that destroys no data.
    cleanup: String,
    /// What an uninstall would or might destroy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    destroys: Vec<String>,
    /// No HelmRelease resolves to it.
    #[serde(skip)]
    is_unclaimed: bool,
}

/// An object or a HelmRelease that nothing manages any longer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Leftover {
    #[serde(flatten)]
    object: Reference,
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    cleanup: Option<String>,
}

/// A table under its heading, and then the commands.
fn section(heading: &str, leftovers: &[Leftover]) -> String {
    let table = output::table(
        [heading, "REASON"],
        leftovers.iter().map(|it| [it.object.to_string(), it.reason.clone()]),
    );
    let commands: String =
        leftovers.iter().filter_map(|it| Some(format!("  {}\n", printable(it.cleanup.as_ref()?)))).collect();
    match (table.is_empty(), commands.is_empty()) {
        (true, _) => table,
        (false, true) => table + "\n",
        (false, false) => format!("{table}\nOnce you know that nothing needs them:\n{commands}\n"),
    }
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Leaked,
    Stuck,
    Orphaned,
}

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
) -> ApiResult<Report> {
    let stage = |name: &'static str| {
        progress.set_position(0);
        progress.set_message(name);
    };
    // Revisions first: a release that is installed meanwhile then has its HelmRelease in the second list.
    stage("Listing Helm revisions");
    let labels = args.listing.selector.to_string();
    let revisions = session.cluster.newest_revisions(scope, &labels, || progress.inc(1)).await?;
    stage("Listing HelmReleases");
    let (claims, sees_all) = match claims(session, None, progress).await {
        Err(error) if error.is_forbidden() && scope.is_some() => {
            (claims(session, scope, progress).await?, false)
        }
        claims => (claims?, true),
    };

    stage("Reading Helm revisions");
    let mut report = Report::default();
    let live = revisions.into_values().filter(Revision::is_live);
    let mut classes = futures::stream::iter(live)
        .map(|revision| classify(session, revision, &claims, sees_all))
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
    report.weigh(session).await;
    let mut records = Vec::new();
    if !report.findings.is_empty() || args.objects {
        match installs::records(session, &args.records).await {
            Ok((found, unreadable)) => {
                records = found;
                report.set_orphans_aside(&records);
                report
                    .unread
                    .extend(unreadable.iter().map(|name| format!("outcome record {name}: it is damaged")));
            }
            Err(error) => report
                .unread
                .push(format!("outcome records, so some leaks may be deliberate orphans: {error}")),
        }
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
    revision: Revision,
    claims: &HashMap<Key, Claim>,
    sees_all: bool,
) -> Class {
    let claim = claims.get(&revision.storage);
    if claim.is_some() && !revision.is_uninstalling() {
        return Class::Managed;
    }
    let header = match session.cluster.header(&revision).await {
        Ok(Some(read)) => read,
        Ok(None) => return Class::Gone,
        Err(error) => return Class::Unread(format!("Helm release {}: {error}", revision.storage)),
    };
    if let Some(claim) = claim {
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
        Ok(_) => Class::Finding(Item::new(Kind::Leaked, revision, Some(origin), cleanup)),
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

impl Item {
    fn new(kind: Kind, revision: Revision, helm_release: Option<Key>, cleanup: String) -> Self {
        let Revision { storage, number, status, modified_at, .. } = revision;
        Self {
            kind,
            storage,
            revision: number,
            status,
            modified_at,
            helm_release,
            cleanup,
            destroys: Vec::new(),
            is_unclaimed: true,
        }
    }
}

impl Report {
    fn count(&self) -> usize {
        let objects = self.objects.as_ref().map_or(0, |report| report.objects.len());
        self.findings.len() + objects + self.stranded.as_ref().map_or(0, |report| report.stranded.len())
    }

    /// A leak cannot be told from an orphan that has no record, so data is never offered up.
    async fn weigh(&mut self, session: &Session) {
        let items: Vec<&mut Item> = self.findings.iter_mut().filter(|item| item.is_unclaimed).collect();
        let storages: Vec<Key> = items.iter().map(|item| item.storage.clone()).collect();
        let losses = Surveyor::new(&session.cluster, &session.settings).losses(&storages).await;
        for (item, destroys) in items.into_iter().zip(losses).filter(|(_, destroys)| !destroys.is_empty()) {
            (item.cleanup, item.destroys) =
                (session.command(&helm_command("history", &item.storage)), destroys);
        }
    }

    /// An orphan's record counts unless something has installed the release since. It must be the newest
    /// record, or be of the HelmRelease that wrote the revision: a later one may have left it untouched.
    fn set_orphans_aside(&mut self, records: &[Record]) {
        let mut by_storage: HashMap<Key, Vec<&Record>> = HashMap::new();
        for record in
            records.iter().rev().filter(|record| !record.remote && record.outcome != Outcome::Uninstalled)
        {
            by_storage.entry(record.storage.clone()).or_default().push(record);
        }
        let is_orphan = |item: &Item| {
            let mut newest_first = by_storage.get(&item.storage).into_iter().flatten().enumerate();
            item.kind == Kind::Leaked
                && newest_first.any(|(place, record)| {
                    record.outcome == Outcome::Orphaned
                        && item.modified_at <= Some(record.recorded_at)
                        && (place == 0 || item.helm_release.as_ref() == Some(&record.release))
                })
        };
        let orphans = self.findings.extract_if(.., |item| is_orphan(item));
        self.orphans = orphans.map(|item| Item { kind: Kind::Orphaned, ..item }).collect();
    }

    fn text(&self) -> String {
        let now = Timestamp::now();
        let rows = self.findings.iter().chain(&self.orphans).map(|item| {
            [
                item.storage.namespace.clone(),
                item.storage.name.clone(),
                output::word(&item.kind),
                item.status.clone(),
                item.modified_at.map(|time| age(between(time, now))).unwrap_or_default(),
                item.helm_release.as_ref().map(Key::to_string).unwrap_or_default(),
            ]
        });
        let mut text =
            output::table(["NAMESPACE", "HELM RELEASE", "FINDING", "STATUS", "AGE", "HELMRELEASE"], rows);
        let (harmless, with_data): (Vec<&Item>, Vec<&Item>) =
            self.findings.iter().partition(|item| item.destroys.is_empty());
        if !self.findings.is_empty() {
            text += "\nAn orphan with no outcome record looks like a leak, so someone may have meant to keep these.\n";
        }
        if !harmless.is_empty() {
            text += "Once you know that nothing needs them:\n";
            text.extend(harmless.iter().map(|item| format!("  {}\n", printable(&item.cleanup))));
        }
        for item in with_data {
            let data = some_of(item.destroys.iter().cloned()).unwrap_or_default();
            text +=
                &printable(&format!("Uninstalling {} would destroy {data}. To look at it:", item.storage));
            text += &format!("\n  {}\n", printable(&item.cleanup));
        }
        text.extend((!self.findings.is_empty()).then_some('\n'));
        text.extend(self.objects.as_ref().map(objects::Report::text));
        text.extend(self.stranded.as_ref().map(stranded::Report::text));
        text.extend(self.unread.iter().map(|what| format!("Could not read {}\n", printable(what))));
        text + &format!(
            "Findings: {}. Orphaned on purpose: {}. Managed by Flux: {}. Made by the Helm CLI: {}. Not read: {}.\n",
            self.count(),
            self.orphans.len(),
            self.managed,
            self.helm_cli,
            self.unread.len()
        )
    }
}
