//! The data of one namespace or of all, as `check`, `status` and `why` read it: one listing for each kind.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use futures::future::join_all;
use guard_client::marks::{collection, path};
use guard_client::objects::{Finder, Served};
use guard_client::{ApiError, ApiResult};
use guard_model::manifest::Reference;
use guard_model::object::{Kind, Target};
use guard_model::undo::kept::{self, Kept};
use guard_model::world::{Observed, World};
use k8s_openapi::api::core::v1::PersistentVolume;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::session::Session;

#[derive(Default)]
pub struct Census {
    /// Namespaces, StatefulSets and the objects that may be data.
    pub world: World,
    /// The volumes whose policy is Retain.
    pub retained: HashSet<String>,
    /// By name: the volumes that undo keeps.
    pub kept: HashMap<String, Kept>,
    /// By the plural of each kind that could not be listed.
    pub unread: BTreeMap<String, ApiError>,
}

impl Census {
    /// `scope` is a namespace. Cluster-scoped kinds are read either way.
    pub async fn take(session: &Session, scope: Option<&str>) -> Self {
        let (cluster, census, namespace) =
            (&session.cluster, RefCell::new(Self::default()), scope.unwrap_or_default());
        let apply = |observed: Observed| census.borrow_mut().world.apply(observed, &session.settings);
        let note = |plural: &str, result: ApiResult<()>| {
            census.borrow_mut().unread.extend(result.err().map(|error| (plural.to_owned(), error)));
        };
        let keep_volume = |volume: PersistentVolume| {
            census.borrow_mut().kept.extend(Kept::of(&volume).map(|kept| (kept.name.clone(), kept)));
            census
                .borrow_mut()
                .retained
                .extend(volume.metadata.name.clone().filter(|_| kept::policy(&volume) == "Retain"));
            apply(Observed::Volume(Box::new(volume)));
        };
        let others = async {
            let finder = Finder::new(cluster);
            let mut kinds = vec![Served::of(&Kind::Crd)];
            note(
                "custom resources",
                finder.custom_kinds(&session.settings.data_kinds).await.map(|custom| kinds.extend(custom)),
            );
            let list = async |kind: &Served| {
                let keep = |_: Reference, metadata: ObjectMeta| {
                    apply(Observed::Metadata(kind.kind(), Box::new(metadata)))
                };
                let result = finder.each(kind, namespace, "", keep).await;
                if let Kind::Other(_) = kind.kind() {
                    let crd = format!("{}.{}", kind.plural, kind.kind().group());
                    census.borrow_mut().world.data_kinds.set(crd, Some(result.is_ok().then(|| kind.kind())));
                }
                // A tenant does not expect to see the cluster's.
                note(&kind.plural, if kind.is_namespaced || scope.is_none() { result } else { Ok(()) });
            };
            join_all(kinds.iter().map(list)).await;
        };
        let namespaces = async {
            let keep = |metadata: ObjectMeta| apply(Observed::Metadata(Kind::Namespace, Box::new(metadata)));
            match scope {
                Some(name) => cluster
                    .get_metadata(&path(&Target::namespace(name)))
                    .await
                    .into_iter()
                    .flatten()
                    .for_each(keep),
                None => note(
                    "namespaces",
                    cluster.list_metadata(&collection(&Kind::Namespace, ""), "", keep).await,
                ),
            }
        };
        let paths = [(Kind::Claim, namespace), (Kind::StatefulSet, namespace), (Kind::Volume, "")]
            .map(|(kind, namespace)| collection(&kind, namespace));
        let (claims, sets, volumes, ..) = tokio::join!(
            cluster.list_in_large_pages(&paths[0], "", |claim| apply(Observed::Claim(Box::new(claim)))),
            cluster.list(&paths[1], "", |set| apply(Observed::StatefulSet(Box::new(set)))),
            cluster.list_in_large_pages(&paths[2], "", keep_volume),
            others,
            namespaces
        );
        note(Kind::Claim.plural(), claims);
        note(Kind::StatefulSet.plural(), sets);
        note(Kind::Volume.plural(), volumes);
        census.into_inner()
    }
}
