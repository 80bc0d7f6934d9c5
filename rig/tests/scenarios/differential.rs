//! The same random histories through Git, with the guard and without. SEED and HISTORIES give a longer run.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::{StreamExt, TryStreamExt};
use rig::api::collection;
use rig::git::Git;
use rig::guard::preset;

use crate::namespaces::{delete_namespace, namespace};
use crate::support::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Act {
    /// By a person, who names an owner.
    Suspend,
    /// `suspend: true` in Git.
    Claim,
    Resume,
    Orphan,
    Approve,
    /// Adds a successor, and leaves the others in Git.
    Adopt,
    /// Replaces the oldest with a successor, in one commit.
    Rename,
    Prune,
    Recreate {
        renders: bool,
    },
    DeleteNamespace,
}

/// What people have said about one HelmRelease. It comes from the history, never from the guard's annotations.
#[derive(Clone, Copy, Debug, Default)]
struct Said {
    suspended: bool,
    claimed: bool,
    keep: bool,
    approved: bool,
}

/// One history's namespaces and repository, on one side.
struct Side<'a> {
    rig: &'a Rig,
    is_guarded: bool,
    git: Git<'a>,
    home: String,
    target: String,
    in_git: Vec<Value>,
    said: BTreeMap<String, Said>,
    last_name: usize,
}

fn history(rng: &mut Rng) -> Vec<Act> {
    use Act::*;
    let pauses = [Suspend, Suspend, Suspend, Claim, Claim, Orphan, Orphan, Resume, Approve, Adopt];
    let mut acts = Vec::new();
    for round in 0..2 {
        acts.extend((round > 0).then(|| Recreate { renders: rng.bool() }));
        acts.extend((0..rng.usize(1 - round..4)).map(|_| pauses[rng.usize(..pauses.len())]));
        acts.push([Prune, Prune, Rename, DeleteNamespace][rng.usize(..3 + round)]);
    }
    acts
}

fn name_of(release: &Value) -> &str {
    text(&release["metadata"]["name"])
}

impl<'a> Side<'a> {
    async fn start(rig: &'a Rig, is_guarded: bool, index: usize) -> Result<Self> {
        let home = rig.add_namespace(&format!("-{index}")).await?;
        let target =
            if index % 4 == 3 { home.clone() } else { rig.add_namespace(&format!("-{index}-data")).await? };
        let git = rig.git().await?;
        let mut side = Self {
            rig,
            is_guarded,
            git,
            home,
            target,
            in_git: Vec::new(),
            said: BTreeMap::new(),
            last_name: 0,
        };
        side.act(Act::Recreate { renders: true }).await?;
        Ok(side)
    }

    async fn releases(&self) -> Result<Vec<Value>> {
        self.rig.api.list(&collection("helm.toolkit.fluxcd.io/v2", KIND, &self.home)).await
    }

    async fn volume(&self) -> Result<Option<Value>> {
        let volume =
            self.rig.api.get(&path_of(&object("v1", "PersistentVolumeClaim", &self.target, "db"))).await?;
        Ok(volume.filter(|volume| volume["metadata"]["deletionTimestamp"].is_null()))
    }

    fn add(&mut self, renders: bool) {
        let (name, target) = (format!("r{}", self.last_name), &self.target);
        let spec = json!({
            "releaseName": "db", "targetNamespace": target, "storageNamespace": target,
            "values": {"broken": !renders, "clusterRole": false},
        });
        self.in_git
            .push(self.rig.manifest(&name, json!({"metadata": {"namespace": self.home}, "spec": spec})));
        self.said.insert(name, Said::default());
    }

    /// Acts on the oldest release in Git, and waits until nothing more happens.
    async fn act(&mut self, act: Act) -> Result<()> {
        let api = &self.rig.api;
        match (act, self.in_git.first().cloned()) {
            (Act::DeleteNamespace, _) => {
                delete_namespace(self.rig, &self.home).await?;
                wait_until("a pass of the namespace controller", async || {
                    let home = api.get(&path_of(&namespace(&self.home))).await?;
                    Ok(home.is_none_or(|home| home["status"]["conditions"].is_array()))
                })
                .await?;
                return self.settle().await;
            }
            (Act::Recreate { renders }, None) if self.releases().await?.is_empty() => self.add(renders),
            (Act::Recreate { .. }, _) | (_, None) => {}
            (Act::Adopt | Act::Rename | Act::Prune, _) => {
                if act != Act::Adopt {
                    self.in_git.remove(0);
                }
                if act != Act::Prune {
                    self.last_name += 1;
                    self.add(true);
                }
            }
            (_, Some(oldest)) => self.tell(act, &oldest).await?,
        }
        self.git.push(&self.in_git).await?;
        self.settle().await
    }

    async fn tell(&mut self, act: Act, oldest: &Value) -> Result<()> {
        let release = self.rig.find(oldest).await?;
        let said = self.said.entry(release.name.clone()).or_default();
        match act {
            Act::Suspend => release.suspend_as("ann").await?,
            Act::Claim => {
                said.claimed |= !said.suspended;
                self.in_git[0]["spec"]["suspend"] = json!(true);
            }
            Act::Resume => {
                release.resume().await?;
                self.in_git[0] = merged(oldest.clone(), &json!({"spec": {"suspend": null}}));
                (said.claimed, said.approved) = (false, said.approved && !said.suspended);
            }
            Act::Orphan => {
                run(self.rig, &format!("helmrelease-guard orphan -n {} {}", self.home, release.name)).await?;
                (said.keep, said.approved) = (true, false);
            }
            _ => {
                release.change(json!({"metadata": {"annotations": {DELETION_POLICY: "uninstall"}}})).await?;
                (said.keep, said.approved) = (false, true);
            }
        }
        said.suspended = act != Act::Resume && (said.suspended || act != Act::Approve);
        Ok(())
    }

    async fn settle(&self) -> Result<()> {
        wait_until(&format!("namespace {} to settle", self.home), async || {
            for release in self.releases().await? {
                let (metadata, status) = (&release["metadata"], &release["status"]);
                let has_failed = condition(&release, "Ready")["status"] == "False"
                    && status["lastAttemptedGeneration"] == metadata["generation"];
                let lacks_fence =
                    self.is_guarded && release["spec"]["suspend"] == true && !has_finalizer(&release, FENCE);
                let is_handled = has_failed || status["observedGeneration"] == metadata["generation"];
                anyhow::ensure!(
                    is_handled && !lacks_fence && metadata["deletionTimestamp"].is_null(),
                    "{status}"
                );
            }
            Ok(true)
        })
        .await
    }

    /// Whether this act destroyed the volume, and if so what explains that.
    async fn loses(&mut self, act: Act) -> Result<Option<Option<&'static str>>> {
        let (before, volume) = (self.releases().await?, self.volume().await?);
        self.act(act).await?;
        let (after, now) = (self.releases().await?, self.volume().await?.unwrap_or_default());
        let Some(volume) = volume.filter(|volume| volume["metadata"]["uid"] != now["metadata"]["uid"]) else {
            return Ok(None);
        };
        if act == Act::DeleteNamespace && self.home == self.target {
            return Ok(Some(Some("its namespace was deleted")));
        }
        let mut gone = before.iter().filter(|old| after.iter().all(|new| name_of(new) != name_of(old)));
        Ok(Some(gone.find_map(|release| {
            let said = self.said[name_of(release)];
            let has_installed = release["status"]["history"].is_array() && !said.keep;
            let is_its_own = volume["metadata"]["labels"][ORIGIN_NAME_LABEL] == name_of(release);
            let is_clear = said.approved || !said.claimed;
            match said.suspended {
                false => has_installed.then_some("Flux uninstalled a release that was not suspended"),
                true => (has_installed && is_clear && after.is_empty() && is_its_own)
                    .then_some("it was meant, nothing else needed it, and it was its own"),
            }
        })))
    }
}

fn setting(name: &str, default: usize) -> Result<usize> {
    std::env::var(name)
        .map_or(Ok(default), |text| text.parse().with_context(|| format!("{name} must be a number")))
}

#[test]
#[ignore = "it takes both cores, so `make test` runs it after the others"]
fn whatever_only_the_guard_destroys_was_clearly_meant() -> Result<()> {
    let (seed, count) = (setting("SEED", 1)?, setting("HISTORIES", 24)?);
    scenario(async |guarded| {
        let plain = Rig::new(guarded.cluster.clone()).await?;
        let guard = guarded.guard(preset("gitops")?).await?;
        let _sidecar = guard.sidecar().await?;
        let mut rng = Rng::with_seed(seed as u64);
        let compare = async |(index, acts): (usize, Vec<Act>)| {
            let (mut with, mut without) =
                tokio::try_join!(Side::start(guarded, true, index), Side::start(&plain, false, index))?;
            let mut differences = Vec::new();
            for (step, act) in acts.iter().enumerate() {
                let case = || format!("seed {seed}, history {index}, step {step} of {acts:?}");
                let lost = tokio::try_join!(with.loses(*act), without.loses(*act)).with_context(case)?;
                differences.extend(match lost {
                    (Some(None), _) => Some(format!("UNEXPLAINED: {}", case())),
                    (Some(Some(cause)), None) => Some(format!("only with the guard: {cause}")),
                    (None, Some(_)) => Some("only without the guard".to_owned()),
                    (Some(_), Some(_)) => Some("on both sides".to_owned()),
                    (None, None) => None,
                });
            }
            anyhow::Ok(differences)
        };
        let histories = futures::stream::iter((0..count).map(|index| (index, history(&mut rng))));
        let differences: Vec<String> = histories.map(compare).buffer_unordered(4).try_concat().await?;
        let mut tally = BTreeMap::<&str, usize>::new();
        for difference in &differences {
            *tally.entry(difference).or_default() += 1;
        }
        println!("Volumes destroyed in {count} histories: {tally:#?}");
        assert!(tally.keys().all(|difference| !difference.starts_with("UNEXPLAINED")));
        assert!(tally.keys().any(|difference| difference.contains("it was meant")), "the main job never ran");
        plain.finish().await
    })
}
