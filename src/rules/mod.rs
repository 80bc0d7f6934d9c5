//! The admission rules: one pure, idempotent function. docs/policy.md has them as tables.

mod delete;
mod deleting;
mod live;
mod reinstall;
mod verdict;

pub use crate::request::{Namings, Operation, Request, User};
pub use verdict::{Rule, Verdict};

use crate::settings::Settings;

/// `now` is an RFC 3339 time.
pub fn decide(request: &Request, namings: &Namings<'_>, settings: &Settings, now: &str) -> Verdict {
    let user = &request.user;
    match &request.operation {
        Operation::Create(new) => live::decide(None, new, user, settings, now),
        Operation::Update { old, new } if old.deleting => {
            deleting::decide(old, new, &namings.old, user, settings)
        }
        Operation::Update { old, new } => {
            let verdict = live::decide(Some(old), new, user, settings, now);
            let stored = match &verdict {
                Verdict::Allow => new,
                Verdict::Change { release, .. } => release,
                Verdict::Deny { .. } => return verdict,
            };
            reinstall::refusal(old, stored, namings, user).unwrap_or(verdict)
        }
        Operation::Delete(old) => delete::decide(old, user, settings),
    }
}
