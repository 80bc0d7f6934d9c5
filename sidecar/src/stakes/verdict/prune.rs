//! A Kustomization's deletion, or a change of what it applies.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{bail, ensure};
use helmrelease::intent::Choice;
use helmrelease::keys;
use serde_json::json;

use super::report::{Entry, Gap, Lists, Why};
use super::survey::{Live, Want};
use super::{Change, Walk};
use crate::kustomization::Kustomization;
use crate::manifest::{Object, Reference};
use crate::object::{Kind, Target, exemption};
use crate::release::{Key, Release};
use crate::stakes::claims;
use crate::stakes::contents::is_data;
use crate::stakes::index::Index;

impl Walk<'_> {
    /// It prunes what is `stale`. With `None` it is itself deleted.
    pub(super) fn follow_kustomization(&mut self, key: &Key, stale: Option<&Vec<Reference>>) {
        if let Some(Err(error)) = self.ask(Want::Kustomization(key.clone())) {
            self.verdict
                .objects
                .unknown
                .push(Gap::Unread(Target::kustomization(key.clone()).reference(), error.clone()));
        }
        let Some(kustomization) = self.view.world.kustomizations.get(key) else { return };
        let mut lists = std::mem::take(&mut self.verdict.objects);
        let spares_all =
            kustomization.spares_all(stale.is_none()).map(|why| Why::NotPruned(key.clone(), why));
        let pruned = Why::Pruned(key.clone());
        let mut owners = Vec::new();
        for object in stale.or(kustomization.inventory.as_ref()).into_iter().flatten() {
            if kustomization.spec.kube_config.is_some() && spares_all.is_none() {
                lists.unknown.push(Gap::RemotePrune(object.clone(), key.clone()));
                continue;
            }
            let Some(live) = self.as_applied(object) else { continue };
            let own_reason = live.and_then(|live| match live.applier {
                Some(owner) if owner == *key => live.exemption.map(Why::Exempt),
                other => Some(Why::Passed(other)),
            });
            match spares_all.clone().or(own_reason) {
                Some(why) => lists.leaves.push(Entry::new(object, why)),
                None => {
                    self.delete(Entry::new(object, pruned.clone()), &pruned, &mut lists);
                    owners.push(object);
                }
            }
        }
        owners.into_iter().for_each(|object| self.collect_claims_of(object, &mut lists));
        self.verdict.objects = lists;
    }

    /// Lists the claims that the garbage collector deletes with a StatefulSet, or with an operator's resource.
    pub(super) fn collect_claims_of(&mut self, object: &Reference, lists: &mut Lists) {
        let (owner, namespace) = (Target::of(object), &object.namespace);
        let why = match owner.kind {
            Kind::StatefulSet => Why::WithItsSet,
            Kind::Other(_) if object.is_custom() && !namespace.is_empty() => Why::WithItsOwner,
            _ => return,
        };
        let may_own = why == Why::WithItsSet || is_data(object, &self.view.settings.data_kinds);
        if let Some(Err(cause)) = self.ask(Want::Claims(namespace.clone())).filter(|_| may_own) {
            lists.unknown.push(Gap::Claims { namespace: namespace.clone(), cause: cause.clone() });
        }
        for claim in self.view.world.claims.going_with(&owner).into_iter().map(claims::reference) {
            if lists.deleted().all(|entry| entry.object != claim) {
                self.delete(Entry::new(&claim, why.clone()), &why, lists);
            }
        }
    }

    /// As [`Walk::live`]. The world has the releases already.
    fn as_applied(&mut self, object: &Reference) -> Option<Option<Live>> {
        match self.view.world.index.get(&object.key()).filter(|_| object.is_release()) {
            Some(it) => Some(Some(Live {
                applier: it.applier(),
                exemption: exemption(&it.labels, &it.annotations),
                ..Live::default()
            })),
            None => self.live(object).map(Option::<&Live>::cloned),
        }
    }
}

/// What it does when it applies `manifests` in place of what it applies now. New HelmReleases go into the index, since
/// one may be a successor.
pub fn changes_of(
    kustomization: &Kustomization,
    mut manifests: Vec<Object>,
    index: &mut Index,
) -> anyhow::Result<Vec<Change>> {
    ensure!(!manifests.is_empty(), "the input has no objects. To preview removing everything, leave out -f");
    let inventory = kustomization.inventory.as_deref().unwrap_or_default();
    let applied: HashSet<[&str; 4]> = inventory.iter().map(Reference::id).collect();
    for object in &mut manifests {
        place(&mut object.reference, kustomization, inventory, &applied)?;
    }
    let wanted: HashSet<[&str; 4]> = manifests.iter().map(|object| object.reference.id()).collect();
    let stale = inventory.iter().filter(|object| !wanted.contains(&object.id())).cloned().collect();
    let mut changes = vec![Change::Prune(kustomization.key.clone(), stale)];
    if !kustomization.spec.suspend && kustomization.spec.kube_config.is_none() {
        for object in manifests.iter().filter(|object| object.reference.is_release()) {
            changes.extend(apply_release(object, index)?);
        }
    }
    Ok(changes)
}

fn apply_release(object: &Object, index: &mut Index) -> anyhow::Result<Option<Change>> {
    let (key, mut fields) = (object.reference.key(), object.fields());
    fields["metadata"]["namespace"] = json!(key.namespace);
    let new: Option<Release> = serde_json::from_str(&fields.to_string()).ok();
    let Some(mut new) = new.filter(|new| new.unreadable.is_none()) else {
        bail!("{} in the input has a field of the wrong type", object.reference)
    };
    let Some(old) = index.get(&key) else {
        new.uid = key.to_string();
        index.insert(Rc::new(new));
        return Ok(None);
    };
    // An apply leaves the marks, and takes away an approval that Git no longer has.
    let stays = |(name, _): &(&String, &String)| {
        *name != keys::REINSTALL && (*name != keys::DELETION_POLICY || old.choice() != Choice::Uninstall)
    };
    for (name, value) in old.annotations.iter().filter(stays) {
        new.annotations.entry(name.clone()).or_insert_with(|| value.clone());
    }
    let change = old.naming().reinstall_as(&new.naming(), old.suspend && !new.suspend);
    Ok(change.map(|change| Change::Reinstall { new: Box::new(new), change }))
}

/// Gives an object the namespace that Flux would, and never guesses one.
fn place(
    object: &mut Reference,
    kustomization: &Kustomization,
    inventory: &[Reference],
    applied: &HashSet<[&str; 4]>,
) -> anyhow::Result<()> {
    let [group, kind, _, name] = object.id();
    if applied.contains(&[group, kind, "", name]) {
        object.namespace.clear();
    } else if !kustomization.spec.target_namespace.is_empty() {
        object.namespace.clone_from(&kustomization.spec.target_namespace);
    } else if object.namespace.is_empty() {
        let is_namespaced =
            object.is_release() || inventory.iter().any(|it| it.is(group, kind) && it.name == name);
        ensure!(
            !is_namespaced,
            "{object} in the input has no namespace, and the Kustomization has no targetNamespace"
        );
    }
    Ok(())
}
