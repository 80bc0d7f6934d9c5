//! `status`: who suspended what, and what is being deleted.

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::clipped;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::args::{Format, Listing};
use super::output;
use super::session::Session;
use crate::release::Release;
use crate::timing::{age, between};

#[derive(Serialize)]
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
struct Report {
    releases: Vec<Summary>,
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
            (self.fenced, "fenced"),
            (self.ownerless, "OWNERLESS"),
            (self.overdue, "OVERDUE"),
            (self.unreadable, "UNREADABLE"),
        ];
        let states: Vec<&str> =
            states.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        let cell = |text: &Option<String>| clipped(text.as_deref().unwrap_or_default(), 80);
        [
            self.namespace.clone(),
            self.name.clone(),
            states.join(","),
            cell(&self.owner),
            cell(&self.user),
            self.deleted_at.or(self.suspended_at).map(|since| age(between(since, now))).unwrap_or_default(),
            self.until.map(|until| format!("{until:.0}")).unwrap_or_default(),
            cell(&self.reason),
        ]
    }
}

pub async fn run(session: &Session, args: &Listing) -> anyhow::Result<u8> {
    let (now, mut releases) = (Timestamp::now(), Vec::new());
    let summarise = |release: Release| {
        if release.suspend
            || release.is_marked_orphan()
            || release.is_fenced()
            || release.deleting
            || release.unreadable.is_some()
        {
            releases.push(Summary::of(&release, &session.owner_annotations, now));
        }
    };
    session.cluster.each_release(session.scope(args), &args.selector.to_string(), summarise).await?;
    if releases.is_empty() && args.output == Format::Table {
        let place =
            session.scope(args).map_or("any namespace".to_owned(), |name| format!("namespace {name}"));
        output::note(&format!("No suspended, fenced or deleting HelmReleases in {place}."));
    }
    let report = Report { releases };
    let header = ["NAMESPACE", "NAME", "STATE", "OWNER", "USER", "AGE", "UNTIL", "REASON"];
    output::emit(args.output, &report, || {
        output::table(header, report.releases.iter().map(|release| release.row(now)))
    })?;
    Ok(0)
}
