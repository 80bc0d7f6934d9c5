//! Asks for the verdict, which every command that deletes, previews or explains stands on.

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::output;
use super::session::Session;
use super::volumes::Prospects;
use guard_client::survey::Surveyor;
use guard_client::{ApiError, ApiResult};
use guard_model::kustomization::{Kustomization, Refusals};
use guard_model::object::Target;
use guard_model::release::{Key, Release};
use guard_model::verdict::Change;
use guard_model::verdict::report::Verdict;
use guard_model::world::{View, World};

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
        .map(|it| it.target())
        .chain(with_namespace.then(|| Target::namespace(&session.namespace)));
    let verdict = ask(&surveyor, &targets.map(Change::Delete).collect::<Vec<Change>>()).await;
    Ok(qualified(session, &surveyor, verdict).await)
}

pub async fn start<'a>(session: &'a Session, namespace: &str) -> ApiResult<Surveyor<'a>> {
    let surveyor = Surveyor::new(&session.cluster, &session.settings);
    if !surveyor.add_releases(namespace).await? {
        output::warn(&format!(
            "you may not list HelmReleases outside {namespace}, so dependents and successors there are not shown"
        ));
    }
    Ok(surveyor)
}

pub async fn ask(surveyor: &Surveyor<'_>, changes: &[Change]) -> Verdict {
    let progress = output::progress("Reading");
    surveyor.verdict(changes, || progress.inc(1)).await
}

/// With what undo would keep, and which refusals cannot be counted on.
pub async fn qualified(session: &Session, surveyor: &Surveyor<'_>, mut verdict: Verdict) -> Verdict {
    let prospects = Prospects::read(session).await;
    let world = &surveyor.survey.borrow().world;
    prospects.add_to(&mut verdict, world);
    session.cover.qualify(&mut verdict, &View { world, settings: &session.settings, now: Timestamp::now() });
    verdict
}

/// These Kustomizations and those above them, and why one could not be read.
pub async fn appliers(session: &Session, keys: impl IntoIterator<Item = Key>) -> (World, Option<ApiError>) {
    let (mut world, mut unread, mut asked) = (World::default(), None, HashSet::new());
    let mut next = Vec::from_iter(keys);
    while let Some(key) = next.pop() {
        if !asked.insert(key.clone()) {
            continue;
        }
        match session.cluster.kustomization(&key).await {
            Ok(Some(found)) => {
                next.extend(found.marked.applier.as_deref().cloned());
                world.insert_kustomization(settled(session, found).await);
            }
            Ok(None) => {}
            Err(error) => unread = Some(error),
        }
    }
    (world, unread)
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
