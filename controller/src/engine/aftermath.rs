//! What a deletion destroyed and left, for its record.

use std::collections::BTreeSet;

use helmrelease::text::clipped;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::PersistentVolume;

use super::Engine;
use guard_client::objects::Finder;
use guard_client::survey::Surveyor;
use guard_client::{ApiResult, Path};
use guard_model::clock::after;
use guard_model::commands::restore_command;
use guard_model::contents::summary::{Datum, Summary};
use guard_model::contents::{Contents, Item, Rules, Spared};
use guard_model::plan::{Ending, Outcome, Remedy};
use guard_model::record::{Record, Recoverable};
use guard_model::release::{Key, Release};
use guard_model::settings::Feature;
use guard_model::stakes::loss;
use guard_model::undo::claim::{Candidate, Fate, fate};
use guard_model::undo::kept::{self, Kept};
use guard_model::verdict::report::Why;
use guard_model::world::claims;

const MOST_LISTED: usize = 100;

impl Engine {
    /// Its outcome may differ from the `ending`: what an uninstall left can make it a leak.
    pub(super) async fn record_of(&self, release: &Release, ending: &Ending) -> Record {
        let summary = self.cache.borrow().world.summaries().get(&release.uid).cloned();
        let new = |ending: &Ending| {
            Record::new(release, ending, &self.settings.owner_annotations, Timestamp::now())
        };
        let mut record = match (ending.outcome, summary) {
            (Outcome::Uninstalled, summary) if self.settings.records_uninstalls => {
                // One that never ran has uninstalled nothing, whatever the Helm release of its name holds.
                let summary =
                    summary.filter(|_| release.has_run() || release.has_history()).unwrap_or_default();
                let survivors = Finder::new(&self.cluster).survivors(summary.leaves.iter()).await;
                let mut record = new(leak_among(&survivors).as_ref().unwrap_or(ending));
                self.look_back(&summary, &survivors, &mut record).await;
                record.lifted =
                    release.is_uninstall_pending() || self.resumed.borrow().contains(&release.uid);
                record
            }
            (_, summary) if ending.remedy == Remedy::Uninstall => {
                match self.losses(release, summary.as_deref()).await {
                    losses if losses.is_empty() => new(ending),
                    losses => new(&Ending { remedy: Remedy::Inspect, objects: losses, ..ending.clone() }),
                }
            }
            _ => new(ending),
        };
        if record.is_worth_keeping() {
            record.may_remain.extend(self.chart_left_by(release).await);
            record.revision = self.revision_behind(release).await;
        }
        record
    }

    /// The first answer stands, since later commits may be applied while an uninstall runs.
    pub async fn revision_behind(&self, release: &Release) -> Option<String> {
        let applier = release.applier().filter(|_| self.settings.records_uninstalls)?;
        if let Some(known) = self.revisions.borrow().get(&release.uid) {
            return known.clone();
        }
        let found = self.cluster.kustomization(&applier).await.ok().flatten();
        let revision = found.and_then(|it| it.attempted_revision).map(|it| clipped(&it, 200));
        self.revisions.borrow_mut().entry(release.uid.clone()).or_insert(revision).clone()
    }

    /// A namespace has begun to go, so the records that say that something was left there no longer hold.
    pub async fn amend_records(&self, namespace: &str) -> ApiResult<()> {
        for mut record in self.cluster.records_left_in(&self.lease.namespace, namespace).await? {
            let before = record.clone();
            self.lose_namespace(namespace, &mut record).await;
            if record != before {
                self.cluster.amend_record(&self.lease.namespace, &record).await?;
            }
        }
        Ok(())
    }

    async fn losses(&self, release: &Release, summary: Option<&Summary>) -> Vec<String> {
        if summary.is_none() && !release.is_remote() {
            return Surveyor::new(&self.cluster, &self.settings).losses(&[release.storage()]).await.concat();
        }
        let inventory = Contents::of_inventory(
            release.status.inventory.references(),
            &Rules::of(release, &self.settings),
        );
        loss::of_uninstall(
            &self.cache.borrow().world,
            summary.or(Some(&Summary::of(release, &inventory, &BTreeSet::new()))),
        )
    }

    async fn look_back(&self, summary: &Summary, survivors: &[Item], record: &mut Record) {
        let left = |item: &Item| Some(clipped(&format!("{item}: {}", item.spared?), 500));
        record.left = survivors.iter().take(MOST_LISTED).filter_map(left).collect();
        let places = summary.places.iter();
        let mut lost: Vec<(String, Datum)> = places
            .flat_map(|(name, place)| place.destroyed.iter().map(|it| (name.clone(), it.clone())))
            .collect();
        let owned = loss::owned_claims(&self.cache.borrow().world, summary)
            .into_iter()
            .cloned()
            .collect::<Vec<Key>>();
        lost.extend(owned.into_iter().map(|key| (key.namespace, Datum::Claim(key.name))));
        record.destroyed.clone_from(&summary.destroys);
        for (namespace, datum) in lost.iter().take(MOST_LISTED) {
            self.lose(namespace, datum, record).await;
        }
        let namespaces: BTreeSet<&String> =
            summary.leaves.iter().map(|item| &item.object.namespace).collect();
        for name in namespaces.into_iter().filter(|name| !name.is_empty()) {
            if self.cluster.is_terminating_or_gone(name).await.unwrap_or(false) {
                self.lose_namespace(name, record).await;
                for datum in summary.places.get(name).into_iter().flat_map(|place| &place.left) {
                    self.lose(name, datum, record).await;
                }
            }
        }
    }

    /// What was left there is not, and the data among it is destroyed.
    async fn lose_namespace(&self, name: &str, record: &mut Record) {
        let parts = |entry: &String| {
            let (kind, rest) = entry.split_once(' ')?;
            let (object, _) = rest.strip_prefix(name)?.strip_prefix('/')?.split_once(": ")?;
            Some((kind.to_owned(), object.to_owned()))
        };
        let gone: Vec<String> = record.left.extract_if(.., |entry| parts(entry).is_some()).collect();
        for (kind, object) in gone.iter().filter_map(parts) {
            if kind == "PersistentVolumeClaim" {
                self.lose(name, &Datum::Claim(object), record).await;
            } else if self
                .settings
                .data_kinds
                .iter()
                .any(|it| it.split('.').next().is_some_and(|it| it.eq_ignore_ascii_case(&kind)))
            {
                record.destroyed.push(format!("{kind} {name}/{object}"));
            }
        }
    }

    /// Lists each of these claims as destroyed, or else its volume as left.
    async fn lose(&self, namespace: &str, datum: &Datum, record: &mut Record) {
        let known: Vec<(Key, Option<String>)> = match datum {
            Datum::Claim(name) => {
                let key = Key::new(namespace, name);
                vec![(
                    key.clone(),
                    self.cache.borrow().world.claims.get(&key).and_then(|claim| claim.volume.clone()),
                )]
            }
            Datum::Claims(_) => {
                let cache = self.cache.borrow();
                cache
                    .world
                    .claims
                    .named(namespace, datum)
                    .map(|(key, claim)| (key, claim.volume.clone()))
                    .collect()
            }
            Datum::AnyClaim | Datum::Object(_) => return,
        };
        if let (Datum::Claims(prefix), [_, ..]) = (datum, known.as_slice()) {
            let series = Item {
                object: claims::reference(&Key::new(namespace, prefix)),
                is_series: true,
                is_data: true,
                spared: None,
            };
            record.destroyed.retain(|entry| *entry != series.to_string());
        }
        for (key, volume) in known.into_iter().take(MOST_LISTED) {
            let claim = claims::reference(&key).to_string();
            let volume = match volume {
                Some(name) => self.cluster.volume(&name).await.ok().flatten(),
                None => None,
            };
            let recoverable = self.recoverable(&key, volume.as_ref()).await;
            let is_retained = |it: &PersistentVolume| kept::policy(it) == "Retain" && recoverable.is_none();
            let retained = volume.filter(is_retained).and_then(|it| it.metadata.name);
            let is_new = |it: &Recoverable| {
                record.recoverable.len() < MOST_LISTED
                    && record.recoverable.iter().all(|known| known.volume != it.volume)
            };
            record.recoverable.extend(recoverable.filter(is_new));
            let (list, entry) = match retained {
                Some(volume) => {
                    record.destroyed.retain(|entry| *entry != claim);
                    (&mut record.left, format!("PersistentVolume {volume}: {}", Why::Retained(key)))
                }
                None => (&mut record.destroyed, claim),
            };
            list.extend((!list.contains(&entry) && list.len() < MOST_LISTED).then_some(entry));
        }
    }

    /// The garbage collector may be yet to delete it, or the sidecar to keep its volume.
    async fn recoverable(&self, key: &Key, volume: Option<&PersistentVolume>) -> Option<Recoverable> {
        let (volume, undo, now) = (volume?, &self.settings.undo, Timestamp::now());
        let name = volume.metadata.name.clone()?;
        let until = match Kept::of(volume) {
            Some(kept) => kept.kept_until(undo.keep)?,
            None if self.settings.has(Feature::Undo) => {
                let claim = self
                    .cluster
                    .claim(key)
                    .await
                    .ok()?
                    .filter(|it| Candidate::of(it, &self.settings).has_finalizer());
                match claim {
                    Some(claim) if undo.max_bytes.is_none() && fate(&claim, volume, None) == Fate::Keep => {
                        after(now, undo.keep)
                    }
                    // It may have been kept since its volume was read.
                    _ => Kept::of(&self.cluster.volume(&name).await.ok()??)?.kept_until(undo.keep)?,
                }
            }
            None => return None,
        };
        Some(Recoverable {
            claim: key.clone(),
            command: format!("{} --volume {name}", restore_command(key)),
            volume: name,
            until,
        })
    }

    /// Flux deletes the HelmChart that it made, unless the release is suspended or never gets that far.
    async fn chart_left_by(&self, release: &Release) -> Option<String> {
        let (namespace, name) = release.status.helm_chart.split_once('/')?;
        let found = self
            .cluster
            .get_metadata(&Path::of("source.toolkit.fluxcd.io/v1", Some(namespace), "helmcharts").join(name))
            .await;
        let stays =
            found.map_or(release.suspend, |found| found.is_some_and(|it| it.deletion_timestamp.is_none()));
        stays.then(|| clipped(&format!("HelmChart {namespace}/{name}"), 500))
    }
}

/// Nobody chose to keep what a failed upgrade stranded.
fn leak_among(survivors: &[Item]) -> Option<Ending> {
    let stranded = survivors.iter().filter(|item| item.spared == Some(Spared::Stranded));
    let objects: Vec<String> = stranded.map(Item::to_string).collect();
    let reason =
        "Helm uninstalled its newest revision, and a failed upgrade had stranded objects of an earlier one";
    (!objects.is_empty()).then(|| Ending {
        outcome: Outcome::Leaked,
        reason: reason.to_owned(),
        remedy: Remedy::FindObjects,
        objects,
    })
}
