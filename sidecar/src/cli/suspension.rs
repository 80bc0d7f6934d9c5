//! `suspend` and `resume`. Each is one write, to the version that it looked at.

use anyhow::{Context, bail, ensure};
use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::printable;
use helmrelease::write::Write;
use jiff::Timestamp;

use super::args::{Resume, Suspend};
use super::output;
use super::session::Session;
use crate::plan::Edit;
use crate::release::{Key, Release};
use crate::timing::after;

/// Flux writes status all the time, so a conflict is ordinary.
const TRIES: u32 = 5;

pub async fn suspend(session: &Session, args: &Suspend) -> anyhow::Result<u8> {
    let user = session.user().await?;
    let owner = args.owner.as_ref().unwrap_or(&user);
    let until = args.duration.map(|duration| format!("{:.0}", after(Timestamp::now(), duration)));
    let release = write(session, &session.key(&args.name), |release| {
        ensure!(
            !release.deleting,
            "HelmRelease {} is being deleted. To stop its uninstall, use orphan",
            release.id()
        );
        if let Some(other) =
            other_owner(session, release, &user).filter(|other| other != owner && !args.force)
        {
            bail!(
                "HelmRelease {} is already suspended by {other}. To take that over, add --force",
                release.id()
            );
        }
        let edit = Write::default().suspended(true);
        let edit = edit.set(keys::SUSPENDED_BY, owner).set(keys::SUSPEND_REASON, &args.reason);
        Ok(Some(match &until {
            Some(until) => edit.set(keys::SUSPEND_UNTIL, until),
            None => edit,
        }))
    })
    .await?;
    let until = until.map(|until| format!(" until {until}")).unwrap_or_default();
    done(&format!("HelmRelease {} is suspended by {owner}{until}", release.id()))
}

pub async fn resume(session: &Session, args: &Resume) -> anyhow::Result<u8> {
    let user = session.user().await?;
    if let Some(release) = session.find(&args.name).await?.filter(|it| it.deleting && it.suspend) {
        let successor = session.observer(&session.settings()).successor(&release).await;
        if let Some(successor) =
            successor.context("it is being deleted, and who else needs it cannot be seen")?
        {
            bail!(
                "HelmRelease {} is being deleted, and resuming it would uninstall the Helm release of {successor}",
                release.id()
            );
        }
    }
    let release = write(session, &session.key(&args.name), |release| {
        ensure!(
            !(release.deleting && release.suspend && (release.is_orphan() || release.is_protected())),
            "HelmRelease {} is being deleted {}, and resuming it would uninstall it",
            release.id(),
            if release.is_orphan() { "as an orphan" } else { "with no confirmation" }
        );
        let ownerless = release.is_ownerless(&session.owner_annotations) && !is_via(release, &user);
        let other = other_owner(session, release, &user).or(ownerless.then_some("someone who left no name"));
        if let Some(other) = other.filter(|_| !args.force) {
            bail!("HelmRelease {} was suspended by {other}, not by {user}. Ask them first; --force overrides this", release.id());
        }
        // The policy would clear the annotations too, but it may be down or absent.
        let resume = Write::end_suspension(release, &session.owner_annotations).suspended(false);
        Ok(match release.choice() {
            Choice::Orphan => Some(resume.remove(keys::DELETION_POLICY)),
            _ => release.suspend.then_some(resume),
        })
    })
    .await?;
    done(&format!(
        "HelmRelease {} {}{}",
        release.id(),
        if release.suspend { "is resumed" } else { "was not suspended" },
        if release.is_marked_orphan() {
            ", and is no longer an orphan: deleting it will uninstall it"
        } else {
            ""
        }
    ))
}

/// The owner, unless it is this user or this user named it.
fn other_owner<'a>(session: &Session, release: &'a Release, user: &str) -> Option<&'a str> {
    let owner = release.owner(&session.owner_annotations).filter(|_| release.suspend)?;
    (owner != user && !is_via(release, user)).then_some(owner)
}

fn is_via(release: &Release, user: &str) -> bool {
    release.annotation(keys::SUSPENDED_VIA) == Some(user)
}

/// Returns the release as it was before the write.
pub async fn write(
    session: &Session,
    key: &Key,
    decide: impl Fn(&Release) -> anyhow::Result<Option<Write>>,
) -> anyhow::Result<Release> {
    let mut tries = 0;
    loop {
        tries += 1;
        let release = session.require(key).await?;
        let Some(write) = decide(&release)? else { return Ok(release) };
        match session.cluster.edit(&release, &Edit::making(write, &release)).await {
            Err(error) if error.is_conflict() && tries < TRIES => {}
            result => return Ok(result.map(|()| release)?),
        }
    }
}

pub fn done(line: &str) -> anyhow::Result<u8> {
    output::print(&format!("{}\n", printable(line))).map(|()| 0)
}
