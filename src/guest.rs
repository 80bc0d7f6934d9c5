//! The waPC entry points.

use std::time::{SystemTime, UNIX_EPOCH};

use kubewarden_policy_sdk::{protocol_version_guest, settings::SettingsValidationResponse};
use time::UtcDateTime;
use wapc_guest::{CallResult, register_function};

use crate::settings::Settings;

// The host finds this function by its name.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
pub extern "C" fn wapc_init() {
    register_function("validate", validate);
    register_function("validate_settings", validate_settings);
    register_function("protocol_version", protocol_version_guest);
}

fn validate(payload: &[u8]) -> CallResult {
    let seconds = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let time =
        UtcDateTime::from_unix_timestamp(seconds.cast_signed()).map_err(|_| "the clock is out of range")?;
    let ((year, month, day), (hour, minute, second)) = (time.to_calendar_date(), time.as_hms());
    let now = format!("{year:04}-{:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z", u8::from(month));
    Ok(crate::validate(payload, &now).into_bytes())
}

fn validate_settings(payload: &[u8]) -> CallResult {
    let message = Settings::parse(&String::from_utf8_lossy(payload)).err();
    let valid = message.is_none();
    Ok(serde_json::to_vec(&SettingsValidationResponse { valid, message })?)
}
