//! Fetches the revisions that a release's contents come from, one at a time.

use std::collections::{BTreeSet, HashMap, HashSet};

use http::Method;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Semaphore;

use super::objects::Finder;
use super::storage::off_thread;
use super::{ApiResult, Cluster, Path, releases};
use guard_model::contents::{Contents, Rank, Rules, Spared, Unknown, is_data};
use guard_model::helm::{self, RecordError, Rendered, Revision};
use guard_model::manifest::{Allowance, Reference};
use guard_model::object::origin;
use guard_model::release::{Inventory, Key, Release};
use guard_model::settings::Settings;

/// How far back a run of failed upgrades is followed.
const MOST_REVISIONS: usize = 10;
/// How many API versions of one manifest are looked up, and how many other namespaces it may count for.
const MOST_LOOKED_UP: usize = 100;
/// What the sidecar may read to see that a release has objects in a namespace, besides data.
const WITNESSES: [(&str, &str); 6] = [
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "Service"),
    ("", "ServiceAccount"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
];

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

/// One release's revisions so far. They share the caps.
#[derive(Default)]
pub struct Reading {
    pub contents: Contents,
    allowance: Allowance,
}

impl Reading {
    pub async fn add(mut self, secret: Key, payload: Vec<u8>, rank: Rank, rules: Rules) -> Self {
        static TURN: Semaphore = Semaphore::const_new(1);
        let work = move || {
            let read = Rendered::read(&payload).map_err(|error| error.to_string()).and_then(|rendered| {
                let added = self.contents.add(&rendered, rank, &rules, &mut self.allowance);
                added.map_err(|error| format!("its manifest cannot be read: {error}"))
            });
            if let Err(cause) = read {
                self.contents.unknown = Some(Unknown::Unreadable { secret, cause });
            }
            self
        };
        off_thread(&TURN, work).await
    }
}

impl Finder<'_> {
    /// `numbers` are those of the revisions that may exist. An error is the API server's, and may pass.
    pub async fn contents(
        &self,
        release: &Release,
        numbers: &[u64],
        settings: &Settings,
    ) -> ApiResult<Contents> {
        let rules = || Rules::of(release, settings);
        if release.is_remote() {
            let inventory = match release.status.inventory.references() {
                None => self.cluster.inventory(&release.key()).await?,
                kept => kept,
            };
            return Ok(if release.has_history() {
                Contents::of_inventory(inventory, &rules())
            } else {
                Contents::default()
            });
        }
        let (storage, remembered) = (release.storage(), release.remembered_revision());
        let numbers: BTreeSet<u64> = numbers.iter().copied().chain(remembered).collect();
        let (mut reading, mut is_newest, mut is_rolled_back) = (Reading::default(), true, false);
        for number in numbers.into_iter().rev().take(MOST_REVISIONS) {
            let secret = Key::new(&storage.namespace, &helm::secret_name(&storage.name, number));
            let Some((metadata, payload)) = self.cluster.revision_secret(&secret).await? else {
                reading.contents.unknown = reading
                    .contents
                    .unknown
                    .or((is_newest && remembered == Some(number)).then_some(Unknown::Missing(number)));
                continue;
            };
            let Some(revision) = Revision::from_metadata(metadata) else {
                reading.contents.unknown =
                    Some(Unknown::Unreadable { secret, cause: RecordError::Labels.to_string() });
                break;
            };
            if is_rolled_back && revision.status == "failed" {
                let failed = Reading::default()
                    .add(secret.clone(), payload.clone(), Rank::NEWEST, rules())
                    .await
                    .contents;
                reading.contents.note_rollback_of(&failed);
            }
            if is_rolled_back || !revision.is_live() || (!is_newest && revision.status == "superseded") {
                break;
            }
            let [deployed, failed] =
                ["deployed", "failed"].map(|status| (revision.status == status).then_some(number));
            let rank = Rank { is_newest, deployed, failed };
            reading = reading.add(secret, payload, rank, rules()).await;
            is_rolled_back = is_newest
                && revision.status == "deployed"
                && release.is_remediated()
                && reading.contents.deletes().any(Reference::is_release);
            // A failed upgrade leaves its predecessor `deployed`.
            if revision.status == "deployed" && !is_rolled_back {
                break;
            }
            is_newest = false;
        }
        Ok(self.scoped(reading.contents).await)
    }

    /// A manifest does not say which custom kinds are cluster-scoped.
    pub async fn scoped(&self, mut contents: Contents) -> Contents {
        let mut versions = HashSet::new();
        let applied = contents.deployed.iter_mut().flat_map(|it| &mut it.objects).map(|it| &mut it.object);
        let objects = contents.items.iter_mut().map(|item| &mut item.object).chain(applied);
        for object in objects.filter(|it| !it.namespace.is_empty()) {
            let is_known = object.is_release()
                || object.is_claim()
                || WITNESSES.contains(&(object.group(), &object.kind));
            versions.extend((!is_known).then(|| format!("{} {}", object.api_version, object.kind)));
            if !is_known
                && versions.len() <= MOST_LOOKED_UP
                && self.served(object).await.is_ok_and(|it| it.is_some_and(|kind| !kind.is_namespaced))
            {
                object.namespace.clear();
            }
        }
        contents
    }

    /// The other namespaces that a release really stores or installs in. A tenant can name any in its spec, or forge
    /// a manifest, but can neither label objects there nor have its account allowed to make them.
    pub async fn proven_namespaces(
        &self,
        release: &Release,
        contents: &Contents,
        settings: &Settings,
    ) -> ApiResult<BTreeSet<String>> {
        let (key, storage) = (release.key(), release.storage());
        let mut proven =
            BTreeSet::from_iter((contents.origin.as_ref() == Some(&key)).then(|| storage.namespace.clone()));
        let mut by_namespace: HashMap<&str, Vec<&Reference>> = HashMap::new();
        let objects = contents
            .items
            .iter()
            .filter(|it| !it.is_series && it.spared != Some(Spared::CrdFolder))
            .map(|it| &it.object);
        for object in objects.filter(|it| {
            !it.namespace.is_empty() && it.namespace != release.namespace && !release.is_remote()
        }) {
            if by_namespace.len() < MOST_LOOKED_UP || by_namespace.contains_key(&*object.namespace) {
                by_namespace.entry(&object.namespace).or_default().push(object);
            }
        }
        for (namespace, objects) in by_namespace.into_iter().filter(|_| settings.marks_namespaces()) {
            if !proven.contains(namespace) && self.has_objects(release, &objects, settings).await? {
                proven.insert(namespace.to_owned());
            }
        }
        proven.remove(&release.namespace);
        Ok(proven)
    }

    /// `objects` are in one namespace.
    async fn has_objects(
        &self,
        release: &Release,
        objects: &[&Reference],
        settings: &Settings,
    ) -> ApiResult<bool> {
        const ENOUGH: usize = 3;
        let is_readable = |it: &&&Reference| {
            is_data(it, &settings.data_kinds) || WITNESSES.contains(&(it.group(), &it.kind))
        };
        // One that it may have made: of a kind that cannot be read, or one that the Helm CLI made and Flux has yet to label.
        let mut unlabelled = objects.iter().find(|it| !is_readable(it));
        for witness in objects.iter().filter(is_readable).take(ENOUGH) {
            let metadata = match self.metadata(witness).await {
                Err(error) if error.is_refusal() && error.code != Some(429) => None,
                found => found?,
            };
            let metadata = metadata.unwrap_or_default();
            if metadata.labels.as_ref().and_then(origin) == Some(release.key()) {
                return Ok(true);
            }
            let helm_release =
                metadata.annotations.and_then(|mut all| all.remove("meta.helm.sh/release-name"));
            unlabelled = unlabelled.or((helm_release == Some(release.storage().name)).then_some(witness));
        }
        let Some(object) = unlabelled.filter(|_| release.has_run()) else { return Ok(false) };
        let account = [&release.spec.service_account_name, &settings.default_account]
            .into_iter()
            .find(|it| !it.is_empty());
        match (account, self.served(object).await?) {
            (_, None) => Ok(false),
            // Flux then installs with its own rights, which reach everywhere.
            (None, _) => Ok(true),
            (Some(account), Some(kind)) => {
                self.cluster.may_create(&Key::new(&release.namespace, account), object, &kind.plural).await
            }
        }
    }
}

impl Cluster {
    async fn may_create(&self, account: &Key, object: &Reference, plural: &str) -> ApiResult<bool> {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{}:{}", account.namespace, account.name),
            "groups": ["system:authenticated", "system:serviceaccounts", format!("system:serviceaccounts:{}", account.namespace)],
            "resourceAttributes": {"verb": "create", "group": object.group(), "resource": plural, "namespace": object.namespace},
        }});
        let path = Path::of("authorization.k8s.io/v1", None, "subjectaccessreviews");
        let review: SubjectAccessReview = self.write(Method::POST, &path, &review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// `status.inventory`, which a live [`Release`] does not keep.
    pub async fn inventory(&self, key: &Key) -> ApiResult<Option<Vec<Reference>>> {
        let whole: Option<WithInventory> = self.get(&releases::path(key)).await?;
        Ok(whole.and_then(|whole| whole.status.inventory.references()))
    }
}
