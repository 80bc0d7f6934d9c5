//! Objects of any kind, found through discovery. It only reads: tenants write the lists that name them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, ObjectMeta,
};
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use super::{ApiError, ApiResult, Cluster, Path, found};
use guard_model::contents::{Item, is_in_series};
use guard_model::manifest::{self, Allowance, Object, Reference};
use guard_model::object::Kind;
use guard_model::plan::Objects;
use guard_model::release::InventoryEntry;
use guard_model::settings;

/// Remembers what each API version serves, so it should not live long.
pub struct Finder<'a> {
    pub cluster: &'a Cluster,
    served: RefCell<HashMap<String, Rc<OnceCell<Resources>>>>,
}

type Resources = Rc<[APIResource]>;

/// A kind, as this cluster serves it.
#[derive(Clone, Debug)]
pub struct Served {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub is_namespaced: bool,
}

impl Served {
    fn new(api_version: &str, resource: &APIResource) -> Self {
        let (kind, plural) = (resource.kind.clone(), resource.name.clone());
        Self { api_version: api_version.to_owned(), kind, plural, is_namespaced: resource.namespaced }
    }

    /// For a kind that is built in.
    pub fn of(kind: &Kind) -> Self {
        let [api_version, name, plural] = [kind.api_version(), kind.name(), kind.plural()].map(String::from);
        Self {
            api_version,
            kind: name,
            plural,
            is_namespaced: !matches!(kind, Kind::Namespace | Kind::Volume | Kind::Crd),
        }
    }

    pub fn kind(&self) -> Kind {
        Kind::of(self.api_version.rsplit_once('/').map_or("", |(group, _)| group), &self.kind)
    }

    /// In one namespace, or with "" in all.
    pub fn path(&self, namespace: &str) -> Path {
        let namespace = Some(namespace).filter(|name| self.is_namespaced && !name.is_empty());
        Path::of(&self.api_version, namespace, &self.plural)
    }
}

impl<'a> Finder<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, served: RefCell::default() }
    }

    async fn resources(&self, api_version: &str) -> ApiResult<Resources> {
        let known = self.served.borrow_mut().entry(api_version.to_owned()).or_default().clone();
        let ask = async || {
            let list: Option<APIResourceList> = self.cluster.get(&Path::api(api_version)).await?;
            Ok(list
                .into_iter()
                .flat_map(|list| list.resources)
                .filter(|resource| !resource.name.contains('/'))
                .collect())
        };
        known.get_or_try_init(ask).await.cloned()
    }

    /// How the cluster serves an object's kind, in its own version or else in the group's preferred one.
    pub async fn served(&self, object: &Reference) -> ApiResult<Option<Served>> {
        let find = async |api_version: &str| {
            let resources = self.resources(api_version).await?;
            ApiResult::Ok(
                resources.iter().find(|it| it.kind == object.kind).map(|it| Served::new(api_version, it)),
            )
        };
        let has_version = !object.api_version.ends_with('/');
        match if has_version { find(&object.api_version).await? } else { None } {
            None if !object.group().is_empty() => {
                let group: Option<APIGroup> = self.cluster.get(&Path::api(object.group())).await?;
                for version in group.into_iter().flat_map(|group| group.versions) {
                    if let Some(served) = find(&version.group_version).await? {
                        return Ok(Some(served));
                    }
                }
                Ok(None)
            }
            served => Ok(served),
        }
    }

    /// `None` when it is gone, as it is when its kind is.
    pub async fn metadata(&self, object: &Reference) -> ApiResult<Option<ObjectMeta>> {
        match self.served(object).await? {
            Some(served) if served.is_namespaced && object.namespace.is_empty() => {
                Err(ApiError { code: Some(400), message: format!("{object} names no namespace") })
            }
            Some(served) => {
                self.cluster.get_metadata(&served.path(&object.namespace).join(&object.name)).await
            }
            None => Ok(None),
        }
    }

    /// As it would be read from a renderer's output. `None` when it is gone.
    pub async fn as_rendered(&self, object: &Reference) -> ApiResult<Option<Object>> {
        let Some(served) = self.served(object).await? else { return Ok(None) };
        let whole: Option<Box<RawValue>> =
            self.cluster.get(&served.path(&object.namespace).join(&object.name)).await?;
        Ok(whole
            .and_then(|it| manifest::read_within(it.get(), &mut Allowance::for_a_repository()).ok()?.pop()))
    }

    /// Every kind that can be listed, each in one version, and the API groups that did not answer.
    pub async fn kinds(&self) -> ApiResult<(Vec<Served>, Vec<String>)> {
        let groups: Option<APIGroupList> = self.cluster.get(&Path::groups()).await?;
        let versions = groups.into_iter().flat_map(|list| list.groups).flat_map(|group| group.versions);
        let (mut kinds, mut silent, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for api_version in ["v1".to_owned()].into_iter().chain(versions.map(|version| version.group_version))
        {
            let resources = self.resources(&api_version).await.unwrap_or_else(|_| {
                silent.push(api_version.clone());
                Rc::default()
            });
            let can = |it: &APIResource, verb: &str| it.verbs.iter().any(|known| known == verb);
            let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
            let stored =
                resources.iter().filter(|it| can(it, "list") && can(it, "delete") && it.kind != "Event");
            let new = stored.filter(|it| seen.insert((group.to_owned(), it.kind.clone())));
            kinds.extend(new.map(|it| Served::new(&api_version, it)));
        }
        Ok((kinds, silent))
    }

    /// Those of these kinds, each `Kind.group`, that the cluster serves and that are not built in.
    pub async fn custom_kinds(&self, kinds: &[String]) -> ApiResult<Vec<Served>> {
        let groups: Option<APIGroupList> = self.cluster.get(&Path::groups()).await?;
        let has_one = |group: &APIGroup| {
            kinds.iter().any(|it| it.split_once('.').is_some_and(|(_, it)| it == group.name))
        };
        let mut found: Vec<Served> = Vec::new();
        for group in groups.into_iter().flat_map(|list| list.groups).filter(has_one) {
            for version in &group.versions {
                for resource in self.resources(&version.group_version).await?.iter() {
                    let served = Served::new(&version.group_version, resource);
                    let is_new = matches!(served.kind(), Kind::Other(_))
                        && found.iter().all(|it| it.kind() != served.kind());
                    found.extend(
                        (is_new && settings::lists(kinds, &group.name, &served.kind)).then_some(served),
                    );
                }
            }
        }
        Ok(found)
    }

    /// The objects of a kind, in one namespace or with "" in all.
    pub async fn each(
        &self,
        kind: &Served,
        namespace: &str,
        labels: &str,
        mut each: impl FnMut(Reference, ObjectMeta),
    ) -> ApiResult<()> {
        let named = |metadata: ObjectMeta| {
            let [namespace, name] =
                [&metadata.namespace, &metadata.name].map(|it| it.as_deref().unwrap_or_default());
            each(Reference::new(&kind.api_version, &kind.kind, namespace, name), metadata);
        };
        found(self.cluster.list_metadata(&kind.path(namespace), labels, named).await).map(drop)
    }

    /// What is left of these items, with each StatefulSet's claims by name. One that cannot be read counts.
    pub async fn survivors<'b>(&self, items: impl Iterator<Item = &'b Item>) -> Vec<Item> {
        let mut survivors = Vec::new();
        for item in items {
            let stays = |metadata: &ObjectMeta| metadata.deletion_timestamp.is_none();
            if !item.is_series {
                let is_there =
                    self.metadata(&item.object).await.map_or(true, |found| found.as_ref().is_some_and(stays));
                survivors.extend(is_there.then(|| item.clone()));
                continue;
            }
            let claims = Path::of("v1", Some(&item.object.namespace), "persistentvolumeclaims");
            let keep = |claim: ObjectMeta| {
                let name =
                    claim.name.clone().filter(|name| stays(&claim) && is_in_series(name, &item.object.name));
                let object = name.map(|name| Reference { name, ..item.object.clone() });
                survivors.extend(object.map(|object| Item { object, is_series: false, ..item.clone() }));
            };
            if self.cluster.list_metadata(&claims, "", keep).await.is_err() {
                survivors.push(item.clone());
            }
        }
        survivors
    }

    /// The entries of `status.inventory` that are not seen to be gone.
    pub async fn look_at_inventory(&self, entries: &[InventoryEntry]) -> Objects {
        let mut objects = Objects::default();
        for entry in entries {
            let Some(object) = Reference::from_inventory(&entry.id, &entry.version) else {
                objects.others.push(format!("{} (not checked)", entry.id));
                continue;
            };
            match self.metadata(&object).await {
                Ok(None) => {}
                Ok(Some(found)) if found.deletion_timestamp.is_some() => {
                    objects.terminating.push(object.to_string())
                }
                Ok(Some(_)) => objects.others.push(object.to_string()),
                Err(_) => objects.others.push(format!("{object} (not checked)")),
            }
        }
        objects
    }
}
