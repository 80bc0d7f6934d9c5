//! The approvals that are standing, and the `may-destroy` entries that approve nothing.

use helmrelease::keys;
use serde::Serialize;

use super::survey::Found;
use crate::cli::output;
use guard_model::object::entries::{self, Bindings};

#[derive(Serialize)]
pub struct Approval {
    /// `Kind/namespace/name` or `Kind/name`.
    object: String,
    /// `uninstall`, or an entry.
    approval: String,
    state: State,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Standing,
    /// What it was bound to is gone.
    Spent,
    /// It was bound to nothing, or the sidecar has not seen it.
    Unbound,
    Unreadable,
}

pub fn all(found: &Found<'_>) -> Vec<Approval> {
    let objects = Vec::from_iter(found.owners.iter().chain(found.world.objects()));
    // Only an object of a kind that was listed can be seen to be gone.
    let sees_all = found.scope.is_none() && found.unread.is_empty();
    let state_of = |entry: &str, bindings: &Bindings| match bindings.get(entry) {
        _ if entries::parse(entry).is_none() => State::Unreadable,
        Some(Some(uid)) if sees_all && objects.iter().all(|(_, it)| it.uid != *uid) => State::Spent,
        Some(Some(_)) => State::Standing,
        _ => State::Unbound,
    };
    let mut all = Vec::new();
    for (target, marked) in objects.iter().filter(|(_, it)| it.deleted_at.is_none()) {
        let (bindings, entries) = (entries::bindings(marked.node()), marked.annotation(keys::MAY_DESTROY));
        let entries = entries::entries(entries).into_iter().map(|entry| (entry, state_of(entry, &bindings)));
        for (approval, state) in
            marked.is_approved().then_some(("uninstall", State::Standing)).into_iter().chain(entries)
        {
            all.push(Approval { object: target.entry(), approval: output::brief(approval), state });
        }
    }
    all
}

pub fn table(all: &[Approval]) -> String {
    let cells = |it: &Approval| [it.object.clone(), it.approval.clone(), output::word(&it.state)];
    output::table(["APPROVAL ON", "OF", "STATE"], all.iter().map(cells))
}
