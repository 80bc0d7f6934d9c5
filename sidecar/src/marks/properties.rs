//! Over random worlds: once the marks are written, admission refuses exactly what the verdict obstructs.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use helmrelease::keys;
use jiff::Timestamp;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};
use serde_json::{Value, json};

use super::{Marks, protection};
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::{Feature, Settings};
use crate::stakes::claims::Claim;
use crate::stakes::summary::{Datum, Place, Summary};
use crate::stakes::{View, World, obstacles};

const RELEASES: usize = 5;
const KUSTOMIZATIONS: usize = 3;
const NAMESPACES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Nobody,
    Chart(usize),
    Git(usize),
}

/// What any of the three kinds has. Owners may form rings, since labels can be forged.
#[derive(Clone, Debug)]
struct Object {
    owner: Owner,
    policy: Option<&'static str>,
    is_deleting: bool,
    is_suspended: bool,
    is_exempt: bool,
    has_stale_marks: bool,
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
struct Cluster {
    releases: Vec<Installed>,
    kustomizations: Vec<Object>,
    namespaces: Vec<Object>,
    features: Vec<Feature>,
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

fn clusters() -> impl Strategy<Value = Cluster> {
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
    (vec(release, RELEASES), vec(objects(), KUSTOMIZATIONS), vec(objects(), NAMESPACES.len()), features)
        .prop_map(|(releases, kustomizations, namespaces, features)| Cluster {
            releases,
            kustomizations,
            namespaces,
            features,
        })
}

impl Cluster {
    fn key(&self, release: usize) -> Key {
        Key::new(NAMESPACES[self.releases[release].home], &format!("r{release}"))
    }

    fn git(index: usize) -> Key {
        Key::new("flux-system", &format!("k{index}"))
    }

    fn all(&self) -> impl Iterator<Item = (Target, &Object)> {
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
    }

    fn owned_by(&self, owner: Owner) -> impl Iterator<Item = Target> {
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
            && target.kind != Kind::Namespace;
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
        world.index.insert(Rc::new(serde_json::from_str(&release.to_string()).unwrap()));

        let mut claims = |name: &str, is_there: bool| {
            let claim = Key::new(NAMESPACES[it.target], &format!("{name}{index}"));
            world.claims.set(&claim, is_there.then(Claim::default));
            Vec::from_iter(is_there.then_some(Datum::Claim(claim.name)))
        };
        let place = Place {
            destroyed: claims("destroyed", it.destroys),
            left: claims("left", it.leaves),
            locked: Vec::new(),
        };
        let templated = |kind: Kind| {
            self.owned_by(Owner::Chart(index)).filter(move |it| it.kind == kind).map(|it| it.key)
        };
        let summary = Summary {
            taken_by: (storage != key).then(|| Box::new(storage.clone())),
            release: key.clone(),
            storage,
            holds: it.destroys.then(|| "a claim".to_owned()),
            places: BTreeMap::from([(NAMESPACES[it.target].to_owned(), place)]),
            children: templated(Kind::Release).collect(),
            kustomizations: templated(Kind::Kustomization).collect(),
            namespaces: templated(Kind::Namespace).map(|it| it.name).collect(),
            ..Summary::default()
        };
        world.set_summary(&key.name, Some(summary));
    }

    fn world(&self) -> World {
        let mut world = World::default();
        (0..RELEASES).for_each(|index| self.install(index, &mut world));
        for (index, it) in self.kustomizations.iter().enumerate() {
            let id = |target: Target| {
                let group = target.kind.api_version().split_once('/').map_or("", |(group, _)| group);
                json!({"id": format!("{}_{}_{group}_{}", target.key.namespace, target.key.name, target.kind.name()), "v": "v1"})
            };
            let kustomization = json!({
                "metadata": self.metadata(&Target::kustomization(Self::git(index)), it),
                "spec": {"prune": true, "suspend": it.is_suspended},
                "status": {"inventory": {"entries": self.owned_by(Owner::Git(index)).map(id).collect::<Vec<_>>()}},
            });
            world.kustomizations.insert(Self::git(index), serde_json::from_value(kustomization).unwrap());
        }
        for (name, it) in NAMESPACES.into_iter().zip(&self.namespaces) {
            let metadata = serde_json::from_value(self.metadata(&Target::namespace(name), it)).unwrap();
            world.namespaces.insert(name.to_owned(), Marked::of(metadata));
        }
        world
    }

    /// Follows a DELETE as Flux and Kubernetes would, with no help from the verdict. Returns the releases whose data goes.
    fn losses(
        &self,
        target: &Target,
        admits: &impl Fn(&Target) -> bool,
        seen: &mut BTreeSet<Target>,
    ) -> Vec<usize> {
        let (_, object) = self.all().find(|(it, _)| it == target).unwrap();
        if object.is_deleting || !seen.insert(target.clone()) || !admits(target) {
            return Vec::new();
        }
        let index = || target.key.name[1..].parse::<usize>().unwrap();
        let (mut lost, next): (Vec<usize>, Vec<Target>) = match target.kind {
            // Approving a Namespace approves all that is in it.
            Kind::Namespace if object.policy == Some("uninstall") => Default::default(),
            Kind::Namespace => {
                let is_there =
                    |it: &Installed| NAMESPACES[it.target] == target.key.name && !it.object.is_deleting;
                (
                    (0..RELEASES)
                        .filter(|it| {
                            is_there(&self.releases[*it])
                                && (self.releases[*it].destroys || self.releases[*it].leaves)
                        })
                        .collect(),
                    Vec::new(),
                )
            }
            _ if object.is_suspended
                && (target.kind == Kind::Kustomization || object.policy == Some("orphan")) =>
            {
                Default::default()
            }
            Kind::Release => (
                Vec::from_iter(self.releases[index()].destroys.then(index)),
                self.owned_by(Owner::Chart(index())).collect(),
            ),
            _ => (Vec::new(), self.owned_by(Owner::Git(index())).collect()),
        };
        lost.extend(next.iter().flat_map(|it| self.losses(it, admits, seen)));
        lost
    }
}

/// Writes one object's marks, as the sidecar would. Returns whether they changed.
fn mark(world: &mut World, settings: &Settings, target: &Target) -> bool {
    let view = View { world, settings, now: Timestamp::UNIX_EPOCH };
    let write = |marks: Marks, annotations: &mut BTreeMap<String, String>| {
        let before = annotations.clone();
        for (key, value) in marks.annotations {
            annotations.remove(&key);
            annotations.extend(value.map(|value| (key, value)));
        }
        *annotations != before
    };
    match target.kind {
        Kind::Release => {
            let mut release: Release = world.index.get(&target.key).unwrap().clone();
            let has_changed = !release.deleting
                && write(protection::on_release(&release, &view).0, &mut release.annotations);
            world.index.insert(Rc::new(release));
            has_changed
        }
        Kind::Kustomization => {
            let marks = protection::on_kustomization(&world.kustomizations[&target.key], &view);
            settings.protects()
                && write(marks, &mut world.kustomizations.get_mut(&target.key).unwrap().marked.annotations)
        }
        _ => {
            let marks =
                protection::on_namespace(&target.key.name, &world.namespaces[&target.key.name], &view);
            write(marks, &mut world.namespaces.get_mut(&target.key.name).unwrap().annotations)
        }
    }
}

/// For a release, the policy's own rule. The other two are the chart's CEL, which the scenarios run on the API server.
fn admits(world: &World, settings: &Settings, target: &Target) -> bool {
    let Some(marked) = world.marked(target) else {
        return settings.deletion_refusal(world.release(target).unwrap()).is_none();
    };
    marked.annotation(keys::BLOCKED_BY).is_none()
        || marked.deleted_at.is_some()
        || marked.annotation(keys::DELETION_POLICY) == Some("uninstall")
        || (target.kind == Kind::Kustomization && world.kustomizations[&target.key].spec.suspend)
}

#[test]
fn admission_refuses_exactly_what_the_verdict_obstructs_and_lets_no_unapproved_data_go() {
    let config = ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let answers = std::cell::RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&clusters(), |cluster| {
        let (mut world, settings) =
            (cluster.world(), Settings { features: cluster.features.clone(), ..Settings::default() });
        let mut round = || cluster.all().filter(|(target, _)| mark(&mut world, &settings, target)).count();
        prop_assert!((0..3).any(|_| round() == 0), "the marks never settle");

        let view = View { world: &world, settings: &settings, now: Timestamp::UNIX_EPOCH };
        let admits = |target: &Target| admits(&world, &settings, target);
        for (target, _) in cluster.all() {
            let obstacles = obstacles::of(&view, &target);
            prop_assert_eq!(admits(&target), obstacles.is_empty(), "{}: {:?}", target, obstacles);
            answers.borrow_mut().insert((target.kind, obstacles.is_empty()));
            for lost in cluster.losses(&target, &admits, &mut BTreeSet::new()) {
                let is_approved = cluster.releases[lost].object.policy == Some("uninstall");
                prop_assert!(
                    is_approved || !settings.protects(),
                    "deleting {} destroys the data of r{}",
                    target,
                    lost
                );
            }
        }
        Ok(())
    });
    result.unwrap();
    assert_eq!(answers.borrow().len(), 6, "each kind is both admitted and refused");
}
