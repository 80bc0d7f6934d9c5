//! What the commands learn from the guard's installs: its settings, and where its records are.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use futures::future::join_all;
use helmrelease::text::printable;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::core::SelectorExt;

use super::args::{self, Records};
use super::output;
use super::session::Session;
use crate::cluster::records::LABELS;
use crate::cluster::releases::namespace_path;
use crate::cluster::{ApiError, ApiResult, marks};
use crate::object::Kind;
use crate::record::Record;
use crate::settings::Settings;

/// Whose settings a command needs.
#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    /// Otherwise the session's.
    pub namespace: Option<&'a str>,
    /// It looks in every namespace, so any install will do.
    pub is_everywhere: bool,
    /// So little depends on them that assuming defaults is not worth saying.
    pub is_quiet: bool,
}

/// With none published, nothing is known to write marks, and only the marks that are there count.
pub async fn settings(session: &Session, question: Question<'_>) -> anyhow::Result<Settings> {
    let cause = match chosen(session, question).await {
        Ok(Some(settings)) => return Ok(settings),
        Ok(None) => "No install of the guard publishes settings for this namespace".to_owned(),
        // With no answer from the API server, the command itself would only fail in the same way.
        Err(error) if error.downcast_ref::<ApiError>().is_some_and(|it| it.code.is_none()) => {
            return Err(error);
        }
        Err(error) => format!("The guard's settings cannot be read ({error:#})"),
    };
    if !question.is_quiet {
        output::note(&printable(&format!("{cause}, so the defaults are assumed.")));
    }
    Ok(Settings { features: Vec::new(), ..Settings::default() })
}

async fn chosen(session: &Session, question: Question<'_>) -> anyhow::Result<Option<Settings>> {
    let (cluster, namespace) = (&session.cluster, question.namespace.unwrap_or(&session.namespace));
    // One that is being installed or removed just now may lack a part.
    let published = join_all(cluster.installs().await?.iter().map(|key| cluster.published(key))).await;
    let (mut installs, mut failure): (Vec<Settings>, _) = (Vec::new(), None);
    for data in published {
        match data
            .map_err(anyhow::Error::from)
            .and_then(|data| Ok(data.as_ref().map(args::published).transpose()?))
        {
            Ok(install) => installs.extend(install),
            Err(error) => failure = Some(error),
        }
    }
    if installs.iter().any(|it| !it.namespaces.selects_all())
        && let Ok(Some(metadata)) = cluster.get_metadata(&namespace_path(namespace)).await
    {
        let labels = metadata.labels.unwrap_or_default();
        installs.sort_by_key(|it| !it.namespaces.matches(&labels));
        let covering = installs.iter().filter(|it| it.namespaces.matches(&labels)).count();
        installs.truncate(covering.max(question.is_everywhere.into()));
    }
    if installs.len() > 1 {
        // Shards. The one that has releases here knows best.
        let mut labels = BTreeSet::new();
        let keep = |release: ObjectMeta| _ = labels.insert(release.labels.unwrap_or_default());
        let _ = cluster.list_metadata(&marks::collection(&Kind::Release, namespace), "", keep).await;
        installs.sort_by_key(|it| {
            (!labels.iter().any(|labels| it.shard.matches(labels)), it.namespaces.selects_all())
        });
    }
    match (installs.into_iter().next(), failure) {
        (None, Some(error)) => Err(error),
        (install, _) => Ok(install),
    }
}

/// Oldest first, and the names of those that cannot be read. Only the guard's namespaces are read: a tenant could
/// forge a record in its own, command and all.
pub async fn records(session: &Session, flags: &Records) -> ApiResult<(Vec<Record>, Vec<String>)> {
    let (mut all, mut unreadable) = (Vec::new(), Vec::new());
    for namespace in namespaces(session, flags).await? {
        for label in LABELS {
            let (found, broken) = session.cluster.records(&namespace, label).await?;
            all.extend(found);
            unreadable.extend(broken.iter().map(|name| format!("{namespace}/{name}")));
        }
    }
    all.sort_by_key(|record| record.recorded_at);
    Ok((all, unreadable))
}

/// The one namespace to write records to.
pub async fn guard_namespace(session: &Session, flags: &Records) -> anyhow::Result<String> {
    let advice = "name the namespace for outcome records with --guard-namespace";
    match Vec::from_iter(namespaces(session, flags).await.context(advice)?).as_slice() {
        [namespace] => Ok(namespace.clone()),
        found => bail!("found {} sidecar namespaces: {advice}", found.len()),
    }
}

async fn namespaces(session: &Session, flags: &Records) -> ApiResult<BTreeSet<String>> {
    match &flags.guard_namespace {
        Some(namespace) => Ok([namespace.clone()].into()),
        None => Ok(session.cluster.installs().await?.into_iter().map(|install| install.namespace).collect()),
    }
}
