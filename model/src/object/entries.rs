//! The entries of `may-destroy`.

use std::collections::{BTreeMap, BTreeSet};

use helmrelease::identity::Key;
use helmrelease::keys;

use super::Target;
use super::node::Node;

/// Each one costs a look at every change beneath it.
pub const MOST_ENTRIES: usize = 500;

/// `may-destroy-uids`. By entry: the uid of the object that it approves or once approved.
pub type Bindings = BTreeMap<String, Option<String>>;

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

/// The kind as it was typed and the name, of `Kind/namespace/name` or `Kind/name`.
pub fn parse(entry: &str) -> Option<(&str, Key)> {
    let parts: Vec<&str> = entry.split('/').collect();
    match parts[..] {
        _ if parts.contains(&"") || entry.contains(is_a_separator) => None,
        [kind, name] => Some((kind, Key::new("", name))),
        [kind, namespace, name] => Some((kind, Key::new(namespace, name))),
        _ => None,
    }
}

/// The entries of a holder that could mean this object.
pub fn naming<'a>(holder: Node<'a>, object: &Target) -> Vec<&'a str> {
    let text = holder.annotation(keys::MAY_DESTROY).filter(|text| text.contains(&object.key.name));
    let names_it = |entry: &&str| {
        parse(entry).is_some_and(|(kind, key)| key == object.key && object.kind.is_spelt(kind))
    };
    entries(text).into_iter().filter(names_it).collect()
}

pub fn bindings(holder: Node<'_>) -> Bindings {
    holder
        .annotation(keys::MAY_DESTROY_UIDS)
        .and_then(|json| serde_json::from_str(json).ok())
        .unwrap_or_default()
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
    fn a_kind_may_be_spelt_as_in_kubectl() {
        let (claim, policy) = (crate::object::Kind::Claim, crate::object::Kind::of("a.io", "Policy"));
        assert!(
            ["pvc", "PVC", "persistentvolumeclaims", "PersistentVolumeClaim"]
                .iter()
                .all(|it| claim.is_spelt(it))
        );
        assert!(["policy", "policies.a.io", "Policy.a.io"].iter().all(|it| policy.is_spelt(it)));
        assert!(
            !["pv", "claim", "pvc.a.io", "policy.b.io", "é"]
                .iter()
                .any(|it| claim.is_spelt(it) || policy.is_spelt(it))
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
        assert_eq!(parse("Cluster.a.io/apps/db"), Some(("Cluster.a.io", Key::new("apps", "db"))));
        assert_eq!(parse("Namespace/apps"), Some(("Namespace", Key::new("", "apps"))));
        assert_eq!(["data", "*", "Kind//a", "Kind/a/", "a/b/c/d"].map(parse), [const { None }; 5]);
    }
}
