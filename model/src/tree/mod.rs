//! What a renderer printed of a repository, and what merging it would do. No I/O.

mod approving;
mod changes;
mod chart;
mod claims;
mod diff;
mod offline;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::changes::Merge;
pub use self::diff::diff;
use crate::contents::placed;
use crate::manifest::shapes::{CHART_LABEL, HOOK};
use crate::manifest::{Object, Reference};
use crate::object::{Kind, Target};
use crate::object::{applier, origin};
use crate::release::Key;

/// An object's fields as they are before the merge.
pub type Now<'a> = &'a dyn Fn(&Reference) -> Option<Value>;

#[derive(Default)]
pub struct Tree {
    objects: Vec<Object>,
    /// By the HelmRelease or the Kustomization that their labels name.
    outputs: BTreeMap<Target, Vec<usize>>,
    /// Those that have no such labels.
    strays: Vec<usize>,
    /// Flux labels no hook, so they are kept apart.
    hooks: HashMap<Target, usize>,
    by_name: HashMap<Target, usize>,
    /// By release.
    chart_labels: HashMap<Key, BTreeSet<String>>,
}

impl Tree {
    /// `files` has each one's name and objects.
    pub fn new(files: Vec<(String, Vec<Object>)>) -> anyhow::Result<Self> {
        let (mut tree, mut sources) = (Self::default(), HashMap::new());
        for (file, objects) in files {
            for object in objects {
                let metadata = object.fields()["metadata"].take();
                let mut labels = strings(&metadata["labels"]);
                let owner =
                    origin(&labels).map(Target::release).or(applier(&labels).map(Target::kustomization));
                let reference = &object.reference;
                if reference.is_release() || reference.is_kustomization() || reference.is_claim() {
                    let first =
                        sources.entry((Target::of(reference), owner.clone())).or_insert_with(|| file.clone());
                    // One cluster's copy would hide that another has lost it.
                    if *first != file {
                        bail!(
                            "{reference} is in both {first} and {file}. If those are different clusters, compare each by itself, as diff --environments does"
                        );
                    }
                }
                let is_flux = reference.is_release() || reference.is_kustomization();
                if let Some(field) = is_flux.then(|| object.misfit()).flatten() {
                    bail!("{reference} in {file} has the wrong type in {field}");
                }
                if let Some((release, label)) = origin(&labels).zip(labels.remove(CHART_LABEL)) {
                    tree.chart_labels.entry(release).or_default().insert(label);
                }
                tree.add(object, owner, !metadata["annotations"][HOOK].is_null());
            }
        }
        Ok(tree)
    }

    /// Makes the objects that have no owner's labels this Kustomization's.
    pub fn give_strays_to(&mut self, kustomization: &Key) {
        if !self.strays.is_empty() {
            self.outputs
                .entry(Target::kustomization(kustomization.clone()))
                .or_default()
                .append(&mut self.strays);
        }
    }

    fn add(&mut self, mut object: Object, owner: Option<Target>, is_hook: bool) {
        let index = self.objects.len();
        object.reference = placed(std::mem::take(&mut object.reference), "");
        let target = Target::of(&object.reference);
        match owner {
            Some(owner) if !is_hook || owner.kind == Kind::Kustomization => {
                self.outputs.entry(owner).or_default().push(index)
            }
            _ if is_hook => drop(self.hooks.insert(target.clone(), index)),
            _ => self.strays.push(index),
        }
        self.by_name.insert(target, index);
        self.objects.push(object);
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The HelmReleases and Kustomizations that it has output of.
    pub fn owners(&self) -> impl Iterator<Item = &Target> {
        self.outputs.keys()
    }

    fn output(&self, owner: &Target) -> Option<impl Iterator<Item = &Object> + Clone + use<'_>> {
        Some(self.outputs.get(owner)?.iter().filter_map(|index| self.objects.get(*index)))
    }

    fn strays(&self) -> impl Iterator<Item = &Object> {
        self.strays.iter().filter_map(|index| self.objects.get(*index))
    }

    fn get(&self, target: &Target) -> Option<&Object> {
        self.objects.get(*self.by_name.get(target)?)
    }

    fn hook(&self, target: &Target) -> Option<&Object> {
        self.objects.get(*self.hooks.get(target)?)
    }

    fn all(&self, is_wanted: fn(&Reference) -> bool) -> impl Iterator<Item = &Object> {
        self.objects.iter().filter(move |it| is_wanted(&it.reference))
    }
}

/// Labels or annotations. YAML makes a number of `name: 123`.
fn strings(map: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let members = map.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    members.map(|(key, value)| (key.clone(), text(value))).collect()
}

/// As the API server would store it, with its name for a uid.
fn metadata(object: &Reference, fields: &Value) -> ObjectMeta {
    ObjectMeta {
        namespace: Some(object.namespace.clone()),
        name: Some(object.name.clone()),
        uid: Some(object.id().join("/")),
        labels: Some(strings(&fields["metadata"]["labels"])),
        annotations: Some(strings(&fields["metadata"]["annotations"])),
        ..ObjectMeta::default()
    }
}

/// A HelmRelease or a Kustomization with these fields.
fn parse<T: DeserializeOwned>(object: &Reference, mut fields: Value) -> anyhow::Result<T> {
    fields["metadata"] = json!(metadata(object, &fields));
    drop_nulls(&mut fields);
    serde_json::from_str(&fields.to_string())
        .ok()
        .with_context(|| format!("{object} has a field of the wrong type"))
}

/// As the API server does with an empty `upgrade:`.
fn drop_nulls(value: &mut Value) {
    if let Some(members) = value.as_object_mut() {
        members.retain(|_, member| !member.is_null());
        members.values_mut().for_each(drop_nulls);
    }
}
