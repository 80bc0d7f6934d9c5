//! What a Namespace or a CRD takes with it, whichever release installed that and meant to leave it.

use std::collections::{BTreeMap, HashSet};

use super::Walk;
use super::report::{Action, Detail, Entry, Forecast, Gap, Lists, Why};
use super::survey::{Listing, Want};
use crate::contents::is_data;
use crate::manifest::Reference;
use crate::object::Target;
use crate::release::{Key, Release};
use crate::stakes::edges;

pub struct Taken {
    object: Reference,
    why: Why,
    /// The release that its labels name.
    origin: Option<Key>,
}

fn id(object: &Reference) -> [String; 4] {
    object.id().map(String::from)
}

impl<'a> Walk<'a> {
    /// Returns whether any of what it takes is data.
    pub(super) fn take_with_namespace(&mut self, entry: &mut Entry, lists: &mut Lists) -> bool {
        let (world, name) = (self.view.world, entry.object.name.clone());
        // What stands in its way depends on these.
        self.ask(Want::Object(Target::namespace(&name).reference()));
        self.ask(Want::Claims(name.clone()));
        let aims_at_it = |it: &&Release| {
            !it.is_remote() && (it.target_namespace() == name || it.storage().namespace == name)
        };
        let visitors = world.releases.all().filter(aims_at_it);
        for release in visitors.chain(edges::residents(world, &name)) {
            self.ask(Want::Contents(release.key()));
        }

        let Some(listing) = self.take(entry, Want::Inside(name.clone())) else { return false };
        if !listing.unread.is_empty() {
            lists.unknown.push(Gap::Kinds { namespace: name, kinds: listing.unread.clone() });
        }
        let data = listing
            .objects
            .iter()
            .map(|(object, _)| object)
            .filter(|it| is_data(it, &self.view.settings.data_kinds));
        let is_lost = |object: &Reference| {
            !object.is_claim()
                || self.describe_claim(&mut Entry::new(object, Why::Requested), &mut Lists::default())
        };
        data.collect::<Vec<&Reference>>().into_iter().map(is_lost).filter(|is_lost| *is_lost).count() > 0
    }

    /// Returns whether it may take anything.
    pub(super) fn take_with_crd(&mut self, entry: &mut Entry) -> bool {
        self.take(entry, Want::Instances(entry.object.name.clone()))
            .is_none_or(|listing| !listing.objects.is_empty())
    }

    fn take(&mut self, entry: &mut Entry, want: Want) -> Option<&'a Listing> {
        self.ask(want.clone());
        let (listing, why) = (self.survey.listings.get(&want), Why::With(entry.object.clone()));
        let mut counts: BTreeMap<String, usize> = BTreeMap::new();
        for (object, live) in listing.into_iter().flat_map(|it| &it.objects) {
            *counts.entry(object.kind.clone()).or_default() += 1;
            self.follow(object, &why);
            self.taken.insert(
                id(object),
                Taken { object: object.clone(), why: why.clone(), origin: live.origin.as_deref().cloned() },
            );
        }
        entry.takes = listing.map(|it| it.objects.len());
        entry.reason.detail = Some(Detail::Takes(listing.map(|_| counts.into_iter().collect())));
        listing
    }

    /// Once everything is listed: what was to be left goes after all, and data that no list has gets an entry.
    pub(super) fn settle_cascades(&mut self) {
        let (taken, mut verdict) = (std::mem::take(&mut self.taken), std::mem::take(&mut self.verdict));
        for lists in verdict.lists_mut() {
            let overtaken: Vec<Entry> =
                lists.leaves.extract_if(.., |it| taken.contains_key(&id(&it.object))).collect();
            for found in overtaken.iter().filter_map(|entry| taken.get(&id(&entry.object))) {
                self.list_taken(found, lists);
            }
        }
        let listed: HashSet<[String; 4]> =
            verdict.lists().flat_map(Lists::deleted).map(|entry| id(&entry.object)).collect();
        let data_kinds = &self.view.settings.data_kinds;
        for found in
            taken.values().filter(|it| is_data(&it.object, data_kinds) && !listed.contains(&id(&it.object)))
        {
            let Some(owner) = found.origin.as_ref().filter(|key| self.view.world.releases.get(key).is_some())
            else {
                self.list_taken(found, &mut verdict.objects);
                continue;
            };
            let place = verdict.releases.iter().position(|it| it.release == *owner).unwrap_or_else(|| {
                verdict.releases.push(Forecast::new(owner, Action::Damage, Why::Damaged));
                verdict.releases.len() - 1
            });
            self.list_taken(found, &mut verdict.releases[place].lists);
        }
        self.verdict = verdict;
    }

    fn list_taken(&mut self, found: &Taken, lists: &mut Lists) {
        let mut entry = Entry::new(&found.object, found.why.clone());
        let is_lost = match entry.object.is_claim() {
            true => self.describe_claim(&mut entry, lists),
            false => is_data(&found.object, &self.view.settings.data_kinds),
        };
        lists.deletes(entry, is_lost);
    }
}
