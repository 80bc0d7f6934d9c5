//! `delete`: preview, ask, confirm, delete, wait, and say what stayed.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use helmrelease::intent::Intent;
use helmrelease::keys;
use helmrelease::text::printable;
use helmrelease::write::Write;
use tokio::signal::ctrl_c;
use tokio::time::{Instant, sleep};

use super::args::Delete;
use super::session::Session;
use super::suspension::write;
use super::{FINDINGS, orphan, output, preview, why};
use crate::cluster::objects::Finder;
use crate::manifest::Reference;
use crate::preview::report::{Action, Forecast, Preview};
use crate::release::{Key, Release};

const POLL: Duration = Duration::from_millis(250);
/// How long a running sidecar takes, at most, to see that a parent's children are settled.
const MARKS_SETTLE: Duration = Duration::from_secs(20);

pub async fn run(session: &Session, args: &Delete) -> anyhow::Result<u8> {
    let releases = session.find_all(&args.names).await?;
    let preview = preview::of_releases(session, &args.data, &releases, args.orphan).await?;
    output::print(&preview::text::plain(&preview))?;
    for release in &releases {
        warn_of_its_return(session, release, &preview).await;
    }
    preview::require_no_successor(&preview)?;
    if args.dry_run {
        return Ok(0);
    }
    preview::require_no_dependents(&preview)?;
    if !args.yes {
        if !output::confirm("Go ahead?")? {
            return Ok(FINDINGS);
        }
        require_unchanged(session, args, &releases, &preview).await?;
    }

    let (deadline, mut interrupt) = (Instant::now() + args.timeout, pin!(ctrl_c()));
    let mut approved = Vec::new();
    let deleted = tokio::select! {
        biased;
        Ok(()) = &mut interrupt => Err(anyhow!("interrupted, so what was not yet deleted stays")),
        deleted = confirm_and_delete(session, args, &releases, &preview, &mut approved) => deleted,
    };
    if let Err(error) = deleted {
        withdraw(session, approved).await;
        return Err(error);
    }
    tokio::select! {
        Ok(()) = interrupt => bail!("interrupted, but the deletion goes on"),
        code = report(session, &releases, &preview, deadline) => code,
    }
}

/// A question may stand for hours, and its answer covers only what was shown.
async fn require_unchanged(
    session: &Session,
    args: &Delete,
    shown_releases: &[Release],
    shown: &Preview,
) -> anyhow::Result<()> {
    let releases = session.find_all(&args.names).await?;
    let now = preview::of_releases(session, &args.data, &releases, args.orphan).await?;
    let are_the_same = releases.iter().zip(shown_releases).all(|(now, shown)| now.uid == shown.uid);
    ensure!(
        are_the_same && now.has_the_stakes_of(shown),
        "the preview has changed since it was shown, so nothing was deleted"
    );
    Ok(())
}

async fn report(
    session: &Session,
    releases: &[Release],
    preview: &Preview,
    deadline: Instant,
) -> anyhow::Result<u8> {
    let mut stuck = String::new();
    for forecast in &preview.releases {
        stuck += &wait_for(session, forecast, releases, deadline).await?;
    }
    let (left, is_as_previewed) = what_stayed(session, preview, deadline).await;
    output::print(&format!("\n{stuck}{left}"))?;
    Ok(if stuck.is_empty() && is_as_previewed { 0 } else { FINDINGS })
}

async fn warn_of_its_return(session: &Session, release: &Release, preview: &Preview) {
    let is_listed = |object: &Reference| object.is_release() && object.key() == release.key();
    let mut source = None;
    if let Some(key) = release.applier() {
        // What cannot be read may well list it.
        let found = session.cluster.kustomization(&key).await;
        let lists_it = found
            .map_or(true, |found| found.is_some_and(|it| it.inventory().any(|object| is_listed(&object))));
        source = lists_it.then(|| format!("Kustomization {key}"));
    } else if let Some(key) =
        release.parent().filter(|key| preview.releases.iter().all(|it| it.release != *key))
    {
        let is_there = session.cluster.release(&key).await.map_or(true, |parent| parent.is_some());
        source = is_there.then(|| format!("HelmRelease {key}"));
    }
    if let Some(source) = source {
        let id = release.id();
        output::warn(&format!("{source} applies {id}, and will bring it back unless it is removed there"));
    }
}

/// `approved` gets each release as it was before its approval.
async fn confirm_and_delete(
    session: &Session,
    args: &Delete,
    releases: &[Release],
    preview: &Preview,
    approved: &mut Vec<Release>,
) -> anyhow::Result<()> {
    let (settings, user) = (session.settings(), session.user().await?);
    // A child comes after its parent in the preview.
    for forecast in preview.uninstalls().rev() {
        let is_needed = |release: &Release| release.suspend || settings.intent(release) != Intent::Uninstall;
        let before = write(session, &forecast.release, |release| {
            ensure!(
                !release.is_marked_orphan(),
                "HelmRelease {} is marked orphan. To keep it add --orphan, and to uninstall it run resume first",
                release.id()
            );
            Ok(is_needed(release).then(Write::approve))
        });
        approved.extend(Some(before.await?).filter(is_needed));
    }
    for previewed in releases.iter().filter(|_| args.orphan) {
        write(session, &previewed.key(), |release| Ok(Some(orphan::mark(session, release, &user)))).await?;
    }
    // Each waits for the sidecar's marks to come off, which puts them in order.
    let deletions =
        releases.iter().map(|it| delete(session, it, args.orphan || it.is_orphan(), args.timeout));
    futures::future::try_join_all(deletions).await.map(drop)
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

/// An approval that is left standing would cover a later deletion, which nobody has previewed.
async fn withdraw(session: &Session, approved: Vec<Release>) {
    let mut going: Vec<Key> = Vec::new();
    for before in approved.iter().rev() {
        let key = before.key();
        let restore = write(session, &key, |release| {
            let is_going = release.deleting || release.parent().is_some_and(|parent| going.contains(&parent));
            let restore = match before.annotation(keys::DELETION_POLICY) {
                Some(policy) => Write::default().set(keys::DELETION_POLICY, policy),
                None => Write::default().remove(keys::DELETION_POLICY),
            };
            Ok((!is_going).then_some(restore))
        });
        let restored = restore.await;
        match restored {
            Ok(release) if !release.deleting => {}
            Ok(_) => going.push(key),
            Err(error) => output::warn(&format!("{} may still say uninstall: {error:#}", before.id())),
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
            let obstacles = why::explain(session, &session.settings(), &left).await;
            return Ok(format!(
                "HelmRelease {} is still there.\n{}\n",
                left.id(),
                why::obstacles::text(&obstacles)
            ));
        }
        sleep(POLL).await;
    }
    output::note(&format!("HelmRelease {} is gone", printable(&forecast.release.to_string())));
    Ok(String::new())
}

/// And whether all of it was meant to.
async fn what_stayed(session: &Session, preview: &Preview, deadline: Instant) -> (String, bool) {
    let finder = Finder::new(&session.cluster);
    // The garbage collector deletes claims and the contents of Namespaces a little later.
    let settled_by = deadline.min(Instant::now() + Duration::from_secs(5));
    let stays = async |object: &Reference| {
        finder
            .metadata(object)
            .await
            .is_ok_and(|found| found.is_some_and(|it| it.deletion_timestamp.is_none()))
    };
    let (mut rows, mut is_as_previewed) = (Vec::new(), true);
    for lists in preview.lists() {
        for entry in lists.deleted().filter(|entry| !entry.is_remote) {
            while stays(&entry.object).await && Instant::now() < settled_by {
                sleep(POLL).await;
            }
            if stays(&entry.object).await {
                is_as_previewed = false;
                rows.push([entry.object.to_string(), "it should have gone".to_owned()]);
            }
        }
        rows.extend(lists.leaves.iter().map(|entry| [entry.object.to_string(), entry.reason.clone()]));
    }
    let table = output::table(["STAYED", "REASON"], rows);
    (if table.is_empty() { "Nothing stayed.\n".to_owned() } else { table }, is_as_previewed)
}
