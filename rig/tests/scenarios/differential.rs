//! The same random histories through Git, with the guard and without. SEED and HISTORIES give a longer run,
//! and HISTORY repeats one of them.

mod data;
mod history;
mod remedies;
mod repository;
mod side;
mod state;

use std::collections::BTreeMap;

use futures::StreamExt;
use rig::sidecar::Sidecar;

use self::history::{Act, History, Install};
use self::side::{Fate, Side};
use crate::support::*;

/// A history mostly waits.
const AT_ONCE: usize = 8;

fn setting(name: &str) -> Result<Option<u64>> {
    let number = std::env::var(name).ok().filter(|text| !text.is_empty()).map(|text| text.parse());
    number.transpose().with_context(|| format!("{name} must be a number"))
}

/// Takes both sides through a history. What is worth counting goes into `seen`, and a fault is an error.
async fn compare(
    history: &History,
    with: &mut Side<'_>,
    without: &mut Side<'_>,
    seen: &mut Vec<&'static str>,
) -> Result<()> {
    for (step, act) in history.acts.iter().enumerate() {
        let at = || format!("at step {step}, {act:?}");
        let (guarded, plain) = tokio::join!(with.act(*act), without.act(*act));
        plain.context("the rig failed on plain Flux").with_context(at)?;
        let mut excused = without.troubles().await?;
        // To be there and failing is no worse than to be missing.
        let missing = excused.iter().filter(|(_, flaw)| *flaw == state::Flaw::Missing);
        let lesser: Vec<_> = missing.map(|(part, _)| (*part, state::Flaw::NotReady)).collect();
        excused.extend(lesser);
        let mut ended = guarded;
        // A mistake is meant to be refused, so it is its revert that must end well.
        if ended.is_ok() && !history.awaits_a_revert(step) {
            ended = with.do_as_well_as(&excused).await;
            if ended.is_ok() && !excused.is_subset(&with.troubles().await?) {
                seen.push("steps that ended Ready or clean only with the guard");
            }
        }
        seen.extend(std::iter::repeat_n("remedies followed", std::mem::take(&mut with.remedies_followed)));
        let is_approved = with.loss_is_approved;
        seen.extend(match tokio::try_join!(with.fate_of_the_data(), without.fate_of_the_data())? {
            (Fate::Lost, _) if is_approved => Some("volumes destroyed with approval"),
            (Fate::Lost, Fate::Kept) => {
                anyhow::bail!(
                    "{}: the guard destroyed a volume that plain Flux kept, and nobody approved",
                    at()
                )
            }
            (Fate::Lost, _) => anyhow::bail!("{}: the guard let a volume go, and nobody approved", at()),
            (Fate::Kept, Fate::Lost) => Some("volumes that only the guard saved"),
            _ => None,
        });
        ended.with_context(at)?;
        // Plain Flux is stuck, so it cannot begin again.
        let begins_again = matches!(history.acts.get(step + 1), Some(Act::Create { .. }));
        if begins_again && excused.iter().any(|(_, flaw)| *flaw == state::Flaw::Remains) {
            break;
        }
    }
    Ok(())
}

async fn run_one(
    history: &History,
    (guarded, sidecar): (&Rig, &Sidecar),
    plain: &Rig,
    seen: &mut Vec<&'static str>,
) -> Result<()> {
    let (mut with, mut without) =
        tokio::try_join!(Side::new(guarded, Some(sidecar), history), Side::new(plain, None, history))?;
    let result = compare(history, &mut with, &mut without, seen).await;
    tokio::try_join!(with.stop(), without.stop())?;
    result
}

#[test]
#[ignore = "it takes both cores, so `make test` runs it after the others"]
fn the_guard_never_does_worse_than_plain_flux() -> Result<()> {
    let (seed, count) = (setting("SEED")?.unwrap_or(1), setting("HISTORIES")?.unwrap_or(12));
    let indexes = setting("HISTORY")?.map_or(0..count, |only| only..only + 1);
    let histories: Vec<History> = indexes.map(|index| History::new(seed, index)).collect();
    let (mut tally, mut faults) = (BTreeMap::<&str, usize>::new(), 0);
    for install in
        Install::ALL.into_iter().filter(|it| histories.iter().any(|history| history.install == *it))
    {
        scenario(async |guarded| {
            let plain = Rig::new(guarded.cluster.clone()).await?;
            let guard = guarded.guard(install.values()?).await?;
            let sidecar = guard.sidecar().await?;
            let run = async |history: &History| {
                let mut seen = Vec::new();
                let result = Box::pin(run_one(history, (guarded, &sidecar), &plain, &mut seen)).await;
                if let Err(fault) = &result {
                    println!("SEED={seed} HISTORY={} fails {fault:#}\n  {history:?}\n", history.index);
                }
                (seen, result.is_err())
            };
            let own = futures::stream::iter(histories.iter().filter(|history| history.install == install));
            for (seen, has_failed) in own.map(run).buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
                seen.into_iter().for_each(|what| *tally.entry(what).or_default() += 1);
                faults += usize::from(has_failed);
            }
            plain.finish().await
        })?;
    }
    println!("In {} histories: {tally:#?}", histories.len());
    anyhow::ensure!(faults == 0, "{faults} of {} histories failed", histories.len());
    Ok(())
}
