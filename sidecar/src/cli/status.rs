//! `status`: who suspended what, what is protected, and what is being deleted.

use std::collections::HashMap;

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::{clipped, printable};
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use super::args::{Format, Listing};
use super::output;
use super::session::Session;
use crate::cluster::kustomizations::Kustomization;
use crate::release::{Key, Release};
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
    protected: bool,
    holds: Option<String>,
    blocked_by: Option<String>,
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
    refused_prunes: Vec<RefusedPrune>,
}

#[derive(Serialize)]
struct RefusedPrune {
    kustomization: Key,
    /// `Kind/namespace/name` or `Kind/name`.
    object: String,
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
            cell(&self.reason.clone().or_else(|| Some(format!("holds {}", self.holds.as_ref()?)))),
        ]
    }
}

pub async fn run(session: &Session, args: &Listing) -> anyhow::Result<u8> {
    let (now, mut releases) = (Timestamp::now(), Vec::new());
    let summarise = |release: Release| {
        let is_guarded =
            release.choice() != Choice::Unset || release.is_protected() || release.blocked_by().is_some();
        if is_guarded
            || release.suspend
            || release.is_fenced()
            || release.deleting
            || release.unreadable.is_some()
        {
            releases.push(Summary::of(&release, &session.owner_annotations, now));
        }
    };
    session.cluster.each_release(session.scope(args), &args.selector.to_string(), summarise).await?;
    let refused_prunes = refused_prunes(session, args, &releases).await;
    if releases.is_empty() && refused_prunes.is_empty() && args.output == Format::Table {
        let place =
            session.scope(args).map_or("any namespace".to_owned(), |name| format!("namespace {name}"));
        output::note(&format!("No suspended, protected or deleting HelmReleases in {place}."));
    }
    let report = Report { releases, refused_prunes };
    output::emit(args.output, &report, || {
        let header = ["NAMESPACE", "NAME", "STATE", "OWNER", "USER", "AGE", "UNTIL", "REASON"];
        let releases = output::table(header, report.releases.iter().map(|release| release.row(now)));
        let prunes =
            report.refused_prunes.iter().map(|prune| [prune.kustomization.to_string(), prune.object.clone()]);
        let prunes = output::table(["KUSTOMIZATION", "WAITS TO PRUNE"], prunes);
        [releases, prunes].into_iter().filter(|table| !table.is_empty()).collect::<Vec<String>>().join("\n")
    })?;
    Ok(0)
}

/// Kustomizations are seldom in their releases' namespace, so all are read where that is allowed.
async fn refused_prunes(session: &Session, args: &Listing, releases: &[Summary]) -> Vec<RefusedPrune> {
    let listed: HashMap<String, &Summary> =
        releases.iter().map(|it| (format!("{}/{}/{}", keys::KIND, it.namespace, it.name), it)).collect();
    let is_in_scope = |object: &str| {
        let is_whole_scope = session.scope(args).is_none_or(|name| object.split('/').nth(1) == Some(name));
        listed.contains_key(object) || (args.selector.selects_all() && is_whole_scope)
    };
    let mut prunes = Vec::new();
    let mut collect = |kustomization: Kustomization| {
        // One that is being deleted reports no failure, and retries for ever.
        let objects: Vec<String> = match kustomization.metadata.deletion_timestamp {
            None => kustomization.refused_prunes().into_iter().map(String::from).collect(),
            Some(_) => {
                let ids =
                    kustomization.inventory().map(|it| format!("{}/{}/{}", it.kind, it.namespace, it.name));
                ids.filter(|id| listed.get(id).is_some_and(|it| it.protected || it.blocked_by.is_some()))
                    .collect()
            }
        };
        let objects = objects.into_iter().filter(|object| is_in_scope(object));
        prunes.extend(objects.map(|object| RefusedPrune { kustomization: kustomization.key(), object }));
    };
    let mut result = session.cluster.each_kustomization(None, &mut collect).await;
    if result.as_ref().is_err_and(|error| error.is_forbidden()) && session.scope(args).is_some() {
        result = session.cluster.each_kustomization(session.scope(args), &mut collect).await;
    }
    if let Err(error) = result {
        output::note(&printable(&format!("Refused prunes are not shown: {error}")));
    }
    prunes
}
