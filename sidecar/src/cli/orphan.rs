//! `orphan`: the break-glass. It either frees a deletion or says what still stands in its way.

use std::time::Duration;

use anyhow::ensure;
use helmrelease::keys;
use helmrelease::text::printable;
use helmrelease::write::Write;
use tokio::time::{Instant, sleep};

use super::args::Orphan;
use super::edit::{self, SUSPEND, git_will_undo, orphaning, undone_by_git, write};
use super::output::{self, done};
use super::pauses::courtesy::{Notice, require_leave};
use super::session::Session;
use super::{ERROR, FINDINGS, explain, installs};
use guard_client::ApiResult;
use guard_client::releases::namespace_path;
use guard_model::duration::age;
use guard_model::object::{Marked, Target};
use guard_model::pause::Caller;
use guard_model::plan::{Edit, Step};
use guard_model::release::Release;

const POLL: Duration = Duration::from_millis(200);
/// A running sidecar removes its fence well within this.
const SIDECARS_TURN: Duration = Duration::from_secs(5);

/// As in kubectl, one failure does not stop the others.
pub async fn run(session: &Session, args: &Orphan) -> anyhow::Result<u8> {
    let (caller, mut names) = (session.caller().await?, args.chosen.names.clone());
    if names.is_empty() {
        let chosen = session.choose(Some(&session.namespace), args.chosen.selector.as_ref()).await?;
        names.extend(chosen.iter().map(|it| it.name.clone()));
        ensure!(!names.is_empty(), "there is no HelmRelease in namespace {}", session.namespace);
    }
    let mut worst = 0;
    for name in &names {
        worst = worst.max(orphan(session, args, name, &caller).await.unwrap_or_else(|error| {
            output::error(&error);
            ERROR
        }));
    }
    Ok(worst)
}

async fn orphan(session: &Session, args: &Orphan, name: &str, caller: &Caller) -> anyhow::Result<u8> {
    let target = Target::release(session.key(name));
    let managers = edit::managers(session, &target).await;
    let resumes = undone_by_git(&managers, &SUSPEND);
    let unmarks = undone_by_git(&managers, &["metadata", "annotations", keys::DELETION_POLICY]);
    let with_reason = |write: Write| {
        args.reason.iter().fold(write, |write, reason| write.set(keys::SUSPEND_REASON, reason))
    };
    let changes_it = |release: &Release| !release.is_orphan() || args.reason.is_some();
    let release = write(session, &target.key, |release| {
        require_leave(session, release, caller, args.force || !changes_it(release))?;
        Ok(Some(with_reason(orphaning(session, release, &caller.name))))
    })
    .await?;
    let anothers = release.pause(&session.settings.owner_annotations).filter(|it| !it.belongs_to(caller));
    if let Some(pause) = anothers.filter(|_| changes_it(&release)) {
        output::note(&printable(&format!("{target} had been suspended by {pause}.")));
        Notice::orphaned(&pause, caller).publish(session, &target, &release.uid).await;
    }
    let id = release.id();
    if !release.deleting {
        for (what, applier) in [
            ("suspension", resumes.filter(|_| !release.suspend)),
            ("orphan mark", unmarks.filter(|_| !release.is_marked_orphan())),
        ] {
            applier.inspect(|it| output::warn(&git_will_undo(&format!("the {what} of {target}"), it)));
        }
        return done(&format!(
            "HelmRelease {id} is suspended as an orphan: deleting it will keep what it installed"
        ));
    }
    let started = Instant::now();
    while let Some(left) = session.find(name).await?.filter(|left| left.uid == release.uid) {
        if started.elapsed() >= args.timeout {
            let obstacles = explain::deletion(session, &left).await;
            let waited = age(args.timeout);
            let text = explain::text(&obstacles);
            output::print(&format!(
                "HelmRelease {id} is an orphan, and after {waited} it is still there.\n{text}"
            ))?;
            return Ok(FINDINGS);
        }
        if left.is_fenced() && left.is_orphan() && started.elapsed() >= SIDECARS_TURN.min(args.timeout / 2) {
            match unfence(session, args, &left).await {
                Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error.into()),
                _ => {}
            }
        }
        sleep(POLL).await;
    }
    wait_until_blocked(session, &release).await;
    done(&format!("HelmRelease {id} is gone as an orphan, and what was still installed is kept"))
}

/// A release that was being uninstalled has not been blocking its Namespace, whose deletion may be the user's next step.
async fn wait_until_blocked(session: &Session, release: &Release) {
    let is_blocked = async || {
        let namespace = session.cluster.get_metadata(&namespace_path(release.target_namespace())).await;
        !matches!(namespace, Ok(Some(it)) if Marked::of(it.clone()).annotation(keys::BLOCKED_BY).is_none() && it.deletion_timestamp.is_none())
    };
    let (started, has_data) =
        (Instant::now(), release.annotation(keys::HOLDS).is_some() && !release.is_remote());
    while session.settings.protects()
        && has_data
        && started.elapsed() < SIDECARS_TURN / 2
        && !is_blocked().await
    {
        sleep(POLL).await;
    }
}

/// Does what the absent sidecar would have done.
async fn unfence(session: &Session, args: &Orphan, release: &Release) -> ApiResult<()> {
    let plan = session.observer().plan(release).await;
    match installs::guard_namespace(session, &args.records).await {
        Ok(namespace) => {
            let engine = session.engine(&namespace);
            engine.apply(release, &plan).await?;
            output::unwritten(engine.unwritten_record(&release.uid));
        }
        Err(error) => {
            let unfence = Edit::of(&Step::Unfence, release, &[]).unwrap_or_default();
            session.cluster.edit(release, &unfence).await?;
            output::note(&printable(&format!(
                "It has no outcome record, so audit will show it as a leak: {error:#}"
            )));
        }
    }
    Ok(())
}
