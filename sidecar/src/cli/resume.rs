//! `resume`

use anyhow::{Context, bail, ensure};
use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::write::Write;

use super::args::Resume;
use super::edit::{announce, write};
use super::output::{self, done};
use super::session::Session;
use super::several;
use crate::release::Release;

pub async fn run(session: &Session, args: &Resume) -> anyhow::Result<u8> {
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

async fn resume_one(session: &Session, args: &Resume, name: &str, user: &str) -> anyhow::Result<u8> {
    let not_ours = |release: &Release| {
        let ownerless =
            release.is_ownerless(&session.settings.owner_annotations) && !release.is_suspended_via(user);
        release
            .other_owner(&session.settings.owner_annotations, user)
            .or(ownerless.then_some("someone who left no name"))
            .map(output::brief)
    };
    if let Some(release) = session.find(name).await?.filter(|it| it.deleting && it.suspend) {
        let successor = session.observer().successor(&release).await;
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
        let resume = Write::end_suspension(release, &session.settings.owner_annotations).suspended(false);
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
