//! What deleting a HelmRelease is meant to do. The policy, the planner and the command line all ask here.

use std::fmt;

use crate::keys;
use crate::release::HelmRelease;

/// What the `deletion-policy` annotation says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Unset,
    Uninstall,
    Orphan,
    /// Refuse the deletion until this says `uninstall` or `orphan`.
    Confirm,
    Unreadable,
}

/// Which suspended releases need a deletion policy before they can be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequireDeletionPolicy {
    Never,
    Unowned,
    Always,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    Uninstall,
    Keep,
    InDoubt(Doubt),
}

/// Why nobody can tell whether deleting a release should uninstall it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    NoOwner,
    /// Only another tool's annotation names an owner. Whoever pressed its pause button was not asked about deleting.
    ForeignOwner,
    NoPolicy,
    Unconfirmed,
    /// It has `holds`, and no deletion policy.
    HoldsData,
    OrphanNotSuspended,
    UnreadablePolicy,
}

impl Choice {
    /// Letter case and outer spaces are ignored.
    pub fn parse(text: &str) -> Self {
        let is_named = |choice: &Self| choice.word().unwrap_or_default().eq_ignore_ascii_case(text.trim());
        [Self::Unset, Self::Uninstall, Self::Orphan, Self::Confirm]
            .into_iter()
            .find(is_named)
            .unwrap_or(Self::Unreadable)
    }

    /// The annotation's value, for the three that can be chosen.
    pub fn word(self) -> Option<&'static str> {
        match self {
            Self::Uninstall => Some("uninstall"),
            Self::Orphan => Some("orphan"),
            Self::Confirm => Some("confirm"),
            Self::Unset | Self::Unreadable => None,
        }
    }

    /// Losing it would turn a keep into an uninstall.
    pub fn guards_data(self) -> bool {
        matches!(self, Self::Orphan | Self::Confirm)
    }
}

impl RequireDeletionPolicy {
    pub fn parse(text: &str) -> Option<Self> {
        match text {
            "never" => Some(Self::Never),
            "unowned" => Some(Self::Unowned),
            "always" => Some(Self::Always),
            _ => None,
        }
    }
}

impl HelmRelease {
    pub fn choice(&self) -> Choice {
        Choice::parse(self.annotation(keys::DELETION_POLICY).unwrap_or_default())
    }

    /// A claim stamped its deletion policy, which then ends with the suspension.
    pub fn choice_is_stamped(&self) -> bool {
        self.annotation(keys::DELETION_POLICY_VIA).is_some()
    }

    pub fn is_marked_orphan(&self) -> bool {
        self.choice() == Choice::Orphan
    }

    /// The mark alone is not enough: Flux uninstalls whatever is not suspended.
    pub fn is_orphan(&self) -> bool {
        self.suspend && self.is_marked_orphan()
    }

    /// Deleting or reinstalling it needs a confirmation.
    pub fn is_protected(&self) -> bool {
        let intent = self.intent(&[], RequireDeletionPolicy::Never);
        matches!(intent, Intent::InDoubt(Doubt::Unconfirmed | Doubt::HoldsData))
    }

    /// What its uninstall would be refused on, halfway. An orphan is not uninstalled.
    pub fn blocked_by(&self) -> Option<&str> {
        self.annotation(keys::BLOCKED_BY).filter(|_| !self.is_orphan())
    }

    /// What deleting it should do, under the policy's settings.
    pub fn intent(&self, owner_annotations: &[String], required: RequireDeletionPolicy) -> Intent {
        Intent::InDoubt(match self.choice() {
            Choice::Uninstall => return Intent::Uninstall,
            Choice::Orphan if self.suspend => return Intent::Keep,
            Choice::Orphan => Doubt::OrphanNotSuspended,
            Choice::Confirm => Doubt::Unconfirmed,
            Choice::Unreadable => Doubt::UnreadablePolicy,
            Choice::Unset if self.annotation(keys::HOLDS).is_some() => Doubt::HoldsData,
            Choice::Unset if !self.suspend => return Intent::Uninstall,
            Choice::Unset => match (required, self.owner(owner_annotations)) {
                (RequireDeletionPolicy::Never, _) => return Intent::Uninstall,
                (_, None) => Doubt::NoOwner,
                (RequireDeletionPolicy::Always, Some(_)) => Doubt::NoPolicy,
                _ if self.annotation(keys::SUSPENDED_BY).is_none() => Doubt::ForeignOwner,
                (RequireDeletionPolicy::Unowned, Some(_)) => return Intent::Uninstall,
            },
        })
    }
}

/// Reads on from "HelmRelease NAME" or "it".
impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NoOwner => "is suspended and nobody owns the suspension",
            Self::ForeignOwner => "was suspended through another tool and has no deletion policy",
            Self::NoPolicy => "is suspended and has no deletion policy",
            Self::Unconfirmed => "has the deletion policy confirm",
            Self::HoldsData => "holds data and has no deletion policy",
            Self::OrphanNotSuspended => {
                "is marked orphan but is not suspended, and Flux uninstalls whatever is not suspended"
            }
            Self::UnreadablePolicy => "has a deletion policy that is not uninstall, orphan or confirm",
        })
    }
}
