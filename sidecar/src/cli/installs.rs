//! What the commands learn from the guard's installs: their settings, whether they enforce, and where its records are.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, bail};
use futures::future::join_all;
use helmrelease::text::printable;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::args::{self, Records};
use super::output;
use super::session::Session;
use guard_client::records::LABELS;
use guard_client::releases::namespace_path;
use guard_client::{ApiResult, Cluster, marks};
use guard_model::enforcement::cover::{Cover, Install};
use guard_model::object::Kind;
use guard_model::object::origin;
use guard_model::record::Record;
use guard_model::release::Key;
use guard_model::settings::Settings;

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

/// What every install publishes. What cannot be read is noted there.
pub async fn cover(session: &Session) -> ApiResult<Cover> {
    let (cluster, mut cover) = (&session.cluster, Cover::default());
    let keys = match cluster.installs().await {
        // With no answer from the API server, the command itself would only fail in the same way.
        Err(error) if error.code.is_none() => return Err(error),
        keys => keys.map_err(anyhow::Error::from),
    };
    let found = match keys {
        Ok(keys) => join_all(keys.iter().map(|key| install(cluster, key))).await,
        Err(error) => vec![Err(error)],
    };
    for install in found {
        match install {
            Ok(Ok(install)) => cover.installs.push(install),
            Ok(Err(namespace)) => cover.lost = Some(namespace),
            Err(error) => cover.unread = Some(format!("the guard's settings cannot be read ({error:#})")),
        }
    }
    if cover.needs_labels() {
        let mut labels = HashMap::new();
        let mut keep =
            |it: ObjectMeta| labels.extend(it.name.map(|name| (name, it.labels.unwrap_or_default())));
        if cluster.list_metadata(&marks::collection(&Kind::Namespace, ""), "", &mut keep).await.is_err() {
            cluster
                .get_metadata(&namespace_path(&session.namespace))
                .await
                .into_iter()
                .flatten()
                .for_each(keep);
        }
        cover.labels = labels;
    }
    Ok(Cover { read_at: Timestamp::now(), ..cover })
}

/// The inner error is the namespace of an install whose settings have gone.
async fn install(cluster: &Cluster, settings: &Key) -> anyhow::Result<Result<Install, String>> {
    let key = Key::new(&settings.namespace, settings.name.strip_suffix("-settings").unwrap_or_default());
    let state = Key::new(&key.namespace, &format!("{}-state", key.name));
    let (published, test) = tokio::join!(cluster.config_map(settings), cluster.published_test(&state));
    let Some(ConfigMap { metadata, data: Some(data), .. }) = published? else {
        return Ok(Err(key.namespace));
    };
    let labels = metadata.labels.unwrap_or_default();
    Ok(Ok(Install {
        key,
        settings: args::published(&data)?,
        origin: origin(&labels),
        helm_release: labels.get("app.kubernetes.io/instance").cloned(),
        test: test.unwrap_or_default(),
    }))
}

/// With none published, nothing is known to write marks, and only the marks that are there count.
pub async fn settings(session: &Session, question: Question<'_>) -> Settings {
    if let Some(settings) = chosen(session, question).await {
        return settings.clone();
    }
    if !question.is_quiet {
        let none = "no install of the guard publishes settings for this namespace";
        let cause = output::sentence(session.cover.unread.as_deref().unwrap_or(none));
        output::note(&printable(&format!("{cause}, so the defaults are assumed.")));
    }
    Settings { features: Vec::new(), ..Settings::default() }
}

async fn chosen<'a>(session: &'a Session, question: Question<'a>) -> Option<&'a Settings> {
    let (cluster, namespace) = (&session.cluster, question.namespace.unwrap_or(&session.namespace));
    let mut installs: Vec<&Settings> = session.cover.installs_for(namespace).map(|it| &it.settings).collect();
    if installs.is_empty() && question.is_everywhere {
        installs.extend(session.cover.installs.first().map(|it| &it.settings));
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
    installs.first().copied()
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
