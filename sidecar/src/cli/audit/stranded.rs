//! `audit --stranded`: HelmReleases that go on running, though whatever applied them has let go.

use std::collections::{HashMap, HashSet};

use helmrelease::keys;
use indicatif::ProgressBar;
use serde::Serialize;

use super::{Leftover, section};
use crate::cli::session::Session;
use crate::cluster::ApiResult;
use crate::cluster::kustomizations::{Kustomization, exemption};
use crate::cluster::releases::{self, API_VERSION, namespace_path};
use crate::manifest::Reference;
use crate::release::{Key, Release};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub stranded: Vec<Leftover>,
    /// Another cluster's Flux may have applied them.
    foreign_releases: Vec<Leftover>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Owner {
    Kustomization(Key),
    Parent(Key),
}

enum Standing {
    Lists(HashSet<Key>),
    /// Its last run has not got past the apply, so it may have applied more.
    ListsAtLeast(HashSet<Key>),
    /// It has applied nothing yet, or does not say what.
    Silent,
    Gone,
    /// Not even its namespace is in this cluster.
    Elsewhere,
}

pub async fn find(
    session: &Session,
    scope: Option<&str>,
    progress: &ProgressBar,
    unread: &mut Vec<String>,
) -> ApiResult<Report> {
    let mut owned = Vec::new();
    let note = |release: Release| {
        let owner = release.applier().map(Owner::Kustomization).or(release.parent().map(Owner::Parent));
        owned.extend(owner.filter(|_| !release.deleting).map(|owner| (release.key(), owner)));
    };
    session.cluster.each_release(scope, "", note).await?;

    let (mut report, mut standings) = (Report::default(), HashMap::new());
    for (release, owner) in owned {
        let name = match &owner {
            Owner::Kustomization(key) => format!("Kustomization {key}"),
            Owner::Parent(key) => format!("its parent {key}"),
        };
        if !standings.contains_key(&owner) {
            progress.inc(1);
            let standing = standing(session, &owner).await.unwrap_or_else(|error| {
                unread.push(format!("{name}: {error}"));
                Standing::Silent
            });
            standings.insert(owner.clone(), standing);
        }
        let command =
            session.command(&format!("helmrelease-guard delete -n {} {}", release.namespace, release.name));
        let (list, detail, cleanup) = match standings.get(&owner) {
            Some(Standing::Lists(listed)) if !listed.contains(&release) => (
                &mut report.stranded,
                "no longer lists it, and Flux will not try to prune it again",
                Some(command),
            ),
            Some(Standing::ListsAtLeast(listed)) if !listed.contains(&release) => (
                &mut report.stranded,
                "does not list it, but is failing or at work, and may have just applied it",
                None,
            ),
            Some(Standing::Gone) => (&mut report.stranded, "is gone", Some(command)),
            Some(Standing::Elsewhere) => {
                (&mut report.foreign_releases, "and its namespace are not in this cluster", None)
            }
            _ => continue,
        };
        let object = Reference::new(API_VERSION, keys::KIND, &release.namespace, &release.name);
        let exempt =
            session.cluster.get_metadata(&releases::path(&release)).await?.as_ref().and_then(exemption);
        list.push(match exempt {
            Some(mark) => Leftover {
                object,
                reason: format!("{name} {detail}. It was kept on purpose, by {mark}"),
                cleanup: None,
            },
            None => Leftover { object, reason: format!("{name} {detail}"), cleanup },
        });
    }
    Ok(report)
}

async fn standing(session: &Session, owner: &Owner) -> ApiResult<Standing> {
    let cluster = &session.cluster;
    let releases_of = |objects: Vec<Reference>| -> HashSet<Key> {
        objects.iter().filter(|it| it.is_release()).map(Reference::key).collect()
    };
    let (key, found) = match owner {
        Owner::Kustomization(key) => {
            let standing = |it: Kustomization| match releases_of(it.inventory().collect()) {
                listed if it.has_current_inventory() => Standing::Lists(listed),
                listed if it.has_inventory() => Standing::ListsAtLeast(listed),
                _ => Standing::Silent,
            };
            (key, cluster.kustomization(key).await?.map(standing))
        }
        Owner::Parent(key) => match cluster.release(key).await? {
            Some(parent) if parent.has_history() => {
                let reading = cluster.read_contents(&parent, &[]).await?;
                let objects = reading.contents.items.into_iter().map(|item| item.object).collect();
                (
                    key,
                    Some(if reading.unknown.is_some() {
                        Standing::Silent
                    } else {
                        Standing::Lists(releases_of(objects))
                    }),
                )
            }
            parent => (key, parent.map(|_| Standing::Silent)),
        },
    };
    Ok(match found {
        Some(standing) => standing,
        None if cluster.get_metadata(&namespace_path(&key.namespace)).await?.is_none() => Standing::Elsewhere,
        None => Standing::Gone,
    })
}

impl Report {
    pub fn text(&self) -> String {
        section("STRANDED", &self.stranded)
            + &section("PERHAPS APPLIED FROM ANOTHER CLUSTER", &self.foreign_releases)
    }
}
