//! What `status` says of data objects.

use std::collections::HashSet;

use serde::Serialize;

use crate::cli::output;
use guard_model::enforcement::cover::{Cover, Lapse};
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Key;
use guard_model::stakes::World;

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
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Protected,
    Unenforced,
    LeftBehind,
    Approved,
}

/// With a selector, `owners` are the releases that it selects. A cluster has too many guarded CRDs to list.
pub fn rows(world: &World, cover: &Cover, scope: Option<&str>, owners: Option<&HashSet<Target>>) -> Vec<Row> {
    let row = |kind: &Kind, key: &Key, marked: &Marked| {
        let (node, owner) = (marked.node(), marked.node().owner());
        let lapse = node.is_guarded().then(|| cover.of_object(&kind.named(key.clone()))).flatten();
        let state = match () {
            () if node.is_left_behind() => State::LeftBehind,
            () if matches!(kind, Kind::Crd | Kind::Namespace) || node.is_deleting => return None,
            () if lapse.is_some() => State::Unenforced,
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
        })
    };
    let namespaces =
        world.namespaces.iter().filter_map(|(name, it)| row(&Kind::Namespace, &Key::new("", name), it));
    let mut rows: Vec<Row> =
        world.data.all().filter_map(|(kind, key, it)| row(kind, key, it)).chain(namespaces).collect();
    rows.sort_by(|a, b| (a.state != State::LeftBehind, &a.key).cmp(&(b.state != State::LeftBehind, &b.key)));
    rows
}

pub fn table(rows: &[Row]) -> String {
    let cells = |it: &Row| {
        let object = format!("{}/{}", it.kind, it.key.to_string().trim_start_matches('/'));
        let state = match (it.state, &it.lapse) {
            (State::LeftBehind, _) => "LEFT-BEHIND".to_owned(),
            (_, Some(lapse)) => lapse.word().to_owned(),
            (state, None) => output::word(&state),
        };
        [object, state, it.owner.clone().unwrap_or_default()]
    };
    output::table(["DATA", "STATE", "OWNER"], rows.iter().map(cells))
}
