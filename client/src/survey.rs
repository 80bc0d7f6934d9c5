//! Looks up what a verdict asks for, side by side, and by listing where it asks for many of a kind.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::contents::Reading;
use super::marks::collection;
use super::objects::{Finder, Served};
use super::{ApiResult, Cluster, Path};
use guard_model::contents::{Contents, Item, Rank, Rules, Spared, Unknown};
use guard_model::helm::Revision;
use guard_model::manifest::Reference;
use guard_model::object::{Kind, key_of};
use guard_model::release::{Key, Release};
use guard_model::settings::Settings;
use guard_model::stakes::loss;
use guard_model::verdict::report::Verdict;
use guard_model::verdict::survey::{Listing, Survey, Want};
use guard_model::verdict::{self, Change};
use guard_model::world::workload::Workload;
use guard_model::world::{Observed, claims};

const AT_ONCE: usize = 16;
/// From this many objects of one kind and namespace, one listing is cheaper.
const MANY: usize = 20;

pub struct Surveyor<'a> {
    finder: Finder<'a>,
    settings: &'a Settings,
    pub survey: RefCell<Survey>,
    /// For each namespace whose revisions could be listed: their numbers, by Helm release.
    revisions: RefCell<HashMap<String, HashMap<Key, Vec<u64>>>>,
}

impl<'a> Surveyor<'a> {
    pub fn new(cluster: &'a Cluster, settings: &'a Settings) -> Self {
        Self {
            finder: Finder::new(cluster),
            settings,
            survey: RefCell::default(),
            revisions: RefCell::default(),
        }
    }

    pub fn add(&self, release: Release) {
        self.survey.borrow_mut().world.releases.insert(release);
    }

    /// Reads every HelmRelease, or those of `namespace` where no more are allowed. False in that case.
    pub async fn add_releases(&self, namespace: &str) -> ApiResult<bool> {
        let (cluster, keep) = (self.finder.cluster, |release: Release| self.add(release));
        match cluster.each_release(None, "", keep).await {
            Err(error) if error.is_forbidden() => {
                cluster.each_release(Some(namespace), "", keep).await.map(|()| false)
            }
            result => result.map(|()| true),
        }
    }

    /// What it cannot read, the verdict calls unknown. `progress` is called once for each look-up.
    pub async fn verdict(&self, changes: &[Change], progress: impl Fn()) -> Verdict {
        loop {
            let attempt = verdict::of(&self.survey.borrow(), self.settings, changes, Timestamp::now());
            match attempt {
                Ok(verdict) => return verdict,
                Err(wants) => self.answer(wants, &progress).await,
            }
        }
    }

    /// Whether a release, or all that its uninstall destroys, is approved. An approval may be in what could not be read.
    pub async fn is_given_up(&self, release: &Release) -> Result<bool, String> {
        self.add(release.clone());
        self.answer_all(|survey| survey.wants_for_approvals(release)).await;
        let survey = self.survey.borrow();
        match (loss::is_given_up(&survey.world, release), survey.answered.values().flatten().next()) {
            (false, Some(cause)) => Err(cause.clone()),
            (is_given_up, _) => Ok(is_given_up),
        }
    }

    /// Each answer may raise new questions.
    pub async fn answer_all(&self, wants: impl Fn(&Survey) -> BTreeSet<Want>) {
        loop {
            let wants = wants(&self.survey.borrow());
            if wants.is_empty() {
                return;
            }
            self.answer(wants, &|| ()).await;
        }
    }

    /// For each of these Helm releases, what `helm uninstall` would or might destroy.
    pub async fn losses(&self, storages: &[Key]) -> Vec<Vec<String>> {
        let releases: Vec<Release> = storages.iter().map(Release::standing_for).collect();
        releases.iter().cloned().for_each(|release| self.add(release));
        self.answer(storages.iter().cloned().map(Want::Contents).collect(), &|| ()).await;
        let namespaces = |survey: &Survey| {
            let objects =
                survey.contents.values().flat_map(Contents::deletes).filter(|it| !it.namespace.is_empty());
            objects.map(|it| Want::Claims(it.namespace.clone())).collect()
        };
        let wants = namespaces(&self.survey.borrow());
        self.answer(wants, &|| ()).await;
        let world = &self.survey.borrow().world;
        releases.iter().map(|release| loss::of_uninstall(world, world.summary(release))).collect()
    }

    /// Spares [`Self::losses`] a second reading of a newest revision. Only a deployed one is the whole story.
    pub async fn note_newest(&self, revision: &Revision, payload: Vec<u8>) {
        if revision.status != "deployed" {
            return;
        }
        let release = Release::standing_for(&revision.storage);
        let (secret, rank) =
            (revision.secret_key(), Rank { deployed: Some(revision.number), ..Rank::NEWEST });
        let reading = Reading::default().add(secret, payload, rank, Rules::of(&release, self.settings)).await;
        let contents = self.finder.scoped(reading.contents).await;
        let mut survey = self.survey.borrow_mut();
        survey.note_contents(&release, contents);
        survey.answered.insert(Want::Contents(release.key()), None);
    }

    pub async fn answer(&self, mut wants: BTreeSet<Want>, progress: &impl Fn()) {
        let is_open = |want: &Want| !self.survey.borrow().answered.contains_key(want);
        wants.retain(is_open);
        self.list_revisions(&wants).await;
        self.list_many(&wants).await;
        wants.retain(is_open);
        let answer = async |want: Want| {
            let error = self.look_up(&want).await.err().map(|error| error.message);
            self.survey.borrow_mut().note_answer(want, error);
            progress();
        };
        stream::iter(wants).for_each_concurrent(AT_ONCE, answer).await;
    }

    async fn look_up(&self, want: &Want) -> ApiResult<()> {
        let cluster = self.finder.cluster;
        match want {
            Want::Release(key) => {
                cluster.release(key).await?.into_iter().for_each(|release| self.add(release))
            }
            Want::Kustomization(key) => {
                let found = cluster.kustomization(key).await?;
                found.into_iter().for_each(|it| self.survey.borrow_mut().world.insert_kustomization(it));
            }
            Want::Contents(key) => self.read_contents(key).await,
            Want::Object(object) => {
                self.finder.metadata(object).await?.into_iter().for_each(|it| self.note(object, it))
            }
            Want::Claims(namespace) => self.list_claims(namespace).await?,
            Want::ReclaimPolicy(name) => {
                cluster.volume(name).await?.into_iter().for_each(|it| self.note_volume(it))
            }
            Want::Inside(namespace) => {
                let (kinds, unread) =
                    self.finder.kinds().await.unwrap_or_else(|error| (Vec::new(), vec![error.message]));
                let mut listing = Listing { objects: Vec::new(), unread };
                for kind in kinds.iter().filter(|kind| kind.is_namespaced) {
                    if self.list_into(kind, namespace, &mut listing).await.is_err() {
                        listing.unread.push(kind.kind.clone());
                    }
                }
                self.survey.borrow_mut().listings.insert(want.clone(), listing);
            }
            Want::Instances(crd) => {
                let ((plural, group), (kinds, _)) =
                    (crd.split_once('.').unwrap_or_default(), self.finder.kinds().await?);
                if let Some(kind) = kinds
                    .iter()
                    .find(|it| it.plural == plural && it.api_version.split('/').next() == Some(group))
                {
                    let mut listing = Listing::default();
                    self.list_into(kind, "", &mut listing).await?;
                    self.survey.borrow_mut().world.data_kinds.set(crd.clone(), Some(Some(kind.kind())));
                    self.survey.borrow_mut().listings.insert(want.clone(), listing);
                }
            }
        }
        Ok(())
    }

    async fn list_into(&self, kind: &Served, namespace: &str, listing: &mut Listing) -> ApiResult<()> {
        let keep = |object: Reference, metadata: ObjectMeta| {
            let marked = self.survey.borrow_mut().note_marks(&object, metadata, self.settings);
            listing.objects.push((object, marked));
        };
        self.finder.each(kind, namespace, "", keep).await
    }

    fn note(&self, object: &Reference, metadata: ObjectMeta) {
        self.survey.borrow_mut().note(object, metadata, self.settings);
    }

    fn note_volume(&self, volume: PersistentVolume) {
        let policy = volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.clone());
        self.survey
            .borrow_mut()
            .reclaim_policies
            .extend(policy.map(|it| (key_of(&volume.metadata).name, it)));
        self.apply(Observed::Volume(Box::new(volume)));
    }

    fn apply(&self, observed: Observed) {
        self.survey.borrow_mut().world.apply(observed, self.settings);
    }

    /// Where a listing fails, each is asked for by name.
    async fn list_many(&self, wants: &BTreeSet<Want>) {
        let mut groups: BTreeMap<[&str; 3], BTreeSet<&Reference>> = BTreeMap::new();
        for want in wants {
            if let Want::Object(it) = want {
                groups.entry([&it.api_version, &it.kind, &it.namespace]).or_default().insert(it);
            }
        }
        for ([.., namespace], objects) in groups.into_iter().filter(|(_, objects)| objects.len() >= MANY) {
            let Some(first) = objects.first() else { continue };
            let Ok(Some(kind)) = self.finder.served(first).await else { continue };
            let keep = |found: Reference, metadata: ObjectMeta| {
                objects
                    .get(&Reference { api_version: first.api_version.clone(), ..found })
                    .into_iter()
                    .for_each(|it| self.note(it, metadata.clone()));
            };
            if self.finder.each(&kind, namespace, "", keep).await.is_ok() {
                self.survey
                    .borrow_mut()
                    .answered
                    .extend(objects.into_iter().map(|it| (Want::Object(it.clone()), None)));
            }
        }
        let volumes: Vec<&Want> =
            wants.iter().filter(|want| matches!(want, Want::ReclaimPolicy(_))).collect();
        let all = Path::of("v1", None, "persistentvolumes");
        if volumes.len() >= MANY
            && self.finder.cluster.list(&all, "", |it| self.note_volume(it)).await.is_ok()
        {
            self.survey.borrow_mut().answered.extend(volumes.into_iter().map(|want| (want.clone(), None)));
        }
    }

    async fn list_revisions(&self, wants: &BTreeSet<Want>) {
        let namespace = |want: &Want| {
            let Want::Contents(key) = want else { return None };
            let release = self
                .survey
                .borrow()
                .world
                .releases
                .get(key)
                .filter(|it| !it.is_remote())
                .map(Release::storage);
            release
                .map(|storage| storage.namespace)
                .filter(|name| !self.revisions.borrow().contains_key(name))
        };
        let list = async |name: String| {
            let numbers = self.finder.cluster.revision_numbers(&name).await.ok();
            self.revisions.borrow_mut().extend(numbers.map(|numbers| (name, numbers)));
        };
        stream::iter(wants.iter().filter_map(namespace).collect::<BTreeSet<String>>())
            .for_each_concurrent(AT_ONCE, list)
            .await;
    }

    async fn read_contents(&self, key: &Key) {
        let Some(release) = self.survey.borrow().world.releases.shared(key) else { return };
        let storage = release.storage();
        let numbers = match self.revisions.borrow().get(&storage.namespace) {
            Some(all) => all.get(&storage).cloned().unwrap_or_default(),
            // For a user who may get them and not list them: those around the one that Flux remembers.
            None => (0..5)
                .filter_map(|back| release.status.newest.version.saturating_add(1).checked_sub(back))
                .collect(),
        };
        match self.finder.contents(&release, &numbers, self.settings).await {
            Ok(mut contents) => {
                contents.items.extend(self.crds_of_sub_charts(&release, &contents.items).await);
                self.survey.borrow_mut().note_contents(&release, contents);
            }
            Err(error) => {
                let contents =
                    Contents { unknown: Some(Unknown::Unanswered(error.message)), ..Contents::default() };
                self.survey.borrow_mut().contents.insert(key.clone(), contents);
            }
        }
    }

    /// Helm's revision has only the top chart's `crds/`. Flux's inventory has them all.
    async fn crds_of_sub_charts(&self, release: &Release, known: &[Item]) -> Vec<Item> {
        if release.is_remote() || !release.status.has_crds {
            return Vec::new();
        }
        let inventory =
            self.finder.cluster.inventory(&release.key()).await.ok().flatten().unwrap_or_default();
        let new = inventory
            .into_iter()
            .filter(|it| it.is_crd() && known.iter().all(|item| item.object.id() != it.id()));
        new.map(|object| Item { object, is_series: false, is_data: true, spared: Some(Spared::CrdFolder) })
            .collect()
    }

    async fn list_claims(&self, namespace: &str) -> ApiResult<()> {
        let (cluster, mut may_have_a_set) = (self.finder.cluster, false);
        let keep = |claim: PersistentVolumeClaim| {
            may_have_a_set |= !claims::possible_sets(&key_of(&claim.metadata)).is_empty();
            self.apply(Observed::Claim(Box::new(claim)));
        };
        cluster.list_in_large_pages(&collection(&Kind::Claim, namespace), "", keep).await?;
        let keep = |set: Workload| self.apply(Observed::StatefulSet(Box::new(set)));
        if may_have_a_set {
            cluster.list(&collection(&Kind::StatefulSet, namespace), "", keep).await
        } else {
            Ok(())
        }
    }
}

impl Cluster {
    pub async fn volume(&self, name: &str) -> ApiResult<Option<PersistentVolume>> {
        self.get(&Path::of("v1", None, "persistentvolumes").join(name)).await
    }
}
