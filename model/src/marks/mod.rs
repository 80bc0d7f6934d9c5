//! Marks: the verdict, written down ahead of time, so that admission can decide on the request alone.
//! They are pure functions of what the watches have reported.

pub mod approval;
pub mod credentials;
pub mod data;
pub mod held;
#[cfg(test)]
mod model;
mod patch;
#[cfg(test)]
mod properties;
pub mod protection;
pub mod prunes;
pub mod shared;

use std::collections::BTreeMap;

use helmrelease::keys;

use self::credentials::Grants;
pub use self::patch::Marks;
use crate::object::{Kind, Marked, Target};
use crate::selector::Selector;
use crate::settings::{Feature, Settings};
use crate::stakes::View;

pub fn writes_to(settings: &Settings, kind: &Kind) -> bool {
    match kind {
        Kind::Release => settings.refuses(),
        Kind::Kustomization | Kind::Claim | Kind::Volume | Kind::Crd | Kind::Other(_) => settings.protects(),
        Kind::StatefulSet => false,
        Kind::Namespace => settings.marks_namespaces(),
        Kind::Credential(_) => settings.has(Feature::Credentials),
    }
}

#[derive(Clone, Copy)]
pub enum Removal<'a> {
    All {
        with_keeps: bool,
    },
    /// Only the marks on the data of owners that this new selector leaves out. Nobody might be there to free it.
    OfLeavers(&'a Selector),
}

/// What is left behind, or an orphan's, no other shard could mark again.
fn has_left(view: &View<'_>, current: &Marked, shard: &Selector) -> bool {
    let (world, node) = (view.world, current.node());
    let Some(owner) = node.owner().filter(|it| view.looks_after(it) == Some(true) && !node.is_left_behind())
    else {
        return false;
    };
    match world.release(&owner) {
        Some(release) => !release.is_orphan() && !shard.matches(&release.labels),
        None => world.kustomizations.get(&owner.key).is_some_and(|it| !shard.matches(&it.labels)),
    }
}

/// The object without the marks of these features and this shard. A mark that shards share stays if only
/// other shards need it. If they need it too, their sidecars write it again.
pub fn without(
    view: &View<'_>,
    grants: &Grants,
    target: &Target,
    current: &Marked,
    removal: Removal<'_>,
) -> Marks {
    let (settings, none) = (view.settings, Marks::default());
    let with_keeps = match removal {
        Removal::All { with_keeps } => with_keeps,
        Removal::OfLeavers(shard) if has_left(view, current, shard) => {
            return data::without(current.node(), false, none);
        }
        Removal::OfLeavers(_) => return none,
    };
    let marks = match target.kind {
        Kind::Release | Kind::Kustomization => {
            let marks = [
                (keys::HOLDS, Feature::Protection),
                (keys::BLOCKED_BY, Feature::Protection),
                (keys::SUCCESSOR, Feature::Protection),
                (keys::NEEDED_BY, Feature::Ordering),
            ];
            marks
                .into_iter()
                .filter(|(_, feature)| settings.has(*feature))
                .fold(none, |marks, (key, _)| marks.set(key, None))
        }
        Kind::Namespace => Marks {
            held: held::on_namespace(&target.key.name, view)
                .and(settings.has(Feature::Held).then_some(false)),
            ..protection::without_blockers(current, settings)
        },
        Kind::Credential(_) => {
            let users = credentials::users(target, current, grants, view);
            Marks { in_use: shared::wanted(settings, users.into_iter()).and(Some(false)), ..none }
        }
        _ => none,
    };
    // What no release or Kustomization has any more stays guarded while the shard for all the rest is there.
    let owner =
        current.node().owner().into_iter().chain(current.above()).find_map(|it| view.looks_after(&it));
    let is_ours = match target.kind {
        Kind::Release | Kind::Kustomization => true,
        _ => owner.unwrap_or_else(|| settings.shard.matches(&BTreeMap::new())),
    };
    if settings.protects() && is_ours { data::without(current.node(), with_keeps, marks) } else { marks }
}
