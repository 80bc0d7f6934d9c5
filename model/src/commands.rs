//! The helm and kubectl commands that records and reports offer.

use helmrelease::keys;
use helmrelease::text::shell_word;

use crate::manifest::Reference;
use crate::object::{Kind, Target};
use crate::release::{Key, Release};

pub fn helm_command(verb: &str, storage: &Key) -> String {
    format!("helm {verb} -n {} -- {}", shell_word(&storage.namespace), shell_word(&storage.name))
}

/// The Helm CLI has one namespace for records and objects, and would delete namesakes of the
/// objects in the storage namespace. So where the two differ, the records move first.
pub fn uninstall_command(storage: &Key, target_namespace: &str) -> String {
    let is_namespace = target_namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !is_namespace {
        return helm_command("history", storage);
    }
    if target_namespace.is_empty() || target_namespace == storage.namespace {
        return helm_command("uninstall", storage);
    }
    let from = shell_word(&storage.namespace);
    let records = shell_word(&format!("owner=helm,name={}", storage.name));
    format!(
        "kubectl -n {from} get secret -l {records} -o yaml \
         | sed 's/^    namespace: .*/    namespace: \"{target_namespace}\"/' | kubectl create -f - \
         && {} && kubectl -n {from} delete secret -l {records}",
        helm_command("uninstall", &Key::new(target_namespace, &storage.name))
    )
}

/// It only lists: a tenant can forge an inventory, and a chart can ask for objects to be kept.
pub fn find_objects_command(release: &Release) -> String {
    let labels = format!(
        "{}={},{}={}",
        keys::ORIGIN_NAMESPACE_LABEL,
        release.namespace,
        keys::ORIGIN_NAME_LABEL,
        release.name
    );
    let kinds = "all,pvc,configmaps,clusterroles,clusterrolebindings,validatingwebhookconfigurations,mutatingwebhookconfigurations";
    format!("kubectl get {kinds} -A -l {}", shell_word(&labels))
}

/// `kubectl -n NAMESPACE VERB KIND/NAME`
fn kubectl(verb: &str, object: &Reference) -> String {
    let kind = format!("{}.{}", object.kind.to_lowercase(), object.group());
    let namespace = if object.namespace.is_empty() {
        String::new()
    } else {
        format!(" -n {}", shell_word(&object.namespace))
    };
    format!(
        "kubectl{namespace} {verb} {}",
        shell_word(&format!("{}/{}", kind.trim_end_matches('.'), object.name))
    )
}

pub fn delete_command(object: &Reference) -> String {
    kubectl("delete", object)
}

/// In a form that kustomize-controller does not undo.
pub fn annotate_command(target: &Target, key: &str, value: &str) -> String {
    let Key { namespace, name } = &target.key;
    let kind = match &target.kind {
        Kind::Other(with_group) => shell_word(&with_group.to_lowercase()).to_string(),
        kind => kind.name().to_lowercase(),
    };
    let namespace =
        if namespace.is_empty() { String::new() } else { format!(" -n {}", shell_word(namespace)) };
    let pair = format!("{}={}", shell_word(key), shell_word(value));
    format!(
        "kubectl{namespace} annotate {kind} {} {pair} --overwrite --field-manager=flux-client-side-apply",
        shell_word(name)
    )
}

pub fn restore_command(claim: &Key) -> String {
    format!("helmrelease-guard restore -n {} {}", shell_word(&claim.namespace), shell_word(&claim.name))
}

pub fn why_command(target: &Target) -> String {
    let kind = format!("{}.{}", target.kind.name().to_lowercase(), target.kind.group());
    let object = shell_word(&format!("{}/{}", kind.trim_end_matches('.'), target.key.name));
    match target.key.namespace.as_str() {
        "" => format!("helmrelease-guard why {object}"),
        namespace => format!("helmrelease-guard why -n {} {object}", shell_word(namespace)),
    }
}

/// `helmrelease-guard VERB -n NAMESPACE NAME`
pub fn guard_command(verb: &str, release: &Key) -> String {
    format!("helmrelease-guard {verb} -n {} {}", shell_word(&release.namespace), shell_word(&release.name))
}

#[test]
fn a_forged_namespace_gets_no_destructive_command() {
    let command = uninstall_command(&Key::new("apps", "db"), "x/';id;'");
    assert_eq!(command, "helm history -n apps -- db");
}
