//! `make soak`: random suspends and deletes, while the sidecar, the policy server and the API
//! server are killed and restarted. The seed fixes the writes and the faults, not their timing.
//! usage: soak SEED RELEASES

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, stream};
use helmrelease::keys;
use rig::api::{items, text};
use rig::cluster::Cluster;
use rig::guard::Guard;
use rig::release::{Release, suspension};
use rig::sidecar::Sidecar;
use rig::wait::{wait_until, wait_up_to};
use rig::{Rig, isolated, tools};
use serde_json::{Value, json};

const AT_ONCE: usize = 6;
const FAULTS: usize = 12;
/// Beyond Flux's longest backoff for a run of this length.
const TO_SETTLE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stays,
    /// It holds data, and its deletion is tried with no confirmation.
    Refused,
    Orphaned,
    Uninstalled,
}

struct Story {
    release: Release,
    fate: Fate,
    before: Vec<Value>,
    after: Vec<Value>,
}

fn main() -> Result<()> {
    let argument = |index: usize| std::env::args().nth(index).and_then(|text| text.parse::<usize>().ok());
    let (seed, count) = argument(1).zip(argument(2)).context("usage: soak SEED RELEASES")?;
    println!("Seed {seed}, {count} releases. {}", tools::cast()?);
    isolated(Cluster::without_volumes(), async |rig| {
        let mut rng = Rng::with_seed(seed as u64);
        let guard = rig
            .guard(json!({
                "ordering": {"enabled": true}, "credentialHold": {"enabled": true},
                "sidecar": {"recovery": {"enabled": true}},
            }))
            .await?;
        let install = async |index: usize| {
            rig.install_with(
                &format!("r{index}"),
                json!({"spec": {"values": {"volume": index.is_multiple_of(3)}}}),
            )
            .await
        };
        let releases: Vec<Release> =
            stream::iter(0..count).map(install).buffered(AT_ONCE).try_collect().await?;
        let stories: Vec<Story> =
            releases.into_iter().map(|release| Story::random(release, &mut rng)).collect();
        println!("Installed.");

        let sidecar = guard.prepare_sidecar().await?.direct().spawn().await?;
        sidecar.leads().await?;
        for story in stories.iter().filter(|story| holds_data(&story.release)) {
            story.release.marked(keys::HOLDS, true).await?;
        }
        for (turn, round) in stories.chunks(count.div_ceil(FAULTS).max(1)).enumerate() {
            // Faults that came faster than a Lease expires would leave the sidecar out of the run.
            sidecar.leads().await?;
            let (told, due) = (Cell::new(0), rng.usize(..round.len()));
            let tell = async |story: &Story| story.tell().await.map(|()| told.set(told.get() + 1));
            let writes = stream::iter(round).map(Ok).try_for_each_concurrent(AT_ONCE, tell);
            let fault = async {
                wait_until("more writes", async || Ok(told.get() >= due)).await?;
                break_something(&guard, &sidecar, turn).await
            };
            let ((), what) = tokio::try_join!(writes, fault)?;
            println!("After {due} of {} releases: {what}", round.len());
        }
        verify(rig, &guard, &stories).await
    })
}

impl Fate {
    fn goes(self) -> bool {
        matches!(self, Self::Orphaned | Self::Uninstalled)
    }
}

fn holds_data(release: &Release) -> bool {
    release.manifest["spec"]["values"]["volume"] == true
}

impl Story {
    fn random(release: Release, rng: &mut Rng) -> Self {
        let fate = [Fate::Stays, Fate::Orphaned, Fate::Uninstalled][rng.usize(..8).min(2)];
        let is_unconfirmed = fate == Fate::Uninstalled && holds_data(&release) && rng.bool();
        let fate = if is_unconfirmed { Fate::Refused } else { fate };
        let mut writes = |most: usize| {
            let write = |rng: &mut Rng| match rng.u8(..4) {
                0 => json!({"spec": {"suspend": false}}),
                1 => json!({"spec": {"interval": format!("{}h", rng.u8(1..9))}}),
                _ => suspension(json!({keys::SUSPENDED_BY: "soak"})),
            };
            (0..rng.usize(..=most)).map(|_| write(rng)).collect::<Vec<Value>>()
        };
        let (mut before, after) = (writes(3), writes(2));
        if fate == Fate::Orphaned {
            before.push(suspension(json!({keys::SUSPENDED_BY: "soak", keys::DELETION_POLICY: "orphan"})));
        }
        if fate == Fate::Uninstalled && holds_data(&release) {
            before.push(json!({"metadata": {"annotations": {keys::DELETION_POLICY: "uninstall"}}}));
        }
        Self { release, fate, before, after }
    }

    /// Up to the DELETE it insists. What follows may be refused, or find the release gone.
    async fn tell(&self) -> Result<()> {
        let release = &self.release;
        for patch in &self.before {
            wait_until("a write", async || release.change(patch.clone()).await.map(|()| true)).await?;
        }
        if self.fate == Fate::Refused {
            // In an outage these fail in other ways. `verify` sees whether they did anything.
            let _ = release.api.delete(&release.path).await;
            let _ = release.patch(json!({"spec": {"releaseName": "renamed"}})).await;
        } else if self.fate.goes() {
            wait_until("a delete", async || {
                Ok([200, 404].contains(&release.api.delete(&release.path).await?.code))
            })
            .await?;
        }
        for patch in &self.after {
            let _ = release.patch(patch.clone()).await;
        }
        // Paces the run by Flux, so that faults land among uninstalls. An outage may hold it, so it gives up.
        let is_done = async || Ok((!self.fate.goes() || release.get().await?.is_none()).then_some(()));
        let _ = wait_up_to(Duration::from_secs(3), "Flux", is_done).await;
        Ok(())
    }
}

async fn break_something(guard: &Guard<'_>, sidecar: &Sidecar, turn: usize) -> Result<&'static str> {
    Ok(match turn % 4 {
        0 => {
            sidecar.daemon.kill().await?;
            sidecar.daemon.start()?;
            "killed the sidecar"
        }
        1 => {
            guard.policy_server()?.stop().await?;
            // The length of the outage, not a wait for anything.
            tokio::time::sleep(Duration::from_secs(3)).await;
            guard.policy_server()?.start_again().await?;
            "killed the policy server"
        }
        2 => {
            guard.rig.cluster.plane.restart_apiserver().await?;
            "killed the API server"
        }
        _ => {
            sidecar.daemon.signal("TERM").await?;
            sidecar.daemon.exited().await?;
            sidecar.daemon.start()?;
            "stopped the sidecar"
        }
    })
}

async fn verify(rig: &Rig, guard: &Guard<'_>, stories: &[Story]) -> Result<()> {
    for Story { release, .. } in stories.iter().filter(|story| story.fate.goes()) {
        let is_gone = async || Ok(release.get().await?.is_none().then_some(()));
        wait_up_to(TO_SETTLE, &format!("{} to go: it is wedged", release.name), is_gone).await?;
    }
    let (records, audit) = (guard.records().await?, rig.cli("audit -o json").await?.json()?);
    let mut tally: BTreeMap<String, usize> = BTreeMap::new();
    for Story { release, fate, .. } in stories {
        let left = release.leftovers().await?;
        let record =
            records.iter().find(|record| record["uid"] == release.uid).map(|record| text(&record["outcome"]));
        let is_audited =
            items(&audit["findings"]).iter().any(|finding| finding["storage"]["name"] == release.name);
        if *fate != Fate::Uninstalled {
            let is_whole = ["ConfigMap", "ClusterRole", "record"].iter().all(|kind| left.contains(kind));
            ensure!(
                fate.goes() || release.get().await?.is_some(),
                "{} was deleted unconfirmed",
                release.name
            );
            let is_whole = is_whole && (!holds_data(release) || left.contains(&"PersistentVolumeClaim"));
            ensure!(is_whole, "{} was wrongly uninstalled: only {left:?} is left", release.name);
        }
        let is_shown = record.is_some() || is_audited;
        ensure!(!fate.goes() || left.is_empty() || is_shown, "{} leaked {left:?} unseen", release.name);
        let shown = record.map_or(
            if is_audited { "found by audit".to_owned() } else { "no record".to_owned() },
            |outcome| format!("recorded as {outcome}"),
        );
        *tally
            .entry(format!(
                "{fate:?}, {}, {shown}",
                if left.is_empty() { "nothing left" } else { "installed" }
            ))
            .or_default() += 1;
    }
    for (what, count) in tally {
        println!("{count:5}  {what}");
    }
    println!("No unseen leak, no wedge, no wrong uninstall.");
    Ok(())
}
