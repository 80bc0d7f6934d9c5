//! What a command on pauses is about.

use std::collections::HashMap;

use anyhow::ensure;
use futures::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::AT_ONCE;
use super::subject::Subject;
use crate::cli::args::{PauseFilter, Pauses};
use crate::cli::edit::{self, SUSPEND, undone_by_git};
use crate::cli::session::{Session, nothing_matches, place};
use guard_client::marks;
use guard_model::object::{Kind, Target, key_of};

pub struct Chosen {
    pub target: Target,
    pub subject: anyhow::Result<Subject>,
    /// The user typed its name.
    pub is_named: bool,
    /// What sets its `spec.suspend` from Git, and so will set it back.
    pub applier: Option<String>,
}

impl Chosen {
    pub async fn read(session: &Session, target: Target, is_named: bool) -> Self {
        let (subject, managers) =
            tokio::join!(Subject::read(session, &target), edit::managers(session, &target));
        Self { target, subject, is_named, applier: undone_by_git(&managers, &SUSPEND) }
    }
}

/// Those that are named, or else all of these kinds that the flags choose.
pub async fn all(session: &Session, args: &Pauses, kinds: &[Kind]) -> anyhow::Result<Vec<Chosen>> {
    if !args.names.is_empty() {
        let read = |(kind, name): &(Kind, String)| Chosen::read(session, kind.named(session.key(name)), true);
        return Ok(futures::stream::iter(&args.names).map(read).buffered(AT_ONCE).collect().await);
    }
    let scope = scope(session, args);
    if scope.is_some() {
        session.require_namespace().await?;
    }
    let labels = args.selector.as_ref().map(ToString::to_string).unwrap_or_default();
    let (cluster, mut subjects, mut appliers) = (&session.cluster, Vec::<Subject>::new(), HashMap::new());
    for kind in kinds {
        let listed = match kind {
            Kind::Release => cluster.each_release(scope, &labels, |it| subjects.push(it.into())).await,
            _ => cluster.each_kustomization(scope, &labels, |it| subjects.push(it.into())).await,
        };
        match listed {
            // Who may not list them has paused none.
            Err(error) if error.is_forbidden() && *kind == Kind::Kustomization => continue,
            listed => listed?,
        }
        let note = |it: ObjectMeta| {
            let applier = undone_by_git(it.managed_fields.as_deref().unwrap_or_default(), &SUSPEND);
            appliers.extend(applier.map(|applier| (kind.named(key_of(&it)), applier)));
        };
        // They only add a warning.
        let _ =
            cluster.list_metadata(&marks::collection(kind, scope.unwrap_or_default()), &labels, note).await;
    }
    ensure!(labels.is_empty() || !subjects.is_empty(), nothing_matches("HelmRelease", scope, &labels));
    let chosen = |subject: Subject| {
        let target = subject.target();
        Chosen { applier: appliers.remove(&target), target, subject: Ok(subject), is_named: false }
    };
    Ok(subjects.into_iter().map(chosen).collect())
}

/// The same for pauses that are there. A Kustomization whose pause has no owner is chosen only by name.
pub async fn paused(session: &Session, args: &Pauses, filter: &PauseFilter) -> anyhow::Result<Vec<Chosen>> {
    let mut chosen = all(session, args, &[Kind::Kustomization, Kind::Release]).await?;
    chosen.retain(|it| {
        let Ok(subject) = &it.subject else { return true };
        let pause = subject.pause(session);
        let is_in_reach = pause.as_ref().is_some_and(|it| it.owner.is_some() || subject.release().is_some());
        (it.is_named || is_in_reach) && filter.passes(pause.as_ref())
    });
    let wanted = [("owner", &filter.owner), ("reason", &filter.reason)];
    let wanted: Vec<String> =
        wanted.iter().filter_map(|(what, text)| Some(format!("the {what} {}", text.as_ref()?))).collect();
    ensure!(
        wanted.is_empty() || !chosen.is_empty(),
        "no pause in {} has {}",
        place(scope(session, args)),
        wanted.join(" and ")
    );
    Ok(chosen)
}

pub fn scope<'a>(session: &'a Session, args: &Pauses) -> Option<&'a str> {
    (!args.all_namespaces).then_some(&session.namespace)
}
