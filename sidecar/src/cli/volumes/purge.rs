//! `purge`: ends the wait of kept volumes.

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;

use super::pick::{self, Done};
use super::{Row, table};
use crate::cli::args::Picking;
use crate::cli::session::Session;
use crate::cli::{FINDINGS, output};
use guard_client::marks::collection;
use guard_model::object::Kind;
use guard_model::undo::disk::Disk;
use guard_model::undo::kept::{self, Kept, Standing};

pub async fn purge(session: &Session, args: &Picking) -> anyhow::Result<u8> {
    let (mut results, mut doomed) = (Vec::new(), Vec::new());
    let picked = pick::by_claim(session, args).await?;
    let disks = disks(session).await?;
    for (claim, mut volumes) in picked {
        volumes.retain(Kept::is_idle);
        let chosen = match args.all {
            true => volumes.into_iter().map(Ok).collect(),
            false => vec![pick::only(volumes).and_then(|it| it.context("it has no kept volume"))],
        };
        for kept in chosen {
            match kept.and_then(|it| require_unused(&it, &disks).map(|()| it)) {
                Ok(kept) => doomed.push(kept),
                Err(error) => results.push(Done::or_failed(&claim, Err(error))),
            }
        }
    }
    if !doomed.is_empty() && !args.dry_run && !args.yes {
        output::note(&table(&Vec::from_iter(doomed.iter().map(|it| Row::of(session, it)))));
        if !output::confirm("Destroy these volumes for good?")? {
            return Ok(FINDINGS);
        }
        // A question may stand for hours. Each write requires the version that was shown, and this covers the others.
        let disks = self::disks(session).await?;
        doomed.iter().try_for_each(|it| require_unused(it, &disks))?;
    }
    for kept in &doomed {
        let (claim, name) = (kept.claim(), &kept.name);
        let done = async {
            let (result, verb) = if args.dry_run { ("planned", "would be") } else { ("purged", "is being") };
            if !args.dry_run && kept.standing != Standing::Deleting {
                let purged = session.cluster.patch_volume(name, &kept.purge()).await;
                purged.with_context(|| format!("volume {name} was not purged"))?;
            }
            let detail =
                format!("Volume {name}, {} of claim {claim}, {verb} destroyed.", kept::size(&kept.volume));
            Ok(Done { claim: claim.clone(), volume: Some(name.clone()), result, detail })
        };
        results.push(Done::or_failed(&claim, done.await));
    }
    pick::report(args.listing.output, results)
}

async fn disks(session: &Session) -> anyhow::Result<Vec<(String, Disk)>> {
    let mut all = Vec::new();
    let keep = |volume: PersistentVolume| {
        all.extend(Disk::of(&volume).map(|disk| (volume.metadata.name.unwrap_or_default(), disk)))
    };
    session.cluster.list_in_large_pages(&collection(&Kind::Volume, ""), "", keep).await?;
    Ok(all)
}

fn require_unused(kept: &Kept, disks: &[(String, Disk)]) -> anyhow::Result<()> {
    let (name, own) = (&kept.name, Disk::of(&kept.volume));
    ensure!(
        !kept.is_a_copy,
        "volume {name} is a copy from a backup, so another cluster may use its disk. Free it by hand"
    );
    let phase = kept.volume.status.as_ref().and_then(|it| it.phase.as_deref());
    let is_being_bound = kept.standing == Standing::Altered && phase != Some("Released");
    ensure!(!is_being_bound, "volume {name} is not Released, so a claim may be about to use it");
    match disks.iter().find(|(other, disk)| other != name && own.is_some_and(|own| own.may_be(*disk))) {
        Some((other, _)) => anyhow::bail!("volume {name} has the same disk as volume {other}"),
        None => Ok(()),
    }
}
