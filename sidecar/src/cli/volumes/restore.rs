//! `restore`: reads what there is, and takes the next step, until the claim is bound to its volume.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::IgnoredAny;
use tokio::time::{Instant, sleep};

use super::pick::{self, Done};
use crate::cli::args::Restore;
use crate::cli::output;
use crate::cli::session::Session;
use guard_client::marks::collection;
use guard_client::undo::claim_path;
use guard_client::{ApiResult, Path};
use guard_model::object::{Kind, Marked};
use guard_model::release::Key;
use guard_model::undo::fit::is_reachable_from;
use guard_model::undo::kept::{self, Kept, Standing};
use guard_model::undo::restore::{Facts, Step, is_restored_to};

const POLL: Duration = Duration::from_millis(200);

pub async fn restore(session: &Session, args: &Restore) -> anyhow::Result<u8> {
    ensure!(args.to.is_none() || args.picking.claims.len() == 1, "--to goes with one claim");
    let mut results = Vec::new();
    for (claim, mut volumes) in pick::by_claim(session, &args.picking).await? {
        let target = args.to.as_ref().map_or(claim.clone(), |(namespace, name)| {
            Key::new(namespace.as_ref().unwrap_or(&claim.namespace), name)
        });
        if args.picking.volume.is_none() {
            narrow(&mut volumes, &target, args.picking.all);
        }
        if !(volumes.is_empty() && args.picking.all) {
            results.push(Done::or_failed(&claim, one(session, args, &target, volumes).await));
        }
    }
    pick::report(args.picking.listing.output, results)
}

/// A second run must take the volume that the first one took, and never the one that it displaced.
fn narrow(volumes: &mut Vec<Kept>, target: &Key, is_among_all: bool) {
    let reserved_for = |it: &Kept| it.note.as_ref().and_then(|note| note.reserved_for.clone());
    let is_gone = |it: &Kept| matches!(it.standing, Standing::Deleting | Standing::BoundByHand);
    volumes.retain(|it| !it.note.as_ref().is_some_and(|note| note.is_displaced));
    if volumes.iter().any(|it| reserved_for(it).as_ref() == Some(target) && !is_gone(it)) {
        volumes.retain(|it| reserved_for(it).as_ref() == Some(target));
    }
    if is_among_all {
        volumes.retain(|it| reserved_for(it).is_none_or(|other| other == *target));
    }
    if is_among_all || !volumes.iter().all(is_gone) {
        volumes.retain(|it| !is_gone(it));
    }
}

async fn one(session: &Session, args: &Restore, target: &Key, volumes: Vec<Kept>) -> anyhow::Result<Done> {
    let volume = match pick::only(volumes)? {
        Some(kept) => kept.volume,
        None => restored_earlier(session, target, args.picking.volume.as_ref())
            .await?
            .context("it has no kept volume")?,
    };
    let name = volume.metadata.name.clone().unwrap_or_default();
    let done = |result: &'static str, detail: String| Done {
        claim: target.clone(),
        volume: Some(name.clone()),
        result,
        detail,
    };
    require_a_node(session, &volume).await?;
    let (deadline, keep) =
        (Instant::now() + args.timeout, session.cover.undo().unwrap_or(&session.settings.undo).keep);
    let (mut agreed_to, mut is_first) = (None, true);
    loop {
        let facts = read(session, target, &name).await?;
        let step = facts
            .next(keep, Timestamp::now())
            .map_err(|cause| anyhow!("volume {name} cannot be restored: {cause}"))?;
        let in_the_way = facts.in_the_way().and_then(|it| it.metadata.uid.clone());
        if std::mem::take(&mut is_first) && step != Step::Restored {
            let plan = plan(&facts, &name);
            if args.picking.dry_run {
                return Ok(done("planned", plan));
            } else if in_the_way.is_some() {
                output::note(&helmrelease::text::printable(&plan));
                ensure!(args.picking.yes || output::confirm("Go ahead?")?, "it was not restored");
                // The question may have stood for hours.
                agreed_to = in_the_way;
                continue;
            }
        }
        ensure!(
            in_the_way.is_none() || in_the_way == agreed_to,
            "another claim {target} has appeared, with another volume. Run this again"
        );
        match step {
            Step::Restored => {
                return Ok(done("restored", format!("Claim {target} is bound to volume {name}.")));
            }
            Step::Reserved => {
                let detail = format!(
                    "Volume {name} is reserved for claim {target}, whose Namespace is not there. It binds when that claim is made."
                );
                return Ok(done("reserved", detail));
            }
            Step::Wait(what) if Instant::now() >= deadline => {
                bail!("timed out waiting for {what}. Volume {name} is safe. Run this again")
            }
            _ if Instant::now() >= deadline + POLL * 10 => {
                bail!("timed out. Volume {name} is safe. Run this again")
            }
            // What was read has changed, so it is read again.
            step => match take(session, &facts, step).await {
                Err(error) if !error.is_conflict() && !error.is_not_found() => return Err(error.into()),
                _ => sleep(POLL).await,
            },
        }
    }
}

async fn restored_earlier(
    session: &Session,
    target: &Key,
    name: Option<&String>,
) -> ApiResult<Option<PersistentVolume>> {
    let Some(claim) = session.cluster.claim(target).await? else { return Ok(None) };
    let is_it = |it: &PersistentVolume| {
        is_restored_to(it, &claim) && (name.is_none() || name == it.metadata.name.as_ref())
    };
    Ok(session.cluster.volume_of(&claim).await?.filter(is_it))
}

/// Where nodes may not be listed, it passes.
async fn require_a_node(session: &Session, volume: &PersistentVolume) -> anyhow::Result<()> {
    if volume.spec.as_ref().is_some_and(|it| it.node_affinity.is_some()) {
        let mut has_one = false;
        let look = |node: ObjectMeta| has_one |= is_reachable_from(volume, &node.labels.unwrap_or_default());
        let listed = session.cluster.list_metadata(&Path::of("v1", None, "nodes"), "", look).await;
        ensure!(has_one || listed.is_err(), "its volume is on a node that this cluster does not have");
    }
    Ok(())
}

fn plan(facts: &Facts, volume: &str) -> String {
    let (target, size) = (&facts.target, kept::size(&facts.volume));
    let mut plan = format!("Volume {volume}, {size}, becomes claim {target}.");
    if let Some(namesake) = facts.in_the_way() {
        let its_volume =
            facts.its_volume.as_ref().and_then(|it| it.metadata.name.as_deref()).filter(|it| *it != volume);
        let fate = if namesake.metadata.deletion_timestamp.is_some() {
            "has been deleted, and is let go"
        } else {
            "is deleted"
        };
        plan += &format!(" The claim that has that name now {fate}.");
        plan.extend(its_volume.map(|name| format!(" Its volume {name} is kept.")));
        let pods: Vec<&str> = facts.pods.iter().map(|(name, _)| name.as_str()).collect();
        plan.extend((!pods.is_empty()).then(|| {
            format!(" These Pods are deleted, for their controllers to make again: {}.", pods.join(", "))
        }));
    }
    plan
}

async fn read(session: &Session, target: &Key, name: &str) -> anyhow::Result<Facts> {
    let cluster = &session.cluster;
    let namesake = cluster.claim(target).await?;
    let mut facts = Facts {
        target: target.clone(),
        volume: cluster.volume(name).await?.with_context(|| format!("volume {name} is gone"))?,
        has_namespace: !cluster.is_terminating_or_gone(&target.namespace).await?,
        its_volume: match &namesake {
            Some(claim) => cluster.volume_of(claim).await?,
            None => None,
        },
        namesake,
        pods: Vec::new(),
    };
    if facts.in_the_way().is_some() {
        let keep = |Pod { metadata, spec, .. }: Pod| {
            let spec = spec.unwrap_or_default();
            let mut claims =
                spec.volumes.iter().flatten().filter_map(|it| it.persistent_volume_claim.as_ref());
            // One that is on no node keeps no claim from going, and waits for the new one.
            let holds_it = spec.node_name.is_some() && claims.any(|it| it.claim_name == target.name);
            facts.pods.extend(
                metadata.name.zip(metadata.uid).filter(|_| holds_it && metadata.deletion_timestamp.is_none()),
            );
        };
        cluster.list(&pods(target), "", keep).await?;
    }
    Ok(facts)
}

fn pods(claim: &Key) -> Path {
    Path::of("v1", Some(&claim.namespace), "pods")
}

async fn take(session: &Session, facts: &Facts, step: Step) -> ApiResult<()> {
    let (cluster, path) = (&session.cluster, claim_path(&facts.target));
    match step {
        Step::KeepTheNamesakes(volume, patch) => cluster.patch_volume(&volume, &patch).await?,
        Step::Reserve(patch) => {
            cluster.patch_volume(facts.volume.metadata.name.as_deref().unwrap_or_default(), &patch).await?
        }
        Step::PatchTheNamesake(patch) => cluster.patch(&path, &patch).await?,
        Step::DeleteTheNamesake => {
            let read = Marked::of(facts.namesake.clone().unwrap_or_default().metadata);
            cluster.delete_as_read(&path, &read).await?;
        }
        Step::RestartPods => {
            for (name, uid) in &facts.pods {
                cluster.delete(&pods(&facts.target).join(name), uid, false).await?;
            }
        }
        Step::Create(claim) => {
            cluster
                .write::<IgnoredAny>(Method::POST, &collection(&Kind::Claim, &facts.target.namespace), &claim)
                .await?;
        }
        Step::Settle => {
            if let Some(kept) = Kept::of(&facts.volume) {
                cluster.settle_volume(&kept, &session.settings, session.cover.undo().is_some()).await?;
            }
        }
        Step::Wait(_) | Step::Reserved | Step::Restored => {}
    }
    Ok(())
}
