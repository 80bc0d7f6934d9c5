//! Random clusters, as people would describe them and as the sidecar would see them.

use helmrelease::keys;
use jiff::Timestamp;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::contents::summary::{Datum, Place, Summary};
use crate::contents::{Applied, Deployed, Item};
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::Feature;
use crate::world::World;
use crate::world::claims::Claim;

const RELEASES: usize = 5;
const KUSTOMIZATIONS: usize = 3;
const CLAIMS: usize = 6;
const NAMESPACES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Nobody,
    Chart(usize),
    Git(usize),
}

/// What any kind has. Owners may form rings, since labels can be forged.
#[derive(Clone, Debug)]
pub struct Object {
    pub owner: Owner,
    pub policy: Option<&'static str>,
    pub is_deleting: bool,
    pub is_suspended: bool,
    pub is_exempt: bool,
    has_stale_marks: bool,
}

impl Object {
    fn of(owner: Owner, is_exempt: bool) -> Self {
        Self {
            owner,
            policy: None,
            is_deleting: false,
            is_suspended: false,
            is_exempt,
            has_stale_marks: false,
        }
    }
}

#[derive(Clone, Debug)]
struct Installed {
    object: Object,
    home: usize,
    target: usize,
    has_owner: bool,
    destroys: bool,
    leaves: bool,
    depends_on: Option<usize>,
    taken_by: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Cluster {
    releases: Vec<Installed>,
    kustomizations: Vec<Object>,
    namespaces: Vec<Object>,
    /// Each with its namespace. An uninstall leaves one that is exempt.
    claims: Vec<(Object, usize)>,
    pub features: Vec<Feature>,
}

fn rarely() -> impl Strategy<Value = bool> {
    proptest::bool::weighted(0.15)
}

fn objects() -> impl Strategy<Value = Object> {
    let owner = prop_oneof![
        Just(Owner::Nobody),
        (0..RELEASES).prop_map(Owner::Chart),
        (0..KUSTOMIZATIONS).prop_map(Owner::Git)
    ];
    let policy = weighted(0.4, select(vec!["uninstall", "uninstall", "orphan", "orphan", "confirm", "typo"]));
    (owner, policy, proptest::bool::weighted(0.05), proptest::bool::weighted(0.25), rarely(), rarely())
        .prop_map(|(owner, policy, is_deleting, is_suspended, is_exempt, has_stale_marks)| Object {
            owner,
            policy,
            is_deleting,
            is_suspended,
            is_exempt,
            has_stale_marks,
        })
}

pub fn clusters() -> impl Strategy<Value = Cluster> {
    let (places, others) = (
        [0..NAMESPACES.len(), 0..NAMESPACES.len()],
        (weighted(0.3, 0..RELEASES), weighted(0.1, 0..RELEASES)),
    );
    let release = (objects(), places, any::<bool>(), [rarely(), rarely()], others).prop_map(
        |(object, [home, target], has_owner, [destroys, leaves], (depends_on, taken_by))| Installed {
            object,
            home,
            target,
            has_owner,
            destroys,
            leaves,
            depends_on,
            taken_by,
        },
    );
    let features = select(vec![
        vec![Feature::Protection],
        vec![Feature::Protection, Feature::Ordering],
        vec![Feature::Ordering],
    ]);
    let claims = vec((objects(), 0..NAMESPACES.len()), CLAIMS);
    (
        vec(release, RELEASES),
        vec(objects(), KUSTOMIZATIONS),
        vec(objects(), NAMESPACES.len()),
        claims,
        features,
    )
        .prop_map(|(releases, kustomizations, namespaces, mut claims, features)| {
            // Those of charts come with the releases.
            claims.retain(|(it, _)| {
                matches!(it.owner, Owner::Git(_)) && features.contains(&Feature::Protection)
            });
            let mut cluster = Cluster { releases, kustomizations, namespaces, claims, features };
            cluster.add_the_charts_claims();
            cluster
        })
}

impl Cluster {
    pub fn key(&self, release: usize) -> Key {
        Key::new(NAMESPACES[self.releases[release].home], &format!("r{release}"))
    }

    fn git(index: usize) -> Key {
        Key::new(NAMESPACES[index % 2], &format!("k{index}"))
    }

    fn add_the_charts_claims(&mut self) {
        for (index, it) in
            self.releases.iter().enumerate().filter(|_| self.features.contains(&Feature::Protection))
        {
            let claim = |is_left: bool| (Object::of(Owner::Chart(index), is_left), it.target);
            self.claims
                .extend(it.destroys.then(|| claim(false)).into_iter().chain(it.leaves.then(|| claim(true))));
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (Target, &Object)> {
        let releases = self
            .releases
            .iter()
            .enumerate()
            .map(|(index, it)| (Target::release(self.key(index)), &it.object));
        let kustomizations = self
            .kustomizations
            .iter()
            .enumerate()
            .map(|(index, it)| (Target::kustomization(Self::git(index)), it));
        releases
            .chain(kustomizations)
            .chain(NAMESPACES.into_iter().map(Target::namespace).zip(&self.namespaces))
            .chain(self.claims.iter().enumerate().map(|(index, (it, home))| {
                (Kind::Claim.named(Key::new(NAMESPACES[*home], &format!("c{index}"))), it)
            }))
    }

    pub fn object(&self, target: &Target) -> &Object {
        self.all().find(|(it, _)| it == target).unwrap().1
    }

    pub fn owned_by(&self, owner: Owner) -> impl Iterator<Item = Target> {
        self.all().filter(move |(_, it)| it.owner == owner).map(|(target, _)| target)
    }

    fn metadata(&self, target: &Target, object: &Object) -> Value {
        let owner = match object.owner {
            Owner::Nobody => None,
            Owner::Chart(index) => Some(("helm", self.key(index))),
            Owner::Git(index) => Some(("kustomize", Self::git(index))),
        };
        let mut metadata = json!({
            "namespace": target.key.namespace, "name": target.key.name, "uid": target.key.name, "annotations": {}, "labels": {},
            "finalizers": [keys::FLUX_FINALIZER], "deletionTimestamp": object.is_deleting.then_some(Timestamp::UNIX_EPOCH),
        });
        if let Some((controller, key)) = owner {
            metadata["labels"][format!("{controller}.toolkit.fluxcd.io/namespace")] = json!(key.namespace);
            metadata["labels"][format!("{controller}.toolkit.fluxcd.io/name")] = json!(key.name);
        }
        let is_marked = object.has_stale_marks
            && self.features.contains(&Feature::Protection)
            && matches!(target.kind, Kind::Release | Kind::Kustomization);
        let annotations = [
            (keys::DELETION_POLICY, object.policy),
            ("kustomize.toolkit.fluxcd.io/prune", object.is_exempt.then_some("disabled")),
            (keys::BLOCKED_BY, is_marked.then_some("stale")),
            (keys::HOLDS, (is_marked && target.kind == Kind::Release).then_some("stale")),
        ];
        for (key, value) in annotations.into_iter().filter(|(_, value)| value.is_some()) {
            metadata["annotations"][key] = json!(value);
        }
        metadata
    }

    fn install(&self, index: usize, world: &mut World) {
        let (it, key) = (&self.releases[index], self.key(index));
        // Whichever wrote the newest revision shares its Helm release with the other.
        let storage = self.key(it.taken_by.unwrap_or(index));
        let mut metadata = self.metadata(&Target::release(key.clone()), &it.object);
        if it.has_owner && it.object.is_suspended {
            metadata["annotations"][keys::SUSPENDED_BY] = json!("alice");
        }
        let release = json!({
            "metadata": metadata,
            "spec": {"suspend": it.object.is_suspended, "releaseName": storage.name, "storageNamespace": storage.namespace,
                     "targetNamespace": NAMESPACES[it.target], "dependsOn": Vec::from_iter(it.depends_on.map(|other| self.key(other)))},
            "status": {"storageNamespace": storage.namespace, "history": [{"name": storage.name}]},
        });
        world.releases.insert(serde_json::from_str::<Release>(&release.to_string()).unwrap());

        let claims: Vec<Target> =
            self.owned_by(Owner::Chart(index)).filter(|it| it.kind == Kind::Claim).collect();
        let item =
            |it: &Target| Item { object: it.reference(), is_series: false, is_data: true, spared: None };
        let data: Vec<Item> = claims.iter().filter(|it| !self.object(it).is_exempt).map(item).collect();
        let place = Place {
            destroyed: data.iter().map(Datum::of).collect(),
            left: claims
                .iter()
                .filter(|it| self.object(it).is_exempt)
                .map(|it| Datum::of(&item(it)))
                .collect(),
            locked: Vec::new(),
        };
        let applied = |it: Target| Applied { object: it.reference(), has_keep: false, is_hook: false };
        let objects = self.owned_by(Owner::Chart(index)).map(applied).collect();
        let templated = |kind: Kind| {
            self.owned_by(Owner::Chart(index)).filter(move |it| it.kind == kind).map(|it| it.key)
        };
        let summary = Summary {
            taken_by: (storage != key).then(|| Box::new(storage.clone())),
            release: key.clone(),
            storage,
            holds: it.destroys.then(|| "a claim".to_owned()),
            data,
            deployed: Some(Deployed { revision: 1, is_final: true, objects }),
            places: [(NAMESPACES[it.target].to_owned(), place)].into_iter().collect(),
            children: templated(Kind::Release).collect(),
            kustomizations: templated(Kind::Kustomization).collect(),
            namespaces: templated(Kind::Namespace).map(|it| it.name).collect(),
            ..Summary::default()
        };
        world.set_summary(&key.name, Some(&summary));
    }

    pub fn world(&self) -> World {
        let mut world = World::default();
        (0..RELEASES).for_each(|index| self.install(index, &mut world));
        for (index, it) in self.kustomizations.iter().enumerate() {
            let id = |target: Target| {
                let group = target.kind.group();
                json!({"id": format!("{}_{}_{group}_{}", target.key.namespace, target.key.name, target.kind.name()), "v": "v1"})
            };
            let kustomization = json!({
                "metadata": self.metadata(&Target::kustomization(Self::git(index)), it),
                "spec": {"prune": true, "suspend": it.is_suspended},
                "status": {"inventory": {"entries": self.owned_by(Owner::Git(index)).map(id).collect::<Vec<_>>()}},
            });
            world.insert_kustomization(serde_json::from_value(kustomization).unwrap());
        }
        for (name, it) in NAMESPACES.into_iter().zip(&self.namespaces) {
            let metadata = serde_json::from_value(self.metadata(&Target::namespace(name), it)).unwrap();
            world.set_object(&Target::namespace(name), Some(Marked::of(metadata)));
        }
        for (target, it) in self.all().filter(|(it, _)| it.kind == Kind::Claim) {
            let claim = Claim { is_bound: true, is_going: it.is_deleting, ..Claim::default() };
            world.claims.set(&target.key, Some(claim));
            world.set_object(
                &target,
                Some(Marked::of(serde_json::from_value(self.metadata(&target, it)).unwrap())),
            );
        }
        world
    }
}
