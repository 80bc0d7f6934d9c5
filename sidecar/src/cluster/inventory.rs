//! Looks at the objects in `status.inventory`. It only reads: a tenant can forge the list.

use std::collections::HashMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;

use super::{ApiResult, Cluster, Path};
use crate::plan::Objects;
use crate::release::InventoryEntry;

struct Object<'a> {
    namespace: Option<&'a str>,
    name: String,
    api_version: String,
    kind: &'a str,
}

impl<'a> Object<'a> {
    /// The id is `namespace_name_group_kind`, with each colon of the name written as `__`.
    fn parse(entry: &'a InventoryEntry) -> Option<Self> {
        let (namespace, rest) = entry.id.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        let (name, group) = rest.rsplit_once('_').filter(|(name, _)| !name.is_empty())?;
        Some(Self {
            namespace: (!namespace.is_empty()).then_some(namespace),
            name: name.replace("__", ":"),
            api_version: if group.is_empty() {
                entry.version.clone()
            } else {
                format!("{group}/{}", entry.version)
            },
            kind,
        })
    }

    fn describe(&self) -> String {
        match self.namespace {
            Some(namespace) => format!("{} {namespace}/{}", self.kind, self.name),
            None => format!("{} {}", self.kind, self.name),
        }
    }
}

type Discovered = HashMap<String, ApiResult<Option<APIResourceList>>>;

enum Seen {
    Gone,
    Terminating,
    Present,
}

impl Cluster {
    pub async fn look_at_inventory(&self, entries: &[InventoryEntry]) -> Objects {
        let (mut objects, mut discovered) = (Objects::default(), Discovered::new());
        for entry in entries {
            let Some(object) = Object::parse(entry) else {
                objects.others.push(format!("{} (not checked)", entry.id));
                continue;
            };
            match self.look_at(&object, &mut discovered).await {
                Some(Seen::Gone) => {}
                Some(Seen::Terminating) => objects.terminating.push(object.describe()),
                Some(Seen::Present) => objects.others.push(object.describe()),
                None => objects.others.push(format!("{} (not checked)", object.describe())),
            }
        }
        objects
    }

    /// `None` when it may not be read, or its kind is not served in that version.
    async fn look_at(&self, object: &Object<'_>, discovered: &mut Discovered) -> Option<Seen> {
        if !discovered.contains_key(&object.api_version) {
            discovered.insert(object.api_version.clone(), self.get(&Path::api(&object.api_version)).await);
        }
        let resources = &discovered.get(&object.api_version)?.as_ref().ok()?.as_ref()?.resources;
        let resource =
            resources.iter().find(|found| found.kind == object.kind && !found.name.contains('/'))?;
        let namespace = if resource.namespaced { Some(object.namespace?) } else { None };
        let path = Path::of(&object.api_version, namespace, &resource.name).join(&object.name);
        Some(match self.get_metadata(&path).await.ok()? {
            None => Seen::Gone,
            Some(metadata) if metadata.deletion_timestamp.is_some() => Seen::Terminating,
            Some(_) => Seen::Present,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_fluxs_ids() {
        let read = |id: &str| {
            let entry = InventoryEntry { id: id.to_owned(), version: "v1".to_owned() };
            Object::parse(&entry).map(|object| format!("{} {}", object.api_version, object.describe()))
        };
        assert_eq!(read("apps_db__Service").unwrap(), "v1 Service apps/db");
        assert_eq!(read("_a__b_rbac.io_ClusterRole").unwrap(), "rbac.io/v1 ClusterRole a:b");
        assert_eq!((read("apps___Secret"), read("junk")), (None, None));
    }
}
