//! The outcome record: what a deletion left behind. Users keep these, so the format only grows.

use helmrelease::keys;
use helmrelease::text::{clipped, shell_word};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::plan::{Ending, Outcome, Remedy};
use crate::release::{Key, Release};

pub const FORMAT_VERSION: u32 = 1;
const LONGEST_TEXT: usize = 1000;
const MOST_OBJECTS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format_version: u32,
    pub outcome: Outcome,
    pub reason: String,
    pub recorded_at: Timestamp,
    pub release: Key,
    pub uid: String,
    pub storage: Key,
    pub target_namespace: String,
    /// The storage and the objects are in the cluster that `spec.kubeConfig` named.
    pub remote: bool,
    pub owner: Option<String>,
    pub suspend_reason: Option<String>,
    pub flux_error: Option<String>,
    pub may_remain: Vec<String>,
    pub cleanup: String,
}

impl Record {
    pub fn new(release: &Release, ending: &Ending, owner_annotations: &[String], now: Timestamp) -> Self {
        let clip = |text: &str| clipped(text, LONGEST_TEXT);
        let storage = release.storage();
        let mut may_remain = Vec::new();
        if ending.remedy != Remedy::FindObjects {
            may_remain.push(format!("Helm release {storage} and its objects"));
        }
        may_remain.extend(ending.objects.iter().take(MOST_OBJECTS).map(|object| clip(object)));
        if ending.objects.len() > MOST_OBJECTS {
            may_remain.push(format!("{} more objects", ending.objects.len() - MOST_OBJECTS));
        }
        if !release.status.helm_chart.is_empty() {
            may_remain.push(format!("HelmChart {}", clip(&release.status.helm_chart)));
        }
        let command = match ending.remedy {
            Remedy::Uninstall => uninstall_command(&storage, release.target_namespace()),
            Remedy::Inspect => helm_command("history", &storage),
            Remedy::FindObjects => find_objects_command(release),
        };
        let record = Self {
            format_version: FORMAT_VERSION,
            outcome: ending.outcome,
            reason: clip(&ending.reason),
            recorded_at: now,
            release: release.key(),
            uid: release.uid.clone(),
            storage,
            target_namespace: release.target_namespace().to_owned(),
            remote: release.is_remote(),
            owner: release.owner(owner_annotations).map(clip),
            suspend_reason: release.annotation(keys::SUSPEND_REASON).map(clip),
            flux_error: release.flux_error().map(clip),
            may_remain,
            cleanup: String::new(),
        };
        Self { cleanup: record.aimed(command), ..record }
    }

    /// Pasted as it is, a command for another cluster must stop, and not act on a namesake in this one.
    pub(crate) fn aimed(&self, command: String) -> String {
        match self.remote {
            true => format!(r#"(export KUBECONFIG="${{TENANT_KUBECONFIG:?}}"; {command})"#),
            false => command,
        }
    }

    pub(crate) fn advises_uninstall(&self) -> bool {
        self.cleanup.contains("helm uninstall ")
    }
}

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
fn find_objects_command(release: &Release) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_whole() {
        let stored = include_str!("../../test_data/record-v1.json");
        let record: Record = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::json!(record), serde_json::from_str::<serde_json::Value>(stored).unwrap());
    }

    #[test]
    fn a_forged_namespace_gets_no_destructive_command() {
        let command = uninstall_command(&Key::new("apps", "db"), "x/';id;'");
        assert_eq!(command, "helm history -n apps -- db");
    }
}
