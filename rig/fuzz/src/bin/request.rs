//! No bytes cause a panic. JSON gets JSON back, and is never taken for something else.

#![no_main]

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    let reply = helmrelease_guard_policy::validate(payload, "2030-01-02T03:04:05Z");
    if serde_json::from_slice::<serde_json::Value>(payload).is_ok() {
        assert!(serde_json::from_str::<serde::de::IgnoredAny>(&reply).is_ok(), "{reply}");
        assert!(!reply.contains("request: it is not JSON"));
    }
});
