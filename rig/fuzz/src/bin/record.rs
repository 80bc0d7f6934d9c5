//! Any bytes decode or fail without a panic, and a repair changes nothing that the decoder reads.

#![no_main]

use base64::{Engine, engine::general_purpose::STANDARD};
use guard_model::helm::{decode, mark_failed};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = decode(bytes);
    let payload = STANDARD.encode(bytes);
    if let (Ok(before), Ok(repaired)) = (decode(payload.as_bytes()), mark_failed(payload.as_bytes())) {
        assert_eq!(decode(repaired.as_bytes()), Ok(before));
    }
});
