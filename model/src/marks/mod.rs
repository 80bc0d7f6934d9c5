//! Marks: the verdict, written down ahead of time, so that admission can decide on the request alone.
//! They are a pure function of the world.

pub mod bindings;
pub mod credentials;
pub mod data;
mod held;
pub mod one_deletion;
#[cfg(test)]
mod order_check;
mod patch;
#[cfg(test)]
mod properties;
mod protection;
pub mod prunes;
pub mod removal;
pub mod shared;

use helmrelease::keys;
use jiff::Timestamp;

use self::bindings::Ignored;
use self::one_deletion::OneDeletion;
pub use self::patch::{Mark, Marks};
use crate::object::{Kind, Marked, Target};
use crate::release::Release;
use crate::settings::{Feature, Settings};
use crate::stakes::left_behind;
use crate::world::View;

/// What an object has, and what it should have.
#[derive(Default)]
pub struct Wanted {
    pub current: Marked,
    pub marks: Marks,
    /// When that may change by time alone.
    pub until: Option<Timestamp>,
    /// The new entries of its `may-destroy` that approve nothing.
    pub ignored: Vec<Ignored>,
    pub is_left_behind: bool,
}

pub fn writes_to(settings: &Settings, kind: &Kind) -> bool {
    match kind {
        Kind::Release => settings.refuses(),
        Kind::Kustomization | Kind::Claim | Kind::Volume | Kind::Crd | Kind::Other(_) => settings.protects(),
        Kind::StatefulSet => false,
        Kind::Namespace => settings.marks_namespaces(),
        Kind::Credential(_) => settings.has(Feature::Credentials),
    }
}

/// This shard is to say whether the object is left behind, and for a claim that depends on whether a workload mounts it.
pub fn may_be_left_behind(view: &View<'_>, object: &Target) -> bool {
    view.settings.protects()
        && left_behind::is_still_dropped(view.world, object)
        && left_behind::owner(view.world, object).is_some_and(|owner| view.looks_after(&owner) == Some(true))
}

/// The marks of an object of any kind but a credential. `None` when it is gone, or is not this shard's to mark.
pub fn of(view: &View<'_>, object: &Target, is_mounted: bool) -> Option<Wanted> {
    let (world, settings, is_ours) = (view.world, view.settings, view.looks_after(object) == Some(true));
    let mut wanted = match object.kind {
        Kind::Release => of_release(view, world.release(object).filter(|_| is_ours)?),
        _ if !writes_to(settings, &object.kind) => return None,
        Kind::Kustomization if !is_ours => return None,
        _ => Wanted { current: world.marked(object)?.clone(), ..Wanted::default() },
    };
    let node = world.node(object)?;
    if object.kind == Kind::Namespace {
        let held = settings.has(Feature::Held).then(|| held::on_namespace(&object.key.name, view)).flatten();
        wanted.marks = Marks { held, ..protection::on_namespace(&object.key.name, &wanted.current, view) };
    } else if let Some(kustomization) =
        world.kustomization(&object.key).filter(|_| object.kind == Kind::Kustomization)
    {
        wanted.marks = if node.is_deleting {
            Marks::default()
        } else {
            protection::on_kustomization(kustomization, view)
        };
        // `flux resume` leaves these, and the next `flux suspend` would seem to be that old owner's.
        wanted.marks.ends_pause =
            !kustomization.spec.suspend && node.annotation(keys::SUSPENDED_AT).is_some();
    }
    if !settings.protects() {
        return Some(wanted);
    }
    wanted.is_left_behind = may_be_left_behind(view, object) && !is_mounted;
    if !node.is_deleting && (is_ours || !object.kind.is_a_holder() || node.owner().is_some()) {
        wanted.marks = data::on_object(view, object, wanted.marks, wanted.is_left_behind);
    }
    // A deletion that is stuck can still be approved.
    if is_ours && object.kind.is_a_holder() {
        let (bindings, ignored) = bindings::of(world, object, node);
        (wanted.marks, wanted.ignored) = (wanted.marks.set(Mark::Bindings, bindings), ignored);
    }
    Some(wanted)
}

fn of_release(view: &View<'_>, release: &Release) -> Wanted {
    let mut wanted = Wanted { current: release.marked(), ..Wanted::default() };
    if release.deleting {
        return wanted;
    }
    (wanted.marks, wanted.until) = protection::on_release(release, view);
    match OneDeletion::on(release) {
        Some(approval) if approval.stands(release, view) => {
            wanted.until =
                wanted.until.into_iter().chain((view.now < approval.until).then_some(approval.until)).min();
        }
        approval => wanted.marks.withdrawal = approval.map(|approval| approval.withdrawal(release)),
    }
    wanted
}
