//! One history's acts on one side, and its data.

use rig::sidecar::Sidecar;

use super::history::{Act, History, Intent, Removal};
use super::repository::{Commit, Part, Repository, without};
use crate::prunes::ROWS;
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Kept,
    Lost,
    NoData,
}

pub struct Side<'a> {
    pub rig: &'a Rig,
    /// `None` on plain Flux.
    sidecar: Option<&'a Sidecar>,
    pub git: Repository<'a>,
    /// What Git held before the last removal.
    pub before: Commit,
    pub intent: Intent,
    /// For this step. It comes from what people did, never from what the guard wrote.
    pub loss_is_approved: bool,
    pub chose_to_keep: bool,
    pub chose_to_leave_the_releases: bool,
    pub remedies_followed: usize,
    disk: Option<Disk>,
}

fn policy(word: &str) -> Value {
    json!({"metadata": {"annotations": {DELETION_POLICY: word}}})
}

impl<'a> Side<'a> {
    pub async fn new(rig: &'a Rig, sidecar: Option<&'a Sidecar>, history: &History) -> Result<Self> {
        Ok(Self {
            rig,
            sidecar,
            git: Repository::new(rig, history).await?,
            before: Commit::new(),
            intent: Intent::Mistake,
            loss_is_approved: false,
            chose_to_keep: false,
            chose_to_leave_the_releases: false,
            remedies_followed: 0,
            disk: None,
        })
    }

    /// Returns when Flux has come to rest.
    pub async fn act(&mut self, act: Act) -> Result<()> {
        let mut next = self.git.head.clone();
        // An approval is for a release's own data, and not for its successor's.
        let owner = next.get(&Part::Successor).or(next.get(&Part::Db));
        let is_approved =
            owner.is_some_and(|it| it["metadata"]["annotations"][DELETION_POLICY] == "uninstall");
        self.loss_is_approved =
            is_approved || self.loss_is_approved && matches!(act, Act::Resume | Act::Revert);
        let mut edit = |patch: Value| {
            next.entry(Part::Db).and_modify(|db| json_patch::merge(db, &patch));
        };
        match act {
            Act::Create { renders } => {
                next = self.git.first_commit();
                next.insert(Part::Db, json!({"spec": {"values": {"broken": !renders}}}));
            }
            Act::Pause => self.by_hand(suspension(json!({SUSPENDED_BY: "ann"}))).await?,
            Act::PauseInAUi => {
                self.by_hand(suspension(json!({"metadata.weave.works/suspended-by": "ann"}))).await?
            }
            Act::PauseInGit => edit(json!({"spec": {"suspend": true}})),
            Act::Resume => {
                edit(json!({"spec": {"suspend": null}}));
                self.by_hand(json!({"spec": {"suspend": false}})).await?;
            }
            Act::Approve => edit(policy("uninstall")),
            Act::Confirm => edit(policy("confirm")),
            Act::Orphan => edit(all([policy("orphan"), suspension(json!({SUSPENDED_BY: "git"}))])),
            Act::AddSuccessor => _ = next.insert(Part::Successor, json!({})),
            Act::Remove(removal, intent) => {
                (self.before, self.intent) = (next.clone(), intent);
                self.let_the_guard_look().await?;
                next = without(&next, removal);
                if removal == Removal::Namespace {
                    self.delete_namespace().await?;
                }
            }
            Act::Revert => next = self.before.clone(),
        }
        if next != self.git.head || act == Act::Revert {
            self.git.commit(next).await?;
        } else if act == Act::Resume && !self.git.head.contains_key(&Part::Db) {
            self.let_the_guard_look().await?;
            self.git.retry().await?;
        }
        self.rest().await.map(drop)
    }

    /// On one side, the release may be gone by now.
    async fn by_hand(&self, patch: Value) -> Result<()> {
        let reply = self.rig.api.patch(&path_of(&self.git.manifest(Part::Db)), patch).await?;
        if reply.code == 404 { Ok(()) } else { reply.ok().map(drop) }
    }

    /// People are slower than the sidecar. The moment before a mark is written is a documented limit.
    pub async fn let_the_guard_look(&self) -> Result<()> {
        let Some(sidecar) = self.sidecar else { return Ok(()) };
        let paths: Vec<String> = self.git.parts().map(|part| path_of(&self.git.manifest(part))).collect();
        sidecar.caught_up_with(self.rig, |call| paths.contains(&call.path)).await
    }

    async fn delete_namespace(&mut self) -> Result<()> {
        let delete = format!("kubectl delete namespace {} --wait=false", self.git.home);
        let first = self.rig.shell(&delete).await?;
        if first.code != 0 && self.intent != Intent::Mistake {
            self.follow_the_command_in(&first.stderr).await?;
            run(self.rig, &delete).await.context("the remedy did not work")?;
        }
        Ok(())
    }

    /// What became of the file since the last look. A new volume gets one.
    pub async fn fate_of_the_data(&mut self) -> Result<Fate> {
        let fate = match &self.disk {
            None => Fate::NoData,
            Some(disk) if !disk.is_lost().await? && disk.read().await? == ROWS => Fate::Kept,
            Some(_) => Fate::Lost,
        };
        if fate != Fate::Kept {
            self.disk = match self.rig.api.uid_of(&claim(&self.git.target, "db")).await? {
                Some(_) => Some(self.rig.write_to(&self.git.target, "db", ROWS).await?),
                None => None,
            };
        }
        Ok(fate)
    }

    /// Flux would go on retrying whatever is left failing.
    pub async fn stop(&self) -> Result<()> {
        for object in self.live().await?.values().filter(|it| condition(it, "Ready")["status"] != "True") {
            if object["metadata"]["labels"][flux::LABEL].is_string() {
                self.rig.api.patch(&path_of(object), served_by(flux::STOPPED)).await?;
            }
        }
        Ok(())
    }
}
