//! The words for what a release holds.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use helmrelease::text::clipped;

use super::{Item, Spared, Unknown};

pub const UNKNOWN_DATA: &str = "data of unknown kind";
pub const MOST_NAMED: usize = 4;

/// A few names, and no count: a mark must stay small, and change seldom.
pub fn some_of(names: impl Iterator<Item = String>) -> Option<String> {
    let mut names: Vec<String> = names.collect();
    names.sort();
    names.dedup();
    let more = if names.len() > MOST_NAMED { " and more" } else { "" };
    names.truncate(MOST_NAMED);
    (!names.is_empty()).then(|| names.join(", ") + more)
}

/// How many of each kind, in a few words.
pub fn counted<'a>(items: impl Iterator<Item = &'a Item>) -> Option<String> {
    let mut counts: BTreeMap<(bool, &str), usize> = BTreeMap::new();
    for item in items {
        *counts.entry((item.is_series, &item.object.kind)).or_default() += 1;
    }
    let words = counts.iter().take(MOST_NAMED).map(|(&(is_series, kind), &count)| match (is_series, count) {
        (true, _) => "StatefulSet claims".to_owned(),
        (false, 1) => format!("1 {kind}"),
        (false, _) => format!("{count} {kind}{}", if kind.ends_with(['s', 'h', 'x']) { "es" } else { "s" }),
    });
    let words: Vec<String> =
        words.chain((counts.len() > MOST_NAMED).then(|| "and more".to_owned())).collect();
    (!words.is_empty()).then(|| clipped(&words.join(", "), 200))
}

impl Display for Item {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.object, if self.is_series { "N" } else { "" })
    }
}

impl Display for Spared {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ResourcePolicy | Self::OtherResourcePolicy => "helm.sh/resource-policy keeps it",
            Self::CrdFolder => "Helm never deletes what is in crds/",
            Self::Retained => "its StatefulSet retains it",
            Self::Hook => "it is a hook with no delete policy",
            Self::Propagation => "deletionPropagation is orphan",
            Self::Stranded => "a failed upgrade stranded it: only an earlier revision has it",
        })
    }
}

impl Display for Unknown {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(number) => {
                write!(out, "Flux remembers revision {number}, and Helm does not have it")
            }
            Self::Unreadable { secret, cause } => write!(out, "Secret {secret}: {cause}"),
            Self::NoInventory => out.write_str("it is in another cluster, and Flux keeps no inventory of it"),
            Self::Unrendered => {
                out.write_str("what its chart had installed, since the renderer printed none of it")
            }
            Self::Unanswered(error) => write!(out, "Helm's revisions: {error}"),
        }
    }
}
