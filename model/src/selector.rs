//! Label selectors in kubectl's syntax. kube-rs can match them, and cannot read them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use kube_core::{Expression, SelectorExt};

use crate::object::Pairs;

#[derive(Clone, Debug, Default)]
pub struct Selector(kube_core::Selector);

impl Selector {
    pub fn matches<'a>(&self, labels: impl Pairs<'a>) -> bool {
        let owned = labels.into_iter().map(|(key, value)| (key.clone(), value.clone()));
        self.selects_all() || self.0.matches(&BTreeMap::from_iter(owned))
    }

    pub fn selects_all(&self) -> bool {
        self.0.selects_all()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let terms = text.split(|character| {
            in_set = character == '(' || (in_set && character != ')');
            character == ',' && !in_set
        });
        let expressions: Option<kube_core::Selector> = terms.map(|term| expression(term.trim())).collect();
        expressions.map(Self).ok_or_else(|| {
            "write key=value, key!=value, key, !key, key in (a,b) or key notin (a,b)".to_owned()
        })
    }
}

fn expression(term: &str) -> Option<Expression> {
    if let Some((head, set)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
        let (name, operator) = head.trim().split_once(char::is_whitespace)?;
        let values: BTreeSet<String> = set.split(',').map(value).collect::<Option<_>>()?;
        return match operator.trim() {
            "in" => Some(Expression::In(key(name)?, values)),
            "notin" => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    if let Some((name, text)) = term.split_once("!=") {
        return Some(Expression::NotEqual(key(name)?, value(text)?));
    }
    if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        return Some(Expression::Equal(key(name)?, value(text)?));
    }
    match term.strip_prefix('!') {
        Some(name) => key(name).map(Expression::DoesNotExist),
        None => key(term).map(Expression::Exists),
    }
}

fn key(text: &str) -> Option<String> {
    let text = text.trim();
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    let is_domain =
        |part: &str| is_name(part) && !part.contains(|it: char| it.is_ascii_uppercase() || it == '_');
    (prefix.split('.').all(is_domain) && is_name(name)).then(|| text.to_owned())
}

fn value(text: &str) -> Option<String> {
    let text = text.trim();
    (text.is_empty() || is_name(text)).then(|| text.to_owned())
}

fn is_name(text: &str) -> bool {
    let is_an_end = |it: char| it.is_ascii_alphanumeric();
    is_label_text(text) && text.len() <= 63 && text.starts_with(is_an_end) && text.ends_with(is_an_end)
}

pub fn is_label_text(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_kubectl_does() {
        let labels = BTreeMap::from([("a.io/shard".to_owned(), "one".to_owned())]);
        for (text, matches) in [
            ("", true),
            ("a.io/shard=one", true),
            ("a.io/shard == two", false),
            ("a.io/shard!=one", false),
            ("other!=one", true),
            ("!a.io/shard", false),
            ("a.io/shard in (one, two),!other", true),
            ("a.io/shard notin (one,two), a.io/shard", false),
        ] {
            assert_eq!(text.parse::<Selector>().unwrap().matches(&labels), matches, "{text}");
        }
    }

    #[test]
    fn refuses_what_it_cannot_read() {
        for text in ["=a", "a=b,", "a in (b", "a near (b)", "a=b c", "a>1", "a:b", "-a", "a=b-"] {
            assert!(text.parse::<Selector>().is_err(), "{text}");
        }
    }
}
