//! One release's deletion or reinstall.

use std::collections::{BTreeSet, HashSet};

use helmrelease::keys;
use helmrelease::refusal;

use super::report::{Action, Detail, Entry, Forecast, Gap, Lists, Reason, Refusal, Why};
use super::survey::Want;
use super::{Doomed, Walk};
use crate::contents::summary::Datum;
use crate::contents::{Contents, Item, Spared};
use crate::manifest::Reference;
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::stakes::loss;
use crate::stakes::obstacles::{self, Cause, Extent, Obstacle};
use crate::world::claims;

impl Walk<'_> {
    pub(super) fn follow_release(&mut self, Doomed { target, why, root, new }: Doomed) {
        let (index, key) = (&self.view.world.releases, target.key.clone());
        let Some(release) = index.get(&key) else {
            if let Some(Err(error)) = self.ask(Want::Release(key)) {
                self.verdict.objects.unknown.push(Gap::Unread(target.reference(), error.clone()));
            }
            return;
        };
        let rivals = index.claimants(&release.identity()).filter(|other| !other.deleting);
        let successor = rivals
            .map(|other| other.key())
            .find(|other| !self.doomed.contains(&Target::release(other.clone())));
        let mut dependents: Vec<Key> = index.dependents(key.clone()).map(Release::key).collect();
        dependents.sort();

        let kept = self.why_kept(release, successor.as_ref()).filter(|_| new.is_none());
        let action = match (&kept, &new) {
            (Some(_), _) => Action::Keep,
            (None, Some(_)) => Action::Reinstall,
            (None, None) => Action::Uninstall,
        };
        let refusal = match (&why, new) {
            (Why::Edited { change, .. }, Some(new)) => self.reinstall_refusal(release, &new, change),
            _ => Refusal::default(),
        };
        let cause = Reason {
            why,
            detail: (action == Action::Uninstall && release.suspend).then_some(Detail::Suspended),
        };
        let lists = self.list_contents(release, kept.as_ref());
        self.verdict.releases.push(Forecast {
            release: key,
            action,
            cause,
            refusal,
            dependents,
            successor,
            lists,
            root,
            approved: None,
            remedy: None,
        });
    }

    /// Why deleting this release would uninstall nothing.
    fn why_kept(&self, release: &Release, successor: Option<&Key>) -> Option<Why> {
        let is_remembered = release.has_history() && !release.status.storage_namespace.is_empty();
        match successor {
            _ if release.is_orphan() => Some(Why::Orphan),
            Some(successor) if release.suspend && release.is_fenced() => Some(Why::LeftTo(successor.clone())),
            // A fenced one may be re-armed, and one that Flux has begun may be installed by the time that it goes.
            _ if is_remembered
                || release.is_fenced()
                || release.has_run()
                || release.unreadable.is_some() =>
            {
                None
            }
            _ => Some(Why::NeverInstalled),
        }
    }

    fn reinstall_refusal(&self, release: &Release, new: &Release, change: &str) -> Refusal {
        let target = release.target();
        let own = |cause: Cause| vec![Obstacle { object: target.clone(), cause, via: None }];
        Refusal::of(match release.reinstall_refusal(new, change) {
            None => Vec::new(),
            Some(refusal::Refusal::Unapproved) => own(Cause::Reinstall(change.to_owned())),
            Some(_) => {
                let blocking = obstacles::blocking(&self.view, &target, Extent::All);
                let mark = release.annotation(keys::BLOCKED_BY).unwrap_or_default().to_owned();
                if blocking.is_empty() { own(Cause::Marked(keys::BLOCKED_BY, mark)) } else { blocking }
            }
        })
    }

    fn list_contents(&mut self, release: &Release, kept: Option<&Why>) -> Lists {
        let mut lists = Lists::default();
        self.ask(Want::Contents(release.key()));
        let Some(contents) = self.survey.contents.get(&release.key()) else { return lists };
        lists.unknown.extend(
            release
                .unreadable
                .map(Gap::Section)
                .into_iter()
                .chain(contents.unknown.clone().map(Gap::Contents)),
        );
        match release.is_remote() {
            true => list_remote(contents, kept, &mut lists),
            false => self.list_live(release, contents, kept, &mut lists),
        }
        // What stays, stays whatever it is.
        lists.unknown.retain(|_| kept.is_none());
        lists
    }

    /// Lists those of the items that exist.
    fn list_live(&mut self, release: &Release, contents: &Contents, kept: Option<&Why>, lists: &mut Lists) {
        let (following, mut deleted_uids) = (Why::ParentGoes(release.key()), HashSet::new());
        for item in &contents.items {
            let spared = kept.cloned().or(item.spared.map(Why::Spared));
            for object in self.objects_of(item, spared.is_none(), lists) {
                let Some(live) = (if item.is_series { Some(None) } else { self.live(&object) }) else {
                    continue;
                };
                match spared.clone() {
                    Some(why) => lists.leaves.push(Entry::new(&object, why)),
                    None => {
                        deleted_uids.extend(live.map(|it| it.uid.as_str()));
                        let why = if item.is_series { Why::WithItsSet } else { Why::InTheChart };
                        self.delete(Entry::new(&object, why), &following, lists);
                    }
                }
            }
        }
        if kept.is_none() {
            self.list_claims_at_stake(release, contents, lists);
        }
        if release.spec.orphans_dependents {
            self.list_dependents(&deleted_uids, lists);
        }
    }

    /// A StatefulSet's claims by name, and otherwise the item itself.
    fn objects_of(&mut self, item: &Item, is_deleted: bool, lists: &mut Lists) -> Vec<Reference> {
        let namespace = &item.object.namespace;
        if !item.is_series {
            return vec![item.object.clone()];
        }
        if let Some(Err(cause)) = self.ask(Want::Claims(namespace.clone())).filter(|_| is_deleted) {
            lists.unknown.push(Gap::Claims { namespace: namespace.clone(), cause: cause.clone() });
        }
        let datum = Datum::of(item);
        self.view.world.claims.named(namespace, &datum).map(|(claim, _)| claims::reference(&claim)).collect()
    }

    /// The claims that the garbage collector deletes, and the Secrets that the claims that stay cannot do without.
    fn list_claims_at_stake(&mut self, release: &Release, contents: &Contents, lists: &mut Lists) {
        let world = self.view.world;
        for namespace in namespaces_of(contents.deletes()) {
            // An operator's resource is the one likely owner.
            let has_an_owner =
                contents.deletes().any(|it| it.namespace == namespace && it.is_custom() && !it.is_release());
            if let Some(Err(cause)) = self.ask(Want::Claims(namespace.clone())).filter(|_| has_an_owner) {
                lists.unknown.push(Gap::Claims { namespace, cause: cause.clone() });
            }
        }
        for claim in world
            .summary(release)
            .into_iter()
            .flat_map(|summary| loss::owned_claims(world, summary))
            .map(claims::reference)
        {
            if lists.deleted().all(|entry| entry.object != claim) {
                lists.leaves.retain(|entry| entry.object != claim);
                self.delete(Entry::new(&claim, Why::WithItsOwner), &Why::WithItsOwner, lists);
            }
        }
        for uses in &contents.locked {
            let staying = |claim: &Item| {
                let (namespace, datum) = (&claim.object.namespace, Datum::of(claim));
                world.claims.named(namespace, &datum).find(|(_, it)| !it.is_going).map(|(claim, _)| claim)
            };
            let Some(claim) = uses.claims.iter().find_map(staying) else { continue };
            self.wants.extend(self.survey.wants_above(&Kind::Claim.named(claim.clone())));
            for mut secret in lists.removes.extract_if(.., |entry| uses.secrets.contains(&entry.object)) {
                secret.reason.detail = Some(Detail::Unlocks(claim.clone()));
                lists.destroys.push(secret);
            }
        }
    }

    fn list_dependents(&mut self, owners: &HashSet<&str>, lists: &mut Lists) {
        for namespace in namespaces_of(lists.deleted().map(|entry| &entry.object)) {
            let want = Want::Inside(namespace);
            self.ask(want.clone());
            for (object, live) in self.survey.listings.get(&want).into_iter().flat_map(|it| &it.objects) {
                let is_owned = live.owner_uids.iter().any(|uid| owners.contains(uid.as_str()));
                if is_owned
                    && lists.deleted().chain(&lists.leaves).all(|entry| entry.object.id() != object.id())
                {
                    lists.leaves.push(Entry::new(object, Why::Spared(Spared::Propagation)));
                }
            }
        }
    }
}

fn list_remote(contents: &Contents, kept: Option<&Why>, lists: &mut Lists) {
    for Item { object, is_data, .. } in &contents.items {
        lists.unknown.extend(object.is("apps", "StatefulSet").then(|| Gap::RemoteClaims(object.clone())));
        match kept {
            Some(why) => lists.leaves.push(Entry::new(object, why.clone())),
            None => lists.deletes(Entry::new(object, Why::InARemoteInventory), *is_data),
        }
    }
}

fn namespaces_of<'a>(objects: impl Iterator<Item = &'a Reference>) -> BTreeSet<String> {
    objects.map(|object| object.namespace.clone()).filter(|name| !name.is_empty()).collect()
}
