//! Objects of any kind, found through discovery. It only reads: tenants write the lists that name them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList, ObjectMeta};

use super::{ApiError, ApiResult, Cluster, Path};
use crate::manifest::Reference;
use crate::plan::Objects;
use crate::release::InventoryEntry;

/// Remembers what each API version serves, so it should not live long.
pub struct Finder<'a> {
    pub cluster: &'a Cluster,
    served: RefCell<HashMap<String, Rc<[APIResource]>>>,
}

impl<'a> Finder<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, served: RefCell::default() }
    }

    pub async fn resources(&self, api_version: &str) -> ApiResult<Rc<[APIResource]>> {
        if let Some(known) = self.served.borrow().get(api_version) {
            return Ok(known.clone());
        }
        let list: Option<APIResourceList> = self.cluster.get(&Path::api(api_version)).await?;
        let resources = list.into_iter().flat_map(|list| list.resources);
        let resources: Rc<[APIResource]> =
            resources.filter(|resource| !resource.name.contains('/')).collect();
        self.served.borrow_mut().insert(api_version.to_owned(), resources.clone());
        Ok(resources)
    }

    /// An error, with the code 404, when its kind is not served in that version.
    pub async fn metadata(&self, object: &Reference) -> ApiResult<Option<ObjectMeta>> {
        let resources = self.resources(&object.api_version).await?;
        let fits =
            |it: &&APIResource| it.kind == object.kind && !(it.namespaced && object.namespace.is_empty());
        let resource = resources.iter().find(fits).ok_or_else(|| ApiError {
            code: Some(404),
            message: format!("this cluster serves no {} in {}", object.kind, object.api_version),
        })?;
        let namespace = resource.namespaced.then_some(object.namespace.as_str());
        self.cluster
            .get_metadata(&Path::of(&object.api_version, namespace, &resource.name).join(&object.name))
            .await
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
