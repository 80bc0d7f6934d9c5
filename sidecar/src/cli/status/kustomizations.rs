//! What `status` says of Kustomizations: the prunes that wait or were dropped, and those that are suspended.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use helmrelease::text::{printable, shell_word};
use serde::Serialize;

use crate::cli::args::Listing;
use crate::cli::output;
use crate::cli::session::Session;
use crate::cluster::kustomizations::{Kustomization, exemption_in};
use crate::marks::{Kind, Target};
use crate::plan::Settings;
use crate::release::{Key, Release};

/// The listed releases, by the Kustomization that applied them.
#[derive(Default)]
pub struct Applied(HashMap<Key, BTreeMap<Key, Standing>>);

#[derive(Clone, Copy)]
struct Standing {
    /// It is live, and nothing exempts it from a prune.
    is_prunable: bool,
    would_be_refused: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    refused_prunes: Vec<RefusedPrune>,
    suspended_kustomizations: Vec<Suspended>,
}

#[derive(Serialize)]
struct RefusedPrune {
    kustomization: Key,
    /// `Kind/namespace/name` or `Kind/name`.
    object: String,
    /// What finishes it, where Flux will not try again.
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<String>,
}

#[derive(Serialize)]
struct Suspended {
    kustomization: Key,
    releases: usize,
}

impl Applied {
    pub fn add(&mut self, release: &Release, settings: &Settings) {
        let Some(applier) = release.applier() else { return };
        let standing = Standing {
            is_prunable: !release.deleting
                && exemption_in(&[&release.labels, &release.annotations]).is_none(),
            would_be_refused: settings.deletion_refusal(release).is_some(),
        };
        self.0.entry(applier).or_default().insert(release.key(), standing);
    }
}

impl Report {
    pub fn tables(&self) -> [String; 3] {
        let prunes = || {
            self.refused_prunes
                .iter()
                .map(|it| ([it.kustomization.to_string(), it.object.clone()], it.command.clone()))
        };
        let waiting = prunes().filter(|(_, command)| command.is_none()).map(|(row, _)| row);
        let dropped =
            prunes().filter_map(|([kustomization, object], command)| Some([kustomization, object, command?]));
        let suspended = self
            .suspended_kustomizations
            .iter()
            .map(|it| [it.kustomization.to_string(), it.releases.to_string()]);
        [
            output::table(["KUSTOMIZATION", "WAITS TO PRUNE"], waiting),
            output::table(["KUSTOMIZATION", "WILL NOT RETRY PRUNING", "TO FINISH IT"], dropped),
            output::table(["SUSPENDED KUSTOMIZATION", "HELMRELEASES"], suspended),
        ]
    }

    fn add(
        &mut self,
        session: &Session,
        args: &Listing,
        scope: Option<&str>,
        kustomization: &Kustomization,
        applied: &Applied,
    ) {
        let (key, none) = (kustomization.key(), BTreeMap::new());
        let applied = applied.0.get(&key).unwrap_or(&none);
        if kustomization.spec.suspend && !applied.is_empty() {
            self.suspended_kustomizations
                .push(Suspended { kustomization: key.clone(), releases: applied.len() });
        }
        let listed: BTreeSet<Target> = kustomization.targets().collect();
        let is_deleting = kustomization.metadata.deletion_timestamp.is_some();
        let refused =
            kustomization.prune(None, true).refused.into_iter().flatten().map(|refused| refused.target);
        let mut targets: BTreeSet<Target> = refused
            .filter(|target| match (target.kind, applied.get(&target.key)) {
                (Kind::Release, standing) => {
                    standing.is_some_and(|it| it.is_prunable && (it.would_be_refused || !is_deleting))
                }
                _ => {
                    !is_deleting
                        && args.selector.selects_all()
                        && scope.is_none_or(|name| name == target.key.name)
                }
            })
            .collect();
        // Up to Flux 2.8, the next reconcile wipes the refusal too, and only the release is left to show it.
        if kustomization.spec.prune && kustomization.has_current_inventory() {
            let prunable = applied.iter().filter(|(_, standing)| standing.is_prunable);
            targets.extend(
                prunable.map(|(key, _)| Target::release(key.clone())).filter(|it| !listed.contains(it)),
            );
        }
        for target in targets {
            let (namespace, name) = (shell_word(&target.key.namespace), shell_word(&target.key.name));
            let command = (!listed.contains(&target)).then(|| match target.kind {
                Kind::Release => format!("helmrelease-guard delete -n {namespace} {name}"),
                _ => format!("kubectl delete namespace {name}"),
            });
            let (object, command) =
                (target.to_string().replace(' ', "/"), command.map(|it| session.command(&it)));
            self.refused_prunes.push(RefusedPrune { kustomization: key.clone(), object, command });
        }
    }
}

/// Kustomizations are seldom in their releases' namespace, so all are read where that is allowed.
pub async fn report(session: &Session, args: &Listing, scope: Option<&str>, applied: &Applied) -> Report {
    let mut report = Report::default();
    let mut add = |kustomization: Kustomization| report.add(session, args, scope, &kustomization, applied);
    let mut result = session.cluster.each_kustomization(None, &mut add).await;
    if result.as_ref().is_err_and(|error| error.is_forbidden()) && scope.is_some() {
        result = session.cluster.each_kustomization(scope, &mut add).await;
    }
    if let Err(error) = result {
        output::note(&printable(&format!(
            "Refused prunes and suspended Kustomizations are not shown: {error}"
        )));
    }
    report
}
