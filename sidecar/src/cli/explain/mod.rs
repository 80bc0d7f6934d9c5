//! Says what holds a release, each cause with a command. What it may not read it leaves out, so that it still helps a
//! user with few rights.

mod live;
mod stuck;

use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

pub use self::live::of_obstacles;
use self::stuck::Surroundings;
use super::session::Session;
use super::stakes;
use crate::cluster::survey::Surveyor;
use crate::object::Target;
use crate::release::Release;
use crate::stakes::World;
use crate::stakes::verdict::Change;
use crate::stakes::verdict::report::Verdict;

/// One word for scripts.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Suspended,
    Ownerless,
    ResumedOrphan,
    Pruned,
    Protected,
    Successor,
    Blocked,
    Needed,
    CredentialHeld,
    CredentialTimedOut,
    StuckRecord,
    Uninstalling,
    UninstallFailed,
    Hook,
    DeleteRefused,
    Rbac,
    Tenant,
    FluxNotReacting,
    Fence,
    ForeignFinalizer,
    NamespaceHold,
}

#[derive(Serialize)]
pub struct Hold {
    pub cause: Cause,
    pub detail: String,
    /// What the command does.
    pub advice: &'static str,
    pub command: String,
}

fn hold(cause: Cause, detail: String, advice: &'static str, command: String) -> Hold {
    Hold { cause, detail, advice, command }
}

pub fn text(holds: &[Hold]) -> String {
    let paragraph =
        |it: &Hold| format!("\n{}.\n{}:\n  {}\n", printable(&it.detail), it.advice, printable(&it.command));
    holds.iter().map(paragraph).collect()
}

/// The holds with their commands aimed as the session is.
pub fn aimed(session: &Session, holds: Vec<Hold>) -> Vec<Hold> {
    holds.into_iter().map(|hold| Hold { command: session.command(&hold.command), ..hold }).collect()
}

/// For a live release, what would hold its deletion.
pub async fn deletion(session: &Session, release: &Release) -> Vec<Hold> {
    let cluster = &session.cluster;
    let revision = if release.is_remote() {
        None
    } else {
        cluster.newest_revision(&release.storage()).await.ok().flatten()
    };
    let surveyor = Surveyor::new(cluster, &session.settings);
    if !release.deleting {
        let _ = surveyor.add_releases(&release.namespace).await;
    }
    surveyor.add(release.clone());
    let verdict: Verdict = surveyor.verdict(&[Change::Delete(Target::release(release.key()))], || ()).await;
    let (undeleted, held) = {
        let survey = surveyor.survey.borrow();
        let contents = survey.contents.get(&release.key());
        let present = || {
            contents.into_iter().flat_map(|it| it.deletes()).filter_map(|it| survey.objects.get_key_value(it))
        };
        let names = |is_going: bool| {
            present().filter(move |(_, live)| live.is_going == is_going && (live.is_in_use || !is_going))
        };
        (names(false).map(|(it, _)| it.clone()).collect(), names(true).map(|(it, _)| it.clone()).collect())
    };
    let around = Surroundings {
        plan: session.observer().plan(release).await,
        is_uninstalling: revision.is_some_and(|revision| revision.is_uninstalling()),
        undeleted,
        held,
        now: Timestamp::now(),
    };
    let mut holds = match release.deleting {
        true => stuck::of(release, &around),
        false => live::of(release, &appliers(session, release).await, &verdict, &session.settings, &around),
    };
    if cluster.is_terminating_or_gone(&release.namespace).await.unwrap_or(false) {
        holds.push(stuck::terminating_namespace(release));
    }
    aimed(session, holds)
}

/// The Kustomization that applied it, the one that applied that, and so on.
async fn appliers(session: &Session, release: &Release) -> World {
    let (mut world, mut next) = (World::default(), release.applier());
    while let Some(key) = next.take().filter(|key| !world.kustomizations.contains_key(key)) {
        if let Ok(Some(found)) = session.cluster.kustomization(&key).await {
            next = found.marked.applier.as_deref().cloned();
            world.kustomizations.insert(key, stakes::settled(session, found).await);
        }
    }
    world
}
