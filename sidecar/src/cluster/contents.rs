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
        // A deployed revision is the only live one, and finding it by name spares a listing.
        if let Some((revision, payload)) = self.numbered(&storage, release.status.newest.version).await?
            && revision.status == "deployed"
            && self.is_last(&revision).await?
        {
            reading.add(&revision, &payload, true, &rules);
            return Ok(reading);
        }
        let revisions = self.revisions(&storage).await?;
        for (index, revision) in
            revisions.iter().rev().take_while(|it| it.is_live()).take(MOST_REVISIONS).enumerate()
        {
            if index > 0 && revision.status == "superseded" {
                break;
            }
            if let Some(payload) = self.payload(revision).await? {
                reading.add(revision, &payload, index == 0, &rules);
            }
            if revision.status == "deployed" {
                break;
            }
        }
        Ok(reading)
    }

    /// A failed upgrade leaves its predecessor `deployed`.
    async fn is_last(&self, revision: &Revision) -> ApiResult<bool> {
        Ok(self.numbered(&revision.storage, revision.number.saturating_add(1)).await?.is_none())
    }

    /// `status.inventory`, which a live [`Release`] does not keep.
    pub async fn inventory(&self, key: &Key) -> ApiResult<Option<Vec<Reference>>> {
        let whole: Option<WithInventory> = self.get(&releases::path(key)).await?;
        let entries = whole.and_then(|whole| whole.status.inventory.entries);
        Ok(entries
            .map(|all| all.iter().filter_map(|it| Reference::from_inventory(&it.id, &it.version)).collect()))
    }
}
