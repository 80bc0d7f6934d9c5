//! `suspend`

use anyhow::{bail, ensure};
use helmrelease::keys;
use helmrelease::write::Write;
use jiff::Timestamp;

use super::args::Suspend;
use super::edit::{SUSPEND, announce, undone_by_git, warn_if_undone, write};
use super::output::{self, done};
use super::session::Session;
use super::several;
use crate::clock::after;

pub async fn run(session: &Session, args: &Suspend) -> anyhow::Result<u8> {
    let user = session.user().await?;
    let suspend = async |name: &str| suspend_one(session, args, name, &user).await;
    several::each(session, &args.chosen, |release| !release.deleting, suspend).await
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
        if let Some(other) = release
            .other_owner(&session.settings.owner_annotations, user)
            .filter(|other| *other != owner && !args.force)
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
    if let Some(other) =
        release.other_owner(&session.settings.owner_annotations, user).filter(|other| *other != owner)
    {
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
