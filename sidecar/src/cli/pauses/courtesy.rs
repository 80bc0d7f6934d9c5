//! What a command owes the owner of a pause: to ask first, and to leave an Event. RBAC remains the security boundary.

use anyhow::ensure;
use jiff::Timestamp;
use kube::runtime::events::EventType;

use crate::cli::output;
use crate::cli::session::Session;
use guard_model::clock::between;
use guard_model::duration::age;
use guard_model::object::Target;
use guard_model::pause::{Caller, Pause};
use guard_model::release::Release;

pub struct Notice {
    is_own: bool,
    reason: &'static str,
    note: String,
}

impl Notice {
    /// `deed` reads on from the caller's name.
    fn new(reason: &'static str, deed: &str, pause: &Pause, caller: &Caller) -> Self {
        let length = pause.since.map(|since| format!(", after {}", age(between(since, Timestamp::now()))));
        let note = format!("{} {deed} the suspension of {pause}{}", caller.name, length.unwrap_or_default());
        Self { is_own: pause.belongs_to(caller), reason, note }
    }

    pub fn ended(pause: &Pause, caller: &Caller) -> Self {
        Self::new("SuspensionEnded", "ended", pause, caller)
    }

    pub fn by_deletion(pause: &Pause, caller: &Caller) -> Self {
        Self::new("SuspensionEnded", "deleted the release, and so ended", pause, caller)
    }

    pub fn orphaned(pause: &Pause, caller: &Caller) -> Self {
        Self::new("SuspensionChanged", "made an orphan of the release, during", pause, caller)
    }

    /// `None` for an owner's own change of the reason or the deadline.
    pub fn changed(before: &Pause, after: &Pause, caller: &Caller) -> Option<Self> {
        let notice = match before.belongs_to(caller) {
            true if before.owner == after.owner => return None,
            true => Self::new("SuspensionHandedOver", "handed over", before, caller),
            false => Self::new("SuspensionTakenOver", "took over", before, caller),
        };
        Some(Self { note: format!("{}. It now belongs to {after}", notice.note), ..notice })
    }

    pub async fn publish(&self, session: &Session, target: &Target, uid: &str) {
        let type_ = if self.is_own { EventType::Normal } else { EventType::Warning };
        if let Err(error) = session.cluster.publish_event((target, uid), type_, self.reason, &self.note).await
        {
            output::warn(&format!("no Event on {target} tells of this: {error}"));
        }
    }
}

pub fn require_own(target: &Target, pause: &Pause, caller: &Caller, force: bool) -> anyhow::Result<()> {
    ensure!(
        force || pause.belongs_to(caller),
        "{target} is already suspended by {pause}, and you are {}. Ask them first; --force overrides this",
        caller.name
    );
    Ok(())
}

/// For `delete` and `orphan`. They are how an ownerless pause is settled, and how a stuck deletion is freed.
pub fn require_leave(
    session: &Session,
    release: &Release,
    caller: &Caller,
    force: bool,
) -> anyhow::Result<()> {
    match release.pause(&session.settings.owner_annotations) {
        Some(pause) if pause.owner.is_some() && !release.deleting => {
            require_own(&release.target(), &pause, caller, force)
        }
        _ => Ok(()),
    }
}
