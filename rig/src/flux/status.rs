//! What both stand-ins write into a status.

use serde_json::{Value, json};

use crate::api::{items, text};

/// Flux cuts a longer message, and ends it with dots.
const LONGEST_MESSAGE: usize = 32_768;

pub fn drop_conditions(object: &mut Value, kinds: &[&str]) {
    let conditions = items(&object["status"]["conditions"]).iter();
    object["status"]["conditions"] =
        conditions.filter(|condition| !kinds.contains(&text(&condition["type"]))).cloned().collect();
}

pub fn set_conditions(object: &mut Value, kinds: &[&str], status: &str, reason: &str, message: &str) {
    let message = match message.len() {
        ..=LONGEST_MESSAGE => message.to_owned(),
        _ => format!("{}...", &message[..message.floor_char_boundary(LONGEST_MESSAGE - 3)]),
    };
    drop_conditions(object, kinds);
    let mut conditions = items(&object["status"]["conditions"]).to_vec();
    conditions.extend(kinds.iter().map(|kind| {
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "observedGeneration": object["metadata"]["generation"],
            "lastTransitionTime": now(),
        })
    }));
    object["status"]["conditions"] = json!(conditions);
}

pub fn now() -> String {
    format!("{:.0}", jiff::Timestamp::now())
}

pub fn inventory_entry(object: &Value) -> Value {
    let (metadata, api_version) = (&object["metadata"], text(&object["apiVersion"]));
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let id = [text(&metadata["namespace"]), text(&metadata["name"]), group, text(&object["kind"])].join("_");
    json!({"id": id, "v": version})
}
