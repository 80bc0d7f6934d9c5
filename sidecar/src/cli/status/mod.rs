//! `status`: who suspended what, what is protected, and what is being deleted.

mod kustomizations;
mod watch;

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::{clipped, printable};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use self::kustomizations::Applied;
use super::args::{Format, Status};
use super::output;
use super::session::Session;
use crate::clock::between;
use crate::duration::age;
use crate::release::Release;

const HEADER: [&str; 8] = ["NAMESPACE", "NAME", "STATE", "OWNER", "USER", "AGE", "UNTIL", "REASON"];

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    namespace: String,
    name: String,
    suspended: bool,
    fenced: bool,
    deleting: bool,
    ownerless: bool,
    overdue: bool,
    unreadable: bool,
    protected: bool,
    holds: Option<String>,
    blocked_by: Option<String>,
    needed_by: Option<String>,
    #[serde(serialize_with = "policy_word")]
    deletion_policy: Choice,
    owner: Option<String>,
    user: Option<String>,
    reason: Option<String>,
    suspended_at: Option<Timestamp>,
    until: Option<Timestamp>,
    deleted_at: Option<Timestamp>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    releases: Vec<Summary>,
    #[serde(flatten)]
    kustomizations: kustomizations::Report,
}

fn policy_word<S: Serializer>(choice: &Choice, serializer: S) -> Result<S::Ok, S::Error> {
    (*choice != Choice::Unset).then(|| choice.word().unwrap_or("unreadable")).serialize(serializer)
}

impl Summary {
    pub fn of(release: &Release, owner_annotations: &[String], now: Timestamp) -> Self {
        let text = |key: &str| release.annotation(key).map(String::from);
        Self {
            namespace: release.namespace.clone(),
            name: release.name.clone(),
            suspended: release.suspend,
            fenced: release.is_fenced(),
            deleting: release.deleting,
            ownerless: release.is_ownerless(owner_annotations),
            overdue: release.is_overdue(now),
            unreadable: release.unreadable.is_some(),
            protected: release.is_protected(),
            holds: text(keys::HOLDS),
            blocked_by: release.blocked_by().map(String::from),
            needed_by: release.needed_by().map(String::from),
            deletion_policy: release.choice(),
            owner: release.owner(owner_annotations).map(String::from),
            user: text(keys::SUSPENDED_VIA),
            reason: text(keys::SUSPEND_REASON),
            suspended_at: release.annotation(keys::SUSPENDED_AT).and_then(|time| time.parse().ok()),
            until: release.suspended_until(),
            deleted_at: release.deleted_at,
        }
    }

    fn row(&self, now: Timestamp) -> [String; 8] {
        let states = [
            (self.deleting, "deleting"),
            (self.suspended, "suspended"),
            (self.deletion_policy == Choice::Orphan, "orphan"),
            (self.deletion_policy == Choice::Confirm, "confirm"),
            (self.deletion_policy == Choice::Uninstall, "uninstall"),
            (self.protected, "protected"),
            (self.blocked_by.is_some(), "blocked"),
            (self.needed_by.is_some(), "needed"),
            (self.fenced, "fenced"),
            (self.ownerless, "OWNERLESS"),
            (self.overdue, "OVERDUE"),
            (self.unreadable, "UNREADABLE"),
        ];
        let states: Vec<&str> =
            states.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        let cell = |text: &Option<String>| clipped(text.as_deref().unwrap_or_default(), 80);
        let holds = self.holds.as_ref().map(|data| format!("holds {data}"));
        let needed_by = self.needed_by.as_ref().map(|dependents| format!("needed by {dependents}"));
        [
            self.namespace.clone(),
            self.name.clone(),
            states.join(","),
            cell(&self.owner),
            cell(&self.user),
            self.deleted_at.or(self.suspended_at).map(|since| age(between(since, now))).unwrap_or_default(),
            self.until.map(|until| format!("{until:.0}")).unwrap_or_default(),
            cell(&self.reason.clone().or(holds).or(needed_by)),
        ]
    }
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
    let (scope, settings) = (session.scope(args).await, session.settings());
    let summarise = |release: Release| {
        applied.add(&release, &settings);
        releases.extend(is_listed(&release).then(|| Summary::of(&release, &session.owner_annotations, now)));
    };
    session.cluster.each_release(scope, &args.selector.to_string(), summarise).await?;
    let report =
        Report { releases, kustomizations: kustomizations::report(session, args, scope, &applied).await };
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
