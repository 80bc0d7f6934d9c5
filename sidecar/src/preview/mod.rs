//! Follows a deletion down to the live objects that it takes, through child releases, Kustomizations,
//! Namespaces and CRDs. It only reads, and what it cannot read it reports as unknown.

mod cascade;
mod claims;
mod kustomization;
mod release;
pub mod report;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use self::cascade::Taken;
use self::claims::Claim;
use self::report::{Entry, Lists, Preview};
use crate::cluster::objects::Finder;
use crate::cluster::{ApiResult, Cluster, kustomizations};
use crate::contents::is_data;
use crate::index::Index;
use crate::manifest::Reference;
use crate::plan::Settings;
use crate::release::{Key, Release};

pub struct Walk<'a> {
    finder: Finder<'a>,
    settings: &'a Settings,
    data_kinds: &'a [String],
    pub index: Index,
    /// The index has every namespace's releases.
    pub sees_all: bool,
    preview: Preview,
    pending: VecDeque<Doomed>,
    /// The HelmReleases and Kustomizations that go.
    doomed: HashSet<(bool, Key)>,
    /// What goes with a Namespace or a CRD.
    taken: BTreeMap<[String; 4], Taken>,
    /// By namespace.
    claims: HashMap<String, ApiResult<Rc<[Claim]>>>,
}

enum Doomed {
    Release { key: Key, cause: String, by: Deleter },
    Kustomization(Key),
}

enum Deleter {
    /// A DELETE that admission sees.
    Request,
    /// It goes with its namespace or its CRD.
    Cascade,
    /// Flux, for an edit to this.
    Edit { new: Box<Release>, change: String },
}

impl<'a> Walk<'a> {
    /// Reads every HelmRelease, or those of `namespace` where no more are allowed.
    pub async fn start(
        cluster: &'a Cluster,
        settings: &'a Settings,
        data_kinds: &'a [String],
        namespace: &str,
    ) -> ApiResult<Self> {
        let mut index = Index::default();
        let mut keep = |release: Release| _ = index.insert(Rc::new(release));
        let sees_all = match cluster.each_release(None, "", &mut keep).await {
            Err(error) if error.is_forbidden() => {
                cluster.each_release(Some(namespace), "", &mut keep).await.map(|()| false)?
            }
            result => result.map(|()| true)?,
        };
        Ok(Self {
            finder: Finder::new(cluster),
            settings,
            data_kinds,
            index,
            sees_all,
            preview: Preview::default(),
            pending: VecDeque::new(),
            doomed: HashSet::new(),
            taken: BTreeMap::new(),
            claims: HashMap::new(),
        })
    }

    pub fn delete_release(&mut self, key: Key) {
        self.doom_release(key, "it is deleted".to_owned(), Deleter::Request);
    }

    /// Follows all that has been asked for. `progress` is called once for each release.
    pub async fn finish(mut self, progress: impl Fn()) -> Preview {
        while let Some(doomed) = self.pending.pop_front() {
            match doomed {
                Doomed::Release { key, cause, by } => {
                    self.follow_release(key, cause, by).await;
                    progress();
                }
                Doomed::Kustomization(key) => self.follow_kustomization(&key).await,
            }
        }
        self.settle_cascades().await;
        self.settle_order();
        self.preview
    }

    fn doom_release(&mut self, key: Key, cause: String, by: Deleter) {
        if self.doomed.insert((true, key.clone())) {
            self.pending.push_back(Doomed::Release { key, cause, by });
        }
    }

    /// Queues an object whose deletion makes Flux delete more.
    fn follow(&mut self, object: &Reference, cause: &str, by: Deleter) {
        if object.is_release() {
            self.doom_release(object.key(), cause.to_owned(), by);
        } else if object.is(kustomizations::GROUP, "Kustomization")
            && self.doomed.insert((false, object.key()))
        {
            self.pending.push_back(Doomed::Kustomization(object.key()));
        }
    }

    /// Lists an object that is deleted, with what it takes along. `cause` is why, for what follows from it.
    async fn delete(
        &mut self,
        mut entry: Entry,
        metadata: Option<&ObjectMeta>,
        cause: &str,
        lists: &mut Lists,
    ) {
        self.follow(&entry.object, cause, Deleter::Request);
        let mut is_data = is_data(&entry.object, self.data_kinds);
        if entry.object.is_claim() {
            self.describe_claim(&mut entry).await;
        } else if entry.object.is_crd() {
            self.take_with_crd(&mut entry).await;
        } else if entry.object.is("", "Namespace") {
            // A chart's Namespace always counts, as it does for `holds`. A pruned one counts if it has data.
            let is_in_a_chart = entry.reason == release::IN_THE_CHART;
            is_data = self.take_with_namespace(&mut entry, metadata, lists).await || is_in_a_chart;
        }
        lists.deletes(entry, is_data);
    }
}
