//! The marker's loop, less its I/O: it marks an object when that changes, or when something that it has read does.

use std::collections::BTreeSet;

use guard_model::contents::Contents;
use guard_model::contents::summary::Summary;
use guard_model::marks;
use guard_model::object::{Kind, Target};
use guard_model::release::Release;
use guard_model::settings::Settings;
use guard_model::stakes::left_behind;
use guard_model::world::table::Readers;
use guard_model::world::{Observed, View, World};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::{Cluster, parsed};

pub struct Sidecar {
    world: World,
    settings: Settings,
    readers: Readers<Target>,
    queue: BTreeSet<Target>,
    /// What it would delete.
    pub finished: Vec<Target>,
}

pub fn apply(world: &mut World, settings: &Settings, target: &Target, object: &Value) {
    let observed = match target.kind {
        Kind::Release => return world.releases.insert(parsed::<Release>(object)),
        Kind::Kustomization => Observed::Kustomization(parsed(object)),
        Kind::Claim => Observed::Claim(parsed(object)),
        Kind::StatefulSet => Observed::StatefulSet(parsed(object)),
        _ => Observed::Metadata(target.kind.clone(), parsed(&object["metadata"])),
    };
    world.apply(observed, settings);
}

impl Sidecar {
    pub fn new(settings: &Settings) -> Self {
        Self {
            world: World::default(),
            settings: settings.clone(),
            readers: Readers::default(),
            queue: BTreeSet::new(),
            finished: Vec::new(),
        }
    }

    pub fn started(cluster: &Cluster) -> Self {
        let mut sidecar = Self::new(&cluster.settings);
        for (target, object) in &cluster.objects {
            sidecar.see(target, Some(object));
            if let Some(release) = sidecar.world.release(target).cloned() {
                cluster.contents(&release).inspect(|contents| sidecar.read(&release, contents));
            }
        }
        sidecar
    }

    pub fn see(&mut self, target: &Target, object: Option<&Value>) {
        self.queue.insert(target.clone());
        let (world, gone) = match object {
            Some(object) => return apply(&mut self.world, &self.settings, target, object),
            None => (&mut self.world, target),
        };
        if let Some(release) = world.release(gone).cloned()
            && let Some(summary) = world.set_summary(&release.uid, None).filter(|_| release.is_orphan())
        {
            world.leave(&summary);
        }
        world.delete(gone);
    }

    pub fn read(&mut self, release: &Release, contents: &Contents) {
        self.world.set_summary(&release.uid, Some(&Summary::of(release, contents, &BTreeSet::new())));
    }

    /// `None` once every mark is as it should be.
    pub fn next_write(&mut self) -> Option<(Target, Value)> {
        loop {
            self.queue.extend(self.readers.of(self.world.journal.take_changes()).cloned());
            let target = self.queue.pop_first()?;
            let view = View { world: &self.world, settings: &self.settings, now: Timestamp::UNIX_EPOCH };
            let decide = || (marks::of(&view, &target, false), left_behind::to_be_finished(&view, &target));
            let ((wanted, owners), topics) = self.world.journal.record(decide);
            self.readers.set(&target, topics);
            match wanted.and_then(|wanted| wanted.marks.changes(&wanted.current)) {
                Some(metadata) => return Some((target, json!({"metadata": metadata}))),
                None if target.kind == Kind::Namespace => _ = self.world.left.set(target.key.name, None),
                None => self.finished.extend(owners.map(|_| target)),
            }
        }
    }
}
