//! What guards a data object, a Kustomization or a Namespace, and what to type about it. No I/O.

use helmrelease::keys;

use super::{Cause, Hold, hold};
use guard_model::commands::{annotate_command, delete_command, guard_command};
use guard_model::kustomization::Kustomization;
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Release;
use guard_model::stakes::words;

/// On the object itself, an approval covers no namesake and needs no sidecar.
fn approve(target: &Target) -> String {
    annotate_command(target, keys::DELETION_POLICY, "uninstall")
}

fn in_git(target: &Target, owner: Option<&Target>) -> String {
    let place = owner.map_or("its Namespace".to_owned(), Target::to_string);
    format!("In Git, this annotation on {place} approves it: {}", words::approval_of(target))
}

/// `detail` says what stands in the way.
pub fn guarded(target: &Target, owner: Option<&Target>, detail: &str) -> Hold {
    hold(
        Cause::Protected,
        format!("{detail}. {}", in_git(target, owner)),
        "If it may be destroyed",
        approve(target),
    )
}

pub fn left_behind(target: &Target, owner: Option<&Target>, is_approved: bool) -> Hold {
    let by = owner.map_or("Its owner".to_owned(), Target::to_string);
    let detail = format!(
        "{by} has dropped {target}, which is left behind with its data, so the app may be running without that. \
         If that was a mistake, revert the commit, and it is adopted again"
    );
    match target.kind {
        Kind::Namespace | Kind::Crd | Kind::Kustomization if is_approved => hold(
            Cause::LeftBehind,
            detail,
            "It is approved, and the sidecar never deletes this kind. To delete it",
            delete_command(&target.reference()),
        ),
        Kind::Namespace | Kind::Crd | Kind::Kustomization => {
            let command = format!("{} && {}", approve(target), delete_command(&target.reference()));
            hold(Cause::LeftBehind, detail, "To delete it, with all that it holds", command)
        }
        _ => hold(
            Cause::LeftBehind,
            format!("{detail}. {}", in_git(target, owner)),
            "To have the sidecar delete it",
            approve(target),
        ),
    }
}

/// One that another HelmRelease has taken over may only become an orphan.
pub fn left_behind_child(child: &Release) -> Hold {
    let hold = left_behind(&child.target(), child.parent().map(Target::release).as_ref(), false);
    match child.successor() {
        Some(successor) => Hold {
            detail: format!(
                "Its parent has dropped HelmRelease {}, and {successor} has taken its Helm release over",
                child.id()
            ),
            advice: "To have the sidecar delete it and leave what is installed, make it an orphan",
            command: guard_command("orphan", &child.key()),
            ..hold
        },
        None => Hold {
            detail: hold.detail + ". As an orphan it is deleted too, and keeps what it installed",
            ..hold
        },
    }
}

/// The revert comes first, and then the way that destroys nothing.
pub fn pruned(target: &Target, by: &Kustomization) -> Hold {
    let detail = format!(
        "Git has removed {target} or changed what cannot change, and Kustomization {} was refused its deletion. \
         If that was a mistake, revert the commit, and it stays as it is",
        by.key
    );
    match target.kind {
        Kind::Release => {
            hold(Cause::Pruned, detail, "To see the ways to settle it", guard_command("why", &target.key))
        }
        _ => hold(
            Cause::Pruned,
            detail,
            "To keep it outside Git",
            annotate_command(target, "kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ),
    }
}

pub fn hook(target: &Target, marked: &Marked) -> Option<Hold> {
    let owner = marked.node().owner().filter(|_| marked.is_hook && marked.node().is_guarded())?;
    let detail = format!(
        "{target} is a hook, and Helm deletes a hook before it makes it again, so each upgrade of {owner} fails. \
         Set spec.upgrade.disableHooks: true there, or change the hook"
    );
    Some(hold(Cause::Hook, detail, "If the next upgrade may destroy it", approve(target)))
}

/// An uninstall by a remediation, a reinstall or a deletion has failed on it.
pub fn refused_uninstall(release: &Release, target: &Target) -> Hold {
    let owner = release.target();
    let way_back = match release.deleting {
        true => "To keep it, make the release an orphan",
        false => "If that was a mistake, revert the commit, and the app returns on the same data",
    };
    let detail = format!(
        "Flux's uninstall has deleted all else, and was refused {target}. {way_back}. {}",
        in_git(target, Some(&owner))
    );
    hold(Cause::DeleteRefused, detail, "If it may be destroyed", approve(target))
}
