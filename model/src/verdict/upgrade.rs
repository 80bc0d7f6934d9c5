//! What an upgrade deletes: the objects that the chart's new output lacks, and the claims that it makes again.

use std::collections::HashSet;

use super::Walk;
use super::report::{Action, Entry, Forecast, Gap, Lists, Why};
use super::survey::Want;
use crate::contents::Spared;
use crate::manifest::Reference;
use crate::object::Target;
use crate::release::Key;

#[derive(Clone)]
pub struct Upgrade {
    /// The HelmRelease that has the Helm release now.
    pub release: Key,
    /// The one that upgrades it. It is another where both have the same `releaseName`.
    pub by: Key,
    pub wanted: Vec<Reference>,
    /// Objects of the new output whose names are unknown.
    pub unnamed: Vec<Reference>,
    /// The kinds that the renderer has skipped.
    pub skipped: Vec<&'static str>,
    pub replaced: Vec<(Reference, Why)>,
}

impl Walk<'_> {
    pub(super) fn follow_upgrade(&mut self, upgrade: &Upgrade) {
        let key = &upgrade.release;
        let Some(release) = self.view.world.releases.get(key) else { return };
        if self.doomed.contains(&Target::release(key.clone())) && !release.is_orphan() {
            return;
        }
        self.root = None;
        self.ask(Want::Contents(key.clone()));
        let Some(contents) = self.survey.contents.get(key) else { return };
        let wanted: HashSet<[&str; 4]> = upgrade.wanted.iter().map(Reference::id).collect();
        // A renderer cannot tell which custom kinds are cluster-scoped.
        let anywhere: HashSet<[&str; 4]> =
            wanted.iter().map(|&[group, kind, _, name]| [group, kind, "", name]).collect();
        let is_dropped = |it: &Reference| !wanted.contains(&it.id()) && !anywhere.contains(&it.id());
        let mut lists = Lists {
            unknown: Vec::from_iter(contents.unknown.clone().map(Gap::Contents)),
            ..Lists::default()
        };
        for item in contents.items.iter().filter(|it| !it.is_series && is_dropped(&it.object)) {
            let (object, dropped) = (&item.object, Entry::new(&item.object, Why::Dropped));
            match item.spared.filter(|why| *why != Spared::OtherResourcePolicy) {
                Some(Spared::ResourcePolicy) if !upgrade.skipped.contains(&object.kind.as_str()) => {
                    lists.leaves.push(Entry::new(object, Why::Spared(Spared::ResourcePolicy)))
                }
                Some(_) => {}
                None if upgrade.skipped.contains(&object.kind.as_str()) => {
                    self.verdict.unrendered.extend(object.is_crd().then(|| object.clone()))
                }
                None if upgrade.unnamed.iter().any(|it| it.may_stand_for(object)) => {}
                None if release.is_remote() => lists.deletes(dropped, item.is_data),
                // An upgrade goes by the live object, on which a Kustomization may have put it.
                None if self.live(object).flatten().is_some_and(|it| it.says_keep()) => {
                    lists.leaves.push(Entry::new(object, Why::Spared(Spared::ResourcePolicy)));
                }
                None if self.live(object).is_some() => {
                    self.delete(dropped, &Why::DroppedBy(key.clone()), &mut lists);
                    self.collect_claims_of(object, &mut lists);
                }
                None => {}
            }
        }
        upgrade.replaced.iter().for_each(|(claim, why)| self.replace(claim, why, &mut lists));
        if lists.deleted().chain(&lists.leaves).next().is_some() || !lists.unknown.is_empty() {
            let why = Why::Upgraded((upgrade.by != *key).then(|| upgrade.by.clone()));
            self.verdict.releases.push(Forecast { lists, ..Forecast::new(key, Action::Upgrade, why) });
        }
    }

    pub(super) fn replace(&mut self, claim: &Reference, why: &Why, lists: &mut Lists) {
        self.ask(Want::Claims(claim.namespace.clone()));
        if self.view.world.claims.get(&claim.key()).is_some() {
            self.delete(Entry::new(claim, why.clone()), why, lists);
        }
    }
}
