//! The verdicts of one or more environments, for a reviewer: what they share is said once.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::text::printable;

use crate::cli::output;
use crate::cli::report::{self, Quote, code};
use guard_model::contents::words::some_of;
use guard_model::manifest::Reference;
use guard_model::verdict::report::{Action, Entry, Remedy, Verdict};

/// Of each fate. A comment on a pull request has 65,536 characters at most.
const MOST_ROWS: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Destroyed,
    Unconfirmed,
    Approved,
    Uninstalled,
    Reinstalled,
    Unknown,
}

type Environments<'a> = BTreeSet<&'a str>;

#[derive(Default)]
pub struct Summary<'a> {
    /// By fate, object and reason.
    rows: BTreeMap<(Fate, String, String), Environments<'a>>,
    remedies: BTreeMap<&'a Remedy, Environments<'a>>,
    environments: usize,
    approved: usize,
    pub unapproved: usize,
    pub unknown: usize,
}

impl Fate {
    fn word(self) -> &'static str {
        match self {
            Self::Destroyed => "DESTROYED",
            Self::Unconfirmed => "UNCONFIRMED",
            Self::Approved => "destroyed, approved",
            Self::Uninstalled => "uninstalled",
            Self::Reinstalled => "reinstalled",
            Self::Unknown => "unknown",
        }
    }
}

impl<'a> Summary<'a> {
    pub fn of(verdicts: impl Iterator<Item = (&'a str, &'a Verdict)>) -> Self {
        let (mut summary, mut unrendered) =
            (Self::default(), BTreeMap::<&Reference, Environments<'a>>::new());
        for (name, verdict) in verdicts {
            summary.add(name, verdict);
            verdict.unrendered.iter().for_each(|owner| _ = unrendered.entry(owner).or_default().insert(name));
        }
        let mut groups: BTreeMap<(&str, Environments<'a>), Vec<&Reference>> = BTreeMap::new();
        unrendered
            .into_iter()
            .for_each(|(owner, places)| groups.entry((&owner.kind, places)).or_default().push(owner));
        for ((kind, places), owners) in groups {
            let names = some_of(owners.iter().map(|it| it.key().to_string())).unwrap_or_default();
            let object = format!("{} {kind}{}", owners.len(), if owners.len() == 1 { "" } else { "s" });
            summary.rows.insert(
                (Fate::Unknown, object, format!("the renderer printed no output of {names}")),
                places,
            );
        }
        summary
    }

    fn add(&mut self, name: &'a str, verdict: &'a Verdict) {
        let mut row = |fate: Fate, object: String, reason: String| {
            _ = self.rows.entry((fate, object, reason)).or_default().insert(name)
        };
        let of_releases =
            verdict.releases.iter().map(|it| (format!("HelmRelease {}", it.release), &it.lists));
        for (owner, lists) in of_releases.chain([(String::new(), &verdict.objects)]) {
            for Entry { object, reason, size, approved, .. } in &lists.destroys {
                let size = size.as_ref().map(|size| format!(" ({size})")).unwrap_or_default();
                let reason = if owner.is_empty() { reason.to_string() } else { format!("{owner}: {reason}") };
                row(
                    if *approved == Some(true) { Fate::Approved } else { Fate::Destroyed },
                    format!("{object}{size}"),
                    reason,
                );
            }
            lists.unknown.iter().for_each(|gap| row(Fate::Unknown, owner.clone(), gap.to_string()));
        }
        for forecast in &verdict.releases {
            let fate = match forecast.action {
                _ if forecast.remedy.is_some() => Fate::Unconfirmed,
                Action::Uninstall => Fate::Uninstalled,
                Action::Reinstall => Fate::Reinstalled,
                Action::Keep | Action::Damage | Action::Upgrade => continue,
            };
            let approval = if forecast.approved == Some(true) { "; that is approved" } else { "" };
            row(fate, format!("HelmRelease {}", forecast.release), format!("{}{approval}", forecast.cause));
        }
        verdict.remedies().for_each(|remedy| _ = self.remedies.entry(remedy).or_default().insert(name));
        self.environments += 1;
        self.unapproved += verdict.unapproved();
        self.approved +=
            verdict.lists().flat_map(|it| &it.destroys).filter(|it| it.approved == Some(true)).count();
        self.unknown += verdict.count(|lists| lists.unknown.len()) + verdict.unrendered.len();
    }

    fn headline(&self) -> String {
        let verdict = match (self.unapproved, self.approved, self.unknown) {
            (1.., _, _) => "This destroys data that nobody has approved",
            (0, 1.., 0) => "This destroys only data whose loss is approved",
            (0, _, 1..) => "No unapproved loss was found, but not all could be checked",
            (0, 0, 0) => "This destroys no data",
        };
        format!(
            "{verdict}. Unapproved: {}. Approved: {}. Unknown: {}.",
            self.unapproved, self.approved, self.unknown
        )
    }

    fn places(&self, places: &Environments<'_>) -> String {
        match self.environments {
            2.. if places.len() == self.environments => format!("all {} environments", self.environments),
            _ => Vec::from_iter(places.iter().copied()).join(", "),
        }
    }

    /// Each is a fate, an object and a reason.
    fn rows(&self, most: usize) -> Vec<(&'static str, String, String)> {
        let (mut rows, mut counts) = (Vec::new(), BTreeMap::<Fate, usize>::new());
        for ((fate, object, reason), places) in &self.rows {
            let (count, places) = (counts.entry(*fate).or_default(), self.places(places));
            *count += 1;
            let reason = if places.is_empty() { reason.clone() } else { format!("{reason}. In {places}") };
            rows.extend((*count <= most).then(|| {
                (fate.word(), if object.is_empty() { "?".to_owned() } else { object.clone() }, reason)
            }));
        }
        let cut = counts.into_iter().filter(|(_, count)| *count > most);
        rows.extend(cut.map(|(fate, count)| {
            (fate.word(), format!("{} more", count - most), "-o table lists them all".to_owned())
        }));
        rows
    }

    fn advice(&self, quote: Quote) -> Vec<String> {
        report::advice(self.remedies.iter().map(|(remedy, places)| (*remedy, self.places(places))), quote)
    }

    pub fn plain(&self) -> String {
        let rows =
            self.rows(usize::MAX).into_iter().map(|(fate, object, reason)| [fate.to_owned(), object, reason]);
        let table = Some(output::table(["FATE", "OBJECT", "REASON"], rows)).filter(|it| !it.is_empty());
        let parts = [self.headline() + "\n"].into_iter().chain(table).chain(self.advice(printable));
        parts.collect::<Vec<String>>().join("\n")
    }

    pub fn markdown(&self) -> String {
        let advice = self.advice(code).into_iter().take(MOST_ROWS).map(|it| format!("\n- {it}"));
        format!(
            "**{}**\n{}{}",
            self.headline(),
            report::markdown_table(self.rows(MOST_ROWS).into_iter()),
            advice.collect::<String>()
        )
    }
}
