//! Kubewarden's `ValidationResponse`, written directly: the SDK's helpers drop warnings and
//! need the object as a parsed tree.

use helmrelease::HelmRelease;
use serde_json::Value;

use crate::document::Document;

pub const BAD_REQUEST: u16 = 400;
/// Any code but 404 would do: Flux takes that one for "already gone" and does not retry.
pub const FORBIDDEN: u16 = 403;

pub fn allow() -> String {
    r#"{"accepted":true}"#.to_owned()
}

pub fn deny(code: u16, message: &str) -> String {
    format!(r#"{{"accepted":false,"code":{code},"message":{}}}"#, Value::from(message))
}

pub fn change(object: &Document<'_>, release: &HelmRelease, warning: Option<&str>) -> String {
    const ROOM_FOR_CHANGES: usize = 2048;
    let mut reply = String::with_capacity(object.size() + ROOM_FOR_CHANGES);
    reply.push_str(r#"{"accepted":true,"#);
    if let Some(warning) = warning {
        reply.push_str(&format!(r#""warnings":[{}],"#, Value::from(warning)));
    }
    reply.push_str(r#""mutated_object":"#);
    object.write(release, &mut reply);
    reply.push('}');
    reply
}
