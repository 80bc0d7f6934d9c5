//! What the benchmarks compare the policy with. By default: a policy that does nothing. With the
//! feature `sdk`: the same denial and lift, written the usual way, on the SDK's request type.

#![cfg(target_os = "wasi")]

use kubewarden_policy_sdk::protocol_version_guest;
use wapc_guest::{CallResult, register_function};

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    register_function("validate", validate);
    register_function("validate_settings", |_| Ok(br#"{"valid":true}"#.to_vec()));
    register_function("protocol_version", protocol_version_guest);
}

#[cfg(not(feature = "sdk"))]
fn validate(_payload: &[u8]) -> CallResult {
    kubewarden_policy_sdk::accept_request()
}

#[cfg(feature = "sdk")]
fn validate(payload: &[u8]) -> CallResult {
    use kubewarden_policy_sdk::{mutate_request, reject_request, request::ValidationRequest};

    let request = ValidationRequest::<serde_json::Value>::new(payload)?.request;
    if request.old_object["metadata"]["deletionTimestamp"].is_null() {
        return reject_request(Some("no owner".to_owned()), Some(403), None, None);
    }
    let mut object = request.object;
    object["spec"]["suspend"] = false.into();
    object["metadata"]["annotations"]["helmrelease-guard.io/uninstall-pending"] = "true".into();
    object["metadata"]["finalizers"] = request.old_object["metadata"]["finalizers"].clone();
    mutate_request(object)
}
