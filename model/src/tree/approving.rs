//! Which losses a merge approves, and the annotation that would approve or avoid each other one.

use std::collections::BTreeSet;

use helmrelease::intent::Choice;
use helmrelease::keys;

use super::{Tree, chart, strings};
use crate::manifest::RESOURCE_POLICY;
use crate::manifest::shapes::PRUNE;
use crate::object::Target;
use crate::stakes::owners;
use crate::verdict::approved;
use crate::verdict::report::{Action, Entry, Forecast, Purpose, Remedy, Verdict, Why};
use crate::world::World;

fn remedy(purpose: Purpose, on: &Target, annotation: &'static str, value: &str) -> Remedy {
    Remedy { purpose, on: on.reference(), annotation, value: value.to_owned() }
}

impl Tree {
    pub fn note_approvals(&self, verdict: &mut Verdict, world: &mut World) {
        approved::anticipate(world, |holder| {
            Some(strings(&self.get(holder)?.fields()["metadata"]["annotations"]))
        });
        approved::note_on(verdict, world);
        let is_open = |entry: &&mut Entry| entry.approved == Some(false);
        for forecast in &mut verdict.releases {
            let (release, of_release) =
                (Target::release(forecast.release.clone()), self.for_release(forecast, world));
            for entry in forecast.lists.destroys.iter_mut().filter(is_open) {
                let says_confirm = says_confirm(world, &Target::of(&entry.object));
                entry.remedy =
                    of_release.clone().filter(|_| !says_confirm).or(Some(self.for_entry(entry, world)));
            }
            let has_nothing_to_show = forecast.approved == Some(false) && forecast.lists.destroys.is_empty();
            forecast.remedy = of_release.filter(|_| has_nothing_to_show && says_confirm(world, &release));
        }
        for entry in verdict.objects.destroys.iter_mut().filter(is_open) {
            entry.remedy = Some(self.for_entry(entry, world));
        }
    }

    /// `None` where its data is approved object by object.
    fn for_release(&self, forecast: &Forecast, world: &World) -> Option<Remedy> {
        let target = Target::release(forecast.release.clone());
        match (forecast.action, &forecast.cause.why) {
            (Action::Reinstall, Why::Edited { change, .. }) => {
                // Admission cannot see a chart's name behind `chartRef`, so there it is the data that is refused.
                let is_seen = chart::source_of(&target.key, &self.get(&target)?.fields()).is_none()
                    || change
                        .split(" -> ")
                        .filter_map(|it| it.split_once(", chart "))
                        .map(|it| it.0)
                        .collect::<BTreeSet<&str>>()
                        .len()
                        > 1;
                is_seen.then(|| remedy(Purpose::Approve, &target, keys::REINSTALL, change))
            }
            (Action::Uninstall, why) => Some(self.for_deleting(&target, why, world)),
            _ => None,
        }
    }

    fn for_entry(&self, entry: &Entry, world: &World) -> Remedy {
        self.for_deleting(&Target::of(&entry.object), &entry.reason.why, world)
    }

    fn for_deleting(&self, target: &Target, why: &Why, world: &World) -> Remedy {
        match why {
            Why::With(taker) => return self.for_deleting(&Target::of(taker), &Why::Requested, world),
            Why::Pruned(_) if self.get(target).is_some() => {
                return remedy(Purpose::KeepFirst, target, PRUNE, "disabled");
            }
            Why::Dropped | Why::DroppedBy(_) if self.get(target).is_some() => {
                return remedy(Purpose::KeepFirst, target, RESOURCE_POLICY, "keep");
            }
            _ => {}
        }
        // A renderer does not print the first Kustomization.
        let home = || target.home().filter(|it| self.get(it).is_some());
        match self.survivor_above(target, world).or_else(home).filter(|_| !says_confirm(world, target)) {
            Some(holder) => remedy(Purpose::Approve, &holder, keys::MAY_DESTROY, &target.entry()),
            None => remedy(Purpose::ApproveFirst, target, keys::DELETION_POLICY, "uninstall"),
        }
    }

    /// The nearest owner that is still in Git.
    fn survivor_above(&self, target: &Target, world: &World) -> Option<Target> {
        let (mut next, mut seen) = (target.clone(), BTreeSet::new());
        while seen.insert(next.clone()) {
            next = owners::labelled(world, &next).pop().or_else(|| owners::of(world, &next))?;
            if self.get(&next).is_some() {
                return Some(next);
            }
        }
        None
    }
}

fn says_confirm(world: &World, target: &Target) -> bool {
    world.node(target).is_some_and(|it| it.choice() == Choice::Confirm)
}
