//! Random upgrades that drop data, remediations and moves between Kustomizations, with the guard and without, while
//! the sidecar is killed at random.

use std::cell::Cell;
use std::collections::BTreeMap;

use fastrand::Rng;
use futures::StreamExt;
use rig::git::Git;

use super::{AT_ONCE, setting};
use crate::data::{ROWS, entry, flaw, may_destroy, name_of};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    RenameTheClaim,
    RenameTheSet,
    /// A revert follows.
    FailAnUpgrade {
        renames: bool,
    },
    MoveThePlainClaim {
        removes_first: bool,
    },
    /// A revert follows.
    PruneThePlainClaim,
    Revert,
    /// All that upgrades have dropped so far.
    Approve,
}

#[derive(Clone, Default)]
struct Commit {
    claim: usize,
    set: usize,
    is_broken: bool,
    /// Which of the two Kustomizations has the plain claim.
    plain: Option<usize>,
    approved: Vec<Value>,
}

struct Side<'a> {
    rig: &'a Rig,
    is_guarded: bool,
    ns: String,
    remediation: &'a Value,
    gits: [Git<'a>; 2],
    /// By claim. With the guard, each was marked when its file was written.
    disks: BTreeMap<String, Disk>,
}

fn history(rng: &mut Rng) -> (Value, Vec<Act>) {
    let strategy = [None, Some("rollback"), Some("uninstall"), Some("uninstall")][rng.usize(..4)];
    let remediation = json!(strategy.map(|strategy| json!({"retries": 1, "strategy": strategy})));
    let mut acts = Vec::new();
    while acts.len() < 4 {
        match rng.u8(..7) {
            0 => acts.push(Act::RenameTheClaim),
            1 => acts.extend([Act::RenameTheSet, [Act::Revert, Act::Approve][rng.usize(..2)]]),
            2 | 3 => acts.extend([Act::FailAnUpgrade { renames: rng.bool() }, Act::Revert]),
            4 => acts.push(Act::MoveThePlainClaim { removes_first: rng.bool() }),
            5 => acts.extend([Act::PruneThePlainClaim, Act::Revert]),
            _ => acts.extend([Act::RenameTheClaim, [Act::Revert, Act::Approve][rng.usize(..2)]]),
        }
    }
    (remediation, acts)
}

impl Side<'_> {
    fn claims(&self, commit: &Commit) -> Vec<Value> {
        let names = [format!("data{}", commit.claim), format!("data-set{}-0", commit.set)];
        names
            .into_iter()
            .chain(commit.plain.map(|_| "plain".to_owned()))
            .map(|name| claim(&self.ns, &name))
            .collect()
    }

    fn release(&self, commit: &Commit) -> Value {
        let mut objects = stateful_set(&self.ns, &format!("set{}", commit.set), "Delete").to_vec();
        objects
            .extend(self.claims(commit).into_iter().take(1).chain(commit.is_broken.then(|| flaw(&self.ns))));
        let spec = json!({"upgrade": {"remediation": self.remediation}, "rollback": {"disableWait": true}, "values": {"volume": false, "clusterRole": false, "objects": objects}});
        let release = self.rig.manifest("db", json!({"metadata": {"namespace": self.ns}, "spec": spec}));
        may_destroy(&release, &Vec::from_iter(&commit.approved))
    }

    /// Returns when Flux has come to rest, and fails unless it is Ready where Git has no mistake.
    async fn apply(&mut self, commit: &Commit, first: usize) -> Result<()> {
        for index in [first, 1 - first] {
            let plain = (commit.plain == Some(index)).then(|| claim(&self.ns, "plain"));
            self.gits[index]
                .push(&Vec::from_iter((index == 0).then(|| self.release(commit)).into_iter().chain(plain)))
                .await?;
        }
        let db = self.rig.find(&self.release(commit)).await?;
        if commit.is_broken {
            return db.failed().await.map(drop);
        }
        db.ready().await?;
        if commit.plain.is_some() {
            try_join_all(self.gits.iter().map(Git::ready)).await?;
        }
        wait_until("the dropped StatefulSets to go", async || {
            let sets = self.rig.api.list(&rig::api::collection("apps/v1", "StatefulSet", &self.ns)).await?;
            Ok(sets.iter().map(name_of).eq([format!("set{}", commit.set)]))
        })
        .await?;
        for claim in self.claims(commit) {
            if self.is_guarded {
                wait_until(&format!("{} to be marked", entry(&claim)), async || {
                    Ok(self.rig.api.read(&path_of(&claim)).await?["metadata"]["annotations"][PROTECTED]
                        .is_string())
                })
                .await?;
            }
            if self.is_guarded || !self.disks.contains_key(name_of(&claim)) {
                let disk = wait_for("a volume", async || {
                    self.rig.write_to(&self.ns, name_of(&claim), ROWS).await.map(Some)
                })
                .await?;
                self.disks.entry(name_of(&claim).to_owned()).or_insert(disk);
            }
        }
        Ok(())
    }

    /// Returns how many volumes were lost without an approval.
    async fn live_through(&mut self, acts: &[Act]) -> Result<usize> {
        let mut commits = vec![Commit { plain: Some(0), ..Commit::default() }];
        self.apply(&commits[0], 0).await?;
        let mut lost = 0;
        for (step, act) in acts.iter().enumerate() {
            let (mut next, mut first) = (commits[step].clone(), 0);
            match *act {
                Act::RenameTheClaim => next.claim = step + 1,
                Act::RenameTheSet => next.set = step + 1,
                Act::FailAnUpgrade { renames } => {
                    (next.is_broken, next.claim) = (true, if renames { step + 1 } else { next.claim })
                }
                Act::MoveThePlainClaim { removes_first } => {
                    next.plain = next.plain.map(|from| 1 - from);
                    first = next.plain.map_or(0, |to| if removes_first { 1 - to } else { to });
                }
                Act::PruneThePlainClaim => next.plain = None,
                Act::Revert => next = commits[step - 1].clone(),
                Act::Approve => {
                    let in_use = self.claims(&next);
                    next.approved = self
                        .disks
                        .keys()
                        .map(|name| claim(&self.ns, name))
                        .filter(|it| !in_use.contains(it))
                        .collect();
                }
            }
            let at = || format!("at step {step}, {act:?}");
            self.apply(&next, first).await.with_context(at)?;
            for approved in &next.approved {
                if let Some(disk) = self.disks.remove(name_of(approved)).filter(|_| self.is_guarded) {
                    disk.destroyed().await.with_context(at)?;
                }
            }
            for (name, disk) in self.disks.clone() {
                if disk.is_lost().await? {
                    anyhow::ensure!(!self.is_guarded, "{name} was marked, and is destroyed {}", at());
                    lost += self.disks.remove(&name).iter().len();
                }
            }
            commits.push(next);
        }
        // A failure costs two tries and their rollbacks, and one repair.
        let db = self.rig.find(&self.release(&commits[0])).await?.read().await?;
        let revision = db["status"]["history"][0]["version"].as_u64().unwrap_or_default();
        anyhow::ensure!(revision <= 1 + 3 * acts.len() as u64, "it has looped, to revision {revision}");
        Ok(lost)
    }
}

#[test]
#[ignore = "it takes both cores, so `make test` runs it after the others"]
fn nothing_marked_is_lost_while_the_sidecar_is_killed_at_random() -> Result<()> {
    let (seed, count) = (setting("SEED")?.unwrap_or(1), setting("HISTORIES")?.unwrap_or(8));
    let indexes = setting("HISTORY")?.map_or(0..count, |only| only..only + 1);
    isolated(Cluster::start(), async |guarded| {
        let (plain, guard) = (Rig::new(guarded.cluster.clone()).await?, guarded.guard(json!({})).await?);
        let run = async |index: u64| {
            let (remediation, acts) = history(&mut Rng::with_seed(seed << 32 | index));
            let side = async |rig: &Rig, is_guarded: bool| {
                let (ns, gits) =
                    (rig.add_namespace(&format!("-{index}")).await?, [rig.git().await?, rig.git().await?]);
                Side { rig, is_guarded, ns, remediation: &remediation, gits, disks: BTreeMap::new() }
                    .live_through(&acts)
                    .await
            };
            let (with, without) = tokio::join!(side(guarded, true), side(&plain, false));
            let ended = with.and(without.context("the rig failed on plain Flux"));
            ended.inspect_err(|fault| {
                println!("SEED={seed} HISTORY={index} fails {fault:#}\n  {remediation} {acts:?}\n")
            })
        };
        let (launch, kills, mut rng) = (guard.prepare_sidecar().await?, Cell::new(0), Rng::with_seed(seed));
        let chaos = async {
            loop {
                let sidecar = launch.spawn().await?;
                sidecar.leads().await?;
                // A life lasts so many writes, so that it ends in the middle of some work. Its Lease's count too.
                sidecar.proxy.sees_more(rng.usize(1..40), |call| call.method != "GET").await?;
                sidecar.daemon.kill().await?;
                guarded.api.delete(&path_of(&guard.lease().await?)).await?;
                kills.set(kills.get() + 1);
            }
        };
        let results: Vec<Result<usize>> = tokio::select! {
            results = futures::stream::iter(indexes).map(run).buffer_unordered(AT_ONCE).collect() => results,
            failed = chaos => return failed,
        };
        let (saved, faults) =
            (results.iter().flatten().sum::<usize>(), results.iter().filter(|it| it.is_err()).count());
        println!(
            "In {} histories the sidecar was killed {} times, and plain Flux destroyed {saved} volumes.",
            results.len(),
            kills.get()
        );
        anyhow::ensure!(faults == 0, "{faults} of {} histories failed", results.len());
        // Nothing loops: a sidecar that is left in peace stops writing.
        guarded.api.delete(&path_of(&guard.lease().await.unwrap_or_default())).await?;
        guard.sidecar().await?.caught_up(guarded).await?;
        plain.finish().await
    })
}
