//! Pauses as a team uses them, with users and groups that the API server knows.

mod incident;
mod kustomizations;
mod owners;
mod resuming;

use rig::process::Output;

pub use crate::cli::assert_one_error;
pub use crate::support::*;

/// Alice and Bob are on call, and Eve is not.
fn as_user(user: &str) -> String {
    let group = if user == "eve" { "developers" } else { "oncall" };
    format!("--as {user} --as-group {group} --as-group system:masters")
}

async fn by(rig: &Rig, user: &str, command: &str) -> Result<Output> {
    rig.cli(&format!("{command} {}", as_user(user))).await
}

/// The notes of the Events with this reason, in the namespace of `object` and about it.
async fn told(rig: &Rig, object: &Value, reason: &str) -> Result<Vec<String>> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
    let path =
        format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events?fieldSelector=reason%3D{reason}");
    let events = rig.api.list(&path).await?;
    Ok(events
        .iter()
        .filter(|it| it["regarding"]["name"] == name)
        .map(|it| text(&it["note"]).to_owned())
        .collect())
}

/// A command in the namespace of a Kustomization, with `KS` for its name.
async fn on(rig: &Rig, kustomization: &Value, command: &str) -> Result<Output> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&kustomization["metadata"][field]));
    rig.shell(&format!("helmrelease-guard -n {namespace} {}", command.replace("KS", &format!("ks/{name}"))))
        .await
}
