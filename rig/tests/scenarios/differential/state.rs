//! Where one side stands: whether Flux is still at work, and how the cluster differs from Git.

use std::collections::{BTreeMap, BTreeSet};

use super::repository::{HELD, Part};
use super::side::Side;
use crate::prunes::try_deleting;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flaw {
    /// Git has it, and the cluster has not, or is deleting it.
    Missing,
    NotReady,
    /// Git has removed it.
    Remains,
    /// What it installed is still there, and nobody chose that.
    Leaked,
}

pub type Troubles = BTreeSet<(Part, Flaw)>;
pub type Live = BTreeMap<Part, Value>;

pub fn is_deleting(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

pub fn fails_to_uninstall(object: &Value) -> bool {
    is_deleting(object) && condition(object, "Ready")["reason"] == "UninstallFailed"
}

impl Side<'_> {
    /// Outermost first, so that whatever a parent that reads as done has created is read too.
    pub async fn live(&self) -> Result<Live> {
        let mut live = Live::new();
        for part in self.git.parts().collect::<Vec<Part>>().into_iter().rev() {
            live.extend(self.rig.api.get(&path_of(&self.git.manifest(part))).await?.map(|it| (part, it)));
        }
        Ok(live)
    }

    pub async fn refuses_to_delete(&self, object: &Value) -> Result<bool> {
        let reply = try_deleting(self.rig, object).await?;
        Ok(reply.code >= 400 && reply.message().contains(" denied "))
    }

    /// Fails unless each object is done, has failed, or waits for one that has.
    pub async fn at_rest(&self) -> Result<Live> {
        let live = self.live().await?;
        for (part, object) in &live {
            let (ready, status) = (condition(object, "Ready"), &object["status"]);
            let generation = &object["metadata"]["generation"];
            let rests = match (text(&object["kind"]), is_deleting(object)) {
                ("Kustomization", false) => {
                    let newest = self.git.revisions.get(&path_of(object));
                    newest.is_none_or(|it| status["lastAttemptedRevision"] == *it)
                        && ready["status"] != "Unknown"
                }
                ("Kustomization", true) => self.holds_a_refused_release(&live).await?,
                // A revert that came between a failure and its rollback would skip the rollback.
                (KIND, false) if object["spec"]["upgrade"]["remediation"].is_object() => {
                    status["observedGeneration"] == *generation
                        && (ready["status"] == "True" || condition(object, "Stalled")["status"] == "True")
                }
                (KIND, false) => {
                    status["observedGeneration"] == *generation && ready["status"] != "Unknown"
                        || ready["status"] == "False" && status["lastAttemptedGeneration"] == *generation
                        || ready["reason"] == "DependencyNotReady" && !live.contains_key(&Part::Operator)
                        || *part != Part::Operator
                            && ready["status"] == "False"
                            && self.git.shape.has_account
                            && !live.contains_key(&Part::Binding)
                }
                (KIND, true) => fails_to_uninstall(object),
                ("Namespace", true) => {
                    status["conditions"].is_array()
                        && (live.values().any(fails_to_uninstall)
                            || self.holds_a_refused_release(&live).await?)
                }
                _ => true,
            };
            anyhow::ensure!(
                rests,
                "{part:?} (deleting: {}) is at work: {}",
                is_deleting(object),
                status["conditions"]
            );
        }
        Ok(live)
    }

    async fn holds_a_refused_release(&self, live: &Live) -> Result<bool> {
        for release in live.values().filter(|object| object["kind"] == KIND) {
            if self.refuses_to_delete(release).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn rest(&self) -> Result<Live> {
        wait_for("Flux to come to rest", async || self.at_rest().await.map(Some)).await
    }

    pub async fn troubles(&self) -> Result<Troubles> {
        self.troubles_in(&self.live().await?).await
    }

    pub async fn troubles_in(&self, live: &Live) -> Result<Troubles> {
        let mut troubles = Troubles::new();
        for part in self.git.parts() {
            let is_wanted = part == Part::Root || self.git.head.contains_key(&part);
            let flaw = match (is_wanted, live.get(&part)) {
                (true, Some(object)) if !is_deleting(object) => {
                    let reports = matches!(text(&object["kind"]), KIND | "Kustomization");
                    let is_ready = condition(object, "Ready")["status"] == "True";
                    (reports && !is_ready && object["spec"]["suspend"] != true).then_some(Flaw::NotReady)
                }
                (true, _) => Some(Flaw::Missing),
                (false, _) if self.was_left(part) => None,
                (false, Some(_)) => Some(Flaw::Remains),
                (false, None) => self.has_leaked(part).await?.then_some(Flaw::Leaked),
            };
            troubles.extend(flaw.map(|flaw| (part, flaw)));
        }
        Ok(troubles)
    }

    /// On purpose, by a Kustomization that went without pruning.
    pub fn was_left(&self, part: Part) -> bool {
        self.chose_to_leave_the_releases && HELD.contains(&part)
    }

    async fn has_leaked(&self, part: Part) -> Result<bool> {
        let (namespace, name) = match part {
            Part::Db if !self.chose_to_keep && !self.git.head.contains_key(&Part::Successor) => {
                (&self.git.target, "db")
            }
            Part::Operator => (&self.git.home, "operator"),
            Part::Holder => (&self.git.home, "umbrella"),
            _ => return Ok(false),
        };
        let global = object(RBAC, "ClusterRole", "", &format!("{namespace}.{name}"));
        let api = &self.rig.api;
        Ok(api.uid_of(&object("v1", "ConfigMap", namespace, name)).await?.is_some()
            || api.uid_of(&global).await?.is_some())
    }
}
