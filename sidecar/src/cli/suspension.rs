//! `suspend` and `resume`. Each is one write, to the version that it looked at.

use anyhow::{Context, bail, ensure};
use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::printable;
use helmrelease::write::Write;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::runtime::events::EventType;

use super::args::{Resume, Suspend};
use super::session::Session;
use super::{output, several};
use crate::clock::after;
use crate::cluster::events::Events;
use crate::plan::Edit;
use crate::release::{Key, Release};

/// Flux writes status all the time, so a conflict is ordinary.
const TRIES: u32 = 5;

pub const SUSPEND: [&str; 2] = ["spec", "suspend"];

pub async fn suspend(session: &Session, args: &Suspend) -> anyhow::Result<u8> {
    let user = session.user().await?;
    let suspend = async |name: &str| suspend_one(session, args, name, &user).await;
    several::each(session, &args.chosen, |release| !release.deleting, suspend).await
}

pub async fn resume(session: &Session, args: &Resume) -> anyhow::Result<u8> {
    let user = session.user().await?;
    // Ending an orphan, or resuming a deletion, leads to an uninstall. That takes its name.
    let applies = |release: &Release| {
        let needs_its_name = release.suspend && (release.is_marked_orphan() || release.deleting);
        if needs_its_name {
            let what = if release.deleting { "being deleted" } else { "an orphan" };
            output::warn(&format!("HelmRelease {} is {what}, so it is resumed only by name", release.id()));
        }
        release.suspend && !needs_its_name
    };
    several::each(session, &args.chosen, applies, async |name: &str| {
        resume_one(session, args, name, &user).await
    })
    .await
}

async fn suspend_one(session: &Session, args: &Suspend, name: &str, user: &str) -> anyhow::Result<u8> {
    let owner = args.owner.as_deref().unwrap_or(user);
    let until = args.duration.map(|duration| format!("{:.0}", after(Timestamp::now(), duration)));
    let managers = session.cluster.field_managers(&session.key(name)).await.unwrap_or_default();
    let release = write(session, &session.key(name), |release| {
        ensure!(
            !release.deleting,
            "HelmRelease {} is being deleted. To stop its uninstall, use orphan",
            release.id()
        );
        if let Some(other) =
            other_owner(session, release, user).filter(|other| *other != owner && !args.force)
        {
            bail!(
                "HelmRelease {} is already suspended by {}. To take that over, add --force",
                release.id(),
                output::brief(other)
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
    if let Some(other) = other_owner(session, &release, user).filter(|other| *other != owner) {
        announce(
            session,
            &release,
            "SuspensionTakenOver",
            &format!("{user} took over the suspension of {}", output::brief(other)),
        )
        .await;
    }
    warn_if_undone(
        &release,
        undone_by_git(&managers, &SUSPEND).filter(|_| !release.suspend),
        "the suspension",
    );
    done(&format!("HelmRelease {} is suspended by {}{until}", release.id(), output::brief(owner)))
}

async fn resume_one(session: &Session, args: &Resume, name: &str, user: &str) -> anyhow::Result<u8> {
    let not_ours = |release: &Release| {
        let ownerless = release.is_ownerless(&session.owner_annotations) && !is_via(release, user);
        other_owner(session, release, user)
            .or(ownerless.then_some("someone who left no name"))
            .map(output::brief)
    };
    if let Some(release) = session.find(name).await?.filter(|it| it.deleting && it.suspend) {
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
    let release = write(session, &session.key(name), |release| {
        ensure!(
            !(release.deleting && release.suspend && (release.is_orphan() || release.is_protected())),
            "HelmRelease {} is being deleted {}, and resuming it would uninstall it",
            release.id(),
            if release.is_orphan() { "as an orphan" } else { "with no confirmation" }
        );
        if let Some(other) = not_ours(release).filter(|_| !args.force) {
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
    if let Some(other) = not_ours(&release) {
        announce(session, &release, "SuspensionEnded", &format!("{user} ended the suspension of {other}"))
            .await;
    }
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

/// So that the owner can find out who it was.
async fn announce(session: &Session, release: &Release, reason: &str, note: &str) {
    let events = Events::new(&session.cluster, &release.key());
    if let Err(error) = events.on(release, EventType::Warning, reason, note).await {
        output::warn(&format!("no Event tells its owner of this: {error}"));
    }
}

/// The applier that sets this field, and so will set it back. Read `managers` before writing: a write takes the field over.
pub fn undone_by_git(managers: &[ManagedFieldsEntry], field: &[&str]) -> Option<String> {
    // A parent chart on Helm 3 updates, and does not apply.
    let is_applier = |entry: &ManagedFieldsEntry| {
        entry.operation.as_deref() == Some("Apply") || entry.manager.as_deref() == Some("helm-controller")
    };
    let owns = |entry: &ManagedFieldsEntry| {
        let owned = entry.fields_v1.as_ref().map(|fields| &fields.0);
        field.iter().fold(owned, |inner, key| inner?.get(format!("f:{key}"))).is_some()
    };
    managers.iter().find(|entry| is_applier(entry) && owns(entry))?.manager.clone()
}

pub fn warn_if_undone(release: &Release, applier: Option<String>, what: &str) {
    if let Some(applier) = applier {
        output::warn(&format!(
            "Git will undo {what} of HelmRelease {}: the manifest that {applier} applies says otherwise. Commit the change there",
            release.id()
        ));
    }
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
