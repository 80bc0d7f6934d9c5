//! What holds a deletion that has begun, from the planner's view and Flux's conditions. No I/O.

use helmrelease::text::{clipped, shell_word};
use helmrelease::{commands, keys};
use jiff::Timestamp;
use serde_json::json;

use super::{Cause, Hold, hold};
use guard_client::lease;
use guard_model::clock::between;
use guard_model::commands::{delete_command, guard_command};
use guard_model::contents::words::some_of;
use guard_model::duration::age;
use guard_model::manifest::Reference;
use guard_model::plan::{Plan, Reason, Step};
use guard_model::release::Release;

pub struct Surroundings {
    pub plan: Plan,
    /// Helm's newest revision says so.
    pub is_uninstalling: bool,
    /// What its uninstall deletes, and is not even terminating.
    pub undeleted: Vec<Reference>,
    /// What its uninstall has deleted, and the credential hold keeps.
    pub held: Vec<Reference>,
    pub now: Timestamp,
}

pub fn of(release: &Release, around: &Surroundings) -> Vec<Hold> {
    let mut holds = Vec::new();
    holds.extend(some_of(around.held.iter().map(Reference::to_string)).map(|credentials| {
        let detail = format!("Its uninstall waits for {credentials}, which the credential hold keeps (in-use) for another release's uninstall");
        hold(Cause::CredentialHeld, detail, "A running sidecar lets that go within seconds, unless a child of this release is using it. To see what else is being deleted", "helmrelease-guard status -A".to_owned())
    }));
    holds.extend(release.has_flux_finalizer().then(|| flux(release, around)));
    holds.extend(commands::mark(release, keys::TIMED_OUT).map(|credential| {
        let detail = format!("The credential hold let go of {credential} at its timeout");
        let advice = "Create that again for the uninstall to go on. To let the release go without one";
        hold(Cause::CredentialTimedOut, detail, advice, guard_command("orphan", &release.key()))
    }));
    holds.extend(release.is_fenced().then(|| fence(around)));
    let is_foreign = |name: &&String| *name != keys::FENCE && *name != keys::FLUX_FINALIZER;
    holds.extend(release.finalizers.iter().filter(is_foreign).map(|name| foreign_finalizer(release, name)));
    holds
}

pub fn terminating_namespace(release: &Release) -> Hold {
    let detail = format!(
        "Namespace {} is terminating and waits for it. The namespace hold, if it is on, keeps Helm's revisions until it is gone",
        release.namespace
    );
    let command = format!("kubectl describe namespace {}", shell_word(&release.namespace));
    hold(Cause::NamespaceHold, detail, "To see all that the namespace waits for", command)
}

fn flux(release: &Release, around: &Surroundings) -> Hold {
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
        hold(Cause::Tenant, detail, advice, guard_command("orphan", &release.key()))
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
        hold(Cause::Rbac, format!("Flux lacks a permission to uninstall it: {said}"), advice, command)
    } else if let Some(first) =
        around.undeleted.first().filter(|_| error.contains("failed to delete release"))
    {
        let objects = some_of(around.undeleted.iter().map(Reference::to_string)).unwrap_or_default();
        let command = delete_command(first) + " --dry-run=server";
        hold(
            Cause::DeleteRefused,
            format!("Helm could not delete {objects}"),
            "To see what refuses that",
            command,
        )
    } else if is_about_a_hook(error) && !release.spec.uninstall.disable_hooks {
        let patch = shell_word(&json!({"spec": {"uninstall": {"disableHooks": true}}}).to_string());
        let command = format!("{} --type=merge -p {patch}", commands::kubectl(release, "patch"));
        hold(
            Cause::Hook,
            format!("The uninstall fails in a hook, or waits too long: {said}"),
            "To uninstall it without its hooks",
            command,
        )
    } else {
        let command = commands::annotate(release, keys::REQUESTED_AT, &around.now.to_string());
        hold(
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

fn no_error(release: &Release, around: &Surroundings) -> Hold {
    let waited = age(between(release.deleted_at.unwrap_or(around.now), around.now));
    if around.is_uninstalling && !release.suspend {
        let detail =
            format!("Helm has begun the uninstall, and after {waited} waits for a hook or for objects to go");
        let command = format!("kubectl get jobs,pods,pvc -n {}", shell_word(release.target_namespace()));
        return hold(Cause::Uninstalling, detail, "To see what may be slow", command);
    }
    let detail = match release.suspend && !release.is_orphan() {
        true if release.is_fenced() => format!(
            "It is still suspended after {waited}: no sidecar has looked at it, or the policy server is down and refuses its write"
        ),
        true => format!(
            "It is still suspended after {waited}: Flux is not reacting, no sidecar has looked at it, or the policy server is down and refuses Flux's write"
        ),
        false => format!(
            "Flux has reported nothing for {waited}: it may be stopped, busy, or watching another shard"
        ),
    };
    let command =
        "kubectl get pods -A -l 'app in (helm-controller,kubewarden-policy-server-default)'".to_owned();
    hold(Cause::FluxNotReacting, detail, "To see whether they run", command)
}

fn fence(around: &Surroundings) -> Hold {
    let detail = match (&around.plan.step, &around.plan.reason) {
        (Step::Wait(_), reason) => format!("The sidecar's fence holds it: {reason}"),
        (_, Reason::Ended) => {
            "The sidecar's fence holds it, and a running sidecar would remove it now".to_owned()
        }
        (_, reason) => format!("The sidecar's fence holds it, and a running sidecar would act now: {reason}"),
    };
    hold(
        Cause::Fence,
        detail,
        "To see whether a sidecar leads",
        format!("kubectl get leases -A -l {}", lease::SELECTOR),
    )
}

fn foreign_finalizer(release: &Release, name: &str) -> Hold {
    let others: Vec<&String> = release.finalizers.iter().filter(|other| *other != name).collect();
    let patch = json!([
        {"op": "test", "path": "/metadata/finalizers", "value": release.finalizers},
        {"op": "replace", "path": "/metadata/finalizers", "value": others},
    ]);
    let command =
        format!("{} --type=json -p {}", commands::kubectl(release, "patch"), shell_word(&patch.to_string()));
    let advice = "If that controller is gone for good, remove its finalizer and skip its clean-up";
    hold(Cause::ForeignFinalizer, format!("Another controller's finalizer holds it: {name}"), advice, command)
}
