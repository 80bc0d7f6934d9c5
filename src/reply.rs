//! Kubewarden's `ValidationResponse`, written directly: the SDK's helpers drop warnings and
//! need the object as a parsed tree.

use helmrelease::HelmRelease;
use helmrelease::text::json_string;

use crate::document;
use crate::json::Json;

pub const BAD_REQUEST: u16 = 400;
/// Any code but 404 would do: Flux takes that one for "already gone" and does not retry.
pub const FORBIDDEN: u16 = 403;
/// Of its own, so that the API server's metrics tell a probe from a refusal.
pub const PROBED: u16 = 412;

pub fn allow() -> String {
    r#"{"accepted":true}"#.to_owned()
}

pub fn deny(code: u16, message: &str) -> String {
    format!(r#"{{"accepted":false,"code":{code},"message":{}}}"#, json_string(message))
}

pub fn change(object: &Json<'_>, sent: &HelmRelease, changed: &HelmRelease, warning: Option<&str>) -> String {
    const ROOM_FOR_CHANGES: usize = 2048;
    let mut reply = String::with_capacity(object.text.len() + ROOM_FOR_CHANGES);
    reply.push_str(r#"{"accepted":true,"#);
    if let Some(warning) = warning {
        reply.push_str(&format!(r#""warnings":[{}],"#, json_string(warning)));
    }
    reply.push_str(r#""mutated_object":"#);
    document::write(object, sent, changed, &mut reply);
    reply.push('}');
    reply
}
