//! The commands and explanations that messages offer.

use crate::intent::Doubt;
use crate::keys;
use crate::release::HelmRelease;
use crate::text::{clipped, json_string, printable, printable_json, shell_word};
use crate::write::Write;

/// kustomize-controller strips what any other `kubectl` field manager wrote.
const FIELD_MANAGER: &str = "--field-manager=flux-client-side-apply";

/// `kubectl -n NAMESPACE VERB helmrelease NAME`
pub fn kubectl(release: &HelmRelease, verb: &str) -> String {
    let (namespace, name) = (shell_word(&release.namespace), shell_word(&release.name));
    format!("kubectl -n {namespace} {verb} helmrelease {name}")
}

pub fn annotate(release: &HelmRelease, key: &str, value: &str) -> String {
    let pair = format!("{}={}", shell_word(key), shell_word(value));
    format!("{} {pair} --overwrite {FIELD_MANAGER}", kubectl(release, "annotate"))
}

/// For a release that does not exist yet, and so can only be annotated in its manifest.
pub fn annotate_manifest(key: &str, value: &str) -> String {
    let pair = format!("{}={}", shell_word(key), shell_word(value));
    format!("kubectl annotate --local -f helmrelease.yaml {pair} --overwrite {FIELD_MANAGER} -o yaml")
}

/// One write that sets annotations and `spec.suspend`.
pub fn patch(release: &HelmRelease, annotations: &[(&str, &str)], suspend: bool) -> String {
    let write = annotations.iter().fold(Write::default(), |write, (key, value)| write.set(key, value));
    send(release, &write.suspended(suspend))
}

fn send(release: &HelmRelease, write: &Write) -> String {
    let member = |(key, value): &(String, Option<String>)| {
        format!("{}:{}", json_string(key), value.as_deref().map_or("null".to_owned(), json_string))
    };
    let body = format!(
        r#"{{"metadata":{{"annotations":{{{}}}}},"spec":{{"suspend":{}}}}}"#,
        write.annotations.iter().map(member).collect::<Vec<String>>().join(","),
        write.suspend.unwrap_or(release.suspend)
    );
    let body = shell_word(&printable_json(&body));
    format!("{} --type=merge {FIELD_MANAGER} -p {body}", kubectl(release, "patch"))
}

/// [`Write::orphan`] as a command.
pub fn break_glass(release: &HelmRelease, user: &str) -> String {
    send(release, &Write::orphan(release, &[], user, "orphan"))
}

/// The command for each of the two ways to settle a doubt.
pub fn choices(release: &HelmRelease, user: &str) -> String {
    format!(
        "Choose, then delete it again. To uninstall it:\n  {}\nTo keep what it installed:\n  {}",
        annotate(release, keys::DELETION_POLICY, "uninstall"),
        break_glass(release, user),
    )
}

/// The same two ways, for a release that Git or a parent chart applies.
pub const CHOICES_IN_GIT: &str = "If this is a mistake, put it back in Git. To go ahead, put it back with one of these, \
    let Flux apply that, and remove it again.\nTo uninstall it, this annotation:\n  \
    helmrelease-guard.io/deletion-policy: uninstall\nTo keep what it installed, spec.suspend: true and these annotations:\n  \
    helmrelease-guard.io/deletion-policy: orphan\n  helmrelease-guard.io/suspended-by: git";

/// The orphan alone, for such a release.
pub const ORPHAN_IN_GIT: &str = "spec.suspend: true and these annotations:\n  \
    helmrelease-guard.io/deletion-policy: orphan\n  helmrelease-guard.io/suspended-by: git";

/// Says why a deletion is refused.
pub fn unclear_deletion(release: &HelmRelease, doubt: Doubt) -> String {
    let id = release.id();
    match mark(release, keys::HOLDS) {
        Some(data) if doubt == Doubt::HoldsData => {
            format!("HelmRelease {id} holds data ({data}), and deleting it would destroy that.")
        }
        Some(data) => format!("HelmRelease {id} {doubt}, and deleting it could destroy data ({data})."),
        None => {
            format!("HelmRelease {id} {doubt}, so it is unclear whether deleting it should uninstall it.")
        }
    }
}

/// The annotation that approves a change of identity, as a line of YAML.
pub fn reinstall_approval(change: &str) -> String {
    format!("{}: {}", keys::REINSTALL, json_string(change))
}

/// One of the sidecar's marks, fit for a message. Anyone who may write the release can forge it.
pub fn mark(release: &HelmRelease, key: &str) -> Option<String> {
    release.annotation(key).map(|text| printable(&clipped(text, 400)))
}
