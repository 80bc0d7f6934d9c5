//! `audit --objects`: what carries a HelmRelease's labels, and has outlived both it and its Helm release.
//! It lists each kind once, so its requests do not grow with the objects.

use std::collections::{HashMap, HashSet};

use helmrelease::keys;
use indicatif::ProgressBar;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;

use super::{Leftover, section};
use crate::cli::session::Session;
use guard_client::objects::{Finder, Served};
use guard_client::{ApiResult, Path};
use guard_model::commands::delete_command;
use guard_model::contents::is_data;
use guard_model::manifest::{RESOURCE_POLICY, Reference};
use guard_model::object::Target;
use guard_model::object::origin;
use guard_model::plan::Outcome;
use guard_model::record::Record;
use guard_model::release::Key;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub objects: Vec<Leftover>,
    kept_objects: Vec<Leftover>,
    /// Another cluster's Flux may have installed them.
    foreign_objects: Vec<Leftover>,
}

/// What is known of an object that carries a release's labels.
struct Labelled {
    object: Reference,
    origin: Key,
    /// By Helm's annotations, which hooks and `crds/` lack.
    helm_release: Option<String>,
    kept_by: Option<&'static str>,
}

/// With `scope`, the objects of that namespace's HelmReleases, wherever they are.
pub async fn find(
    session: &Session,
    scope: Option<&str>,
    records: &[Record],
    progress: &ProgressBar,
    unread: &mut Vec<String>,
) -> ApiResult<Report> {
    let (cluster, finder) = (&session.cluster, Finder::new(&session.cluster));
    let (kinds, silent) = finder.kinds().await?;
    unread.extend(silent.iter().map(|group| format!("the kinds of {group}")));
    let labels = scope.map_or(keys::ORIGIN_NAMESPACE_LABEL.to_owned(), |it| {
        format!("{}={it}", keys::ORIGIN_NAMESPACE_LABEL)
    });
    let mut labelled = Vec::new();
    for kind in &kinds {
        progress.inc(1);
        let keep = |object: Reference, metadata: ObjectMeta| labelled.extend(Labelled::of(object, metadata));
        if let Err(error) = list(&finder, kind, scope, &labels, keep).await {
            unread.push(format!("{} objects: {error}", kind.kind));
        }
    }

    // After the objects: a release that is installed meanwhile is then in these lists.
    let mut releases = HashSet::new();
    cluster.each_release(scope, "", |release| _ = releases.insert(release.key())).await?;
    labelled.retain(|it| !releases.contains(&it.origin));
    let charts: Vec<Labelled> = labelled.extract_if(.., |it| it.is_generated_chart()).collect();
    let installed = installed_by(session, &labelled, unread).await?;
    let mut namespaces = HashSet::new();
    if !labelled.is_empty() && scope.is_none() {
        cluster
            .list_metadata(&Path::of("v1", None, "namespaces"), "", |it| namespaces.extend(it.name))
            .await?;
    }
    let outcomes: HashMap<&Key, Outcome> =
        records.iter().filter(|it| !it.remote).map(|it| (&it.release, it.outcome)).collect();

    let mut report = Report::default();
    for Labelled { object, origin, kept_by, helm_release } in
        labelled.into_iter().filter(|it| !installed.has(it))
    {
        let outcome = outcomes.get(&origin);
        let kept_by = kept_by.or((outcome == Some(&Outcome::Orphaned)).then_some("its release was orphaned"));
        let (list, detail, cleanup) = match kept_by {
            Some(reason) => (&mut report.kept_objects, reason, None),
            None if outcome.is_none() && scope.is_none() && !namespaces.contains(&origin.namespace) => (
                &mut report.foreign_objects,
                "this cluster has neither that namespace nor a record of it",
                None,
            ),
            // Operators copy labels to what they make, and Helm's annotation is on all that Helm made.
            None if helm_release.is_none() => (
                &mut report.objects,
                "Helm did not make this: something that copied its labels may be using it",
                None,
            ),
            None if is_data(&object, &session.settings.data_kinds)
                || Target::of(&object).kind.is_a_holder() =>
            {
                (&mut report.objects, "so is its Helm release. Deleting it may destroy data", None)
            }
            None => (
                &mut report.objects,
                "so is its Helm release",
                Some(session.command(&delete_command(&object))),
            ),
        };
        list.push(Leftover {
            object,
            reason: format!("HelmRelease {origin} is gone, and {detail}"),
            cleanup,
        });
    }
    for Labelled { object, origin, .. } in charts {
        let cleanup = Some(session.command(&delete_command(&object)));
        report.objects.push(Leftover {
            object,
            reason: format!("Flux made it for HelmRelease {origin}, which is gone"),
            cleanup,
        });
    }
    Ok(report)
}

/// In every namespace, or in `scope` where no more is allowed.
async fn list(
    finder: &Finder<'_>,
    kind: &Served,
    scope: Option<&str>,
    labels: &str,
    mut each: impl FnMut(Reference, ObjectMeta),
) -> ApiResult<()> {
    match (finder.each(kind, "", labels, &mut each).await, scope) {
        (Err(error), Some(namespace)) if error.is_forbidden() && kind.is_namespaced => {
            finder.each(kind, namespace, labels, each).await
        }
        (result, _) => result,
    }
}

/// The live Helm releases that could own these objects.
#[derive(Default)]
struct Installed {
    names: HashSet<Key>,
    origins: HashSet<Key>,
}

impl Installed {
    fn has(&self, labelled: &Labelled) -> bool {
        let is_named = |name: &String| self.names.contains(&Key::new(&labelled.origin.namespace, name));
        self.origins.contains(&labelled.origin) || labelled.helm_release.as_ref().is_some_and(is_named)
    }
}

/// Revisions may be stored in any namespace, so each live one of a matching name is asked whose it is.
async fn installed_by(
    session: &Session,
    labelled: &[Labelled],
    unread: &mut Vec<String>,
) -> ApiResult<Installed> {
    let mut installed = Installed::default();
    if labelled.is_empty() {
        return Ok(installed);
    }
    let names: HashSet<&String> =
        labelled.iter().flat_map(|it| it.helm_release.iter().chain([&it.origin.name])).collect();
    let revisions = session.cluster.newest_revisions(None, "", || ()).await?;
    for revision in revisions.into_values().filter(|it| it.is_live() && names.contains(&it.storage.name)) {
        match session.cluster.header_and_payload(&revision).await {
            Ok(read) => installed.origins.extend(read.and_then(|(header, _)| header.origin)),
            // It may be anyone's, so no object of its name is offered for deletion.
            Err(error) => {
                unread.push(format!("whose Helm release {} is: {error}", revision.storage));
                let name = &revision.storage.name;
                let namesakes =
                    labelled.iter().filter(|it| it.helm_release.as_ref().unwrap_or(&it.origin.name) == name);
                installed.origins.extend(namesakes.map(|it| it.origin.clone()));
            }
        }
        installed.names.insert(revision.storage);
    }
    Ok(installed)
}

impl Labelled {
    /// Flux makes it for the HelmRelease, so it is of no use to a Helm release that stays.
    fn is_generated_chart(&self) -> bool {
        self.object.is("source.toolkit.fluxcd.io", "HelmChart") && self.helm_release.is_none()
    }

    fn of(object: Reference, metadata: ObjectMeta) -> Option<Self> {
        // Controllers copy labels to what they own, and a Service's to its Endpoints.
        let is_derived =
            metadata.owner_references.is_some_and(|it| !it.is_empty()) || object.is("", "Endpoints");
        let origin =
            origin(&metadata.labels?).filter(|_| !is_derived && metadata.deletion_timestamp.is_none())?;
        let mut annotations = metadata.annotations.unwrap_or_default();
        let helm_release = annotations.remove("meta.helm.sh/release-name");
        let kept_by = if annotations.contains_key(RESOURCE_POLICY) {
            Some("helm.sh/resource-policy kept it")
        } else if annotations.contains_key("helm.sh/hook") {
            Some("it is a hook")
        } else {
            (object.is_crd() && helm_release.is_none()).then_some("it came from crds/")
        };
        Some(Self { object, origin, helm_release, kept_by })
    }
}

impl Report {
    pub fn text(&self) -> String {
        section("LEFT BEHIND", &self.objects)
            + &section("KEPT ON PURPOSE", &self.kept_objects)
            + &section("PERHAPS ANOTHER CLUSTER'S", &self.foreign_objects)
    }
}
