//! Whether a claim could be brought back, if it were deleted now.

use std::fmt;
use std::time::Duration;

use helmrelease::keys;
use serde::Serialize;

use crate::commands::restore_command;
use crate::duration::age;
use crate::object::Marked;
use crate::release::Key;
use crate::settings::Undo;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum Prospect {
    Kept { keep_seconds: u64, command: String },
    Lost { not_kept: &'static str },
}

impl Prospect {
    /// `used` is what would be kept in its namespace, with it. That is `None` where volumes may not be listed.
    pub fn of(undo: Option<&Undo>, claim: &Key, marked: Option<&Marked>, used: Option<u64>) -> Self {
        let has_finalizer = marked.map(|it| it.finalizers.iter().any(|name| name == keys::UNDO));
        let not_kept = match (undo, has_finalizer) {
            (None, _) => "undo.enabled is off",
            (_, None) => "it cannot be read, so do not count on undo",
            (_, Some(false)) => "it is newer than undo.minAge, or is left out of undo",
            (Some(undo), _) => match (undo.max_bytes, used) {
                (Some(_), None) => "undo.maxBytes may be used up, which you may not see",
                (Some(most), Some(used)) if used > most => "it would pass undo.maxBytes",
                _ => {
                    return Self::Kept { keep_seconds: undo.keep.as_secs(), command: restore_command(claim) };
                }
            },
        };
        Self::Lost { not_kept }
    }

    pub fn is_kept(&self) -> bool {
        matches!(self, Self::Kept { .. })
    }

    pub fn aimed(self, aim: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Kept { keep_seconds, command } => Self::Kept { keep_seconds, command: aim(&command) },
            lost => lost,
        }
    }
}

impl fmt::Display for Prospect {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kept { keep_seconds, command } => {
                write!(
                    out,
                    "It can be brought back for {} by: {command}",
                    age(Duration::from_secs(*keep_seconds))
                )
            }
            Self::Lost { not_kept } => write!(out, "It cannot be brought back: {not_kept}"),
        }
    }
}
