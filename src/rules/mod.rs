//! The admission rules: one pure, idempotent function. docs/how-it-works.md has them as tables.

mod deleting;
mod live;

use helmrelease::{HelmRelease, Unclear, commands};

use crate::settings::{RequireDeletionPolicy, Settings};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub operation: Operation,
    pub user: User,
}

/// Deletion, generation and status are only ever read from the old object.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Create(HelmRelease),
    Update { old: HelmRelease, new: HelmRelease },
    Delete(HelmRelease),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub name: String,
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    /// Allow, with these annotations, finalizers and suspension.
    Change {
        release: HelmRelease,
        warning: Option<String>,
    },
    Deny {
        rule: Rule,
        message: String,
    },
}

/// The rules that can deny.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Check,
    Own,
    Keep,
    Intent,
    Stay,
    Half,
    Hold,
}

/// It cannot choose a deletion policy, and refusing it would leave the namespace stuck.
const NAMESPACE_CONTROLLER: [&str; 2] =
    ["system:serviceaccount:kube-system:namespace-controller", "system:kube-controller-manager"];

/// `now` is an RFC 3339 time.
pub fn decide(request: &Request, settings: &Settings, now: &str) -> Verdict {
    let user = &request.user;
    match &request.operation {
        Operation::Create(new) => live::decide(None, new, user, settings, now),
        Operation::Update { old, new } if old.deleting => deleting::decide(old, new, user),
        Operation::Update { old, new } => live::decide(Some(old), new, user, settings, now),
        Operation::Delete(old) => decide_delete(old, user, settings),
    }
}

/// A DELETE cannot be mutated, and a wrong guess destroys volumes, so doubt is denied.
fn decide_delete(old: &HelmRelease, user: &User, settings: &Settings) -> Verdict {
    let required = match NAMESPACE_CONTROLLER.contains(&user.name.as_str()) {
        true => RequireDeletionPolicy::Never,
        false => settings.require_deletion_policy,
    };
    let doubt = old.unclear_intent(&settings.owner_annotations).filter(|doubt| match doubt {
        Unclear::SuspendedWithoutOwner => required != RequireDeletionPolicy::Never,
        Unclear::SuspendedWithoutPolicy => required == RequireDeletionPolicy::Always,
        Unclear::OrphanNotSuspended | Unclear::UnreadablePolicy => true,
    });
    match doubt {
        Some(doubt) if !old.deleting => {
            deny(Rule::Intent, commands::choose_deletion_policy(old, doubt, user.as_owner()))
        }
        _ => Verdict::Allow,
    }
}

fn deny(rule: Rule, message: String) -> Verdict {
    Verdict::Deny { rule, message }
}

fn drops_flux_finalizer(old: &HelmRelease, new: &HelmRelease) -> bool {
    old.has_flux_finalizer() && !new.has_flux_finalizer()
}

impl User {
    /// The owner to suggest in a command.
    pub(crate) fn as_owner(&self) -> &str {
        if self.name.is_empty() { "YOUR-NAME" } else { &self.name }
    }
}
