//! A Kubewarden policy: every suspension of a Flux HelmRelease has an owner, and a
//! suspension never skips an uninstall unless someone asked for that.
//!
//! [`rules::decide`] is the whole decision. The rest reads requests and writes replies.

mod document;
pub mod fields;
#[cfg(target_os = "wasi")]
mod guest;
mod json;
mod messages;
mod payload;
mod reply;
mod request;
pub mod rules;
pub mod settings;

use helmrelease::keys;
use helmrelease::refusal::PROBE_ANSWER;
use json::Json;
use payload::Payload;
use rules::{Namings, Operation, Verdict};

/// Answers Kubewarden's `validate` call. What cannot be read is denied, with its cause.
/// `now` is an RFC 3339 time.
pub fn validate(payload: &[u8], now: &str) -> String {
    answer(payload, now)
        .unwrap_or_else(|cause| reply::deny(reply::BAD_REQUEST, &messages::unreadable(&cause)))
}

fn answer(payload: &[u8], now: &str) -> Result<String, String> {
    let json = str::from_utf8(payload).ok().and_then(Json::scan).ok_or("it is not JSON")?;
    let Some(Payload { request, namings: [old, new], settings, is_dry_run, object }) = Payload::read(&json)?
    else {
        return Ok(reply::allow());
    };
    if is_dry_run
        && matches!(&request.operation, Operation::Update { new, .. } if new.annotation(keys::PROBE).is_some())
    {
        return Ok(reply::deny(reply::PROBED, &[PROBE_ANSWER, &settings.revision].concat()));
    }
    let namings = Namings { old: old.borrow(), new: new.borrow() };
    Ok(match (rules::decide(&request, &namings, &settings, now), &request.operation) {
        (Verdict::Deny { message, .. }, _) => reply::deny(reply::FORBIDDEN, &message),
        (
            Verdict::Change { release, warning },
            Operation::Create(sent) | Operation::Update { new: sent, .. },
        ) => reply::change(object, sent, &release, warning.as_deref()),
        (Verdict::Allow, _) | (_, Operation::Delete(_)) => reply::allow(),
    })
}
