//! The one write that a command makes to a release, to the version that it looked at, and whether Git will undo it.

use helmrelease::write::Write;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;

use super::session::Session;
use guard_client::marks;
use guard_model::object::Target;
use guard_model::plan::Edit;
use guard_model::release::{Key, Release};

/// Flux writes status all the time, so a conflict is ordinary.
pub const TRIES: u32 = 5;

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

/// Who last set each field. Nobody, where that cannot be read.
pub async fn managers(session: &Session, target: &Target) -> Vec<ManagedFieldsEntry> {
    let found = session.cluster.get_metadata(&marks::path(target)).await;
    found.ok().flatten().and_then(|metadata| metadata.managed_fields).unwrap_or_default()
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

pub fn git_will_undo(what: &str, applier: &str) -> String {
    format!(
        "Git will undo {what}: the manifest that {applier} applies says otherwise. Commit the change there"
    )
}
