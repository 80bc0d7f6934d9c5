//! What users read. A denial says what happened, why it matters and what to type. A warning
//! states the rule and not the deed, because monitor mode keeps warnings and drops changes.

use helmrelease::intent::{Choice, Doubt, RequireDeletionPolicy};
use helmrelease::refusal::NOT_YET;
use helmrelease::text::{printable, shell_word};
use helmrelease::{HelmRelease, commands, keys};

use crate::request::User;
use crate::settings::Settings;

pub const LIFTED: &str = "a HelmRelease that is being deleted cannot stay suspended: it is uninstalled unless helmrelease-guard.io/deletion-policy is orphan";

pub const RESUMED_ORPHAN: &str = "a HelmRelease that is marked orphan keeps the mark when it is resumed, and cannot be deleted until it is suspended again or the mark is removed";

pub fn claimed(user: &User) -> String {
    format!("a suspension by {} that names no owner is owned by that user (autoClaim)", printable(&user.name))
}

pub fn claimed_with_policy(user: &User, choice: Choice) -> String {
    let (user, word) = (printable(&user.name), choice.word().unwrap_or_default());
    match choice {
        Choice::Confirm => format!(
            "a suspension by {user} that names no owner is owned by that user, and has the deletion policy confirm (autoClaim)"
        ),
        _ => format!(
            "a suspended HelmRelease that {user} writes has the deletion policy {word} unless it names one (autoClaim)"
        ),
    }
}

pub fn unclear_deletion(release: &HelmRelease, doubt: Doubt, user: &User) -> String {
    let advice = match user.is_applier() {
        true => commands::CHOICES_IN_GIT.to_owned(),
        false => commands::choices(release, user.as_owner()),
    };
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    format!(
        "{}\n{advice}\nTo see what would go: helmrelease-guard -n {namespace} preview {name}",
        commands::unclear_deletion(release, doubt)
    )
}

/// `deed` is what cannot be done to it. Any uninstall would hit the successor, so only the orphan is offered.
pub fn succeeded(release: &HelmRelease, deed: &str, user: &User) -> String {
    let advice = match user.is_applier() && !release.deleting {
        true => format!(
            "To let it go and keep what is installed, revert this in Git with {}\nLet Flux apply that, then remove it.",
            commands::ORPHAN_IN_GIT
        ),
        false => format!(
            "To let it go and keep what is installed, run this, then delete it:\n  {}",
            commands::break_glass(release, user.as_owner())
        ),
    };
    format!(
        "HelmRelease {} cannot be {deed}: {} has taken over its Helm release or its data. Flux uninstalls by name, \
         so that one would lose what it installed.\n{advice}",
        release.id(),
        commands::mark(release, keys::SUCCESSOR).unwrap_or_default()
    )
}

/// `deed` is what cannot be done to it.
pub fn blocked(release: &HelmRelease, deed: &str, user: &User) -> String {
    let blockers = commands::mark(release, keys::BLOCKED_BY).unwrap_or_default();
    let advice = match user.is_applier() {
        true => format!(
            "If this is a mistake, revert it in Git. To go ahead, revert it, commit this annotation on each of those \
             that needs no other remedy, through this release's values, and make the change again:\n  {}: uninstall",
            keys::DELETION_POLICY
        ),
        false => format!(
            "Settle those first, then try again. To see the command for each:\n  helmrelease-guard -n {} why {}",
            shell_word(&release.namespace),
            shell_word(&release.name)
        ),
    };
    format!(
        "HelmRelease {} cannot be {deed} yet: its chart holds {blockers}, whose deletion would be refused, \
         and that would leave it half uninstalled.\n{advice}",
        release.id()
    )
}

pub fn needed(release: &HelmRelease, user: &User) -> String {
    let advice = match user.is_applier() {
        true => format!(
            "If those are being removed too, Flux 2.9 and later go on by themselves. If they should stay, put it back \
             in Git. To remove it all the same, commit this annotation on it first:\n  {}: \"true\"",
            keys::IGNORE_DEPENDENTS
        ),
        false => format!(
            "Delete those first. To delete it all the same, run this and try again:\n  {}",
            commands::annotate(release, keys::IGNORE_DEPENDENTS, "true")
        ),
    };
    format!(
        "HelmRelease {} {NOT_YET}: it is needed by {}, whose uninstall could hang without it.\n{advice}",
        release.id(),
        commands::mark(release, keys::NEEDED_BY).unwrap_or_default()
    )
}

pub fn reinstall(release: &HelmRelease, change: &str, user: &User) -> String {
    let stake = commands::mark(release, keys::HOLDS)
        .map_or("what it installed".to_owned(), |data| format!("its data ({data})"));
    let approval = commands::reinstall_approval(change);
    let advice = match user.is_applier() {
        true => format!(
            "If this is a mistake, revert it in Git. To go ahead, commit this annotation on it:\n  {approval}"
        ),
        false => format!(
            "To go ahead, approve it with {approval}, then make the edit again:\n  {}",
            commands::annotate(release, keys::REINSTALL, change)
        ),
    };
    format!(
        "This edit makes Flux uninstall HelmRelease {} and install it anew, which would destroy {stake}.\n{advice}",
        release.id()
    )
}

pub fn unreadable(cause: &str) -> String {
    format!("helmrelease-guard cannot read this HelmRelease request: {cause}. Correct it and send it again.")
}

pub fn no_owner(release: &HelmRelease, exists: bool, user: &User, settings: &Settings) -> String {
    let (advice, command) = match exists {
        true => (
            "Name one as you suspend it",
            commands::patch(release, &[(keys::SUSPENDED_BY, user.as_owner())], true),
        ),
        false => {
            ("Name one in its manifest", commands::annotate_manifest(keys::SUSPENDED_BY, user.as_owner()))
        }
    };
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    let shortcut = match exists {
        true => format!(
            "\nOr, in your own name:\n  helmrelease-guard -n {namespace} suspend {name} --reason=maintenance"
        ),
        false => String::new(),
    };
    let is_blind =
        !settings.await_sidecar && settings.require_deletion_policy != RequireDeletionPolicy::Always;
    let stake = if is_blind { " Deleting it while it has one uninstalls it, data included." } else { "" };
    format!(
        "HelmRelease {} cannot be suspended without an owner, or nobody would know whose suspension it is.{stake}\n{advice}:\n  {command}{shortcut}",
        release.id()
    )
}

pub fn unreadable_deletion_policy(release: &HelmRelease, exists: bool) -> String {
    wrong_annotation(release, exists, keys::DELETION_POLICY, "uninstall, orphan or confirm", "uninstall")
}

pub fn unreadable_until(release: &HelmRelease, exists: bool) -> String {
    let forms = "an RFC 3339 time (2030-01-31T18:00:00Z) or a date (2030-01-31)";
    wrong_annotation(release, exists, keys::SUSPEND_UNTIL, forms, "2030-01-31")
}

fn wrong_annotation(release: &HelmRelease, exists: bool, key: &str, forms: &str, example: &str) -> String {
    let command = match exists {
        true => commands::annotate(release, key, example),
        false => commands::annotate_manifest(key, example),
    };
    format!("On HelmRelease {}, {key} must be {forms}.\nFor example:\n  {command}", release.id())
}

pub fn finalizer_needed(release: &HelmRelease, user: &User) -> String {
    let what =
        "cannot lose Flux's finalizer while it is suspended: deleting it would then skip the uninstall";
    with_break_glass(release, what, user)
}

pub fn half_orphan(release: &HelmRelease, user: &User) -> String {
    let what = "is being deleted, and the orphan mark alone will not stop the uninstall: it must be suspended in the same write";
    with_break_glass(release, what, user)
}

pub fn unreadable_break_glass(release: &HelmRelease, user: &User) -> String {
    with_break_glass(release, "is being deleted, and its deletion policy must be uninstall or orphan", user)
}

pub fn awaits_sidecar(release: &HelmRelease, user: &User) -> String {
    let what = "is being deleted while suspended, so Flux's finalizer stays until the sidecar has seen whether to uninstall it. Flux retries by itself";
    let message = with_break_glass(release, what, user);
    // A fenced release waits for the sidecar whatever it says.
    if release.is_fenced() || release.successor().is_some() {
        return message;
    }
    let approval = commands::annotate(release, keys::DELETION_POLICY, "uninstall");
    format!("{message}\nTo uninstall it, data included:\n  {approval}")
}

pub fn awaits_uninstall(release: &HelmRelease, user: &User) -> String {
    let what = "is being deleted and Flux has not uninstalled it yet, so Flux's finalizer and the uninstall-pending mark stay. Flux retries by itself";
    with_break_glass(release, what, user)
}

fn with_break_glass(release: &HelmRelease, what: &str, user: &User) -> String {
    format!(
        "HelmRelease {} {what}.\nTo let it go and keep what it installed:\n  {}",
        release.id(),
        commands::break_glass(release, user.as_owner())
    )
}

pub fn stays(release: &HelmRelease, user: &User) -> String {
    if release.successor().is_some() {
        return succeeded(release, "resumed", user);
    }
    format!(
        "HelmRelease {} is being deleted {}, and resuming it or removing the mark would uninstall it.\nIf that is what you want:\n  {}",
        release.id(),
        if release.is_orphan() { "as an orphan" } else { "with no confirmation" },
        commands::patch(release, &[(keys::DELETION_POLICY, "uninstall")], false)
    )
}
