//! A verdict for a terminal, and for a pull request.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::keys;
use helmrelease::text::printable;

use crate::cli::output;
use guard_model::contents::words::some_of;
use guard_model::manifest::Reference;
use guard_model::release::Key;
use guard_model::verdict::report::{Action, Entry, Forecast, Lists, Purpose, Refusal, Remedy, Verdict};

const OTHERS: &str = "Objects of no release";

/// Escapes or quotes users' text.
pub type Quote = fn(&str) -> String;

pub fn plain(verdict: &Verdict) -> String {
    let table = |lists: &Lists| {
        let rows = rows(lists).map(|(fate, object, reason)| [fate.to_owned(), object, reason]);
        output::table(["FATE", "OBJECT", "REASON"], rows)
    };
    let releases =
        verdict.releases.iter().map(|it| heading(it, printable).join("\n") + "\n" + &table(&it.lists));
    let others =
        Some(table(&verdict.objects)).filter(|it| !it.is_empty()).map(|it| format!("{OTHERS}:\n{it}"));
    releases
        .chain(others)
        .chain(notes(verdict, printable))
        .chain([headline(verdict) + "\n"])
        .collect::<Vec<String>>()
        .join("\n")
}

pub fn markdown(verdict: &Verdict) -> String {
    let table = |lists: &Lists| markdown_table(rows(lists));
    let releases = verdict
        .releases
        .iter()
        .map(|it| format!("### {}\n{}", heading(it, code).join("\n\n"), table(&it.lists)));
    let others =
        Some(table(&verdict.objects)).filter(|it| !it.is_empty()).map(|it| format!("### {OTHERS}\n{it}"));
    [format!("**{}**\n", headline(verdict))]
        .into_iter()
        .chain(releases)
        .chain(others)
        .chain(notes(verdict, code))
        .collect::<Vec<String>>()
        .join("\n")
}

pub fn markdown_table(rows: impl Iterator<Item = (&'static str, String, String)>) -> String {
    let cell = |text: &str| code(text).replace('|', "\\|");
    let rows: String = rows
        .map(|(fate, object, reason)| format!("| {fate} | {} | {} |\n", cell(&object), cell(&reason)))
        .collect();
    if rows.is_empty() { rows } else { format!("\n| Fate | Object | Reason |\n| --- | --- | --- |\n{rows}") }
}

/// One paragraph for each annotation. Each remedy comes with the environments that need it, if there are several.
pub fn advice<'a>(remedies: impl Iterator<Item = (&'a Remedy, String)>, quote: Quote) -> Vec<String> {
    let mut lines: BTreeMap<(Purpose, &Reference, &str, String), BTreeSet<&str>> = BTreeMap::new();
    for (Remedy { purpose, on, annotation, value }, places) in remedies {
        lines.entry((*purpose, on, annotation, places)).or_default().insert(value);
    }
    let paragraph = |((purpose, on, annotation, places), values): (
        (Purpose, &Reference, &str, String),
        BTreeSet<&str>,
    )| {
        let (on, value) = (quote(&on.to_string()), Vec::from_iter(values).join(", "));
        let places = if places.is_empty() { places } else { format!(" in {}", quote(&places)) };
        let lead = match purpose {
            Purpose::KeepFirst => {
                format!("{on} only moves{places}. To keep it, first merge this annotation on it")
            }
            Purpose::Approve => format!("If the loss is meant, annotate {on}{places}"),
            Purpose::ApproveFirst => {
                format!("If the loss is meant, first merge this annotation on {on}{places}")
            }
        };
        let value = if annotation == keys::REINSTALL { serde_json::json!(value).to_string() } else { value };
        format!("{lead}:\n  {}\n", quote(&format!("{annotation}: {value}")))
    };
    lines.into_iter().map(paragraph).collect()
}

fn notes(verdict: &Verdict, quote: Quote) -> impl Iterator<Item = String> {
    let unrendered = some_of(verdict.unrendered.iter().map(Reference::to_string));
    let unrendered = unrendered
        .map(|names| format!("Not checked, since the input has no output of them: {}\n", quote(&names)));
    unrendered.into_iter().chain(advice(verdict.remedies().map(|it| (it, String::new())), quote))
}

/// In a code span, no link, mention or tag is live.
pub fn code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'"))
}

fn heading(forecast: &Forecast, quote: Quote) -> Vec<String> {
    let action = match forecast.action {
        Action::Uninstall => "is uninstalled",
        Action::Reinstall => "is reinstalled",
        Action::Keep => "goes with no uninstall",
        Action::Damage => "loses data",
        Action::Upgrade => "is upgraded",
    };
    let dependents: Vec<String> = forecast.dependents.iter().map(Key::to_string).collect();
    let lines = [
        Some(format!("HelmRelease {} {action}", quote(&forecast.release.to_string()))),
        Some(format!("Why: {}", quote(&forecast.cause.to_string()))),
        refusal(&forecast.refusal, quote),
        forecast
            .successor
            .as_ref()
            .map(|key| format!("The same Helm release is used by {}", quote(&key.to_string()))),
        (!dependents.is_empty()).then(|| format!("Needed by: {}", quote(&dependents.join(", ")))),
    ];
    lines.into_iter().flatten().collect()
}

fn refusal(refusal: &Refusal, quote: Quote) -> Option<String> {
    let text = quote(&refusal.text()?);
    Some(match &refusal.lapse {
        None => format!("The guard would refuse: {text}"),
        Some(lapse) => format!("DO NOT COUNT ON A REFUSAL: {}. The guard's objection: {text}", quote(lapse)),
    })
}

fn rows(lists: &Lists) -> impl Iterator<Item = (&'static str, String, String)> {
    let row = |fate: &'static str| {
        move |entry: &Entry| {
            let refusal = refusal(&entry.refusal, str::to_owned).map(|refusal| format!(". {refusal}"));
            let undo = entry.undo.as_ref().map(|prospect| format!(". {prospect}"));
            (
                if entry.approved == Some(true) { "DESTROYED, approved" } else { fate },
                entry.object.to_string(),
                format!("{}{}{}", entry.reason, refusal.unwrap_or_default(), undo.unwrap_or_default()),
            )
        }
    };
    let unknown = lists.unknown.iter().map(|what| ("UNKNOWN", "?".to_owned(), what.to_string()));
    let destroyed = lists.destroys.iter().map(row("DESTROYED"));
    destroyed
        .chain(unknown)
        .chain(lists.removes.iter().map(row("removed")))
        .chain(lists.leaves.iter().map(row("left")))
}

fn headline(verdict: &Verdict) -> String {
    let [destroyed, removed, left, unknown] = [
        verdict.count(|lists| lists.destroys.len()),
        verdict.count(|lists| lists.removes.len()),
        verdict.count(|lists| lists.leaves.len()),
        verdict.count(|lists| lists.unknown.len()),
    ];
    let headline = match (destroyed, unknown) {
        (1.., _) => "This destroys data",
        (0, 1..) => "It is unknown whether this destroys data",
        (0, 0) => "This destroys no data",
    };
    format!("{headline}. Destroyed: {destroyed}. Removed: {removed}. Left: {left}. Unknown: {unknown}.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use guard_model::verdict::report::Why;

    #[test]
    fn names_stay_text_in_markdown() {
        let mut verdict = Verdict::default();
        let nasty = "a|b`\n<img src=x> [c](d) @team\\";
        verdict.objects.removes.push(Entry::new(&Reference::new("v1", "Role", "", nasty), Why::Requested));
        let row = markdown(&verdict).lines().last().map(String::from);
        assert_eq!(row.unwrap(), r"| removed | `Role a\|b'\n<img src=x> [c](d) @team\` | `it is deleted` |");
    }
}
