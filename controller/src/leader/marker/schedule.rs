//! What each piece of news puts in the queues. An object's own change queues its own jobs. The world's journal says
//! which other jobs have read what has changed.

use guard_model::object::{Credential, Kind, Target};
use guard_model::release::{Key, Release};
use guard_model::settings::Feature;
use helmrelease::keys;
use tokio::time::Instant;

use super::{Job, Marker, News};
use crate::leader::queue::{Queue, SETTLE};

pub struct Queues {
    pub reads: Queue<Key>,
    pub jobs: Queue<Job>,
    /// What is queued for this time goes before the backlog of a first listing.
    pub began: Instant,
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
        self.match_summaries();
        let mut all = Vec::from_iter(self.engine.cache.borrow().world.releases.all().map(Release::key));
        all.sort();
        all.into_iter().for_each(|key| self.reread(key, Instant::now(), queues));
    }

    pub(super) fn hear(&self, news: News, queues: &mut Queues) {
        match news {
            News::Release { latest, is_gone } => self.hear_of_release(&latest, is_gone, queues),
            News::Namespace(name) => {
                let target = Target::namespace(&name);
                self.known.borrow_mut().note_shared_mark(
                    &target,
                    true,
                    self.engine.cache.borrow().world.marked(&target),
                );
                self.changed(target, Instant::now() + SETTLE, queues);
            }
            News::Judged { uid, is_kept } => self.drop_summary(&uid, is_kept),
            News::Listed => {}
        }
    }

    fn hear_of_release(&self, release: &Release, is_gone: bool, queues: &mut Queues) {
        if !is_gone && !self.settings.is_ours(release) {
            self.drop_summary(&release.uid, false);
        } else if is_gone && release.is_orphan() {
            // Its Namespace must not be free for the moment that its record takes.
            self.note_kept(&release.uid);
        }
        let lingers = !is_gone && !release.deleting && release.annotation(keys::APPROVED_FOR).is_some();
        self.known.borrow_mut().set_lingering(&release.target(), lingers);
        let at = if self.engine.cache.borrow().is_whole { queues.began } else { Instant::now() };
        self.changed(release.target(), at, queues);
        self.reread(release.key(), at, queues);
        // The marker keeps no kubeconfig that no release names, so nothing has read this release for its sake.
        let secret = release.kubeconfig_secret().map(|name| (Credential::Secret, name));
        let config_map = release.kubeconfig_config_map().map(|name| (Credential::ConfigMap, name));
        for (kind, name) in
            secret.into_iter().chain(config_map).filter(|_| self.settings.has(Feature::Credentials))
        {
            queues
                .jobs
                .nudge(Job::Mark(kind.named(Key::new(&release.namespace, name))), Instant::now() + SETTLE);
        }
    }

    /// Queues the jobs of an object that has changed.
    pub(super) fn changed(&self, object: Target, at: Instant, queues: &mut Queues) {
        if matches!(object.kind, Kind::Release | Kind::Kustomization) {
            let soon = Instant::now() + SETTLE;
            self.known
                .borrow()
                .lingering
                .iter()
                .for_each(|held| queues.jobs.nudge(Job::Mark(held.clone()), soon));
            if self.settings.refuses() && self.may_need_asking(&object) {
                queues.jobs.add(Job::Ask(object.clone()), soon + SETTLE);
            }
        }
        queues.jobs.add(Job::Mark(object), at);
    }

    /// Queues the jobs that have read what has changed since the last call.
    pub(super) fn queue_readers(&self, is_urgent: bool, queues: &mut Queues) {
        let (changes, soon) =
            (self.engine.cache.borrow().world.journal.take_changes(), Instant::now() + SETTLE);
        for job in self.readers.borrow().of(changes) {
            let at = match job {
                Job::Mark(object)
                    if is_urgent && !matches!(object.kind, Kind::Namespace | Kind::Kustomization) =>
                {
                    queues.began
                }
                Job::Ask(_) => soon + SETTLE,
                _ => soon,
            };
            queues.jobs.nudge(job.clone(), at);
        }
    }

    pub(super) fn reread(&self, key: Key, at: Instant, queues: &mut Queues) {
        let (world, has_started) = (&self.engine.cache.borrow().world, self.known.borrow().has_started);
        if has_started
            && world.releases.get(&key).is_some_and(|release| self.unread_stamp(release, world).is_some())
        {
            queues.reads.nudge(key, at);
        }
    }
}
