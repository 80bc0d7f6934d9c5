//! What `status` says of data objects.

use std::collections::HashSet;

use serde::Serialize;

use crate::cli::output;
use guard_model::enforcement::cover::{Cover, Lapse};
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Key;
use guard_model::stakes::coverage::{self, Coverage};
use guard_model::world::World;

#[derive(Serialize)]
pub struct Row {
    kind: String,
    #[serde(flatten)]
    key: Key,
    state: State,
    /// `Kind/namespace/name`
    owner: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", rename = "unenforced")]
    pub lapse: Option<Lapse>,
    /// The way to delete it that nothing refuses, though it is marked.
    #[serde(skip_serializing_if = "Option::is_none")]
    exposure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Protected,
    Exposed,
    Unenforced,
    LeftBehind,
    Approved,
}

/// With a selector, `owners` are the releases that it selects. A cluster has too many guarded CRDs to list.
pub fn rows(world: &World, cover: &Cover, scope: Option<&str>, owners: Option<&HashSet<Target>>) -> Vec<Row> {
    let row = |(object, marked): (&Target, &Marked)| {
        let Target { kind, key } = object;
        let (node, owner) = (marked.node(), marked.node().owner());
        let lapse = node.is_guarded().then(|| cover.of_object(object)).flatten();
        let exposure = match coverage::of(world, object) {
            Some(Coverage::Open(opening)) if node.is_guarded() => Some(opening.to_string()),
            _ => None,
        };
        let state = match () {
            () if node.is_left_behind() => State::LeftBehind,
            () if matches!(kind, Kind::Crd | Kind::Namespace | Kind::StatefulSet) || node.is_deleting => {
                return None;
            }
            () if lapse.is_some() => State::Unenforced,
            () if exposure.is_some() => State::Exposed,
            () if node.is_guarded() => State::Protected,
            () => {
                (node.is_freed() || (marked.is_approved() && owner.is_some())).then_some(State::Approved)?
            }
        };
        let is_in_scope = scope.is_none_or(|name| {
            key.namespace == name || owner.as_ref().is_some_and(|it| it.key.namespace == name)
        });
        let is_selected = owners.is_none_or(|all| owner.as_ref().is_some_and(|it| all.contains(it)));
        (is_in_scope && is_selected).then(|| Row {
            kind: kind.name().to_owned(),
            key: key.clone(),
            state,
            owner: owner.map(|it| it.entry()),
            lapse,
            exposure,
        })
    };
    let mut rows: Vec<Row> = world.objects().into_iter().filter_map(row).collect();
    rows.sort_by(|a, b| (a.state != State::LeftBehind, &a.key).cmp(&(b.state != State::LeftBehind, &b.key)));
    rows
}

pub fn table(rows: &[Row]) -> String {
    let cells = |it: &Row| {
        let object = format!("{}/{}", it.kind, it.key.to_string().trim_start_matches('/'));
        let state = match (it.state, &it.lapse) {
            (State::LeftBehind, _) => "LEFT-BEHIND".to_owned(),
            (_, Some(lapse)) => lapse.word().to_owned(),
            (state, None) => {
                output::word(&state) + &it.exposure.as_ref().map(|how| format!(": {how}")).unwrap_or_default()
            }
        };
        [object, state, it.owner.clone().unwrap_or_default()]
    };
    output::table(["DATA", "STATE", "OWNER"], rows.iter().map(cells))
}
