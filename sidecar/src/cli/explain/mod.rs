//! Says what holds a release, each cause with a command. What it may not read it leaves out, so that it still helps a
//! user with few rights.

mod data;
mod live;
mod stuck;
pub mod undo;

use helmrelease::text::printable;
use jiff::Timestamp;
use serde::Serialize;

pub use self::live::of_obstacles;
use self::stuck::Surroundings;
use super::census::Census;
use super::session::Session;
use super::stakes;
use guard_client::survey::Surveyor;
use guard_model::kustomization::Kustomization;
use guard_model::manifest::Reference;
use guard_model::marks::prunes;
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::Release;
use guard_model::stakes::obstacles::{self, Obstacle};
use guard_model::stakes::{approval, words};
use guard_model::verdict::Change;
use guard_model::verdict::report::Verdict;
use guard_model::verdict::survey::Want;
use guard_model::world::View;

/// One word for scripts.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Suspended,
    Ownerless,
    ResumedOrphan,
    Pruned,
    Protected,
    LeftBehind,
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
    UndoWaits,
    VolumeKept,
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
    let verdict: Verdict = surveyor.verdict(&[Change::Delete(release.target())], || ()).await;
    let (undeleted, held) = {
        let survey = surveyor.survey.borrow();
        let contents = survey.contents.get(&release.key());
        let present = || {
            contents.into_iter().flat_map(|it| it.deletes()).filter_map(|it| survey.objects.get_key_value(it))
        };
        let names = |is_going: bool| {
            present().filter(move |(_, live)| {
                live.deleted_at.is_some() == is_going && (live.is_in_use() || !is_going)
            })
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
    let mut holds = saved_of(session, release, &surveyor).await;
    holds.extend(match release.deleting {
        true => stuck::of(release, &around),
        false => live::of(
            release,
            &stakes::appliers(session, release.applier()).await.0,
            &verdict,
            &session.settings,
            &around,
        ),
    });
    if release.deleting && !release.is_remote() {
        let is_its_own = |claim: &Marked| claim.origin.as_deref() == Some(&release.key());
        holds.extend(undo::waiting_in(session, release.target_namespace(), is_its_own).await);
    }
    if cluster.is_terminating_or_gone(&release.namespace).await.unwrap_or(false) {
        holds.push(stuck::terminating_namespace(release));
    }
    aimed(session, holds)
}

/// What the guard has saved from this release's upgrades and uninstalls, and the release itself if its parent dropped it.
async fn saved_of(session: &Session, release: &Release, surveyor: &Surveyor<'_>) -> Vec<Hold> {
    let (target, mut holds) = (release.target(), Vec::new());
    let census = match release.is_remote() || !session.settings.protects() {
        true => Census::default(),
        false => Census::take(session, Some(release.target_namespace())).await,
    };
    for (object, it) in
        census.world.objects().into_iter().filter(|(_, it)| it.node().owner().as_ref() == Some(&target))
    {
        holds.extend(
            it.node()
                .is_left_behind()
                .then(|| data::left_behind(object, Some(&target), !it.node().is_guarded())),
        );
        holds.extend(data::hook(object, it));
    }
    let world = &surveyor.survey.borrow().world;
    if release.was_refused_a_deletion() {
        holds
            .extend(prunes::saved_from(world, &target).iter().map(|it| data::refused_uninstall(release, it)));
    }
    let family =
        world.releases.children(release.key()).chain([release]).filter(|it| it.node().is_left_behind());
    holds.extend(family.map(data::left_behind_child));
    holds
}

/// For a Kustomization, what its prune was refused. Otherwise, and for the other kinds, what would hold its deletion.
pub async fn object(session: &Session, object: &Reference, marked: &Marked) -> Vec<Hold> {
    let target = Target::of(object);
    let is_kustomization = target.kind == Kind::Kustomization;
    let (appliers, _) = stakes::appliers(
        session,
        if is_kustomization { Some(target.key.clone()) } else { marked.applier.as_deref().cloned() },
    )
    .await;
    let own = appliers.kustomization(&target.key).filter(|_| is_kustomization);
    let mut refused: Vec<(&Target, &Kustomization)> =
        own.into_iter().flat_map(|by| by.refusals.named.iter().map(move |it| (it, by))).collect();
    let pruner = marked.applier.as_deref().and_then(|key| appliers.kustomization(key));
    refused.extend(pruner.filter(|it| it.refusals.named.contains(&target)).map(|by| (&target, by)));
    refused.truncate(live::MOST_EXPLAINED);

    let mut holds: Vec<Hold> = refused.iter().map(|(it, by)| data::pruned(it, by)).collect();
    let node = marked.node();
    if node.is_left_behind() {
        let owner = node.owner().or(marked.origin.as_deref().cloned().map(Target::release));
        holds.push(data::left_behind(&target, owner.as_ref(), node.is_freed() || marked.is_approved()));
    }
    holds.extend(data::hook(&target, marked));
    if target.kind == Kind::Namespace && node.is_deleting {
        holds.extend(undo::waiting_in(session, &target.key.name, |_| true).await);
    }
    let is_explained = node.is_left_behind() || marked.is_hook;
    let asked: Vec<Target> = if refused.is_empty() {
        vec![target.clone()]
    } else {
        refused.iter().map(|(it, _)| (*it).clone()).collect()
    };
    let surveyor = Surveyor::new(&session.cluster, &session.settings);
    let _ = surveyor.add_releases(&session.namespace).await;
    surveyor.answer(asked.iter().map(|it| Want::Object(it.reference())).collect(), &|| ()).await;
    surveyor.verdict(&asked.iter().cloned().map(Change::Delete).collect::<Vec<Change>>(), || ()).await;
    surveyor.answer_all(|survey| survey.wants_above(&target)).await;
    let world = &surveyor.survey.borrow().world;
    let view = View { world, settings: &session.settings, now: Timestamp::now() };
    let mut found: Vec<Obstacle> = asked.iter().flat_map(|it| obstacles::of(&view, it)).collect();
    found.retain(|it| !(is_explained && it.object == target));
    holds.extend(of_obstacles(&found));
    if let Some(first) = holds.first_mut().filter(|_| approval::of(world, &target).is_none()) {
        first
            .detail
            .extend(words::spent(&approval::entries_above(world, &target)).map(|note| format!(". {note}")));
    }
    aimed(session, holds)
}
