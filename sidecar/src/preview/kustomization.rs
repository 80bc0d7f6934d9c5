//! A Kustomization's deletion, or a change of what it applies.

use std::collections::HashSet;
use std::rc::Rc;

use anyhow::{Context, bail, ensure};
use helmrelease::intent::Choice;
use helmrelease::keys;
use serde_json::json;

use super::report::Entry;
use super::{Deleter, Walk};
use crate::cluster::kustomizations::{Kustomization, exemption};
use crate::manifest::{Object, Reference};
use crate::release::{Key, Release, applier};

impl Walk<'_> {
    /// With `manifests`, it applies those in place of what it applies now. Without, it is deleted.
    pub async fn change_kustomization(
        &mut self,
        key: &Key,
        manifests: Option<Vec<Object>>,
    ) -> anyhow::Result<()> {
        let kustomization = self.finder.cluster.kustomization(key).await?;
        let kustomization = kustomization.with_context(|| format!("there is no Kustomization {key}"))?;
        let inventory: Vec<Reference> = kustomization.inventory().collect();
        let Some(mut manifests) = manifests else {
            self.doomed.insert((false, key.clone()));
            self.prune(&kustomization, inventory, true).await;
            return Ok(());
        };
        ensure!(
            !manifests.is_empty(),
            "the input has no objects. To preview removing everything, leave out -f"
        );
        let applied: HashSet<[&str; 4]> = inventory.iter().map(Reference::id).collect();
        for object in &mut manifests {
            place(&mut object.reference, &kustomization, &inventory, &applied)?;
        }
        let wanted: HashSet<[&str; 4]> = manifests.iter().map(|object| object.reference.id()).collect();
        let stale = inventory.iter().filter(|object| !wanted.contains(&object.id())).cloned().collect();
        self.prune(&kustomization, stale, false).await;
        if !kustomization.spec.suspend && kustomization.spec.kube_config.is_none() {
            for object in manifests.iter().filter(|object| object.reference.is_release()) {
                self.apply_release(object)?;
            }
        }
        Ok(())
    }

    pub(super) async fn follow_kustomization(&mut self, key: &Key) {
        match self.finder.cluster.kustomization(key).await {
            Ok(Some(child)) => self.prune(&child, child.inventory().collect(), true).await,
            Ok(None) => {}
            Err(error) => self.preview.objects.unknown.push(format!("Kustomization {key}: {error}")),
        }
    }

    async fn prune(&mut self, kustomization: &Kustomization, objects: Vec<Reference>, is_deleted: bool) {
        let (key, mut lists) = (kustomization.key(), std::mem::take(&mut self.preview.objects));
        let spares_all = kustomization.spares_all(is_deleted).map(|why| format!("Kustomization {key} {why}"));
        let cause = format!("Kustomization {key} prunes it");
        for object in objects {
            if kustomization.spec.kube_config.is_some() && spares_all.is_none() {
                lists.unknown.push(format!("{object}: Kustomization {key} prunes it in another cluster"));
                continue;
            }
            let metadata = match self.finder.metadata(&object).await {
                Ok(None) => continue,
                found => found.ok().flatten(),
            };
            let own_reason =
                metadata.as_ref().and_then(|metadata| match metadata.labels.as_ref().and_then(applier) {
                    Some(owner) if owner == key => exemption(metadata).map(|mark| format!("it has {mark}")),
                    Some(owner) => Some(format!("Kustomization {owner} has taken it over")),
                    None => Some("it has lost the Kustomization's labels".to_owned()),
                });
            match spares_all.clone().or(own_reason) {
                Some(reason) => lists.leaves.push(Entry::new(&object, reason)),
                None => self.delete(Entry::new(&object, &cause), metadata.as_ref(), &cause, &mut lists).await,
            }
        }
        self.preview.objects = lists;
    }

    /// A new HelmRelease may be a successor, and an edited one may be reinstalled.
    fn apply_release(&mut self, object: &Object) -> anyhow::Result<()> {
        let (key, mut fields) = (object.reference.key(), object.fields());
        fields["metadata"]["namespace"] = json!(key.namespace);
        let new: Option<Release> = serde_json::from_str(&fields.to_string()).ok();
        let Some(mut new) = new.filter(|new| new.unreadable.is_none()) else {
            bail!("{} in the input has a field of the wrong type", object.reference)
        };
        let Some(old) = self.index.releases().get(&key).cloned() else {
            self.index.insert(Rc::new(new));
            return Ok(());
        };
        // An apply leaves the marks, and takes away an approval that Git no longer has.
        let stays = |(name, _): &(&String, &String)| {
            *name != keys::REINSTALL && (*name != keys::DELETION_POLICY || old.choice() != Choice::Uninstall)
        };
        for (name, value) in old.annotations.iter().filter(stays) {
            new.annotations.entry(name.clone()).or_insert_with(|| value.clone());
        }
        if let Some(change) = old.naming().reinstall_as(&new.naming(), old.suspend && !new.suspend) {
            let when = if new.suspend { "once it is resumed, " } else { "" };
            let cause = format!("{when}Flux reinstalls it for the change {change}");
            self.doom_release(key, cause, Deleter::Edit { new: Box::new(new), change });
        }
        Ok(())
    }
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
