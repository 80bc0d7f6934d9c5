//! Follows a deletion or a change down to the live objects that it takes, through child releases, Kustomizations,
//! Namespaces and CRDs. It says all that it would need to know at once, so that the look-ups can run side by side.

pub mod approved;
mod cascade;
pub mod prospect;
mod prune;
mod release;
pub mod report;
pub mod survey;
mod upgrade;
mod words;

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use helmrelease::keys;
use helmrelease::refusal;

use self::cascade::Taken;
use self::report::{Action, Detail, Entry, Lists, Refusal, Verdict, Why};
use self::survey::{Survey, Want};
pub use self::upgrade::Upgrade;
use crate::contents::is_data;
use crate::manifest::Reference;
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::settings::Settings;
use crate::stakes::obstacles::{self, Cause, Obstacle};
use crate::stakes::owners;
use crate::world::{View, claims};

#[derive(Clone)]
pub enum Change {
    Delete(Target),
    /// A Kustomization no longer applies these.
    Prune(Key, Vec<Reference>),
    /// An edit that makes it `new`, and so has Flux reinstall it.
    Reinstall {
        new: Box<Release>,
        change: String,
    },
    Upgrade(Upgrade),
    /// Applying its new manifest, or its StatefulSet's, deletes this claim.
    Replace(Reference, Why),
}

/// What the changes take, keep and are stopped by, or what has to be looked up first.
pub fn of(
    survey: &Survey,
    settings: &Settings,
    changes: &[Change],
    now: jiff::Timestamp,
) -> Result<Verdict, BTreeSet<Want>> {
    let mut walk = Walk {
        survey,
        view: View { world: &survey.world, settings, now },
        wants: BTreeSet::new(),
        verdict: Verdict::default(),
        pending: VecDeque::new(),
        doomed: HashSet::new(),
        taken: BTreeMap::new(),
        root: None,
    };
    changes.iter().for_each(|change| walk.start(change));
    walk.follow_all();
    // A release that is uninstalled is not upgraded, so that has to be known first.
    for change in changes {
        if let Change::Upgrade(upgrade) = change {
            walk.follow_upgrade(upgrade);
        }
    }
    walk.follow_all();
    walk.settle_cascades();
    walk.settle_retained();
    if walk.wants.is_empty() {
        let at_stake =
            walk.verdict.lists().flat_map(|lists| &lists.destroys).map(|entry| Target::of(&entry.object));
        walk.wants.extend(
            at_stake.chain(walk.doomed.iter().cloned()).flat_map(|object| survey.wants_above(&object)),
        );
    }
    if walk.wants.is_empty() { Ok(walk.with_refusals()) } else { Err(walk.wants) }
}

struct Walk<'a> {
    survey: &'a Survey,
    view: View<'a>,
    wants: BTreeSet<Want>,
    verdict: Verdict,
    pending: VecDeque<Doomed>,
    /// The HelmReleases and Kustomizations that go.
    doomed: HashSet<Target>,
    /// What goes with a Namespace or a CRD.
    taken: BTreeMap<[String; 4], Taken>,
    root: Option<Key>,
}

struct Doomed {
    target: Target,
    why: Why,
    root: Option<Key>,
    /// The edit, where it is reinstalled and not deleted.
    new: Option<Box<Release>>,
}

impl<'a> Walk<'a> {
    fn start(&mut self, change: &Change) {
        self.root = None;
        match change {
            Change::Delete(target) if target.kind == Kind::Release => {
                self.root = Some(target.key.clone());
                self.doom(target.clone(), Why::Requested, None);
            }
            Change::Delete(target) => {
                let mut lists = std::mem::take(&mut self.verdict.objects);
                self.delete(Entry::new(&target.reference(), Why::Requested), &Why::Requested, &mut lists);
                self.collect_claims_of(&target.reference(), &mut lists);
                self.verdict.objects = lists;
            }
            Change::Prune(key, stale) => self.follow_kustomization(key, Some(stale)),
            Change::Reinstall { new, change } => {
                let why = Why::Edited { change: change.clone(), is_suspended: new.suspend };
                self.doom(Target::release(new.key()), why, Some(new.clone()));
            }
            Change::Upgrade(_) => {}
            Change::Replace(claim, why) => {
                let mut lists = std::mem::take(&mut self.verdict.objects);
                self.replace(claim, why, &mut lists);
                self.verdict.objects = lists;
            }
        }
    }

    fn follow_all(&mut self) {
        while let Some(doomed) = self.pending.pop_front() {
            self.root.clone_from(&doomed.root);
            match doomed.target.kind {
                Kind::Release => self.follow_release(doomed),
                _ => self.follow_kustomization(&doomed.target.key, None),
            }
        }
    }

    /// `None` until it has been looked up, and an error if that failed.
    fn ask(&mut self, want: Want) -> Option<Result<(), &'a String>> {
        let answer = self.survey.answered.get(&want).map(|error| error.as_ref().map_or(Ok(()), Err));
        self.wants.extend(answer.is_none().then_some(want));
        answer
    }

    /// `None` when it is gone or not yet looked up. One that cannot be read is taken to be there.
    fn live(&mut self, object: &Reference) -> Option<Option<&'a Marked>> {
        match self.ask(Want::Object(object.clone()))? {
            Ok(()) => self.survey.objects.get(object).map(Some),
            Err(_) => Some(None),
        }
    }

    fn doom(&mut self, target: Target, why: Why, new: Option<Box<Release>>) {
        if self.doomed.insert(target.clone()) {
            self.pending.push_back(Doomed { target, why, root: self.root.clone(), new });
        }
    }

    /// Queues an object whose deletion makes Flux delete more.
    fn follow(&mut self, object: &Reference, why: &Why) {
        if object.is_release() || object.is_kustomization() {
            self.doom(Target::of(object), why.clone(), None);
        }
    }

    /// Lists an object that is deleted, with what it takes along. `why` is for what follows from it.
    fn delete(&mut self, mut entry: Entry, why: &Why, lists: &mut Lists) {
        self.follow(&entry.object, why);
        let object = &entry.object;
        let is_lost = if object.is_claim() {
            self.describe_claim(&mut entry, lists)
        } else if object.is("", "PersistentVolume") {
            entry.reclaim_policy = self.reclaim_policy(&object.name);
            entry.reason.detail = is_retained(&entry).then_some(Detail::DiskStays);
            !is_retained(&entry)
        } else if object.is_crd() {
            self.take_with_crd(&mut entry)
        } else if object.is_namespace() {
            // A chart's Namespace always counts, as it does for `holds`. Another counts if it has data.
            self.take_with_namespace(&mut entry, lists) || entry.reason.why == Why::InTheChart
        } else {
            is_data(object, &self.view.settings.data_kinds)
        };
        lists.deletes(entry, is_lost);
    }

    /// False when its volume stays, which is then listed as left.
    fn describe_claim(&mut self, entry: &mut Entry, lists: &mut Lists) -> bool {
        let key = entry.object.key();
        self.ask(Want::Claims(key.namespace.clone()));
        let Some(claims::Claim { size, volume, .. }) = self.view.world.claims.get(&key) else {
            entry.reason.detail = Some(Detail::UnreadClaim);
            return true;
        };
        (entry.size, entry.reclaim_policy) =
            (size.clone(), volume.as_ref().and_then(|name| self.reclaim_policy(name)));
        entry.reason.detail = Some(Detail::Claim {
            size: size.clone(),
            volume: volume.clone(),
            policy: entry.reclaim_policy.clone(),
        });
        let stays = volume.as_ref().filter(|_| is_retained(entry));
        lists.leaves.extend(
            stays.map(|name| {
                Entry::new(&Reference::new("v1", "PersistentVolume", "", name), Why::Retained(key))
            }),
        );
        stays.is_none()
    }

    /// A volume outlasts its claim only if nothing else deletes it, such as the chart that made both.
    fn settle_retained(&mut self) {
        let deleted = self.verdict.lists().flat_map(Lists::deleted).map(|entry| &entry.object);
        let volumes: BTreeSet<Reference> =
            deleted.filter(|it| it.is("", "PersistentVolume")).cloned().collect();
        for lists in self.verdict.lists_mut() {
            lists
                .leaves
                .retain(|it| !(matches!(it.reason.why, Why::Retained(_)) && volumes.contains(&it.object)));
        }
    }

    fn reclaim_policy(&mut self, volume: &str) -> Option<String> {
        self.ask(Want::ReclaimPolicy(volume.to_owned()));
        self.survey.reclaim_policies.get(volume).cloned()
    }

    /// Once all that goes is known: what would stop each DELETE that admission sees.
    fn with_refusals(mut self) -> Verdict {
        let mut verdict = std::mem::take(&mut self.verdict);
        for forecast in &mut verdict.releases {
            if !matches!(
                forecast.cause.why,
                Why::With(_) | Why::Edited { .. } | Why::Damaged | Why::Upgraded(_)
            ) {
                forecast.refusal = self.refusal(&Target::release(forecast.release.clone()), None);
            }
        }
        let of_releases = verdict.releases.iter_mut().map(|it| {
            ((it.action != Action::Upgrade).then(|| Target::release(it.release.clone())), &mut it.lists)
        });
        for (release, lists) in of_releases.chain([(None, &mut verdict.objects)]) {
            for entry in lists.destroys.iter_mut().chain(&mut lists.removes) {
                let (target, is_collected) = (
                    Target::of(&entry.object),
                    matches!(entry.reason.why, Why::With(_) | Why::WithItsOwner | Why::ScaledDown),
                );
                if !entry.is_remote() && !is_collected && target.kind != Kind::Release {
                    entry.refusal = self.refusal(&target, release.as_ref());
                }
            }
        }
        verdict
    }

    /// The approval of the `release` that deletes it frees that one's data, so the refusal is the release's.
    fn refusal(&self, target: &Target, release: Option<&Target>) -> Refusal {
        let mut found = obstacles::of(&self.view, target);
        // Admission goes by the marks, whose cause may be out of this user's sight, or just over.
        if found.is_empty() {
            found.extend(self.standing_mark(target).map(|cause| Obstacle {
                object: target.clone(),
                cause,
                via: None,
            }));
        }
        let goes = |key: &Key| {
            self.doomed.contains(&Target::release(key.clone()))
                || self.view.world.releases.get(key).is_some_and(|it| it.deleting)
        };
        found.retain(|obstacle| match &obstacle.cause {
            Cause::Dependent(key) => !goes(key),
            Cause::Guarded(Some(owner)) => Some(owner) != release,
            Cause::Marked(keys::PROTECTED, _) => release.is_none(),
            _ => true,
        });
        Refusal::of(found)
    }

    fn standing_mark(&self, target: &Target) -> Option<Cause> {
        let world = self.view.world;
        let Some(release) = world.release(target) else {
            let marked =
                world.marked(target).filter(|it| !it.passes() && !owners::spares_all(world, target))?;
            let key = if marked.is_approved() { keys::CONFIRMS } else { keys::BLOCKED_BY };
            let blocked_by =
                marked.annotation(key).filter(|_| target.kind.is_a_holder() || marked.is_approved());
            let protected = (self.view.settings.protects() && world.is_guarded(target))
                .then(|| Cause::Marked(keys::PROTECTED, String::new()));
            return blocked_by.map(|text| Cause::Marked(key, text.to_owned())).or(protected);
        };
        let key = match self.view.settings.deletion_refusal(release)? {
            refusal::Refusal::InDoubt(_) => {
                return Some(Cause::Data(release.annotation(keys::HOLDS)?.to_owned()));
            }
            refusal::Refusal::Needed => keys::NEEDED_BY,
            _ => keys::BLOCKED_BY,
        };
        Some(Cause::Marked(key, release.annotation(key)?.to_owned()))
    }
}

fn is_retained(entry: &Entry) -> bool {
    entry.reclaim_policy.as_deref() == Some("Retain")
}
