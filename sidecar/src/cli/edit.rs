//! The one write that a command makes to a release, to the version that it looked at, and whether Git will undo it.

use helmrelease::write::Write;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::runtime::events::EventType;

use super::output;
use super::session::Session;
use crate::cluster::events::Events;
use crate::plan::Edit;
use crate::release::{Key, Release};

/// Flux writes status all the time, so a conflict is ordinary.
const TRIES: u32 = 5;

pub const SUSPEND: [&str; 2] = ["spec", "suspend"];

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

pub fn orphaning(session: &Session, release: &Release, user: &str) -> Write {
    Write::orphan(release, &session.settings.owner_annotations, user, &Timestamp::now().to_string())
}

/// So that the owner can find out who it was.
pub async fn announce(session: &Session, release: &Release, reason: &str, note: &str) {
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
