//! A Kustomization's deletion, or a change of what it applies.

use super::Walk;
use super::report::{Entry, Gap, Lists, Why};
use super::survey::Want;
use crate::contents::is_data;
use crate::kustomization::{Kustomization, Unpruned};
use crate::manifest::Reference;
use crate::object::{Kind, Target};
use crate::release::Key;
use crate::world::claims;

impl Walk<'_> {
    /// It prunes what is `stale`. With `None` it is itself deleted.
    pub(super) fn follow_kustomization(&mut self, key: &Key, stale: Option<&Vec<Reference>>) {
        if let Some(Err(error)) = self.ask(Want::Kustomization(key.clone())) {
            self.verdict
                .objects
                .unknown
                .push(Gap::Unread(Target::kustomization(key.clone()).reference(), error.clone()));
        }
        let Some(kustomization) = self.view.world.kustomization(key) else { return };
        let mut lists = std::mem::take(&mut self.verdict.objects);
        let spares_all =
            kustomization.spares_everything(stale.is_none()).map(|why| Why::NotPruned(key.clone(), why));
        let pruned = Why::Pruned(key.clone());
        let mut owners = Vec::new();
        for object in stale.or(kustomization.inventory.as_ref()).into_iter().flatten() {
            if kustomization.spec.kube_config.is_some() && spares_all.is_none() {
                lists.unknown.push(Gap::RemotePrune(object.clone(), key.clone()));
                continue;
            }
            let Some(own_reason) = self.why_unpruned(kustomization, object) else { continue };
            match spares_all.clone().or(own_reason.map(Why::Unpruned)) {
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

    /// `None` when the object is gone or not yet looked up. The world has the releases already.
    fn why_unpruned(
        &mut self,
        kustomization: &Kustomization,
        object: &Reference,
    ) -> Option<Option<Unpruned>> {
        match self.view.world.releases.get(&object.key()).filter(|_| object.is_release()) {
            Some(release) => Some(kustomization.spares(release.applier().as_ref(), release.exemption())),
            None => Some(
                self.live(object)?
                    .and_then(|live| kustomization.spares(live.applier.as_deref(), live.exemption)),
            ),
        }
    }
}
