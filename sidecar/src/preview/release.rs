//! One release's deletion or reinstall.

use std::collections::HashSet;
use std::rc::Rc;

use helmrelease::commands;
use helmrelease::keys;
use helmrelease::refusal::Refusal;

use super::report::{Action, Entry, Forecast, Lists};
use super::{Deleter, Walk};
use crate::contents::{Item, Spared, is_in_series};
use crate::manifest::Reference;
use crate::marks::{order, some_of};
use crate::release::{Key, Release};

pub const IN_THE_CHART: &str = "Helm deletes it";

impl Walk<'_> {
    pub(super) async fn follow_release(&mut self, key: Key, mut cause: String, by: Deleter) {
        let mut lists = Lists::default();
        let release = match self.index.releases().get(&key).cloned() {
            Some(release) => release,
            None => match self.finder.cluster.release(&key).await {
                Ok(Some(release)) => Rc::new(release),
                Ok(None) => return,
                Err(error) => {
                    return self.preview.objects.unknown.push(format!("HelmRelease {key}: {error}"));
                }
            },
        };
        let rivals = self.index.claimants(&release.identity()).iter();
        let is_staying = |other: &Key| *other != key && !self.doomed.contains(&(true, other.clone()));
        let successor = rivals.filter(|other| !other.deleting).map(|other| other.key()).find(is_staying);
        let mut dependents: Vec<Key> = self.index.dependents(key.clone()).map(Release::key).collect();
        dependents.sort();

        let kept = why_kept(&release, successor.as_ref()).filter(|_| !matches!(by, Deleter::Edit { .. }));
        let action = match (&kept, &by) {
            (Some(_), _) => Action::Keep,
            (None, Deleter::Edit { .. }) => Action::Reinstall,
            (None, _) => Action::Uninstall,
        };
        if action == Action::Uninstall && release.suspend {
            cause += ". It is suspended, so without the guard nothing would be deleted";
        }
        self.list_contents(&release, kept.as_deref(), &mut lists).await;
        let refusal = self.refusal(&release, &by);
        self.preview.releases.push(Forecast {
            release: key,
            action,
            cause,
            refusal,
            waits_for: (matches!(by, Deleter::Request) && release.needed_by().is_some()).then(Vec::new),
            dependents,
            successor,
            lists,
        });
    }

    /// Dependents that go too only delay a deletion. One that stays prevents it.
    pub(super) fn settle_order(&mut self) {
        for forecast in &mut self.preview.releases {
            let (Some(waits_for), Some(release)) =
                (&mut forecast.waits_for, self.index.releases().get(&forecast.release))
            else {
                continue;
            };
            let staying = order::staying(release, &self.index, self.settings, jiff::Timestamp::now(), |it| {
                self.doomed.contains(&(true, it.key()))
            });
            if let Some(names) = some_of(staying.iter().map(Key::to_string)) {
                forecast.refusal.get_or_insert(format!("it is needed by {names}"));
            }
            *waits_for = staying;
        }
    }

    fn refusal(&self, release: &Release, by: &Deleter) -> Option<String> {
        let (refusal, change) = match by {
            Deleter::Cascade => return None,
            Deleter::Request => (self.settings.deletion_refusal(release)?, ""),
            Deleter::Edit { new, change } => (release.reinstall_refusal(new, change)?, change.as_str()),
        };
        Some(match refusal {
            Refusal::InDoubt(doubt) => format!("it {doubt}"),
            Refusal::Blocked => format!("it is blocked by {}", commands::mark(release, keys::BLOCKED_BY)?),
            Refusal::Needed => return None,
            _ => format!("it needs the approval {}", commands::reinstall_approval(change)),
        })
    }

    async fn list_contents(&mut self, release: &Release, kept: Option<&str>, lists: &mut Lists) {
        let mut unknown: Vec<String> =
            release.unreadable.map(|it| format!("its {it} cannot be read")).into_iter().collect();
        let mut items = match self.finder.cluster.read_contents(release, self.data_kinds).await {
            Ok(reading) => {
                unknown.extend(reading.unknown);
                reading.contents.items
            }
            Err(error) => {
                unknown.push(format!("Helm's revisions: {error}"));
                Vec::new()
            }
        };
        if release.is_remote() {
            let sets = items.iter().filter(|item| item.object.is("apps", "StatefulSet"));
            unknown.extend(sets.map(|set| format!("the claims of {set}, which is in another cluster")));
            for item in items {
                match kept {
                    Some(reason) => lists.leaves.push(Entry::new(&item.object, reason)),
                    None => {
                        let reason =
                            "it is in Flux's inventory of another cluster, which shows no keep policy";
                        lists.deletes(
                            Entry { is_remote: true, ..Entry::new(&item.object, reason) },
                            item.is_data,
                        );
                    }
                }
            }
        } else {
            items.extend(self.crds_of_sub_charts(release, &items).await);
            self.list_live(release, items, kept, lists, &mut unknown).await;
        }
        // What stays, stays whatever it is.
        lists.unknown.extend(unknown.into_iter().filter(|_| kept.is_none()));
    }

    /// Helm's revision has only the top chart's `crds/`. Flux's inventory has them all.
    async fn crds_of_sub_charts(&self, release: &Release, known: &[Item]) -> Vec<Item> {
        let inventory =
            self.finder.cluster.inventory(&release.key()).await.ok().flatten().unwrap_or_default();
        let new = inventory
            .into_iter()
            .filter(|it| it.is_crd() && known.iter().all(|item| item.object.id() != it.id()));
        new.map(|object| Item { object, is_series: false, is_data: true, spared: Some(Spared::CrdFolder) })
            .collect()
    }

    /// Lists those of the items that exist.
    async fn list_live(
        &mut self,
        release: &Release,
        items: Vec<Item>,
        kept: Option<&str>,
        lists: &mut Lists,
        unknown: &mut Vec<String>,
    ) {
        let cause = format!("its parent {} is uninstalled", release.key());
        let mut deleted_uids = HashSet::new();
        for item in items {
            let spared = kept.map(String::from).or(item.spared.map(|spared| spared.to_string()));
            let (objects, reason) = match item.is_series {
                false => (vec![item.object], IN_THE_CHART),
                true => match self.claims_in(&item.object.namespace).await {
                    Ok(claims) => {
                        let series =
                            claims.iter().filter(|claim| is_in_series(&claim.object.name, &item.object.name));
                        (
                            series.map(|claim| claim.object.clone()).collect(),
                            "its StatefulSet has whenDeleted: Delete",
                        )
                    }
                    Err(error) => {
                        unknown.extend(spared.is_none().then(|| format!("the claims {item}: {error}")));
                        continue;
                    }
                },
            };
            for mut object in objects {
                if self
                    .finder
                    .served(&object)
                    .await
                    .is_ok_and(|it| it.is_some_and(|kind| !kind.is_namespaced))
                {
                    object.namespace.clear();
                }
                // One that cannot be read is taken to be there.
                let metadata = match self.finder.metadata(&object).await {
                    Ok(None) => continue,
                    found => found.ok().flatten(),
                };
                match &spared {
                    Some(reason) => lists.leaves.push(Entry::new(&object, reason)),
                    None => {
                        deleted_uids.extend(metadata.as_ref().and_then(|it| it.uid.clone()));
                        self.delete(Entry::new(&object, reason), metadata.as_ref(), &cause, lists).await;
                    }
                }
            }
        }
        match release.spec.orphans_dependents {
            true => self.list_dependents(&deleted_uids, lists).await,
            false => self.list_owned_claims(&deleted_uids, lists, unknown).await,
        }
    }

    /// An operator's resource of any kind may own claims, which the garbage collector then deletes.
    async fn list_owned_claims(
        &mut self,
        owners: &HashSet<String>,
        lists: &mut Lists,
        unknown: &mut Vec<String>,
    ) {
        let is_custom =
            |object: &&Reference| object.group().contains('.') && !object.group().ends_with(".k8s.io");
        let custom =
            lists.deleted().map(|entry| &entry.object).filter(is_custom).filter(|it| !it.is_release());
        for namespace in namespaces_of(custom) {
            let claims = self.claims_in(&namespace).await.unwrap_or_else(|error| {
                unknown.push(format!("the claims that its custom resources own: {error}"));
                Rc::default()
            });
            for claim in claims
                .iter()
                .filter(|it| !it.owners.is_empty() && it.owners.iter().all(|uid| owners.contains(uid)))
            {
                if lists.deleted().all(|entry| entry.object != claim.object) {
                    lists.leaves.retain(|entry| entry.object != claim.object);
                    self.delete(Entry::new(&claim.object, "its owner is deleted"), None, "", lists).await;
                }
            }
        }
    }

    async fn list_dependents(&mut self, owners: &HashSet<String>, lists: &mut Lists) {
        for namespace in namespaces_of(lists.deleted().map(|entry| &entry.object)) {
            for (object, metadata) in self.objects_in(&namespace).await.0 {
                let is_owned =
                    metadata.owner_references.iter().flatten().any(|owner| owners.contains(&owner.uid));
                if is_owned
                    && lists.deleted().chain(&lists.leaves).all(|entry| entry.object.id() != object.id())
                {
                    lists.leaves.push(Entry::new(&object, Spared::Propagation));
                }
            }
        }
    }
}

fn namespaces_of<'a>(objects: impl Iterator<Item = &'a Reference>) -> std::collections::BTreeSet<String> {
    objects.map(|object| object.namespace.clone()).filter(|name| !name.is_empty()).collect()
}

/// Why deleting this release would uninstall nothing.
fn why_kept(release: &Release, successor: Option<&Key>) -> Option<String> {
    let is_remembered = release.has_history() && !release.status.storage_namespace.is_empty();
    match successor {
        _ if release.is_orphan() => Some("the release is an orphan".to_owned()),
        Some(successor) if release.suspend && release.is_fenced() => {
            Some(format!("it is left to HelmRelease {successor}"))
        }
        // A fenced one may be re-armed, and one that Flux has begun may be installed by the time that it goes.
        _ if is_remembered || release.is_fenced() || release.has_run() || release.unreadable.is_some() => {
            None
        }
        _ => Some("Flux has installed nothing for this HelmRelease".to_owned()),
    }
}
