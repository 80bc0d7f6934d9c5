//! Random histories of what people do in Git and by hand, with no cluster. After each act:
//!
//! - nothing is free or destroyed that nobody approved after it existed, so a withdrawal protects again;
//! - a fresh entry that names a claim frees it.
//!
//! And at the end:
//!
//! - the marks that followed each change are those that a new sidecar would write;
//! - admission, the planner and the commands agree on every deletion.

mod cluster;
mod commands;
mod sidecar;

use std::collections::BTreeSet;

use guard_model::object::{Kind, Target};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

use self::cluster::{Chart, Cluster, Git, Manifest, Words, claim, kustomization, namespace, release};

const RELEASES: [&str; 2] = ["db", "database"];
const CLAIMS: [&str; 2] = ["data", "data-db-0"];

#[derive(Clone, Debug)]
enum Act {
    /// Adds a release to Git, or changes its chart.
    Apply(&'static str, Chart),
    Remove(&'static str),
    /// A bad merge removes a release, and the next commit brings it back.
    Remake(&'static str),
    Rename(&'static str),
    Orphan(&'static str),
    Revert,
    /// Gives a holder a deletion policy, or with `None` withdraws that.
    Say(Target, Option<&'static str>),
    Name(Target, Target),
    WithdrawEntries(Target),
    DeleteByHand(&'static str),
    RestoreFromBackup(&'static str),
    RestartSidecar,
}

fn acts() -> impl Strategy<Value = Act> {
    let (releases, claims) =
        (|| select(&["db", "db", "db", "database"][..]), || select(&["data", "data", "data-db-0"][..]));
    let holders =
        || select(vec![release("db"), release("db"), release("database"), kustomization(), namespace()]);
    let named =
        select(vec![claim("data"), claim("data"), claim("data-db-0"), release("db"), release("database")]);
    let charts = (any::<bool>(), proptest::bool::weighted(0.3))
        .prop_map(|(has_claim, has_set)| Chart { has_claim, has_set });
    prop_oneof![
        6 => (releases(), charts).prop_map(|(name, chart)| Act::Apply(name, chart)),
        2 => releases().prop_map(Act::Remove),
        2 => releases().prop_map(Act::Remake),
        1 => releases().prop_map(Act::Rename),
        1 => releases().prop_map(Act::Orphan),
        2 => Just(Act::Revert),
        3 => (holders(), select(vec![Some("uninstall"), Some("confirm"), None, None])).prop_map(|(on, policy)| Act::Say(on, policy)),
        4 => (holders(), named).prop_map(|(on, object)| Act::Name(on, object)),
        1 => Just(Act::Say(namespace(), Some("confirm"))),
        2 => holders().prop_map(Act::WithdrawEntries),
        1 => claims().prop_map(Act::DeleteByHand),
        1 => claims().prop_map(Act::RestoreFromBackup),
        1 => Just(Act::RestartSidecar),
    ]
}

#[derive(Default)]
struct History {
    cluster: Cluster,
    git: Git,
    earlier: Vec<Git>,
}

impl History {
    fn commit(&mut self, change: impl FnOnce(&mut Git)) {
        self.earlier.push(self.git.clone());
        change(&mut self.git);
        self.cluster.reconcile(&self.git);
    }

    fn edit(&mut self, name: &str, change: impl FnOnce(&mut Manifest)) {
        self.commit(|git| git.get_mut(name).map(change).unwrap_or_default());
    }

    /// A release's words are in Git. The others' are set by hand.
    fn say(&mut self, holder: &Target, change: impl FnOnce(&mut Words)) {
        if holder.kind == Kind::Release {
            return self.edit(&holder.key.name, |manifest| change(&mut manifest.words));
        }
        let mut words = self.cluster.words_of(holder);
        change(&mut words);
        self.cluster.set_words(holder, &words);
        self.cluster.reconcile(&self.git);
    }

    fn revert(&mut self) {
        self.git = self.earlier.pop().unwrap_or_default();
        self.cluster.reconcile(&self.git);
    }

    fn perform(&mut self, act: &Act) {
        match act.clone() {
            Act::Apply(name, chart) => self.commit(|git| git.entry(name).or_default().chart = chart),
            Act::Remove(name) => self.commit(|git| _ = git.remove(name)),
            Act::Remake(name) => {
                self.perform(&Act::Remove(name));
                self.revert();
            }
            Act::Rename(name) => self.commit(|git| {
                let other = RELEASES[usize::from(name == RELEASES[0])];
                let moved = git.remove(name);
                git.extend(moved.map(|manifest| (other, manifest)));
            }),
            Act::Orphan(name) => {
                self.edit(name, |manifest| manifest.words.policy = Some("orphan"));
                self.perform(&Act::Remove(name));
            }
            Act::Revert => self.revert(),
            Act::Say(holder, policy) => self.say(&holder, |words| words.policy = policy),
            Act::Name(holder, object) => self.say(&holder, |words| _ = words.entries.insert(object)),
            Act::WithdrawEntries(holder) => self.say(&holder, |words| words.entries.clear()),
            Act::DeleteByHand(name) => _ = self.cluster.delete_claim(&claim(name)),
            Act::RestoreFromBackup(name) => self.cluster.restore(&claim(name)),
            Act::RestartSidecar => self.cluster.restart_sidecar(),
        }
        self.cluster.settle();
    }
}

/// Returns the answers that it saw.
fn live_through(acts: &[Act]) -> BTreeSet<(Kind, bool)> {
    let (mut history, mut answers) = (History::default(), BTreeSet::new());
    for act in acts {
        history.perform(act);
        let cluster = &history.cluster;
        for data in CLAIMS.map(claim).iter().filter(|data| cluster.objects.contains_key(data)) {
            assert!(
                !cluster.admits(data) || cluster.is_approved(data),
                "{data} is free, and nobody has approved that"
            );
            assert!(
                cluster.admits(data) || !cluster.is_freshly_named(data),
                "{data} is named, and is not free"
            );
        }
    }
    let cluster = &history.cluster;

    assert_eq!(sidecar::Sidecar::started(cluster).next_write(), None, "a mark is out of date");
    for object in cluster.objects.keys().filter(|object| object.kind != Kind::StatefulSet) {
        commands::assert_agreement(cluster, object);
        answers.insert((object.kind.clone(), cluster.admits(object)));
    }

    answers
}

/// Two tests share the histories, so that they run side by side.
fn check(is_wanted: fn(usize) -> bool) {
    let config = ProptestConfig {
        cases: std::env::var("HISTORIES").map_or(200, |count| count.parse().unwrap()),
        rng_seed: RngSeed::Fixed(std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap())),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let answers = std::cell::RefCell::new(BTreeSet::new());
    let result = TestRunner::new(config).run(&vec(acts(), 1..24), |acts| {
        if is_wanted(acts.len()) {
            answers.borrow_mut().extend(live_through(&acts));
        }
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert_eq!(answers.borrow().len(), 8, "each kind is both admitted and refused");
}

#[test]
fn short_histories_free_nothing_unapproved_and_every_part_agrees() {
    check(|acts| acts < 17);
}

#[test]
fn long_histories_free_nothing_unapproved_and_every_part_agrees() {
    check(|acts| acts >= 17);
}
