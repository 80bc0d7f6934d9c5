//! What a Kustomization left because it was suspended when it was deleted.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::Leftover;
use crate::cli::session::Session;
use guard_client::ApiResult;
use guard_client::objects::Finder;
use guard_model::commands::guard_command;
use guard_model::manifest::Reference;
use guard_model::object::Marked;
use guard_model::record::Record;
use guard_model::release::Key;

/// `records` are Kustomizations', oldest first.
pub async fn find(
    session: &Session,
    scope: Option<&str>,
    records: &[Record],
    unread: &mut Vec<String>,
) -> Vec<Leftover> {
    let newest: BTreeMap<&Key, &Record> =
        records.iter().filter(|it| !it.remote).map(|it| (&it.release, it)).collect();
    let (finder, mut found) = (Finder::new(&session.cluster), Vec::new());
    for (key, record) in newest {
        if let Err(error) = left_by(session, &finder, scope, record, &mut found).await {
            unread.push(format!("what Kustomization {key} left: {error}"));
        }
    }
    found
}

/// What another Kustomization has adopted has that one's labels, and so is not found.
async fn left_by(
    session: &Session,
    finder: &Finder<'_>,
    scope: Option<&str>,
    record: &Record,
    found: &mut Vec<Leftover>,
) -> ApiResult<()> {
    let key = &record.release;
    if session.cluster.kustomization(key).await?.is_some() {
        return Ok(());
    }
    let labels = format!(
        "kustomize.toolkit.fluxcd.io/namespace={},kustomize.toolkit.fluxcd.io/name={}",
        key.namespace, key.name
    );
    let mut note = |object: Reference, metadata: ObjectMeta| {
        let (is_owned, marked) = (metadata.owner_references.is_some(), Marked::of(metadata));
        if !is_owned && marked.exemption.is_none() && marked.deleted_at.is_none() {
            // That command shows what is at stake, and asks. Anything else may be data.
            let cleanup =
                object.is_release().then(|| session.command(&guard_command("delete", &object.key())));
            found.push(Leftover {
                object,
                reason: format!("Kustomization {key} is gone, and pruned nothing"),
                cleanup,
            });
        }
    };
    for kind in &record.applied_kinds {
        let served = finder.served(&Reference::new(&kind.api_version, &kind.kind, "", "")).await?;
        if let Some(served) = served.filter(|it| it.is_namespaced || scope.is_none()) {
            finder.each(&served, scope.unwrap_or_default(), &labels, &mut note).await?;
        }
    }
    Ok(())
}
