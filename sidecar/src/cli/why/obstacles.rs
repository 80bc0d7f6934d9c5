//! Turns the planner's view and Flux's conditions into causes, each with a command. No I/O.

use helmrelease::intent::Intent;
use helmrelease::text::{clipped, printable, shell_word};
use helmrelease::{HelmRelease, commands, keys};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::cli::output::brief;
use crate::clock::between;
use crate::cluster::lease;
use crate::duration::age;
use crate::manifest::Reference;
use crate::marks::{MOST_NAMED, some_of};
use crate::plan::{Plan, Reason, Settings, Step};
use crate::record::helm_command;
use crate::release::Release;

pub struct Surroundings {
    pub plan: Plan,
    /// Helm's newest revision says so.
    pub is_uninstalling: bool,
    pub namespace_is_terminating: bool,
    /// What a failed uninstall should have deleted, and has not.
    pub undeleted: Vec<Reference>,
    pub now: Timestamp,
}

/// One word for scripts.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Suspended,
    Ownerless,
    ResumedOrphan,
    Protected,
    Blocked,
    Needed,
    CredentialTimedOut,
    StuckRecord,
    Uninstalling,
    UninstallFailed,
    Hook,
    DeleteRefused,
    Rbac,
    Tenant,
    FluxNotReacting,
    Fence,
    ForeignFinalizer,
    NamespaceHold,
}

#[derive(Serialize)]
pub struct Obstacle {
    pub cause: Cause,
    pub detail: String,
    /// What the command does.
    pub advice: &'static str,
    pub command: String,
}

fn obstacle(cause: Cause, detail: String, advice: &'static str, command: String) -> Obstacle {
    Obstacle { cause, detail, advice, command }
}

pub fn text(obstacles: &[Obstacle]) -> String {
    let paragraph = |it: &Obstacle| {
        format!("\n{}.\n{}:\n  {}\n", printable(&it.detail), it.advice, printable(&it.command))
    };
    obstacles.iter().map(paragraph).collect()
}

pub fn of(release: &Release, config: &Settings, around: &Surroundings) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    if release.deleting {
        obstacles.extend(release.has_flux_finalizer().then(|| flux(release, around)));
        obstacles.extend(commands::mark(release, keys::TIMED_OUT).map(|credential| {
            let detail = format!("The credential hold let go of {credential} at its timeout");
            let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
            let advice = "Create that again for the uninstall to go on. To let the release go without one";
            obstacle(
                Cause::CredentialTimedOut,
                detail,
                advice,
                format!("helmrelease-guard orphan -n {namespace} {name}"),
            )
        }));
        obstacles.extend(release.is_fenced().then(|| fence(around)));
        let is_foreign = |name: &&String| *name != keys::FENCE && *name != keys::FLUX_FINALIZER;
        obstacles.extend(
            release.finalizers.iter().filter(is_foreign).map(|name| foreign_finalizer(release, name)),
        );
    } else if release.suspend {
        obstacles.push(suspension(release, config, around.now));
    } else if release.is_marked_orphan() {
        let detail = "It is marked orphan and was resumed, so the policy refuses to delete it".to_owned();
        let command = format!(
            "helmrelease-guard orphan -n {} {}",
            shell_word(&release.namespace),
            shell_word(&release.name)
        );
        obstacles.push(obstacle(Cause::ResumedOrphan, detail, "To make it an orphan again", command));
    } else if around.is_uninstalling && !release.is_ready() {
        let detail = "Its Helm revision says uninstalling, which Helm cannot upgrade from. With recovery on, \
                      the sidecar repairs it after the uninstall timeout";
        let command = helm_command("history", &release.storage());
        obstacles.push(obstacle(Cause::StuckRecord, detail.to_owned(), "To see its revisions", command));
    }
    if !release.deleting {
        obstacles.extend(protection(release));
    }
    if around.namespace_is_terminating {
        let detail = format!(
            "Namespace {} is terminating and waits for it. The namespace hold, if it is on, keeps Helm's revisions until it is gone",
            release.namespace
        );
        let command = format!("kubectl describe namespace {}", shell_word(&release.namespace));
        obstacles.push(obstacle(
            Cause::NamespaceHold,
            detail,
            "To see all that the namespace waits for",
            command,
        ));
    }
    obstacles
}

fn protection(release: &Release) -> Vec<Obstacle> {
    let approve = |release: &HelmRelease| commands::annotate(release, keys::DELETION_POLICY, "uninstall");
    let mut obstacles = Vec::new();
    for blocker in release
        .blocked_by()
        .unwrap_or_default()
        .trim_end_matches(" and more")
        .split_terminator(", ")
        .take(MOST_NAMED)
        .map(|it| clipped(it, 320))
    {
        let command = match blocker.split_once('/') {
            Some((namespace, name)) => approve(&HelmRelease {
                namespace: namespace.to_owned(),
                name: name.to_owned(),
                ..HelmRelease::default()
            }),
            None => format!(
                "kubectl annotate namespace {} {}=uninstall --overwrite --field-manager=flux-client-side-apply",
                shell_word(blocker.trim_start_matches("Namespace ")),
                keys::DELETION_POLICY
            ),
        };
        let detail = format!("Its chart holds {blocker}, whose deletion would be refused, so its own is too");
        obstacles.push(obstacle(Cause::Blocked, detail, "If that may be destroyed", command));
    }
    if let Some(dependents) = release.needed_by().and(commands::mark(release, keys::NEEDED_BY)) {
        let detail =
            format!("It is needed by {dependents}, so its deletion is refused until those are uninstalled");
        let command = commands::annotate(release, keys::IGNORE_DEPENDENTS, "true");
        obstacles.push(obstacle(Cause::Needed, detail, "If it may go before them", command));
    }
    if release.is_protected() {
        let data = commands::mark(release, keys::HOLDS).map(|data| format!(", as it holds data ({data})"));
        let detail = format!("Deleting or reinstalling it needs a confirmation{}", data.unwrap_or_default());
        obstacles.push(obstacle(Cause::Protected, detail, "If it may be uninstalled", approve(release)));
    }
    obstacles
}

/// It never advises resuming: the suspension may be protecting a restore or a migration.
fn suspension(release: &Release, config: &Settings, now: Timestamp) -> Obstacle {
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    let Some(owner) = release.owner(&config.owner_annotations) else {
        let detail = "Nobody owns the suspension, so deleting it needs a deletion policy".to_owned();
        let command = format!("helmrelease-guard suspend -n {namespace} {name} --reason=claimed");
        return obstacle(Cause::Ownerless, detail, "If it is yours, claim it", command);
    };
    let mut detail = format!("It is suspended by {}", brief(owner));
    for (word, key) in [
        ("via", keys::SUSPENDED_VIA),
        ("since", keys::SUSPENDED_AT),
        ("until", keys::SUSPEND_UNTIL),
        ("for", keys::SUSPEND_REASON),
    ] {
        detail.extend(release.annotation(key).map(|text| format!(", {word} {}", brief(text))));
    }
    if release.is_overdue(now) {
        detail += ". It is overdue";
    }
    detail += match config.intent(release) {
        Intent::Keep => ". Deleting it keeps what it installed",
        Intent::Uninstall => ". Deleting it is meant to uninstall it",
        _ => ". Deleting it needs the deletion policy uninstall or orphan",
    };
    let advice = "Only its owner knows when it may end. To see what else is suspended there";
    obstacle(Cause::Suspended, detail, advice, format!("helmrelease-guard status -n {namespace}"))
}

fn flux(release: &Release, around: &Surroundings) -> Obstacle {
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    let Some(error) = release.uninstall_error().filter(|_| !release.suspend) else {
        return no_error(release, around);
    };
    let said = clipped(error, 1000);
    if release.is_remote() {
        let detail = format!(
            "Flux cannot uninstall it from its cluster: {said}. As the sidecar sees it, {}",
            around.plan.reason
        );
        let advice = "If that cluster is gone for good, let the release go without an uninstall";
        obstacle(Cause::Tenant, detail, advice, format!("helmrelease-guard orphan -n {namespace} {name}"))
    } else if error.contains("forbidden") && !error.contains("being terminated") {
        let account = &release.spec.service_account_name;
        let named = error.split("User \"").nth(1).and_then(|rest| rest.split('"').next());
        let user = named
            .map_or_else(|| format!("system:serviceaccount:{}:{account}", release.namespace), String::from);
        let command = format!(
            "kubectl auth can-i --list -n {} --as={}",
            shell_word(release.target_namespace()),
            shell_word(&user)
        );
        let advice = "Grant what is missing, and Flux retries by itself. To see what that account may do now";
        obstacle(Cause::Rbac, format!("Flux lacks a permission to uninstall it: {said}"), advice, command)
    } else if let Some(first) =
        around.undeleted.first().filter(|_| error.contains("failed to delete release"))
    {
        let objects = some_of(around.undeleted.iter().map(Reference::to_string)).unwrap_or_default();
        let command = first.delete_command() + " --dry-run=server";
        obstacle(
            Cause::DeleteRefused,
            format!("Helm could not delete {objects}"),
            "To see what refuses that",
            command,
        )
    } else if is_about_a_hook(error) && !release.spec.uninstall.disable_hooks {
        let patch = shell_word(&json!({"spec": {"uninstall": {"disableHooks": true}}}).to_string());
        let command = format!("{} --type=merge -p {patch}", commands::kubectl(release, "patch"));
        obstacle(
            Cause::Hook,
            format!("The uninstall fails in a hook, or waits too long: {said}"),
            "To uninstall it without its hooks",
            command,
        )
    } else {
        let command = commands::annotate(release, keys::REQUESTED_AT, &around.now.to_string());
        obstacle(
            Cause::UninstallFailed,
            format!("The uninstall fails: {said}"),
            "Once the cause is fixed, make Flux try again at once",
            command,
        )
    }
}

/// Helm names a hook that it cannot create. One that never finishes is only a Job or Pod that is not ready.
fn is_about_a_hook(error: &str) -> bool {
    let words = ["pre-delete", "post-delete", " hook", "Hook ", "Job/", "kind: Job", "Pod/", "kind: Pod"];
    words.iter().any(|word| error.contains(word))
}

fn no_error(release: &Release, around: &Surroundings) -> Obstacle {
    let waited = age(between(release.deleted_at.unwrap_or(around.now), around.now));
    if around.is_uninstalling && !release.suspend {
        let detail =
            format!("Helm has begun the uninstall, and after {waited} waits for a hook or for objects to go");
        let command = format!("kubectl get jobs,pods,pvc -n {}", shell_word(release.target_namespace()));
        return obstacle(Cause::Uninstalling, detail, "To see what may be slow", command);
    }
    let detail = match release.suspend && !release.is_orphan() {
        true if release.is_fenced() => format!(
            "It is still suspended after {waited}: no sidecar has looked at it, or the policy server is down and refuses its write"
        ),
        true => format!(
            "It is still suspended after {waited}: Flux is not reacting, or the policy server is down and refuses Flux's write"
        ),
        false => format!(
            "Flux has reported nothing for {waited}: it may be stopped, busy, or watching another shard"
        ),
    };
    let command =
        "kubectl get pods -A -l 'app in (helm-controller,kubewarden-policy-server-default)'".to_owned();
    obstacle(Cause::FluxNotReacting, detail, "To see whether they run", command)
}

fn fence(around: &Surroundings) -> Obstacle {
    let detail = match (&around.plan.step, &around.plan.reason) {
        (Step::Wait(_), reason) => format!("The sidecar's fence holds it: {reason}"),
        (_, Reason::Ended) => {
            "The sidecar's fence holds it, and a running sidecar would remove it now".to_owned()
        }
        (_, reason) => format!("The sidecar's fence holds it, and a running sidecar would act now: {reason}"),
    };
    obstacle(
        Cause::Fence,
        detail,
        "To see whether a sidecar leads",
        format!("kubectl get leases -A -l {}", lease::SELECTOR),
    )
}

fn foreign_finalizer(release: &Release, name: &str) -> Obstacle {
    let others: Vec<&String> = release.finalizers.iter().filter(|other| *other != name).collect();
    let patch = json!([
        {"op": "test", "path": "/metadata/finalizers", "value": release.finalizers},
        {"op": "replace", "path": "/metadata/finalizers", "value": others},
    ]);
    let command =
        format!("{} --type=json -p {}", commands::kubectl(release, "patch"), shell_word(&patch.to_string()));
    let advice = "If that controller is gone for good, remove its finalizer and skip its clean-up";
    obstacle(
        Cause::ForeignFinalizer,
        format!("Another controller's finalizer holds it: {name}"),
        advice,
        command,
    )
}
