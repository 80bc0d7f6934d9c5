//! Fetches the revisions that a release's contents come from, one at a time.

use serde::Deserialize;

use super::{ApiResult, Cluster, releases};
use crate::contents::{Contents, Rules};
use crate::helm::{Rendered, Revision};
use crate::manifest::Reference;
use crate::release::{Inventory, Key, Release};

/// How far back a run of failed upgrades is followed.
const MOST_REVISIONS: usize = 10;

#[derive(Default)]
pub struct Reading {
    pub contents: Contents,
    /// The HelmRelease whose labels the newest revision carries.
    pub origin: Option<Key>,
    /// Why the contents are not known, or not wholly.
    pub unknown: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WithInventory {
    status: InventoryStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InventoryStatus {
    inventory: Inventory,
}

impl Reading {
    fn add(&mut self, revision: &Revision, payload: &[u8], is_newest: bool, rules: &Rules<'_>) {
        let read = Rendered::read(payload).map_err(|error| error.to_string()).and_then(|rendered| {
            if is_newest {
                self.origin = rendered.origin();
            }
            self.contents
                .add(&rendered, is_newest, rules)
                .map_err(|error| format!("its manifest cannot be read: {error}"))
        });
        if let Err(cause) = read {
            self.unknown =
                Some(format!("Secret {}/{}: {cause}", revision.storage.namespace, revision.secret));
        }
    }
}

impl Cluster {
    /// An error is the API server's, and may pass. What a revision itself gets wrong is in `unknown`.
    pub async fn read_contents(&self, release: &Release, data_kinds: &[String]) -> ApiResult<Reading> {
        let rules = Rules { data_kinds, orphans_dependents: release.spec.orphans_dependents };
        let mut reading = Reading::default();
        if release.is_remote() {
            match self.inventory(&release.key()).await? {
                Some(objects) => reading.contents = Contents::of_inventory(objects.into_iter(), &rules),
                None => {
                    reading.unknown =
                        Some("it is in another cluster, and Flux keeps no inventory of it".to_owned())
                }
            }
            return Ok(reading);
        }
        let storage = release.storage();
        let Some(mut next) = self.last_revision(&storage, release.status.newest.version).await? else {
            return Ok(reading);
        };
        for index in 0..MOST_REVISIONS {
            let (revision, payload) = next;
            if !revision.is_live() || (index > 0 && revision.status == "superseded") {
                break;
            }
            reading.add(&revision, &payload, index == 0, &rules);
            let earlier =
                revision.number.checked_sub(1).filter(|number| *number > 0 && revision.status != "deployed");
            let Some(number) = earlier else { break };
            let Some(earlier) = self.revision_up_to(&storage, number).await? else { break };
            next = earlier;
        }
        Ok(reading)
    }

    /// By name, starting from the one that Flux remembers: a listing reads the whole namespace.
    async fn last_revision(&self, storage: &Key, remembered: u64) -> ApiResult<Option<(Revision, Vec<u8>)>> {
        match self.numbered(storage, remembered).await? {
            // A failed upgrade leaves its predecessor `deployed`.
            Some(found) if self.numbered(storage, remembered.saturating_add(1)).await?.is_none() => {
                Ok(Some(found))
            }
            _ => self.listed_up_to(storage, u64::MAX).await,
        }
    }

    /// Helm prunes failed revisions and keeps the deployed one, so numbers may be missing.
    async fn revision_up_to(&self, storage: &Key, number: u64) -> ApiResult<Option<(Revision, Vec<u8>)>> {
        match self.numbered(storage, number).await? {
            None => self.listed_up_to(storage, number).await,
            found => Ok(found),
        }
    }

    async fn listed_up_to(&self, storage: &Key, number: u64) -> ApiResult<Option<(Revision, Vec<u8>)>> {
        let revisions = self.revisions(storage).await?;
        let Some(revision) = revisions.into_iter().rfind(|it| it.number <= number) else { return Ok(None) };
        Ok(self.payload(&revision).await?.map(|payload| (revision, payload)))
    }

    /// `status.inventory`, which a live [`Release`] does not keep.
    pub async fn inventory(&self, key: &Key) -> ApiResult<Option<Vec<Reference>>> {
        let whole: Option<WithInventory> = self.get(&releases::path(key)).await?;
        let entries = whole.and_then(|whole| whole.status.inventory.entries);
        Ok(entries
            .map(|all| all.iter().filter_map(|it| Reference::from_inventory(&it.id, &it.version)).collect()))
    }
}
