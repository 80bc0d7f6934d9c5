//! Which marks each change may affect.

use std::collections::BTreeSet;

use helmrelease::keys;
use tokio::time::Instant;

use super::watch::{Effects, Known};
use super::{Job, Marker, News, data};
use crate::leader::queue::{Queue, SETTLE};
use guard_model::marks;
use guard_model::object::{Kind, Marked, Target};
use guard_model::release::{Key, Release};
use guard_model::settings::Feature;
use guard_model::stakes::{World, graph, loss, order};

pub struct Queues {
    pub reads: Queue<Key>,
    pub jobs: Queue<Job>,
    /// What is queued for this time goes before the backlog of a first listing.
    began: Instant,
}

impl Queues {
    pub fn new() -> Self {
        Self { reads: Queue::new(), jobs: Queue::new(), began: Instant::now() }
    }

    pub fn failing_since(&self) -> Option<Instant> {
        self.reads.failing_since().into_iter().chain(self.jobs.failing_since()).min()
    }
}

impl Marker<'_> {
    /// Everything has been listed for the first time.
    pub(super) fn start(&self, queues: &mut Queues) {
        self.known.borrow_mut().has_started = true;
        let left_in = self.match_summaries();
        let cache = self.engine.cache.borrow();
        let all = cache.world.index.releases().values();
        let mut ours: Vec<Key> = all.filter(|it| self.settings.is_ours(it)).map(|it| it.key()).collect();
        ours.sort();
        ours.into_iter().for_each(|key| self.reread(key, &cache.world, Instant::now(), queues));
        self.gather(left_in, &cache.world, queues);
    }

    pub(super) fn hear(&self, news: News, queues: &mut Queues) {
        let around = match news {
            News::Release([before, now]) => self.hear_of_release(before.as_deref(), now.as_deref(), queues),
            News::Namespace(name) => {
                let (target, cache) = (Target::namespace(&name), self.engine.cache.borrow());
                self.reach(self.reached_by_approvals(&target, &cache.world), queues);
                let mut known = self.known.borrow_mut();
                let now = cache.world.namespaces.get(&name);
                known.note_shared_mark(&target, true, now);
                queues.jobs.add(Job::Mark(target.clone()), Instant::now() + SETTLE);
                let owners = if now.is_none() { known.owners.remove(&name) } else { None };
                owners.into_iter().flatten().map(Target::release).chain([target]).collect()
            }
            News::Judged { uid, is_kept } => self.drop_summary(&uid, is_kept),
            // A release that changed while the watch was down may have affected any other.
            News::Listed if self.settings.refuses() => {
                let index = &self.engine.cache.borrow().world.index;
                index.releases().keys().cloned().map(Target::release).collect()
            }
            News::Listed => Vec::new(),
        };
        self.gather(around, &self.engine.cache.borrow().world, queues);
    }

    /// Returns what else it may affect.
    fn hear_of_release(
        &self,
        before: Option<&Release>,
        now: Option<&Release>,
        queues: &mut Queues,
    ) -> Vec<Target> {
        let Some(latest) = now.or(before) else { return Vec::new() };
        let target = Target::release(latest.key());
        let mut around = match (before, now) {
            (_, Some(now)) if !self.settings.is_ours(now) => self.drop_summary(&now.uid, false),
            // Its Namespace must not be free for the moment that its record takes.
            (Some(gone), None) if gone.is_orphan() => self.note_kept(&gone.uid),
            _ => Vec::new(),
        };
        let cache = self.engine.cache.borrow();
        let at = if cache.is_whole { queues.began } else { Instant::now() };
        queues.jobs.add(Job::Mark(target.clone()), at);
        self.reread(latest.key(), &cache.world, at, queues);
        self.reach(self.reached_by_approvals(&target, &cache.world), queues);
        let below = || self.below(&Target::release(latest.key()), &cache.world);
        match now.is_some_and(|it| !it.deleting && it.annotation(keys::APPROVED_FOR).is_some()) {
            true => self.known.borrow_mut().lingering.insert(target),
            false => self.known.borrow_mut().lingering.remove(&target),
        };
        // Most versions differ only in Flux's conditions, which no obstacle depends on.
        if before.zip(now).is_none_or(|(before, now)| !before.has_the_standing_of(now)) {
            // The first listing may be heard of long after it has ended.
            let is_whole = cache.is_whole && self.known.borrow().has_started;
            around
                .extend(before.into_iter().chain(now).flat_map(|it| self.around(it, &cache.world, is_whole)));
            self.reach(below(), queues);
        }
        around
    }

    /// `places` are the namespaces that its summary had before.
    pub(super) fn schedule_after_reading(&self, key: &Key, places: Vec<Target>, queues: &mut Queues) {
        let world = &self.engine.cache.borrow().world;
        let Some(release) = world.index.get(key) else { return };
        let target = Target::release(key.clone());
        // New data is unguarded until it is marked, so it goes before any backlog.
        for it in self.below(&target, world).into_iter().chain([target]) {
            queues.jobs.nudge(Job::Mark(it), queues.began);
        }
        self.gather([self.around(release, world, true), places].concat(), world, queues);
    }

    pub(super) fn schedule(&self, Effects { own, others, below, reread }: Effects, queues: &mut Queues) {
        let (world, at) = (&self.engine.cache.borrow().world, Instant::now() + SETTLE);
        reread.into_iter().for_each(|key| self.reread(key, world, queues.began, queues));
        own.iter().for_each(|target| queues.jobs.add(Job::Mark(target.clone()), at));
        let approved =
            own.iter().filter(|it| it.kind.is_a_holder()).flat_map(|it| self.reached_by_approvals(it, world));
        self.reach(approved.chain(below).collect(), queues);
        let mut around = Vec::from_iter(own);
        for job in others {
            match job {
                Job::Mark(target) => around.push(target),
                job => queues.jobs.nudge(job, at),
            }
        }
        if !around.is_empty() {
            self.gather(around, world, queues);
        }
    }

    pub(super) fn recheck(&self, namespace: String, queues: &mut Queues) {
        let world = &self.engine.cache.borrow().world;
        let view = self.view(world);
        let has_changed = |it: &&Release| loss::holds(&view, it).as_deref() != it.annotation(keys::HOLDS);
        let changed = graph::residents(world, &namespace)
            .into_iter()
            .filter(has_changed)
            .map(|it| Target::release(it.key()));
        self.gather(changed.collect(), world, queues);
        queues.jobs.succeeded(Job::Recheck(namespace), None);
    }

    pub(super) fn look_at_owners(&self, namespace: String, queues: &mut Queues) {
        let world = &self.engine.cache.borrow().world;
        self.gather(data::possible_owners(world, &namespace).collect(), world, queues);
        queues.jobs.succeeded(Job::Owners(namespace), None);
    }

    fn below(&self, target: &Target, world: &World) -> Vec<Target> {
        match self.settings.protects() && self.known.borrow().has_started {
            true => data::below(world, target),
            false => Vec::new(),
        }
    }

    /// Queues these alone. What is above each one follows if its marks change.
    fn reach(&self, targets: Vec<Target>, queues: &mut Queues) {
        let at = Instant::now() + SETTLE;
        targets.into_iter().for_each(|target| queues.jobs.nudge(Job::Mark(target), at));
    }

    fn reread(&self, key: Key, world: &World, at: Instant, queues: &mut Queues) {
        let has_started = self.known.borrow().has_started;
        if has_started && world.index.get(&key).is_some_and(|it| self.unread_stamp(it, world).is_some()) {
            queues.reads.nudge(key, at);
        }
    }

    /// What this version of a release may affect directly.
    fn around(&self, release: &Release, world: &World, is_whole: bool) -> Vec<Target> {
        let mut around: Vec<Target> = above_release(world, release).collect();
        // After a listing each release has its own turn. Visiting the neighbours of each would take quadratic time.
        if self.settings.protects() && is_whole {
            let rivals = release.naming().resolves_to().flat_map(|identity| world.index.claimants(&identity));
            let ours = rivals.filter(|it| it.uid != release.uid && self.settings.is_ours(it));
            around.extend(ours.map(|it| Target::release(it.key())));
        }
        if self.settings.has(Feature::Ordering) && is_whole {
            around.extend(order::affected(release, &world.index).into_iter().map(Target::release));
        }
        if self.settings.has(Feature::Credentials) {
            around.extend(marks::credentials::of(release, &self.known.borrow().grants, &self.view(world)));
        }
        around
    }

    /// Queues these, and whatever has them beneath it. Any change may also end a hold, or let a refused deletion pass.
    fn gather(&self, mut targets: Vec<Target>, world: &World, queues: &mut Queues) {
        let (known, at) = (self.known.borrow(), Instant::now() + SETTLE);
        let mut all: BTreeSet<Target> = BTreeSet::new();
        while let Some(target) = targets.pop() {
            if self.settings.marks_namespaces() && !all.contains(&target) {
                targets.extend(above(world, &known, &target));
            }
            all.insert(target);
        }
        for target in
            all.into_iter().filter(|it| it.kind == Kind::Release || marks::writes_to(self.settings, &it.kind))
        {
            queues.jobs.nudge(Job::Mark(target), at);
        }
        known.lingering.iter().for_each(|target| queues.jobs.nudge(Job::Mark(target.clone()), at));
        if self.settings.refuses() {
            queues.jobs.nudge(Job::Request, at + SETTLE);
        }
    }
}

fn above(world: &World, known: &Known, target: &Target) -> Vec<Target> {
    let charts =
        known.owners.get(&target.key.name).filter(|_| target.kind == Kind::Namespace).into_iter().flatten();
    let of_release = world.release(target).into_iter().flat_map(|it| above_release(world, it));
    of_release
        .chain(world.marked(target).into_iter().flat_map(Marked::above))
        .chain(charts.cloned().map(Target::release))
        .chain(target.home().filter(|_| !matches!(target.kind, Kind::Credential(_))))
        .chain(
            (target.kind.may_be_data() || target.kind == Kind::StatefulSet)
                .then(|| data::blocked_by(world, target))
                .into_iter()
                .flatten(),
        )
        .collect()
}

fn above_release(world: &World, release: &Release) -> impl Iterator<Item = Target> + use<> {
    // Until its contents are read, its spec says where its earlier marks may be.
    let named =
        [release.namespace.clone(), release.storage().namespace, release.target_namespace().to_owned()];
    let places = world.summary(release).into_iter().flat_map(|summary| summary.places.keys().cloned());
    let namespaces: BTreeSet<String> = places.chain(named).collect();
    Target::above(release).chain(namespaces.into_iter().map(|name| Target::namespace(&name)))
}
