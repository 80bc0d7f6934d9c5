//! What `audit` has found, and its text.

use std::collections::HashMap;

use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

use super::{objects, stranded};
use crate::cli::output;
use crate::cli::session::Session;
use guard_client::survey::Surveyor;
use guard_model::clock::between;
use guard_model::commands::helm_command;
use guard_model::contents::words::some_of;
use guard_model::duration::age;
use guard_model::helm::Revision;
use guard_model::manifest::Reference;
use guard_model::plan::Outcome;
use guard_model::record::Record;
use guard_model::release::Key;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// Leaks and stuck revisions.
    pub findings: Vec<Item>,
    /// Kept on purpose, by their outcome records.
    pub orphans: Vec<Item>,
    pub managed: usize,
    pub helm_cli: usize,
    pub unread: Vec<String>,
    /// What suspended Kustomizations left when they were deleted.
    pub unpruned: Vec<Leftover>,
    #[serde(flatten)]
    pub objects: Option<objects::Report>,
    #[serde(flatten)]
    pub stranded: Option<stranded::Report>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub kind: Kind,
    pub storage: Key,
    pub revision: u64,
    pub status: String,
    pub modified_at: Option<Timestamp>,
    pub helm_release: Option<Key>,
    /// An uninstall only where that destroys no data.
    pub cleanup: String,
    /// What an uninstall would or might destroy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub destroys: Vec<String>,
    /// No HelmRelease resolves to it.
    #[serde(skip)]
    pub is_unclaimed: bool,
}

/// An object or a HelmRelease that nothing manages any longer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    #[serde(flatten)]
    pub object: Reference,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup: Option<String>,
}

/// A table under its heading, and then the commands.
pub fn section(heading: &str, leftovers: &[Leftover]) -> String {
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
pub enum Kind {
    Leaked,
    Stuck,
    Orphaned,
}

impl Item {
    pub fn new(kind: Kind, revision: Revision, helm_release: Option<Key>, cleanup: String) -> Self {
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
    pub fn count(&self) -> usize {
        let objects = self.objects.as_ref().map_or(0, |report| report.objects.len());
        self.findings.len()
            + self.unpruned.len()
            + objects
            + self.stranded.as_ref().map_or(0, |report| report.stranded.len())
    }

    /// A leak cannot be told from an orphan that has no record, so data is never offered up.
    pub async fn weigh(&mut self, session: &Session, surveyor: &Surveyor<'_>) {
        let items: Vec<&mut Item> = self.findings.iter_mut().filter(|item| item.is_unclaimed).collect();
        let storages: Vec<Key> = items.iter().map(|item| item.storage.clone()).collect();
        let losses = surveyor.losses(&storages).await;
        for (item, destroys) in items.into_iter().zip(losses).filter(|(_, destroys)| !destroys.is_empty()) {
            (item.cleanup, item.destroys) =
                (session.command(&helm_command("history", &item.storage)), destroys);
        }
    }

    /// An orphan's record counts unless something has installed the release since. It must be the newest
    /// record, or be of the HelmRelease that wrote the revision: a later one may have left it untouched.
    pub fn set_orphans_aside(&mut self, records: &[Record]) {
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

    pub fn text(&self) -> String {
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
        text += &section("LEFT BY A SUSPENDED KUSTOMIZATION", &self.unpruned);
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
