//! The objects that may be data, and the StatefulSets that lead to some. Namespaces are in the world itself.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::claims::Set;
use crate::object::{Kind, Marked, Target};
use crate::release::Key;

#[derive(Default)]
pub struct Data {
    objects: BTreeMap<Kind, BTreeMap<Key, Box<Marked>>>,
    /// The owner that an object's mark names, and the object.
    by_owner: BTreeSet<(Target, Target)>,
    pub sets: HashMap<Key, Set>,
    /// Those that Flux has applied with the policy Retain. Git can make them again, and their claims.
    pub static_volumes: HashSet<String>,
    /// By CRD: its kind, once the objects of that have been listed.
    pub kinds: HashMap<String, Kind>,
    /// The CRDs whose objects may be data, and have not been listed.
    pub unlisted: HashSet<String>,
}

impl Data {
    pub fn get(&self, target: &Target) -> Option<&Marked> {
        self.objects.get(&target.kind)?.get(&target.key).map(Box::as_ref)
    }

    /// Returns the version that it replaces.
    pub fn set(&mut self, target: &Target, marked: Option<Marked>) -> Option<Marked> {
        // Most volumes are a provisioner's, and can get no mark.
        let matters = |it: &Marked| target.kind != Kind::Volume || it.is_of_interest();
        let of_its_kind = self.objects.entry(target.kind.clone()).or_default();
        let before = of_its_kind.remove(&target.key);
        if let Some(owner) = before.as_ref().and_then(|it| it.node().owner()) {
            self.by_owner.remove(&(owner, target.clone()));
        }
        if let Some(marked) = marked.filter(matters) {
            self.by_owner.extend(marked.node().owner().map(|owner| (owner, target.clone())));
            of_its_kind.insert(target.key.clone(), Box::new(marked));
        }
        before.map(|it| *it)
    }

    pub fn all(&self) -> impl Iterator<Item = (&Kind, &Key, &Marked)> {
        self.objects.iter().flat_map(|(kind, all)| all.iter().map(move |(key, it)| (kind, key, it.as_ref())))
    }

    pub fn of_kind(&self, kind: &Kind) -> impl Iterator<Item = (&Key, &Marked)> + use<'_> {
        self.objects.get(kind).into_iter().flatten().map(|(key, it)| (key, it.as_ref()))
    }

    pub fn inside<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = (&'a Kind, &'a Key, &'a Marked)> {
        self.objects.iter().flat_map(move |(kind, all)| {
            let there =
                all.range(Key::new(namespace, "")..).take_while(move |(key, _)| key.namespace == namespace);
            there.map(move |(key, it)| (kind, key, it.as_ref()))
        })
    }

    pub fn marked_for(&self, owner: &Target) -> impl Iterator<Item = &Target> + use<'_> {
        let (owner, least) = (owner.clone(), Target::release(Key::default()));
        let onwards = self.by_owner.range((owner.clone(), least)..);
        onwards.take_while(move |(it, _)| *it == owner).map(|(_, target)| target)
    }

    /// The kinds that are not built in, and have objects here.
    pub fn other_kinds(&self) -> impl Iterator<Item = &Kind> {
        self.objects.keys().filter(|kind| matches!(kind, Kind::Other(_)))
    }

    pub fn crd_of(&self, kind: &Kind) -> Option<Target> {
        let name = self.kinds.iter().find(|(_, it)| *it == kind)?.0;
        Some(Kind::Crd.named(Key::new("", name)))
    }
}
