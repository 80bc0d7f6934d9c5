//! The marks and approvals on an object of any kind.

use helmrelease::intent::Choice;
use helmrelease::{StringMap, keys};

use super::Target;
use crate::manifest::RESOURCE_POLICY;

#[derive(Clone, Copy)]
pub struct Node<'a> {
    pub uid: &'a str,
    pub annotations: &'a StringMap,
    pub is_deleting: bool,
    /// A field manager other than the guard's owns Helm's resource policy too.
    pub shares_keep: bool,
    /// Velero has made it from a backup.
    pub is_restored: bool,
}

/// How the sidecar has made an upgrade spare an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Saved {
    /// It wrote `helm.sh/resource-policy: keep`.
    ByHelm,
    /// It has taken that off again, and Helm may have read it just before.
    Lifted,
    /// It took off the reference to a StatefulSet that was deleted.
    Detached,
}

impl Saved {
    pub fn word(self) -> &'static str {
        match self {
            Self::ByHelm => "helm",
            Self::Lifted => "lifted",
            Self::Detached => "detached",
        }
    }
}

impl<'a> Node<'a> {
    /// A blank one counts as absent.
    pub fn annotation(self, key: &str) -> Option<&'a str> {
        Some(self.annotations.get(key)?.trim()).filter(|value| !value.is_empty())
    }

    pub fn choice(self) -> Choice {
        Choice::parse(self.annotation(keys::DELETION_POLICY).unwrap_or_default())
    }

    /// The value of a mark that counts only on this object. Operators and backups copy annotations.
    pub fn stamp(self, owner: Option<&Target>) -> String {
        owner.map_or_else(|| self.uid.to_owned(), |owner| format!("{} {}", self.uid, owner.entry()))
    }

    /// What follows the uid in such a mark.
    pub fn stamped(self, key: &str) -> Option<&'a str> {
        self.annotation(key)?.strip_prefix(self.uid).filter(|_| !self.uid.is_empty()).map(str::trim)
    }

    pub fn is_freed(self) -> bool {
        self.stamped(keys::FREED).is_some()
    }

    pub fn is_left_behind(self) -> bool {
        self.stamped(keys::LEFT_BEHIND).is_some() && !self.is_deleting
    }

    /// Of a data object: admission refuses its DELETE.
    pub fn is_guarded(self) -> bool {
        match self.choice() {
            _ if self.is_deleting => false,
            Choice::Uninstall => false,
            Choice::Confirm => true,
            _ => self.stamped(keys::PROTECTED).is_some(),
        }
    }

    /// The HelmRelease or the Kustomization that its mark names.
    pub fn owner(self) -> Option<Target> {
        Target::from_entry(self.stamped(keys::PROTECTED).or(self.stamped(keys::FREED))?)
    }

    pub fn has_keep(self) -> bool {
        self.annotations.get(RESOURCE_POLICY).is_some_and(|policy| policy == "keep")
    }

    /// `None` also when someone else has written a `keep` since.
    pub fn saved(self) -> Option<Saved> {
        let word = self.annotation(keys::KEPT)?;
        let kept = [Saved::ByHelm, Saved::Lifted, Saved::Detached].into_iter().find(|it| it.word() == word);
        kept.filter(|it| *it == Saved::ByHelm || !self.has_keep())
    }
}
