//! `delete`: preview, ask, confirm, delete, wait, and say what stayed.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use helmrelease::intent::{Choice, Intent};
use helmrelease::keys;
use helmrelease::text::printable;
use jiff::Timestamp;
use tokio::signal::ctrl_c;
use tokio::time::{Instant, sleep};

use super::args::Delete;
use super::edit::{orphaning, write};
use super::pauses::courtesy::{Notice, require_leave};
use super::session::Session;
use super::{FINDINGS, explain, output, preconditions, report, stakes};
use guard_client::objects::Finder;
use guard_model::clock::after;
use guard_model::contents::is_data;
use guard_model::manifest::Reference;
use guard_model::marks::one_deletion::OneDeletion;
use guard_model::object::Marked;
use guard_model::pause::Pause;
use guard_model::release::{Key, Release};
use guard_model::verdict::report::{Action, Forecast, Verdict};
use guard_model::world::{View, World};

const POLL: Duration = Duration::from_millis(250);
/// How long a running sidecar takes, at most, to see that a parent's children are settled.
const MARKS_SETTLE: Duration = Duration::from_secs(20);

pub async fn run(session: &Session, args: &Delete) -> anyhow::Result<u8> {
    let releases = session.find_all(&args.names).await?;
    let verdict = verdict_on(session, args, &releases).await?;
    output::print(&report::plain(&verdict))?;
    for release in &releases {
        warn_of_its_return(session, release, &verdict).await;
    }
    let (caller, paused) = (session.caller().await?, paused_among(session, &verdict).await?);
    for (release, pause) in &paused {
        output::note(&printable(&format!("HelmRelease {} is suspended by {pause}.", release.id())));
    }
    preconditions::require_no_successor(&verdict)?;
    if args.dry_run {
        return Ok(0);
    }
    paused.iter().try_for_each(|(release, _)| require_leave(session, release, &caller, args.force))?;
    preconditions::require_no_dependents(&verdict)?;
    preconditions::require_no_other_data(session, &verdict)?;
    if args.yes {
        require_sight(session, &verdict).await?;
    } else {
        if !output::confirm("Go ahead?")? {
            return Ok(FINDINGS);
        }
        require_unchanged(session, args, &releases, &verdict).await?;
        for (release, _) in paused_among(session, &verdict).await? {
            require_leave(session, &release, &caller, args.force)?;
        }
    }

    let (deadline, mut interrupt) = (Instant::now() + args.timeout, pin!(ctrl_c()));
    let mut approved = Vec::new();
    let deleted = tokio::select! {
        biased;
        Ok(()) = &mut interrupt => Err(anyhow!("interrupted, so what was not yet deleted stays")),
        deleted = confirm_and_delete(session, args, &releases, &verdict, &caller.name, &mut approved) => deleted,
    };
    for (release, pause) in paused.iter().filter(|_| deleted.is_ok()) {
        Notice::by_deletion(pause, &caller).publish(session, &release.target(), &release.uid).await;
    }
    let code = match deleted {
        Ok(()) => tokio::select! {
            Ok(()) = interrupt => Err(anyhow!("interrupted, but the deletion goes on")),
            code = conclude(session, &releases, &verdict, deadline) => code,
        },
        Err(error) => Err(error),
    };
    withdraw(session, &releases, &approved).await;
    code
}

async fn verdict_on(session: &Session, args: &Delete, releases: &[Release]) -> anyhow::Result<Verdict> {
    let mut releases = releases.to_vec();
    for release in releases.iter_mut().filter(|_| args.orphan) {
        orphaning(session, release, "").apply(release);
    }
    Ok(stakes::of_deleting(session, &releases, false).await?)
}

/// The pauses that the deletion ends, its children's too.
async fn paused_among(session: &Session, verdict: &Verdict) -> anyhow::Result<Vec<(Release, Pause)>> {
    let mut paused = Vec::new();
    for forecast in verdict.releases.iter().filter(|it| it.action != Action::Damage) {
        let release = session.cluster.release(&forecast.release).await?.filter(|it| !it.deleting);
        paused.extend(
            release.and_then(|it| it.pause(&session.settings.owner_annotations).map(|pause| (it, pause))),
        );
    }
    Ok(paused)
}

/// `--yes` agrees to what was shown, and a loss that could not be seen was not.
async fn require_sight(session: &Session, verdict: &Verdict) -> anyhow::Result<()> {
    let blind = verdict.releases.iter().filter(|it| !it.lists.unknown.is_empty()).map(|it| &it.release);
    let roots = verdict
        .uninstalls()
        .filter_map(|it| it.root.as_ref())
        .filter(|_| !verdict.objects.unknown.is_empty());
    for key in blind.chain(roots) {
        ensure!(
            session.require(key).await?.choice() == Choice::Uninstall,
            "it is unknown what deleting HelmRelease {key} destroys, so nothing was deleted. Run this without --yes, or first give it the deletion policy uninstall"
        );
    }
    Ok(())
}

/// A question may stand for hours, and its answer covers only what was shown.
async fn require_unchanged(
    session: &Session,
    args: &Delete,
    shown_releases: &[Release],
    shown: &Verdict,
) -> anyhow::Result<()> {
    let releases = session.find_all(&args.names).await?;
    let now = verdict_on(session, args, &releases).await?;
    let are_the_same = releases.iter().zip(shown_releases).all(|(now, shown)| now.uid == shown.uid);
    ensure!(
        are_the_same && now.has_the_stakes_of(shown),
        "the preview has changed since it was shown, so nothing was deleted"
    );
    Ok(())
}

async fn conclude(
    session: &Session,
    releases: &[Release],
    verdict: &Verdict,
    deadline: Instant,
) -> anyhow::Result<u8> {
    let mut stuck = String::new();
    for forecast in &verdict.releases {
        stuck += &wait_for(session, forecast, releases, deadline).await?;
    }
    let (left, is_as_previewed) = what_stayed(session, verdict, deadline).await;
    let is_destroyed = |claim: &Key| {
        verdict
            .lists()
            .flat_map(|it| &it.destroys)
            .any(|it| it.object.is_claim() && it.object.key() == *claim)
    };
    let kept = match session.cover.undo() {
        Some(_) => explain::aimed(session, explain::undo::kept_of(session, is_destroyed).await),
        None => Vec::new(),
    };
    output::print(&format!("\n{stuck}{left}{}", explain::text(&kept)))?;
    Ok(if stuck.is_empty() && is_as_previewed { 0 } else { FINDINGS })
}

async fn warn_of_its_return(session: &Session, release: &Release, verdict: &Verdict) {
    let mut source = None;
    if let Some(key) = release.applier() {
        // What cannot be read may well list it.
        let found = session.cluster.kustomization(&key).await;
        let lists_it =
            found.map_or(true, |found| found.is_some_and(|it| it.targets.contains(&release.target())));
        source = lists_it.then(|| format!("Kustomization {key}"));
    } else if let Some(key) =
        release.parent().filter(|key| verdict.releases.iter().all(|it| it.release != *key))
    {
        let is_there = session.cluster.release(&key).await.map_or(true, |parent| parent.is_some());
        source = is_there.then(|| format!("HelmRelease {key}"));
    }
    if let Some(source) = source {
        let id = release.id();
        output::warn(&format!("{source} applies {id}, and will bring it back unless it is removed there"));
    }
}

/// `approved` gets each release that it approves.
async fn confirm_and_delete(
    session: &Session,
    args: &Delete,
    releases: &[Release],
    verdict: &Verdict,
    user: &str,
    approved: &mut Vec<Key>,
) -> anyhow::Result<()> {
    let until = after(Timestamp::now(), args.timeout.saturating_add(MARKS_SETTLE));
    // A child comes after its parent in the verdict.
    for forecast in verdict.uninstalls().rev() {
        let Some(root) = releases.iter().find(|it| Some(it.key()) == forecast.root) else { continue };
        approved.push(forecast.release.clone());
        let approve = write(session, &forecast.release, |release| {
            ensure!(
                !release.is_marked_orphan(),
                "HelmRelease {} is marked orphan. To keep it add --orphan, and to uninstall it run resume first",
                release.id()
            );
            let earlier = OneDeletion::on(release).filter(|_| release.choice() == Choice::Uninstall);
            let is_unclear = release.suspend || session.settings.intent(release) != Intent::Uninstall;
            let is_needed = earlier.is_some() || (is_unclear && release.choice() != Choice::Uninstall);
            let before = earlier
                .map_or_else(|| release.annotation(keys::DELETION_POLICY).map(String::from), |it| it.before);
            Ok(is_needed
                .then(|| OneDeletion { of: root.key(), uid: root.uid.clone(), until, before }.grant()))
        });
        approve.await?;
    }
    for previewed in releases.iter().filter(|_| args.orphan) {
        write(session, &previewed.key(), |release| Ok(Some(orphaning(session, release, user)))).await?;
    }
    if session.settings.protects() {
        until_freed(session, verdict).await?;
    }
    // Each waits for the sidecar's marks to come off, which puts them in order.
    let deletions =
        releases.iter().map(|it| delete(session, it, args.orphan || it.is_orphan(), args.timeout));
    futures::future::try_join_all(deletions).await.map(drop)
}

/// An uninstall that is refused halfway skips its last hooks, and waits out Flux's backoff.
async fn until_freed(session: &Session, verdict: &Verdict) -> anyhow::Result<()> {
    let (finder, started) = (Finder::new(&session.cluster), Instant::now());
    let deleted = verdict.uninstalls().flat_map(|it| it.lists.deleted());
    for entry in deleted.filter(|it| !it.is_remote() && is_data(&it.object, &session.settings.data_kinds)) {
        // What this user cannot read, admission still guards.
        while finder
            .metadata(&entry.object)
            .await
            .ok()
            .flatten()
            .is_some_and(|it| Marked::of(it).node().is_guarded())
        {
            ensure!(
                started.elapsed() < MARKS_SETTLE,
                "{} is still protected, so nothing was deleted. Is the sidecar running?",
                entry.object
            );
            sleep(POLL / 2).await;
        }
    }
    Ok(())
}

async fn delete(
    session: &Session,
    previewed: &Release,
    is_orphan: bool,
    timeout: Duration,
) -> anyhow::Result<()> {
    let (id, started) = (previewed.id(), Instant::now());
    while let Some(now) =
        session.find(&previewed.name).await?.filter(|it| it.uid == previewed.uid && !it.deleting)
    {
        let is_as_previewed = now.is_orphan() == is_orphan && now.identity() == previewed.identity();
        ensure!(is_as_previewed, "HelmRelease {id} has changed since the preview, so it was not deleted");
        let patience = now.blocked_by().map(|_| MARKS_SETTLE).or(now.needed_by().map(|_| timeout));
        if patience.is_none_or(|patience| started.elapsed() > patience) {
            let is_deleted = session.cluster.delete_unchanged(&now).await;
            if is_deleted.with_context(|| format!("HelmRelease {id} was not deleted"))? {
                break;
            }
        }
        sleep(POLL).await;
    }
    Ok(())
}

/// Takes back the approvals whose deletion is not under way. The sidecar does the same later, if that changes.
async fn withdraw(session: &Session, named: &[Release], approved: &[Key]) {
    let mut world = World::default();
    for key in named.iter().map(Release::key).chain(approved.iter().cloned()) {
        match session.cluster.release(&key).await {
            Ok(found) => found.into_iter().for_each(|release| world.releases.insert(release)),
            Err(error) => output::warn(&format!("{key} may still say uninstall: {error}")),
        }
    }
    let view = View { world: &world, settings: &session.settings, now: Timestamp::MAX };
    let is_over = |release: &Release| {
        OneDeletion::on(release).filter(|it| !release.deleting && !it.stands(release, &view))
    };
    for key in approved.iter().filter(|key| world.releases.get(key).and_then(is_over).is_some()) {
        if let Err(error) =
            write(session, key, |release| Ok(is_over(release).map(|it| it.withdrawal(release).as_a_write())))
                .await
        {
            output::warn(&format!("{key} may still say uninstall: {error:#}"));
        }
    }
}

/// Says why it is still there, if it is.
async fn wait_for(
    session: &Session,
    forecast: &Forecast,
    named: &[Release],
    deadline: Instant,
) -> anyhow::Result<String> {
    let uid = named.iter().find(|release| release.key() == forecast.release).map(|release| &release.uid);
    let is_the_same = |now: &Release| uid.map_or(forecast.action != Action::Damage, |uid| *uid == now.uid);
    while let Some(left) = session.cluster.release(&forecast.release).await?.filter(is_the_same) {
        if Instant::now() >= deadline {
            let holds = explain::deletion(session, &left).await;
            return Ok(format!("HelmRelease {} is still there.\n{}\n", left.id(), explain::text(&holds)));
        }
        sleep(POLL).await;
    }
    output::note(&format!("HelmRelease {} is gone", printable(&forecast.release.to_string())));
    Ok(String::new())
}

/// And whether all of it was meant to.
async fn what_stayed(session: &Session, verdict: &Verdict, deadline: Instant) -> (String, bool) {
    let finder = Finder::new(&session.cluster);
    // The garbage collector deletes claims and the contents of Namespaces a little later.
    let settled_by = deadline.min(Instant::now() + Duration::from_secs(5));
    let stays = async |object: &Reference| {
        finder.metadata(object).await.map(|found| found.is_some_and(|it| it.deletion_timestamp.is_none()))
    };
    let (mut rows, mut is_as_previewed) = (Vec::new(), true);
    for lists in verdict.lists() {
        for entry in lists.deleted().filter(|entry| !entry.is_remote()) {
            while stays(&entry.object).await.unwrap_or(false) && Instant::now() < settled_by {
                sleep(POLL).await;
            }
            match stays(&entry.object).await {
                Ok(false) => {}
                Ok(true) => {
                    is_as_previewed = false;
                    rows.push([entry.object.to_string(), "it should have gone".to_owned()]);
                }
                Err(error) => rows.push([entry.object.to_string(), format!("unknown: {error}")]),
            }
        }
        rows.extend(lists.leaves.iter().map(|entry| [entry.object.to_string(), entry.reason.to_string()]));
        rows.extend(lists.unknown.iter().map(|gap| ["?".to_owned(), format!("unknown: {gap}")]));
    }
    let table = output::table(["STAYED", "REASON"], rows);
    (if table.is_empty() { "Nothing stayed.\n".to_owned() } else { table }, is_as_previewed)
}
