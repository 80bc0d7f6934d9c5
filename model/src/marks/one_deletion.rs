//! An approval that `delete` wrote is for that one deletion. Left standing, it would cover a later one that nobody has seen.

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::write::Write;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::patch::Withdrawal;
use crate::release::{Key, Release};
use crate::stakes::edges;
use crate::world::View;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OneDeletion {
    /// The HelmRelease that `delete` was asked to delete.
    pub of: Key,
    pub uid: String,
    /// When `delete` gives up, if it has not deleted that by then.
    pub until: Timestamp,
    /// The deletion policy that the approval replaced.
    pub before: Option<String>,
}

impl OneDeletion {
    pub fn on(release: &Release) -> Option<Self> {
        serde_json::from_str(release.annotation(keys::APPROVED_FOR)?).ok()
    }

    pub fn grant(&self) -> Write {
        Write::approve().set(keys::APPROVED_FOR, &serde_json::json!(self).to_string())
    }

    /// A deletion policy that someone has written since stays.
    pub fn withdrawal(&self, release: &Release) -> Withdrawal {
        let deletion_policy = match release.choice() {
            Choice::Uninstall => self.before.clone(),
            _ => release.annotations.get(keys::DELETION_POLICY).cloned(),
        };
        Withdrawal { deletion_policy }
    }

    /// Whether its deletion is under way or may yet begin.
    pub fn stands(&self, release: &Release, view: &View<'_>) -> bool {
        let root = view.world.releases.get(&self.of).filter(|it| it.uid == self.uid && !it.is_orphan());
        release.choice() == Choice::Uninstall
            && (root.is_some_and(|it| it.deleting || view.now < self.until)
                || edges::is_doomed(view.world, release))
    }
}
