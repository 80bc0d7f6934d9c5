//! What Flux would do to the world as it is, once the tree is merged.

use std::collections::{BTreeSet, HashSet};

use anyhow::ensure;
use helmrelease::intent::Choice;
use helmrelease::keys;
use serde_json::{Value, json};

use super::{Now, Tree, chart, claims, parse, strings};
use crate::contents::{is_data, placed};
use crate::kustomization::Kustomization;
use crate::manifest::{Object, Reference, known_start};
use crate::object::applier;
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::settings::Settings;
use crate::verdict::report::{Gap, Verdict, Why};
use crate::verdict::{Change, Upgrade};
use crate::world::World;

/// Renderers leave these out unless they are told not to.
const OFTEN_SKIPPED: [&str; 2] = ["CustomResourceDefinition", "Secret"];

#[derive(Default)]
pub struct Merge {
    pub changes: Vec<Change>,
    /// New HelmReleases, since one may be a successor.
    arrivals: Vec<Release>,
    /// The Kustomizations that this very merge gives `prune: true`.
    pruning: Vec<Key>,
    unnamed: BTreeSet<Reference>,
    unrendered: BTreeSet<Reference>,
}

struct Planner<'a> {
    tree: &'a Tree,
    world: &'a World,
    settings: &'a Settings,
    now: Now<'a>,
    skipped: Vec<&'static str>,
    merge: Merge,
}

impl Tree {
    /// `is_live`: the world is a cluster, and so has kinds that the renderer may have skipped.
    pub fn merge_into(
        &self,
        world: &World,
        settings: &Settings,
        now: Now<'_>,
        is_live: bool,
    ) -> anyhow::Result<Merge> {
        let renders_charts = self.owners().any(|it| it.kind == Kind::Release);
        let is_skipped = |kind: &&str| {
            is_live && renders_charts && self.objects.iter().all(|it| it.reference.kind != *kind)
        };
        let skipped = OFTEN_SKIPPED.into_iter().filter(is_skipped).collect();
        let mut planner = Planner { tree: self, world, settings, now, skipped, merge: Merge::default() };
        let described = self.all(Reference::is_kustomization).map(|it| Target::of(&it.reference));
        let all: BTreeSet<Target> = described.chain(self.owners().cloned()).collect();
        for owner in all.iter().filter(|it| it.kind == Kind::Kustomization) {
            planner.kustomization(owner)?;
        }
        for owner in all.iter().filter(|it| it.kind == Kind::Release) {
            let output = self.output(owner).into_iter().flatten();
            for child in output.filter(|it| it.reference.is_release()) {
                planner.release(&placed(child.reference.clone(), &owner.key.namespace), child.fields())?;
            }
        }
        for stray in self.strays().filter(|it| it.reference.is_release()) {
            planner.release(&stray.reference, stray.fields())?;
        }
        // The input may be charts' output alone.
        for owner in all.iter().filter(|it| it.kind == Kind::Release && self.get(it).is_none()) {
            world.release(owner).into_iter().for_each(|old| planner.upgrade(old, old, &Value::Null));
        }
        Ok(planner.merge)
    }
}

impl Merge {
    /// Before the verdict is asked for.
    pub fn prepare(&mut self, world: &mut World) {
        self.arrivals.drain(..).for_each(|release| world.releases.insert(release));
        for key in &self.pruning {
            world.change_kustomization(key, |it| it.spec.prune = true);
        }
    }

    /// Adds what could not be compared.
    pub fn qualify(self, verdict: &mut Verdict) {
        verdict.objects.unknown.extend(self.unnamed.into_iter().map(Gap::Unnamed));
        verdict.unrendered.extend(self.unrendered);
    }
}

impl Planner<'_> {
    fn kustomization(&mut self, owner: &Target) -> anyhow::Result<()> {
        let (tree, old) = (self.tree, self.world.kustomization(&owner.key));
        let spec = tree.get(owner).map(Object::fields).unwrap_or_default()["spec"].take();
        let Some(output) = tree.output(owner) else {
            let has_applied = old.is_some_and(|it| !(it.spec.suspend && spec["suspend"] == true));
            self.merge.unrendered.extend(has_applied.then(|| owner.reference()));
            return Ok(());
        };
        let applied: HashSet<[&str; 4]> =
            old.into_iter().flat_map(|it| it.inventory.iter().flatten()).map(Reference::id).collect();
        let mut objects = Vec::new();
        for object in output {
            objects.push((place(object, old, &applied)?, object));
        }
        let unnamed = self.unnamed(objects.iter().map(|(it, _)| it));
        if let Some(old) = old {
            let wanted: HashSet<[&str; 4]> = objects.iter().map(|(it, _)| it.id()).collect();
            let is_missing = |it: &&Reference| {
                !wanted.contains(&it.id()) && !unnamed.iter().any(|unnamed| unnamed.may_stand_for(it))
            };
            let (skipped, stale): (Vec<Reference>, Vec<Reference>) = old
                .inventory
                .iter()
                .flatten()
                .filter(is_missing)
                .cloned()
                .partition(|it| self.skipped.contains(&it.kind.as_str()));
            self.merge.unrendered.extend(skipped.into_iter().filter(Reference::is_crd));
            self.merge.changes.push(Change::Prune(owner.key.clone(), stale));
            self.merge.pruning.extend((spec["prune"] == true).then(|| owner.key.clone()));
            if old.spec.suspend || old.spec.kube_config.is_some() {
                return Ok(());
            }
        }
        let is_forced = spec["force"] == true || (spec.is_null() && old.is_some_and(|it| it.spec.force));
        for (reference, object) in objects.iter().filter(|(it, _)| !it.is_unnamed()) {
            let replaced = match Target::of(reference).kind {
                Kind::Release => self.release(reference, object.fields()).map(|()| Vec::new())?,
                Kind::Claim => {
                    Vec::from_iter(claims::forced(reference, &object.fields(), is_forced, self.now))
                }
                Kind::StatefulSet => claims::scaled_away(reference, &object.fields(), self.now),
                _ => continue,
            };
            self.merge.changes.extend(replaced.into_iter().map(|(claim, why)| Change::Replace(claim, why)));
        }
        Ok(())
    }

    /// Notes those that may be data, or lead to some. Returns those that may be a known object under a new name.
    fn unnamed<'b>(&mut self, objects: impl Iterator<Item = &'b Reference>) -> Vec<Reference> {
        let unnamed: Vec<&Reference> = objects.filter(|it| it.is_unnamed()).collect();
        let noted = unnamed.iter().filter(|it| matters(it, self.settings));
        self.merge.unnamed.extend(noted.copied().cloned());
        unnamed.into_iter().filter(|it| (self.now)(it).is_none()).cloned().collect()
    }

    fn release(&mut self, reference: &Reference, mut fields: Value) -> anyhow::Result<()> {
        let (key, original) = (reference.key(), fields.clone());
        let old = self.world.releases.get(&key);
        if let Some(old) = old {
            self.name_the_chart(old, &mut fields);
        }
        let mut new: Release = parse(reference, fields)?;
        let spec = &new.spec;
        if [&spec.release_name, &spec.target_namespace, &spec.storage_namespace, new.naming().chart.reference]
            .iter()
            .any(|text| known_start(text).is_some())
        {
            self.merge.unnamed.insert(reference.clone());
            old.into_iter().for_each(|old| self.upgrade(old, old, &original));
            return Ok(());
        }
        let Some(old) = old else {
            let holder = self.world.releases.claimants(&new.identity()).next();
            holder.into_iter().for_each(|holder| self.upgrade(holder, &new, &original));
            self.merge.arrivals.push(new);
            return Ok(());
        };
        // An apply leaves the marks, and takes away an approval that Git no longer has.
        let stays = |(name, _): &(&String, &String)| {
            *name != keys::REINSTALL && (*name != keys::DELETION_POLICY || old.choice() != Choice::Uninstall)
        };
        for (name, value) in old.annotations.iter().filter(stays) {
            new.annotations.entry(name.clone()).or_insert_with(|| value.clone());
        }
        match old.naming().reinstall_as(&new.naming(), old.suspend && !new.suspend) {
            Some(change) => self.merge.changes.push(Change::Reinstall { new: Box::new(new), change }),
            None => self.upgrade(old, &new, &original),
        }
        Ok(())
    }

    /// Flux reinstalls for a chart that is renamed behind `chartRef` too, so that is written as `chart` would be.
    fn name_the_chart(&self, old: &Release, fields: &mut Value) {
        let (key, installed) = (old.key(), old.naming().chart.installed);
        if installed.is_empty() {
            fields["spec"].as_object_mut().map(|spec| spec.remove("chart"));
        } else if chart::source_of(&key, fields).is_some()
            && let Some(name) = chart::folder(&key, fields, &|it| self.tree.fields_of(it))
            && name != installed
            && !self.tree.chart_names(&key).contains(installed)
            && (self.now)(&Target::release(key.clone()).reference())
                .and_then(|before| chart::folder(&key, &before, self.now))
                .is_some_and(|before| before != name)
        {
            fields["spec"]["chart"] =
                json!({"spec": {"chart": name, "sourceRef": {"kind": "HelmRepository"}}});
        }
    }

    /// `new`, which has these `fields`, upgrades the Helm release of `old`.
    fn upgrade(&mut self, old: &Release, new: &Release, fields: &Value) {
        let (tree, owner) = (self.tree, Target::release(new.key()));
        let Some(output) = tree.output(&owner) else {
            return self.merge.unrendered.extend((!(old.suspend && new.suspend)).then(|| owner.reference()));
        };
        let (mut wanted, mut replaced) = (Vec::new(), Vec::new());
        for object in output {
            let reference = placed(object.reference.clone(), old.target_namespace());
            if reference.group() == "apps" {
                let workload = object.fields();
                replaced.extend(claims::scaled_away(&reference, &workload, self.now));
                let mut hooks = claims::mounted(&reference, &workload);
                hooks.retain(|it| {
                    tree.hook(&Target::of(it))
                        .is_some_and(|hook| claims::is_remade_by_upgrades(&hook.fields()))
                });
                hooks.retain(|_| self.runs_hooks(&owner, fields));
                replaced.extend(hooks.into_iter().map(|claim| (claim, Why::HookRunsAgain)));
            }
            wanted.push(reference);
        }
        replaced.dedup_by(|(a, _), (b, _)| a == b);
        let (unnamed, skipped) = (self.unnamed(wanted.iter()), self.skipped.clone());
        let upgrade = Upgrade { release: old.key(), by: new.key(), wanted, unnamed, skipped, replaced };
        self.merge.changes.push(Change::Upgrade(upgrade));
    }

    fn runs_hooks(&self, release: &Target, fields: &Value) -> bool {
        let (key, before) = (&release.key, (self.now)(&release.reference()).unwrap_or_default());
        fields["spec"]["upgrade"]["disableHooks"] != true
            && chart::version(key, fields, &|it| self.tree.fields_of(it))
                != chart::version(key, &before, self.now)
    }
}

/// It is data, or its deletion may delete some.
pub fn matters(object: &Reference, settings: &Settings) -> bool {
    let kind = Target::of(object).kind;
    kind.is_a_holder()
        || kind == Kind::StatefulSet
        || is_data(object, &settings.data_kinds)
        || known_start(&object.kind).is_some()
}

/// Gives an object the namespace that Flux would, and never guesses one.
fn place(
    object: &Object,
    kustomization: Option<&Kustomization>,
    applied: &HashSet<[&str; 4]>,
) -> anyhow::Result<Reference> {
    let (reference, target) = (&object.reference, kustomization.map_or("", |it| &it.spec.target_namespace));
    let [group, kind, namespace, name] = reference.id();
    let without = Reference { namespace: String::new(), ..reference.clone() };
    // A renderer that writes Flux's labels has applied `targetNamespace` too, and knows if the merge changes it.
    let is_placed =
        || !namespace.is_empty() && applier(&strings(&object.fields()["metadata"]["labels"])).is_some();
    if applied.contains(&without.id()) {
        return Ok(without);
    }
    if !target.is_empty() && target != namespace && !is_placed() {
        return Ok(placed(without, target));
    }
    let lacks_its_namespace =
        namespace.is_empty() && applied.iter().any(|it| [it[0], it[1], it[3]] == [group, kind, name]);
    ensure!(
        !lacks_its_namespace,
        "{reference} in the input has no namespace, and the Kustomization has no targetNamespace"
    );
    Ok(reference.clone())
}
