//! Reads what Kubewarden sends. The SDK's request type would parse `spec.values` twice and
//! quote it in its errors.

use helmrelease::keys;
use k8s_openapi::api::authentication::v1::UserInfo;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::document::Document;
use crate::rules::{Operation, Request, User};
use crate::settings::Settings;

pub struct Payload<'a> {
    pub request: Request,
    pub settings: Settings,
    /// The new object as it was sent. Empty for a DELETE.
    pub object: Document<'a>,
}

#[derive(Deserialize)]
#[serde(expecting = "a request and its settings")]
struct Envelope<'a, R> {
    request: R,
    #[serde(borrow)]
    settings: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an admission request")]
struct Admission<'a> {
    kind: Kind,
    sub_resource: Option<String>,
    namespace: Option<String>,
    operation: String,
    user_info: Option<UserInfo>,
    #[serde(borrow)]
    object: Option<Document<'a>>,
    #[serde(borrow)]
    old_object: Option<Document<'a>>,
}

/// Enough of a request to tell whether it is ours.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Subject {
    kind: Kind,
    sub_resource: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a group and a kind")]
struct Kind {
    #[serde(default)]
    group: String,
    kind: String,
}

fn is_ours(kind: &Kind, sub_resource: Option<&str>) -> bool {
    kind.group == keys::GROUP && kind.kind == keys::KIND && sub_resource.is_none_or(str::is_empty)
}

impl<'a> Payload<'a> {
    /// `None` for other kinds and for subresources. An error never quotes the request.
    pub fn read(payload: &'a [u8]) -> Result<Option<Self>, String> {
        let text = str::from_utf8(payload).map_err(|_| "it is not UTF-8")?;
        let envelope: Envelope<'a, Admission<'a>> = match serde_json::from_str(text) {
            Ok(envelope) => envelope,
            // Another kind's object may have any shape.
            Err(_) if is_someone_elses(text) => return Ok(None),
            Err(error) => return Err(cause(&error)),
        };
        let admission = envelope.request;
        if !is_ours(&admission.kind, admission.sub_resource.as_deref()) {
            return Ok(None);
        }
        let settings = Settings::parse(envelope.settings.map_or("null", RawValue::get))?;

        let old = || admission.old_object.as_ref().ok_or("oldObject is missing")?.stored("oldObject");
        let new = || {
            let mut new = admission.object.as_ref().ok_or("object is missing")?.desired("object")?;
            if new.namespace.is_empty() {
                new.namespace = admission.namespace.clone().unwrap_or_default();
            }
            Ok::<_, String>(new)
        };
        let operation = match admission.operation.as_str() {
            "CREATE" => Operation::Create(new()?),
            "UPDATE" => Operation::Update { old: old()?, new: new()? },
            "DELETE" => Operation::Delete(old()?),
            _ => return Err("operation must be CREATE, UPDATE or DELETE".to_owned()),
        };
        let user = admission.user_info.unwrap_or_default();
        let user = User { name: user.username.unwrap_or_default(), groups: user.groups.unwrap_or_default() };
        Ok(Some(Self {
            request: Request { operation, user },
            settings,
            object: admission.object.unwrap_or_default(),
        }))
    }
}

fn is_someone_elses(text: &str) -> bool {
    serde_json::from_str::<Envelope<'_, Subject>>(text)
        .is_ok_and(|envelope| !is_ours(&envelope.request.kind, envelope.request.sub_resource.as_deref()))
}

/// serde quotes the value that it rejects, so keep only what it expected, and where.
fn cause(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}"),
        None => text,
    }
}
