//! A tree as if it were a cluster, so that a verdict can be asked of it.

use std::collections::{BTreeSet, HashMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::changes::matters;
use super::{Tree, chart, claims, metadata, parse};
use crate::contents::{Contents, Rank, Rules, Spared, Unknown, placed};
use crate::kustomization::Kustomization;
use crate::manifest::{Object, RESOURCE_POLICY, Reference};
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::Settings;
use crate::verdict::survey::{Listing, Survey, Want};
use crate::world::claims::{Claim, StatefulSet, owners_in};

/// Begins the name that stands for a claim's volume, where only its StorageClass is known.
pub const OF_CLASS: &str = "of class ";

pub struct Offline<'a> {
    pub survey: Survey,
    before: &'a Tree,
    after: &'a Tree,
    settings: &'a Settings,
    by_namespace: HashMap<String, Vec<Reference>>,
    /// By claim: the volume that reserves itself for it.
    reserved: HashMap<Key, String>,
}

impl<'a> Offline<'a> {
    /// Of `before`. `after` only decides what one tree cannot.
    pub fn new(before: &'a Tree, after: &'a Tree, settings: &'a Settings) -> anyhow::Result<Self> {
        let mut offline = Self {
            survey: Survey::default(),
            before,
            after,
            settings,
            by_namespace: HashMap::new(),
            reserved: HashMap::new(),
        };
        before
            .all(|it| matches!(&*it.kind, "PersistentVolume" | "StorageClass"))
            .for_each(|it| offline.add_storage(it));
        let described =
            before.all(|it| it.is_release() || it.is_kustomization()).map(|it| Target::of(&it.reference));
        let owners: BTreeSet<Target> = described.chain(before.owners().cloned()).collect();
        for owner in owners.iter().filter(|it| !it.reference().is_unnamed()) {
            match owner.kind {
                Kind::Release => offline.add_release(owner)?,
                _ => offline.add_kustomization(owner)?,
            }
        }
        for namespace in after.all(Reference::is_namespace) {
            let (world, target) = (&mut offline.survey.world, Target::of(&namespace.reference));
            if world.marked(&target).is_none() {
                world.set_object(&target, Some(Marked::of(metadata(&namespace.reference, &Value::Null))));
            }
        }
        Ok(offline)
    }

    fn add_storage(&mut self, object: &Object) {
        let (name, fields) = (&object.reference.name, object.fields());
        let (volume, policy) = match object.reference.kind == "StorageClass" {
            true => (format!("{OF_CLASS}{name}"), fields["reclaimPolicy"].as_str().unwrap_or("Delete")),
            false => {
                (name.clone(), fields["spec"]["persistentVolumeReclaimPolicy"].as_str().unwrap_or("Retain"))
            }
        };
        let claim = &fields["spec"]["claimRef"];
        let claim = claim["namespace"].as_str().zip(claim["name"].as_str());
        self.reserved.extend(claim.map(|(namespace, name)| (Key::new(namespace, name), volume.clone())));
        self.survey.reclaim_policies.insert(volume, policy.to_owned());
    }

    /// One that is known only by its output's labels is taken to prune.
    fn add_kustomization(&mut self, owner: &Target) -> anyhow::Result<()> {
        let fields = self.before.get(owner).map_or(json!({"spec": {"prune": true}}), Object::fields);
        let mut it: Kustomization = parse(&owner.reference(), fields)?;
        match self.before.output(owner) {
            Some(output) => {
                let objects: Vec<&Object> = output.filter(|it| !it.reference.is_unnamed()).collect();
                if it.spec.kube_config.is_none() {
                    objects
                        .iter()
                        .for_each(|object| self.add_object(&object.reference, &object.fields(), owner));
                }
                it = it.with_inventory(objects.into_iter().map(|it| it.reference.clone()).collect());
            }
            None if it.spares_everything(true).is_none() || self.after.output(owner).is_some() => {
                let cause = "the renderer printed nothing of what it had applied".to_owned();
                self.survey.answered.insert(Want::Kustomization(owner.key.clone()), Some(cause));
            }
            None => {}
        }
        self.survey.world.insert_kustomization(it);
        Ok(())
    }

    fn add_release(&mut self, owner: &Target) -> anyhow::Result<()> {
        let (before, key) = (self.before, &owner.key);
        let mut fields = before.get(owner).map_or(json!({}), Object::fields);
        let (folder, labelled) =
            (chart::folder(key, &fields, &|it| before.fields_of(it)), before.chart_names(key));
        let is_named = fields["spec"]["chart"]["spec"]["sourceRef"]["kind"] == "HelmRepository";
        let chart = labelled.first().filter(|_| labelled.len() == 1 && !is_named).cloned().or(folder);
        let new: Release = parse(&owner.reference(), fields.clone())?;
        let (storage, target) = (new.storage(), new.target_namespace());
        let revision = json!({"name": storage.name, "namespace": target, "version": 1, "status": "deployed", "chartName": chart.unwrap_or_default()});
        fields["status"] = json!({"storageNamespace": storage.namespace, "history": [revision]});
        let release: Release = parse(&owner.reference(), fields)?;
        if !release.is_remote() {
            let output = before.output(owner).into_iter().flatten().filter(|it| !it.reference.is_unnamed());
            for object in output {
                let reference = placed(object.reference.clone(), target);
                // Of most objects, a verdict asks only whether they are there.
                let is_read = reference.group() == "apps" || matters(&reference, self.settings);
                let fields = if is_read { object.fields() } else { Value::Null };
                self.add_object(&reference, &fields, owner);
                for hook in
                    claims::mounted(&reference, &fields).iter().filter_map(|it| before.hook(&Target::of(it)))
                {
                    self.add_object(&hook.reference, &hook.fields(), owner);
                }
            }
        }
        self.survey.world.releases.insert(release);
        Ok(())
    }

    fn add_object(&mut self, object: &Reference, fields: &Value, owner: &Target) {
        let mut metadata = metadata(object, fields);
        if let Some(known) = self.survey.objects.get_mut(object) {
            if Marked::of(metadata.clone()).says_keep() {
                known.annotations.insert(RESOURCE_POLICY.to_owned(), "keep".to_owned());
            }
            // Its labels are those of whichever applied it last. That may be the one that drops it.
            if self.after.output(owner).is_some_and(|mut all| all.any(|it| it.reference.id() == object.id()))
            {
                return;
            }
            let keep = known.says_keep().then(|| (RESOURCE_POLICY.to_owned(), "keep".to_owned()));
            metadata.annotations.get_or_insert_default().extend(keep);
        } else {
            self.by_namespace.entry(object.namespace.clone()).or_default().push(object.clone());
        }
        if object.is_claim() {
            self.add_claim(object, &fields["spec"], &metadata);
        } else if object.is("apps", "StatefulSet") {
            self.add_set(object, fields, &metadata);
        }
        self.survey.note(object, metadata, self.settings);
    }

    fn add_set(&mut self, set: &Reference, fields: &Value, own: &ObjectMeta) {
        let deletes = fields["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
        let (api_version, kind, name, uid) = (
            set.api_version.clone(),
            set.kind.clone(),
            set.name.clone(),
            own.uid.clone().unwrap_or_default(),
        );
        let owners = deletes
            .then(|| vec![OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() }]);
        let mut prefixes = BTreeSet::new();
        // One that is scaled to zero has run before.
        for (claim, template) in claims::of_set(set, fields, 0..claims::replicas(fields).max(1)) {
            let metadata = ObjectMeta { owner_references: owners.clone(), ..metadata(&claim, &Value::Null) };
            prefixes.insert(claim.name.trim_end_matches(|it: char| it.is_ascii_digit()).to_owned());
            self.add_claim(&claim, &template["spec"], &metadata);
            self.by_namespace.entry(claim.namespace.clone()).or_default().push(claim.clone());
            self.survey.note(&claim, metadata, self.settings);
        }
        self.survey.world.claims.set_stateful_set(
            &set.key(),
            Some(StatefulSet { prefixes: Vec::from_iter(prefixes), ..StatefulSet::default() }),
        );
    }

    fn add_claim(&mut self, object: &Reference, spec: &Value, metadata: &ObjectMeta) {
        let named = spec["volumeName"]
            .as_str()
            .map(String::from)
            .or_else(|| self.reserved.get(&object.key()).cloned());
        let claim = Claim {
            size: spec["resources"]["requests"]["storage"].as_str().map(String::from),
            volume: named
                .or(Some(format!("{OF_CLASS}{}", spec["storageClassName"].as_str().unwrap_or_default()))),
            is_bound: true,
            owners: owners_in(metadata),
            goes_with: metadata.owner_references.iter().flatten().next().map(|it| it.uid.clone()),
            ..Claim::default()
        };
        self.survey.world.claims.set(&object.key(), Some(claim));
    }

    /// All else is in the survey from the start.
    pub fn answer(&mut self, want: Want) {
        match &want {
            Want::Contents(key) => self.read_contents(key),
            Want::Inside(namespace) => {
                let all = self.by_namespace.get(namespace).into_iter().flatten();
                let objects =
                    all.filter_map(|it| Some((it.clone(), self.survey.objects.get(it)?.clone()))).collect();
                self.survey.listings.insert(want.clone(), Listing { objects, unread: Vec::new() });
            }
            // A renderer prints `crds/`, which Helm never deletes, as it prints a template. So only what Git still wants counts.
            Want::Instances(crd) => {
                let fields = self
                    .before
                    .fields_of(&Kind::Crd.named(Key::new("", crd)).reference())
                    .unwrap_or_default();
                let (group, kind) =
                    (crd.split_once('.').unwrap_or_default().1, fields["spec"]["names"]["kind"].as_str());
                let wanted = self
                    .after
                    .objects
                    .iter()
                    .filter(|it| Some(&*it.reference.kind) == kind && it.reference.group() == group);
                let objects = wanted
                    .map(|it| (it.reference.clone(), Marked::of(metadata(&it.reference, &it.fields()))))
                    .collect();
                self.survey.listings.insert(want.clone(), Listing { objects, unread: Vec::new() });
            }
            _ => {}
        }
        self.survey.answered.insert(want, None);
    }

    fn read_contents(&mut self, key: &Key) {
        let (before, mut contents) = (self.before, Contents::default());
        let Some(release) = self.survey.world.releases.shared(key) else { return };
        match before.output(&Target::release(key.clone())) {
            Some(output) => {
                let (output, target) =
                    (output.filter(|it| !it.reference.is_unnamed()), release.target_namespace());
                let mounted = output.clone().filter(|it| it.reference.group() == "apps");
                let mounted = mounted
                    .flat_map(|it| claims::mounted(&placed(it.reference.clone(), target), &it.fields()));
                let hooks = mounted
                    .filter_map(|it| before.hook(&Target::of(&it)))
                    .map(|it| (it.clone(), Some(Spared::Hook)));
                let objects = output.map(|it| (it.clone(), None)).chain(hooks).collect();
                let rank = Rank { deployed: Some(1), ..Rank::NEWEST };
                contents.add_objects(objects, target, rank, &Rules::of(&release, self.settings));
            }
            None => contents.unknown = Some(Unknown::Unrendered),
        }
        self.survey.note_contents(&release, contents);
    }
}
