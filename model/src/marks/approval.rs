//! An approval that `delete` wrote is for that one deletion. Left standing, it would cover a later one that nobody has seen.

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::write::Write;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::release::{Key, Release};
use crate::stakes::{View, graph};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    /// The HelmRelease that `delete` was asked to delete.
    pub of: Key,
    pub uid: String,
    /// When `delete` gives up, if it has not deleted that by then.
    pub until: Timestamp,
    /// The deletion policy that the approval replaced.
    pub before: Option<String>,
}

impl Approval {
    pub fn on(release: &Release) -> Option<Self> {
        serde_json::from_str(release.annotation(keys::APPROVED_FOR)?).ok()
    }

    pub fn grant(&self) -> Write {
        Write::approve().set(keys::APPROVED_FOR, &serde_json::json!(self).to_string())
    }

    /// A deletion policy that someone has written since stays.
    pub fn withdraw(&self, release: &Release) -> Write {
        let write = Write::default().remove(keys::APPROVED_FOR);
        match &self.before {
            _ if release.choice() != Choice::Uninstall => write,
            Some(policy) => write.set(keys::DELETION_POLICY, policy),
            None => write.remove(keys::DELETION_POLICY),
        }
    }

    /// Whether its deletion is under way or may yet begin.
    pub fn stands(&self, release: &Release, view: &View<'_>) -> bool {
        let root = view.world.index.get(&self.of).filter(|it| it.uid == self.uid && !it.is_orphan());
        release.choice() == Choice::Uninstall
            && (root.is_some_and(|it| it.deleting || view.now < self.until)
                || graph::is_doomed(view.world, release))
    }
}
