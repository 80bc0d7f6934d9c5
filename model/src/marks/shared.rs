//! `in-use` and `held`, which shards share. A shard that finds one and knows no cause may only be behind the
//! shard that wrote it, so it leaves the mark alone for a while.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::clock::after;
use crate::object::Target;
use crate::release::Release;
use crate::settings::Settings;

/// Longer than a dead watch goes unnoticed.
pub const LONGEST_LAG: Duration = Duration::from_secs(600);

/// Our releases set the mark, and it comes off when no shard's release needs it. `None` leaves it to another shard.
pub fn wanted<'a>(settings: &Settings, needers: impl Iterator<Item = &'a Release>) -> Option<bool> {
    let mut needers = needers.peekable();
    match needers.peek() {
        None => Some(false),
        Some(_) => needers.any(|release| settings.is_ours(release)).then_some(true),
    }
}

enum Cause {
    Seen,
    UnknownSince(Timestamp),
}

#[derive(Default)]
pub struct Causes(HashMap<Target, Cause>);

impl Causes {
    /// A release needs its mark, or the mark is older than this sidecar's list of releases.
    pub fn note(&mut self, target: &Target) {
        self.0.insert(target.clone(), Cause::Seen);
    }

    /// Its mark has come off.
    pub fn forget(&mut self, target: &Target) {
        self.0.remove(target);
    }

    /// Until when a mark stays that no release is known to need.
    pub fn stays_until(&mut self, target: &Target, patience: Duration, now: Timestamp) -> Option<Timestamp> {
        match self.0.entry(target.clone()).or_insert(Cause::UnknownSince(now)) {
            Cause::Seen => None,
            Cause::UnknownSince(since) => Some(after(*since, patience)).filter(|until| now < *until),
        }
    }
}

#[test]
fn a_mark_of_unknown_cause_stays_until_the_cause_is_seen_or_patience_ends() {
    let (mut causes, target, start) = (Causes::default(), Target::namespace("apps"), Timestamp::UNIX_EPOCH);
    let end = start + LONGEST_LAG;
    assert_eq!(causes.stays_until(&target, LONGEST_LAG, start), Some(end));
    assert_eq!(causes.stays_until(&target, LONGEST_LAG, start + LONGEST_LAG / 2), Some(end));
    assert_eq!(causes.stays_until(&target, LONGEST_LAG, end), None);
    causes.forget(&target);
    assert_eq!(causes.stays_until(&target, LONGEST_LAG, end), Some(end + LONGEST_LAG));
    causes.note(&target);
    assert_eq!(causes.stays_until(&target, LONGEST_LAG, end), None);
}
