//! The entries of `may-destroy`, and the objects that they are bound to.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::keys;

use super::World;
use crate::object::{Kind, Node, Target};
use crate::release::Key;

/// Each one costs a look at every change beneath it.
pub const MOST_ENTRIES: usize = 500;

/// By entry: the uid of its object, or `None` for one that never binds.
pub type Bindings = BTreeMap<String, Option<String>>;

/// Why an entry approves nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unbound {
    Unreadable,
    NotAtStake,
    Ambiguous,
    TooMany,
}

/// The entries, and each line that has anything else, whole. Such a line approves nothing: "do not destroy" before
/// an entry must not count as that entry. Too many entries count as none.
pub fn entries(text: Option<&str>) -> BTreeSet<&str> {
    if has_too_many(text) { BTreeSet::new() } else { items(text).collect() }
}

pub fn has_too_many(text: Option<&str>) -> bool {
    items(text).nth(MOST_ENTRIES).is_some()
}

fn items(text: Option<&str>) -> impl Iterator<Item = &str> {
    let lines =
        text.unwrap_or_default().lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    lines.flat_map(|line| match words(line).all(|word| parse(word).is_some()) {
        true => words(line).collect(),
        false => vec![line],
    })
}

/// Commas or spaces part the words. People write a block of YAML as a list, with dashes and quotes.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let words = line.split(is_a_separator).map(|word| word.trim_matches(['"', '\'', '[', ']']));
    words.filter(|word| !matches!(*word, "" | "-"))
}

fn is_a_separator(letter: char) -> bool {
    letter == ',' || letter.is_whitespace()
}

/// `Kind/namespace/name` or `Kind/name`, where the kind may have its group after a dot.
fn parse(entry: &str) -> Option<(&str, Option<&str>, Key)> {
    let parts: Vec<&str> = entry.split('/').collect();
    let (kind, key) = match parts[..] {
        _ if parts.contains(&"") || entry.contains(is_a_separator) => return None,
        [kind, name] => (kind, Key::new("", name)),
        [kind, namespace, name] => (kind, Key::new(namespace, name)),
        _ => return None,
    };
    Some(kind.split_once('.').map_or((kind, None, key.clone()), |(kind, group)| (kind, Some(group), key)))
}

/// The objects that an entry could mean.
pub fn named_by(world: &World, entry: &str) -> Result<Vec<Target>, Unbound> {
    let (name, group, key) = parse(entry).ok_or(Unbound::Unreadable)?;
    let kinds = Kind::all().chain(world.data.other_kinds().cloned());
    let fitting = kinds
        .filter(|it| it.name().eq_ignore_ascii_case(name) && group.is_none_or(|group| group == it.group()));
    Ok(fitting.map(|kind| kind.named(key.clone())).filter(|it| world.node(it).is_some()).collect())
}

/// Those of the entries that it has now.
pub fn stored(approver: Node<'_>) -> Bindings {
    let json = approver.annotation(keys::MAY_DESTROY_UIDS);
    let mut bindings: Bindings = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    let entries = entries(approver.annotation(keys::MAY_DESTROY));
    bindings.retain(|entry, _| entries.contains(entry.as_str()));
    bindings
}

/// The entries that the sidecar sees for the first time.
pub fn unseen(approver: Node<'_>) -> Vec<&str> {
    let stored = stored(approver);
    entries(approver.annotation(keys::MAY_DESTROY))
        .into_iter()
        .filter(|entry| !stored.contains_key(*entry))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_read_the_same_however_they_were_typed() {
        for text in [
            "Namespace/a,PersistentVolumeClaim/a/b",
            " Namespace/a ,\u{a0}PersistentVolumeClaim/a/b,\n",
            "Namespace/a\r\nPersistentVolumeClaim/a/b\r\n",
            "Namespace/a PersistentVolumeClaim/a/b Namespace/a",
            "- Namespace/a\n- \"PersistentVolumeClaim/a/b\"\n",
            "[Namespace/a, 'PersistentVolumeClaim/a/b']",
        ] {
            assert_eq!(entries(Some(text)), ["Namespace/a", "PersistentVolumeClaim/a/b"].into(), "{text:?}");
        }
    }

    #[test]
    fn a_comment_and_a_line_with_other_words_approve_nothing() {
        let read =
            |text| Vec::from_iter(entries(Some(text)).into_iter().filter(|entry| parse(entry).is_some()));
        assert_eq!(read("# Namespace/a\n#Namespace/b\nNamespace/c # not Namespace/d"), ["Namespace/c"]);
        assert_eq!(
            read("never Namespace/a\n// Namespace/b\nNamespace/c, later\nNamespace/d"),
            ["Namespace/d"]
        );
    }

    #[test]
    fn too_many_entries_count_as_none() {
        let text = |count: usize| (0..count).map(|index| format!("Namespace/n{index},")).collect::<String>();
        assert_eq!(
            [MOST_ENTRIES, MOST_ENTRIES + 1].map(|count| entries(Some(&text(count))).len()),
            [MOST_ENTRIES, 0]
        );
    }

    #[test]
    fn an_entry_names_one_object() {
        assert_eq!(parse("Cluster.a.io/apps/db"), Some(("Cluster", Some("a.io"), Key::new("apps", "db"))));
        assert_eq!(parse("Namespace/apps"), Some(("Namespace", None, Key::new("", "apps"))));
        assert_eq!(["data", "*", "Kind//a", "Kind/a/", "a/b/c/d"].map(parse), [const { None }; 5]);
    }
}
