//! A Kubewarden policy: every suspension of a Flux HelmRelease has an owner, and a
//! suspension never skips an uninstall unless someone asked for that.
//!
//! [`rules::decide`] is the whole decision. The rest reads requests and writes replies.

mod document;
#[cfg(target_os = "wasi")]
mod guest;
mod messages;
mod payload;
mod reply;
pub mod rules;
pub mod settings;

use jiff::Timestamp;

use payload::Payload;
use rules::Verdict;

/// Answers Kubewarden's `validate` call. What cannot be read is denied, with its cause.
pub fn validate(payload: &[u8], now: Timestamp) -> String {
    let payload = match Payload::read(payload) {
        Ok(Some(payload)) => payload,
        Ok(None) => return reply::allow(),
        Err(cause) => return reply::deny(reply::BAD_REQUEST, &messages::unreadable(&cause)),
    };
    match rules::decide(&payload.request, &payload.settings, now) {
        Verdict::Allow => reply::allow(),
        Verdict::Deny { message, .. } => reply::deny(reply::FORBIDDEN, &message),
        Verdict::Change { release, warning } => reply::change(&payload.object, &release, warning.as_deref()),
    }
}
