//! Over random worlds: once the marks are written, admission refuses exactly what the verdict obstructs.

mod clusters;

use std::collections::BTreeSet;

use helmrelease::keys;
use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use self::clusters::{Cluster, Owner, clusters};
use super::Wanted;
use crate::object::{Kind, Target};
use crate::settings::Settings;
use crate::stakes::obstacles;
use crate::world::{View, World};

impl Cluster {
    /// Follows a DELETE as Flux and Kubernetes would, with no help from the verdict, and adds all that goes.
    fn delete(&self, target: &Target, admits: &impl Fn(&Target) -> bool, gone: &mut BTreeSet<Target>) {
        let object = self.object(target);
        let is_an_orphan =
            target.kind == Kind::Release && object.is_suspended && object.policy == Some("orphan");
        let spares_all = is_an_orphan || (target.kind == Kind::Kustomization && object.is_suspended);
        if spares_all || !gone.insert(target.clone()) {
            return;
        }
        let index = || target.key.name[1..].parse::<usize>().unwrap();
        let next: Vec<Target> = match target.kind {
            Kind::Namespace => {
                self.all().map(|(it, _)| it).filter(|it| it.key.namespace == target.key.name).collect()
            }
            Kind::Release => self
                .owned_by(Owner::Chart(index()))
                .filter(|it| it.kind != Kind::Claim || !self.object(it).is_exempt)
                .collect(),
            Kind::Kustomization => {
                self.owned_by(Owner::Git(index())).filter(|it| !self.object(it).is_exempt).collect()
            }
            _ => Vec::new(),
        };
        // The namespace controller is refused nothing.
        for next in next.iter().filter(|it| target.kind == Kind::Namespace || admits(it)) {
            self.delete(next, admits, gone);
        }
    }

    /// The claims whose loss someone has approved.
    fn given_up(&self) -> BTreeSet<Target> {
        let (mut gone, says_uninstall) =
            (BTreeSet::new(), |it: &Target| self.object(it).policy == Some("uninstall"));
        for (target, _) in self.all().filter(|(it, _)| it.kind != Kind::Release && says_uninstall(it)) {
            self.delete(&target, &|_| true, &mut gone);
        }
        let is_its_releases = |it: &Target| match self.object(it).owner {
            Owner::Chart(index) => {
                [Target::release(self.key(index))].iter().any(|it| gone.contains(it) || says_uninstall(it))
            }
            _ => false,
        };
        self.all()
            .map(|(it, _)| it)
            .filter(|it| it.kind == Kind::Claim && (gone.contains(it) || is_its_releases(it)))
            .collect()
    }
}

/// Writes one object's marks, as the sidecar would. Returns whether they changed.
fn mark(world: &mut World, settings: &Settings, target: &Target) -> bool {
    let view = View { world, settings, now: Timestamp::UNIX_EPOCH };
    let Some(Wanted { current, marks, .. }) = super::of(&view, target, false) else { return false };
    let has_changed = marks.changes(&current).is_some();
    world.annotate(target, |annotations| {
        for (mark, value) in marks.annotations {
            annotations.remove(mark.key());
            annotations.extend(value.map(|value| (mark.key().to_owned(), value)));
        }
    });
    has_changed
}

/// For a release, the policy's own rule. The others are the chart's CEL, which the scenarios run on the API server.
fn admits(world: &World, settings: &Settings, target: &Target) -> bool {
    let Some(marked) = world.marked(target) else {
        return settings.deletion_refusal(world.release(target).unwrap()).is_none();
    };
    let policy = marked.annotation(keys::DELETION_POLICY);
    let is_guarded = (target.kind != Kind::Kustomization && settings.protects())
        && (policy == Some("confirm")
            || marked.annotation(keys::PROTECTED).is_some_and(|it| it.starts_with(&marked.uid)));
    (marked.annotation(keys::BLOCKED_BY).is_none() && !is_guarded)
        || marked.deleted_at.is_some()
        || (policy == Some("uninstall") && marked.annotation(keys::CONFIRMS).is_none())
        || (target.kind == Kind::Kustomization && world.kustomization(&target.key).unwrap().spec.suspend)
}

#[test]
fn admission_refuses_exactly_what_the_verdict_obstructs_and_lets_no_unapproved_data_go() {
    let config = ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..ProptestConfig::default()
    };
    let answers = std::cell::RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&clusters(), |cluster| {
        let (mut world, settings) =
            (cluster.world(), Settings { features: cluster.features.clone(), ..Settings::default() });
        let mut round = || cluster.all().filter(|(target, _)| mark(&mut world, &settings, target)).count();
        prop_assert!((0..8).any(|_| round() == 0), "the marks never settle");

        let (view, given_up) =
            (View { world: &world, settings: &settings, now: Timestamp::UNIX_EPOCH }, cluster.given_up());
        let admits =
            |target: &Target| admits(&world, &settings, target) && !cluster.object(target).is_deleting;
        for (target, _) in cluster.all().filter(|(_, it)| !it.is_deleting) {
            let (obstacles, mut gone) = (obstacles::of(&view, &target), BTreeSet::new());
            prop_assert_eq!(admits(&target), obstacles.is_empty(), "{}: {:?}", target, obstacles);
            answers.borrow_mut().insert((target.kind.clone(), obstacles.is_empty()));
            if admits(&target) {
                cluster.delete(&target, &admits, &mut gone);
            }
            let lost = gone.iter().find(|it| {
                it.kind == Kind::Claim && !cluster.object(it).is_deleting && !given_up.contains(it)
            });
            prop_assert_eq!(lost, None, "deleting {} destroys data", target);
        }
        Ok(())
    });
    result.unwrap();
    assert_eq!(answers.borrow().len(), 8, "each kind is both admitted and refused");
}
