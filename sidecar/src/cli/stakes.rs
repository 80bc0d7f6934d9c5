//! Asks for the verdict, which every command that deletes, previews or explains stands on.

use std::time::Duration;

use anyhow::{Context, bail};
use helmrelease::keys;
use tokio::time::{Instant, sleep};

use super::output;
use super::session::Session;
use crate::cluster::ApiResult;
use crate::cluster::survey::Surveyor;
use crate::kustomization::{Kustomization, Refusals};
use crate::manifest::Object;
use crate::object::Target;
use crate::release::{Key, Release};
use crate::stakes::obstacles::Cause;
use crate::stakes::verdict::report::{Forecast, Verdict};
use crate::stakes::verdict::survey::Want;
use crate::stakes::verdict::{Change, changes_of};

/// How long a retry of a prune is waited for.
const RETRY_TAKES: Duration = Duration::from_secs(3);

/// Deleting these releases, as they are given, and then the session's namespace if so.
pub async fn of_deleting(
    session: &Session,
    releases: &[Release],
    with_namespace: bool,
) -> ApiResult<Verdict> {
    let surveyor = start(session, &session.namespace).await?;
    releases.iter().cloned().for_each(|release| surveyor.add(release));
    let targets = releases
        .iter()
        .map(|it| Target::release(it.key()))
        .chain(with_namespace.then(|| Target::namespace(&session.namespace)));
    Ok(finish(&surveyor, &targets.map(Change::Delete).collect::<Vec<Change>>()).await)
}

/// A Kustomization applying `manifests` in place of what it applies now. Without them, its deletion.
pub async fn of_kustomization(
    session: &Session,
    key: &Key,
    manifests: Option<Vec<Object>>,
) -> anyhow::Result<Verdict> {
    let kustomization = session
        .cluster
        .kustomization(key)
        .await?
        .with_context(|| format!("there is no Kustomization {key}"))?;
    let surveyor = start(session, &key.namespace).await?;
    let changes = {
        let mut survey = surveyor.survey.borrow_mut();
        let changes = manifests
            .map(|manifests| changes_of(&kustomization, manifests, &mut survey.world.index))
            .transpose()?;
        survey.world.kustomizations.insert(key.clone(), kustomization);
        survey.answered.insert(Want::Kustomization(key.clone()), None);
        changes.unwrap_or_else(|| vec![Change::Delete(Target::kustomization(key.clone()))])
    };
    Ok(finish(&surveyor, &changes).await)
}

async fn start<'a>(session: &'a Session, namespace: &str) -> ApiResult<Surveyor<'a>> {
    let surveyor = Surveyor::new(&session.cluster, &session.settings);
    if !surveyor.add_releases(namespace).await? {
        output::warn(&format!(
            "you may not list HelmReleases outside {namespace}, so dependents and successors there are not shown"
        ));
    }
    Ok(surveyor)
}

async fn finish(surveyor: &Surveyor<'_>, changes: &[Change]) -> Verdict {
    let progress = output::progress("Reading");
    surveyor.verdict(changes, || progress.inc(1)).await
}

/// A retry wipes what Flux said of a refused prune, so this waits a little for it to say that again.
pub async fn settled(session: &Session, mut kustomization: Kustomization) -> Kustomization {
    let started = Instant::now();
    while kustomization.is_reconciling()
        && kustomization.is_failing_to_prune()
        && started.elapsed() < RETRY_TAKES
    {
        sleep(RETRY_TAKES / 30).await;
        match session.cluster.kustomization(&kustomization.key).await {
            Ok(Some(now)) => kustomization = now,
            _ => break,
        }
    }
    if !kustomization.is_failing_to_prune() {
        kustomization.refusals = Refusals::default();
    }
    kustomization
}

pub fn require_no_successor(verdict: &Verdict) -> anyhow::Result<()> {
    for Forecast { release, successor, .. } in verdict.uninstalls() {
        if let Some(successor) = successor {
            bail!(
                "HelmRelease {successor} uses the Helm release of {release}, so nothing was deleted. To leave it to that one, delete {release} with --orphan"
            );
        }
    }
    Ok(())
}

/// Fails before anything is deleted, where the guard would refuse halfway.
pub fn require_no_dependents(verdict: &Verdict) -> anyhow::Result<()> {
    match verdict.obstacles().find(|it| matches!(it.cause, Cause::Dependent(_))) {
        Some(obstacle) => bail!(
            "{obstacle}, so nothing was deleted. Delete that too, or set {}=true on it",
            keys::IGNORE_DEPENDENTS
        ),
        None => Ok(()),
    }
}
