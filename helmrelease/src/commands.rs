//! The commands and explanations that messages offer.

use crate::text::{json_string, printable_json, shell_word};
use crate::{HelmRelease, Unclear, keys};

/// kustomize-controller strips what any other `kubectl` field manager wrote.
const FIELD_MANAGER: &str = "--field-manager=flux-client-side-apply";

/// `kubectl -n NAMESPACE VERB helmrelease NAME`
pub fn kubectl(release: &HelmRelease, verb: &str) -> String {
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    format!("kubectl -n {namespace} {verb} helmrelease {name}")
}

pub fn annotate(release: &HelmRelease, key: &str, value: &str) -> String {
    let pair = shell_word(&format!("{key}={value}"));
    format!("{} {pair} --overwrite {FIELD_MANAGER}", kubectl(release, "annotate"))
}

/// For a release that does not exist yet, and so can only be annotated in its manifest.
pub fn annotate_manifest(key: &str, value: &str) -> String {
    let pair = shell_word(&format!("{key}={value}"));
    format!("kubectl annotate --local -f helmrelease.yaml {pair} --overwrite {FIELD_MANAGER} -o yaml")
}

/// One write that sets annotations and `spec.suspend`.
pub fn patch(release: &HelmRelease, annotations: &[(&str, &str)], suspend: bool) -> String {
    let members: Vec<String> = annotations
        .iter()
        .map(|(key, value)| format!("{}:{}", json_string(key), json_string(value)))
        .collect();
    let body = format!(
        r#"{{"metadata":{{"annotations":{{{}}}}},"spec":{{"suspend":{suspend}}}}}"#,
        members.join(",")
    );
    let body = shell_word(&printable_json(&body));
    format!("{} --type=merge {FIELD_MANAGER} -p {body}", kubectl(release, "patch"))
}

/// Marks and suspends in one write, which passes with the policy server down.
pub fn break_glass(release: &HelmRelease, user: &str) -> String {
    let mut annotations = vec![(keys::DELETION_POLICY, "orphan")];
    if release.deleting {
        // If it is already suspended the generation stays, and Flux would sleep out its backoff.
        annotations.push((keys::REQUESTED_AT, "orphan"));
    } else if !release.suspend {
        annotations.push((keys::SUSPENDED_BY, user));
    }
    patch(release, &annotations, true)
}

/// Says why a deletion is refused, and gives the command for each of the two choices.
pub fn choose_deletion_policy(release: &HelmRelease, doubt: Unclear, user: &str) -> String {
    let cause = match doubt {
        Unclear::SuspendedWithoutOwner => "is suspended and nobody owns the suspension",
        Unclear::SuspendedWithoutPolicy => "is suspended and has no deletion policy",
        Unclear::OrphanNotSuspended => {
            "is marked orphan but is not suspended, and Flux uninstalls whatever is not suspended"
        }
        Unclear::UnreadablePolicy => "has a deletion policy that is neither uninstall nor orphan",
    };
    format!(
        "HelmRelease {} {cause}, so it is unclear whether deleting it should uninstall it.\n\
         Choose, then delete it again. To uninstall it:\n  {}\nTo keep what it installed:\n  {}",
        release.id(),
        annotate(release, keys::DELETION_POLICY, "uninstall"),
        break_glass(release, user),
    )
}
