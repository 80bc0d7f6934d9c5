//! What `check` says of each bound claim and data object.

use helmrelease::keys;
use serde::Serialize;

use super::survey::Found;
use crate::cli::output;
use crate::cli::session::Session;
use crate::cli::volumes::Prospects;
use guard_model::commands::annotate_command;
use guard_model::object::{Kind, Target};
use guard_model::release::Key;
use guard_model::stakes::coverage::{self, Opening};
use guard_model::verdict::prospect::Prospect;

#[derive(Serialize)]
pub struct Row {
    coverage: Coverage,
    kind: String,
    #[serde(flatten)]
    key: Key,
    size: Option<String>,
    /// `Kind/namespace/name`
    owner: Option<String>,
    reason: String,
    fix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    undo: Option<Prospect>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Coverage {
    Both,
    Guarded,
    Recoverable,
    Neither,
}

/// The most exposed come last.
pub fn rows(session: &Session, found: &Found<'_>, prospects: &Prospects<'_>) -> Vec<Row> {
    let row = |(object, guard): (&Target, coverage::Coverage)| {
        let claim = found.world.claims.get(&object.key).filter(|_| object.kind == Kind::Claim);
        let is_retained =
            claim.and_then(|it| it.volume.as_ref()).is_some_and(|it| found.retained.contains(it));
        let (is_guarded, mut reason, fix) = judge(session, found, object, &guard);
        let undo = claim.filter(|_| !is_retained).map(|_| prospects.of(&found.world, &object.key));
        reason.extend(is_retained.then_some(". Its volume has the policy Retain"));
        reason.extend(undo.as_ref().filter(|_| session.cover.undo().is_some()).map(|it| format!(". {it}")));
        Row {
            coverage: match (is_guarded, is_retained || undo.as_ref().is_some_and(Prospect::is_kept)) {
                (true, true) => Coverage::Both,
                (true, false) => Coverage::Guarded,
                (false, true) => Coverage::Recoverable,
                (false, false) => Coverage::Neither,
            },
            kind: object.kind.name().to_owned(),
            key: object.key.clone(),
            size: claim.and_then(|it| it.size.clone()),
            owner: coverage::source(&found.world, object).as_ref().map(Target::entry),
            reason,
            fix,
            undo,
        }
    };
    let mut rows: Vec<Row> = coverage::all(&found.world).map(row).collect();
    rows.sort_by(|a, b| (a.coverage, &a.key, &a.kind).cmp(&(b.coverage, &b.key, &b.kind)));
    rows
}

/// Whether it is guarded, why, and what would make it so.
fn judge(
    session: &Session,
    found: &Found<'_>,
    object: &Target,
    guard: &coverage::Coverage,
) -> (bool, String, Option<String>) {
    use coverage::Coverage::{Approved, Guarded, Open};
    let exposed = |reason: &str, fix: &str| (false, reason.to_owned(), Some(fix.to_owned()));
    let may_be_scaled = object.kind == Kind::Claim && found.unread.iter().any(|it| it == "statefulsets");
    match (guard, session.cover.of_object(object)) {
        (Open(opening @ Opening::ScaleDown(_)), _) | (Open(opening), None) => {
            exposed(&opening.to_string(), &fix(session, object, opening))
        }
        (_, Some(lapse)) => (false, output::sentence(&lapse.cause), None),
        (Guarded, None) if may_be_scaled => exposed(
            "It is marked, but a scale-down may delete it",
            "Run this as a user who may list StatefulSets",
        ),
        (Guarded, None) => (true, "Its deletion is refused".to_owned(), None),
        (Approved, None) => exposed("Its loss is approved", "Remove the approval"),
    }
}

fn fix(session: &Session, object: &Target, opening: &Opening) -> String {
    match opening {
        Opening::ScaleDown(_) => {
            "Set persistentVolumeClaimRetentionPolicy.whenScaled: Retain there".to_owned()
        }
        Opening::Owner(Target { kind, .. }) => {
            let kind = format!("{}.{}", kind.name(), kind.group());
            format!(
                "Have Flux apply that, and list {} in protection.moreKinds if it is no data kind",
                kind.trim_end_matches('.')
            )
        }
        Opening::OwnDeletion(_) => "undo.enabled keeps its volume".to_owned(),
        Opening::ApprovedAbove(_) | Opening::NotFluxs | Opening::Unmarked => {
            session.command(&annotate_command(object, keys::DELETION_POLICY, "confirm"))
        }
    }
}

pub fn table(rows: &[Row]) -> String {
    let cells = |it: &Row| {
        let object = format!("{}/{}", it.kind, it.key.to_string().trim_start_matches('/'));
        let word =
            if it.coverage == Coverage::Neither { "NEITHER".to_owned() } else { output::word(&it.coverage) };
        let [size, owner, fix] = [&it.size, &it.owner, &it.fix].map(|text| text.clone().unwrap_or_default());
        [word, object, size, owner, it.reason.clone(), fix]
    };
    output::table(["COVERAGE", "DATA", "SIZE", "OWNER", "REASON", "FIX"], rows.iter().map(cells))
}

pub fn summary(rows: &[Row]) -> String {
    let [both, guarded, recoverable, neither] =
        [Coverage::Both, Coverage::Guarded, Coverage::Recoverable, Coverage::Neither]
            .map(|coverage| rows.iter().filter(|it| it.coverage == coverage).count());
    format!("Data: {guarded} guarded, {recoverable} recoverable, {both} both, {neither} neither")
}
