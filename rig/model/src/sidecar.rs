//! The sidecar: the shipped planner, and its writes. Each write requires the version that was
//! read, so a stale read is a step that does nothing, and reading and writing can be one step.

use std::time::Duration;

use guard_model::clock::after;
use guard_model::contents::{Contents, Item};
use guard_model::helm::{Header, Revision};
use guard_model::manifest::Reference;
use guard_model::plan::{self, Authorship, Edit, Ending, Facts, Objects, Outcome, Sighting, State, Step};
use guard_model::progress::Source;
use guard_model::release::{Key, Release};
use guard_model::settings::{Feature, Settings};
use helmrelease::keys;
use jiff::Timestamp;

use crate::api::update_status;
use crate::world::{Author, Version, World, remember};
use crate::{Protocol, Removed, Setup};

/// A quarter of the fence's timeout, which is how far apart re-arms are.
const TICK: Duration = Duration::from_secs(150);

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct Sidecar {
    pub draining: bool,
    /// Gone and not yet judged. It is the only thing that a crash loses.
    pub departed: Option<Version>,
    pub requests: u8,
    pub writes_in_a_row: u8,
}

/// A rule is taken out by hiding what it reads.
fn facts(world: &World, release: &Release, Protocol { setup, removed, .. }: Protocol) -> Facts {
    let is_older = world.author == Author::Namesake && removed != Some(Removed::Age);
    let modified_at = Timestamp::from_second(if is_older { -1 } else { 1 }).ok();
    let revision = Revision { status: "deployed".to_owned(), modified_at, ..Revision::default() };
    let is_labelled = world.author != Author::Stranger || removed == Some(Removed::Labels);
    let header = Header { origin: is_labelled.then(|| release.key()), ..Header::default() };
    let rival = (world.has_successor && removed != Some(Removed::Successor)).then(|| Key::new("apps", "new"));
    let provider = match world.tenant_is_dead {
        true => State::Deleting { uid: "provider".to_owned(), since: Timestamp::UNIX_EPOCH },
        false => State::Staying,
    };
    let has_data = setup == Setup::BothUnmarked && world.has_helm_record;
    let claim = || Item { object: Reference::default(), is_series: false, is_data: true, spared: None };
    Facts {
        newest: Some(Ok(world.has_helm_record.then_some(revision))),
        authorship: Some(Ok(Authorship { header, rival: rival.clone() })),
        contents: Some(Ok(Contents { items: Vec::from_iter(has_data.then(claim)), ..Contents::default() })),
        is_given_up: Some(Ok(false)),
        successor: Some(Ok(rival)),
        objects: Some(Objects {
            others: Vec::from_iter(world.installed.then(String::new)),
            ..Objects::default()
        }),
        sightings: Some(vec![Sighting {
            source: Source::HelmRelease,
            name: "cluster".to_owned(),
            state: provider,
        }]),
        terminating: Some(plan::Terminating::default()),
    }
}

impl Protocol {
    fn step_at(&self, world: &World, now: Timestamp) -> Option<Step> {
        let release = world.object.as_ref().filter(|_| self.setup != Setup::PolicyOnly)?;
        let features = Vec::from_iter(self.setup.protects().then_some(Feature::Protection));
        let settings = Settings { draining: world.sidecar.draining, features, ..Settings::default() };
        let blinded = (self.removed == Some(Removed::DoubtInTheSidecar)).then(|| {
            let mut blinded = Release::clone(release);
            blinded.annotate(keys::DELETION_POLICY, "uninstall");
            blinded
        });
        let release = blinded.as_ref().unwrap_or(release);
        match plan::decide(release, &facts(world, release, *self), &settings, now)
            .expect("every fact is given")
            .step
        {
            Step::Wait(_) => None,
            Step::Rearm(..) if self.removed == Some(Removed::Rearm) => None,
            step => Some(step),
        }
    }

    /// Until the sidecar has something to do, if it ever will.
    pub(crate) fn time_passes(&self, world: &World) -> Option<World> {
        if self.step_at(world, world.now).is_some() || !world.is_deleting() {
            return None;
        }
        let now = (1..=4)
            .map(|ticks| after(world.now, TICK * ticks))
            .find(|now| self.step_at(world, *now).is_some())?;
        Some(world.with(|world| world.now = now))
    }

    pub(crate) fn sidecar_steps(&self, world: &World) -> Option<World> {
        if let Some(release) = &world.sidecar.departed {
            let ending = plan::ending(release, &facts(world, release, *self)).expect("every fact is given");
            return Some(world.with(|next| {
                next.notes.recorded |= needs_record(&ending);
                (next.notes.judged, next.sidecar.departed) = (true, None);
            }));
        }
        let step = self.step_at(world, world.now)?;
        let mut next = match &step {
            Step::Conclude(ending) | Step::Abandon(ending)
                if needs_record(ending) && !world.notes.recorded =>
            {
                world.with(|next| next.notes.recorded = true)
            }
            Step::Rearm(..) => update_status(world, |release| remember(release, true))?,
            _ => {
                let release = world.object.as_ref()?;
                let edit = Edit::of(&step, release, &[])?;
                let mut next = self.update(world, |release| apply(&edit, release))?;
                next.notes.judged |= release.deleting && edit.finalizers.is_some();
                // The mark is doubt, so the sidecar lets it go on record. A change of mind then finds no fence.
                next.notes.excused |= next.notes.judged
                    && (release.choice().guards_data() || release.is_protected())
                    && self.needs_fence(release);
                next.sidecar.requests += u8::from(matches!(step, Step::Request { .. }));
                next
            }
        };
        let has_acted = next.object != world.object;
        next.notes.unjustified |= has_acted
            && matches!(step, Step::Resume | Step::Rearm(..))
            && (world.notes.unconfirmed
                || world.is_someone_elses()
                || world.object.as_ref().is_some_and(|it| self.risks_unmarked_data(world, it)));
        next.sidecar.writes_in_a_row += 1;
        Some(next)
    }
}

fn needs_record(ending: &Ending) -> bool {
    ending.outcome != Outcome::Uninstalled
}

fn apply(edit: &Edit, release: &mut Release) {
    for (key, value) in &edit.annotations {
        match value {
            Some(value) => release.annotate(key, value),
            None => drop(release.annotations.remove(key)),
        }
    }
    if let Some(finalizers) = &edit.finalizers {
        release.finalizers.clone_from(finalizers);
    }
    release.suspend = edit.suspend.unwrap_or(release.suspend);
}
