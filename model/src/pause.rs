//! A suspension of a HelmRelease or a Kustomization, and whose it is. No I/O.

use std::fmt;

use helmrelease::text::clipped;
use helmrelease::write::Write;
use helmrelease::{StringMap, keys, parse_until};
use jiff::Timestamp;

/// Of an owner or a reason, in a sentence.
const LONGEST_TEXT: usize = 200;

/// Who runs a command.
pub struct Caller {
    pub name: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pause {
    pub owner: Option<String>,
    pub reason: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    via: Option<String>,
}

/// What a command asks of a pause.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    pub owner: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub until: Option<Timestamp>,
    pub clears_deadline: bool,
}

impl Caller {
    pub fn answers_to(&self, owner: &str) -> bool {
        self.name == owner || self.groups.iter().any(|group| group == owner)
    }
}

impl Pause {
    /// From the annotations of an object that is suspended.
    pub fn read(annotations: &StringMap, owner_annotations: &[String]) -> Self {
        let text = |key: &str| Some(annotations.get(key)?.trim().to_owned()).filter(|it| !it.is_empty());
        Self {
            owner: text(keys::SUSPENDED_BY).or_else(|| owner_annotations.iter().find_map(|key| text(key))),
            reason: text(keys::SUSPEND_REASON),
            since: text(keys::SUSPENDED_AT).and_then(|time| time.parse().ok()),
            until: text(keys::SUSPEND_UNTIL).and_then(|it| Timestamp::from_second(parse_until(&it)?).ok()),
            via: text(keys::SUSPENDED_VIA),
        }
    }

    /// Whoever names another owner gives up their own claim.
    pub fn belongs_to(&self, caller: &Caller) -> bool {
        match &self.owner {
            Some(owner) => caller.answers_to(owner),
            None => self.via.as_ref() == Some(&caller.name),
        }
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// Both are whole texts: `INC-4` must not end `INC-42`.
    pub fn matches(&self, owner: Option<&str>, reason: Option<&str>) -> bool {
        owner.is_none_or(|it| self.owner.as_deref() == Some(it))
            && reason.is_none_or(|it| self.reason.as_deref() == Some(it))
    }

    /// The pause that a command makes of the one `before`, if any. A new owner never inherits a deadline.
    pub fn on_terms(before: Option<&Self>, terms: Terms<'_>, caller: &Caller, now: Timestamp) -> Self {
        let own_owner = before.filter(|it| it.belongs_to(caller)).and_then(|it| it.owner.as_deref());
        let owner = terms.owner.or(own_owner).unwrap_or(&caller.name);
        let stays = before.filter(|_| own_owner == Some(owner) && !terms.clears_deadline);
        Self {
            owner: Some(owner.to_owned()),
            reason: terms.reason.map(String::from).or_else(|| before?.reason.clone()),
            since: before.map_or(Some(now), |it| it.since),
            until: terms.until.or_else(|| stays?.until),
            via: None,
        }
    }

    pub fn write_over(&self, before: Option<&Self>) -> Write {
        let second = |time: Timestamp| format!("{time:.0}");
        let mut write = Write::default().suspended(true);
        for (key, text) in [
            (keys::SUSPENDED_BY, self.owner.clone()),
            (keys::SUSPEND_REASON, self.reason.clone()),
            (keys::SUSPENDED_AT, self.since.filter(|_| before.is_none()).map(second)),
        ] {
            write = text.iter().fold(write, |write, text| write.set(key, text));
        }
        match (self.until, before.map(|it| it.until)) {
            (until, Some(old)) if until == old => write,
            (Some(until), _) => write.set(keys::SUSPEND_UNTIL, &second(until)),
            // The policy puts back a deadline that is only removed, since Git's appliers strip annotations.
            (None, Some(_)) => write.set(keys::SUSPEND_UNTIL, ""),
            (None, None) => write.remove(keys::SUSPEND_UNTIL),
        }
    }
}

/// Reads on from "suspended by".
impl fmt::Display for Pause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&clipped(self.owner.as_deref().unwrap_or("someone who left no name"), LONGEST_TEXT))?;
        self.reason.iter().try_for_each(|reason| write!(out, " ({})", clipped(reason, LONGEST_TEXT)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::constant(100, 0);
    const OLD: Option<Timestamp> = Some(Timestamp::constant(50, 0));
    const PLAIN: Terms<'_> = Terms { owner: None, reason: Some("new"), until: None, clears_deadline: false };

    fn ann() -> Caller {
        Caller { name: "ann".into(), groups: vec!["oncall".into()] }
    }

    fn pause(owner: Option<&str>, via: &str) -> Pause {
        let (owner, via) = (owner.map(String::from), Some(via.to_owned()));
        Pause { owner, reason: Some("old".into()), since: OLD, until: OLD, via }
    }

    #[test]
    fn it_belongs_to_its_owner_of_now() {
        for (owner, via, is_anns) in [
            (Some("ann"), "bob", true),
            (Some("oncall"), "bob", true),
            (Some("bob"), "ann", false),
            (None, "ann", true),
            (None, "bob", false),
        ] {
            assert_eq!(pause(owner, via).belongs_to(&ann()), is_anns, "{owner:?} via {via}");
        }
    }

    #[test]
    fn a_deadline_stays_only_with_its_owner() {
        for (before, terms, owner, until) in [
            ("oncall", PLAIN, "oncall", OLD),
            ("oncall", Terms { clears_deadline: true, ..PLAIN }, "oncall", None),
            ("oncall", Terms { until: Some(NOW), ..PLAIN }, "oncall", Some(NOW)),
            ("ann", Terms { owner: Some("bob"), ..PLAIN }, "bob", None),
            ("bob", PLAIN, "ann", None),
            ("bob", Terms { owner: Some("bob"), ..PLAIN }, "bob", None),
        ] {
            let after = Pause::on_terms(Some(&pause(Some(before), "x")), terms, &ann(), NOW);
            assert_eq!((after.owner.as_deref(), after.until, after.since), (Some(owner), until, OLD));
        }
    }
}
