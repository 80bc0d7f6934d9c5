//! `audit --stranded`: HelmReleases that go on running, though whatever applied them has let go.

use std::collections::{HashMap, HashSet};

use indicatif::ProgressBar;
use serde::Serialize;

use super::{Leftover, section};
use crate::cli::session::Session;
use guard_client::ApiResult;
use guard_client::objects::Finder;
use guard_client::releases::namespace_path;
use guard_model::commands::guard_command;
use guard_model::kustomization::Kustomization;
use guard_model::manifest::Reference;
use guard_model::object::{Target, exemption};
use guard_model::release::{Key, Release};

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
        owned.extend(
            owner
                .filter(|_| !release.deleting)
                .map(|owner| (release.key(), owner, exemption(&release.labels, &release.annotations))),
        );
    };
    session.cluster.each_release(scope, "", note).await?;

    let (mut report, mut standings) = (Report::default(), HashMap::new());
    for (release, owner, exempt) in owned {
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
        let command = session.command(&guard_command("delete", &release));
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
        let object = Target::release(release).reference();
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
            let standing = |it: Kustomization| match releases_of(it.inventory.clone().unwrap_or_default()) {
                listed if it.has_current_inventory() => Standing::Lists(listed),
                listed if it.inventory.is_some() => Standing::ListsAtLeast(listed),
                _ => Standing::Silent,
            };
            (key, cluster.kustomization(key).await?.map(standing))
        }
        Owner::Parent(key) => match cluster.release(key).await? {
            Some(parent) if parent.has_history() => {
                let storage = parent.storage();
                let numbers = if parent.is_remote() {
                    None
                } else {
                    cluster.revision_numbers(&storage.namespace).await?.remove(&storage)
                };
                let reading = Finder::new(cluster)
                    .contents(&parent, &numbers.unwrap_or_default(), &session.settings)
                    .await?;
                let objects = reading.items.into_iter().map(|item| item.object).collect();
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
