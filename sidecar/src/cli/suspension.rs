//! `suspend`, `resume` and `orphan`. Each is one write, to the version that it looked at.

use anyhow::{Context, bail, ensure};
use helmrelease::keys;
use helmrelease::text::printable;
use jiff::Timestamp;

use super::args::{Orphan, Resume, Suspend};
use super::output;
use super::session::Session;
use crate::plan::Edit;
use crate::release::Release;
use crate::timing::after;

/// Flux writes status all the time, so a conflict is ordinary.
const TRIES: u32 = 5;

pub async fn suspend(session: &Session, args: &Suspend) -> anyhow::Result<u8> {
    let user = session.user().await?;
    let owner = args.owner.as_ref().unwrap_or(&user);
    let until = args.duration.map(|duration| format!("{:.0}", after(Timestamp::now(), duration)));
    let release = write(session, &args.name, |release| {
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
        let edit = Edit { suspend: Some(true), ..Edit::default() };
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
    let release = write(session, &args.name, |release| {
        if !release.suspend {
            return Ok(None);
        }
        ensure!(
            !(release.deleting && release.is_orphan()),
            "HelmRelease {} is being deleted as an orphan, and resuming it would uninstall it",
            release.id()
        );
        let ownerless = release.is_ownerless(&session.owner_annotations) && !is_via(release, &user);
        let other = other_owner(session, release, &user).or(ownerless.then_some("someone who left no name"));
        if let Some(other) = other.filter(|_| !args.force) {
            bail!("HelmRelease {} was suspended by {other}, not by {user}. Ask them first; --force overrides this", release.id());
        }
        // The policy would clear the record too, but it may be down or absent.
        Ok(Some(Edit { suspend: Some(false), ..Edit::default().clear_record(&session.owner_annotations) }))
    })
    .await?;
    done(&format!(
        "HelmRelease {} {}",
        release.id(),
        if release.suspend { "is resumed" } else { "was not suspended" }
    ))
}

pub async fn orphan(session: &Session, args: &Orphan) -> anyhow::Result<u8> {
    let user = session.user().await?;
    let release =
        write(session, &args.name, |release| Ok(Some(orphan_edit(session, release, &user)))).await?;
    done(&match release.deleting {
        true => format!(
            "HelmRelease {} is an orphan: Flux will let it go, and keep what is still installed",
            release.id()
        ),
        false => format!(
            "HelmRelease {} is suspended as an orphan: deleting it will keep what it installed",
            release.id()
        ),
    })
}

/// Marked, suspended and owned at once, which needs no policy server.
pub fn orphan_edit(session: &Session, release: &Release, user: &str) -> Edit {
    let mut edit = Edit { suspend: Some(true), ..Edit::default() }.set(keys::DELETION_POLICY, "orphan");
    if release.owner(&session.owner_annotations).is_none() {
        edit = edit.set(keys::SUSPENDED_BY, user);
    }
    if release.deleting {
        // If it is already suspended the generation stays, and Flux would sleep out its backoff.
        edit = edit.set(keys::REQUESTED_AT, &Timestamp::now().to_string());
    }
    edit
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
async fn write(
    session: &Session,
    name: &str,
    decide: impl Fn(&Release) -> anyhow::Result<Option<Edit>>,
) -> anyhow::Result<Release> {
    let mut tries = 0;
    loop {
        tries += 1;
        let release = session.find(name).await?;
        let release =
            release.with_context(|| format!("there is no HelmRelease {}/{name}", session.namespace))?;
        let Some(edit) = decide(&release)? else { return Ok(release) };
        match session.cluster.edit(&release, &edit).await {
            Err(error) if error.is_conflict() && tries < TRIES => {}
            result => return Ok(result.map(|()| release)?),
        }
    }
}

fn done(line: &str) -> anyhow::Result<u8> {
    output::print(&format!("{}\n", printable(line))).map(|()| 0)
}
