//! What stands in the way of a deletion, at any depth. A mark is this, written down ahead of time.

use std::collections::{HashSet, VecDeque};

use helmrelease::intent::{Choice, Doubt, Intent};
use helmrelease::keys;

use super::owners::{self, Targets};
use super::{approval, custody, edges, loss, order, orphans};
use crate::contents::words::MOST_NAMED;
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::settings::Feature;
use crate::world::{View, blockers};

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    /// Where it has to be settled.
    pub object: Target,
    pub cause: Cause,
    /// What the deletion reaches it through. `None` when it is the deleted object's own.
    pub via: Option<Target>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// Nobody has approved the loss of this.
    Data(String),
    /// It is a data object that is marked, for this owner if any.
    Guarded(Option<Target>),
    /// It is a data object with the deletion policy `confirm`.
    Confirm,
    Doubt(Doubt),
    /// This HelmRelease has taken its Helm release over, and Flux uninstalls by name.
    Successor(Key),
    /// Its uninstall deletes this object, which that HelmRelease has too.
    Shares(Target, Key),
    Dependent(Key),
    /// The Namespace has data that this HelmRelease's deletion keeps, or has kept.
    Kept(Key),
    /// An edit that causes this reinstall is not approved.
    Reinstall(String),
    /// A mark whose cause cannot be seen from here: its name, and its text.
    Marked(&'static str, String),
}

impl Cause {
    /// The HelmRelease that would lose its data. Approving the deletion is then never the way.
    pub fn successor(&self) -> Option<&Key> {
        match self {
            Self::Successor(key) | Self::Shares(_, key) => Some(key),
            _ => None,
        }
    }
}

impl Obstacle {
    /// What a mark calls it: the first holder on the way, or else the object itself.
    pub fn name(&self) -> Option<&Target> {
        self.via.as_ref().map(|via| if via.kind.is_a_holder() { via } else { &self.object })
    }

    /// The releases whose data needs no obstacle of its own.
    fn speaks_for(&self) -> Vec<Target> {
        match (&self.cause, self.cause.successor()) {
            (_, Some(key)) => vec![self.object.clone(), Target::release(key.clone())],
            (Cause::Data(_) | Cause::Doubt(_), _) => vec![self.object.clone()],
            _ => Vec::new(),
        }
    }
}

/// How much a search must find.
#[derive(Clone, Copy)]
pub enum Extent<'a> {
    All,
    /// As many names as a mark has room for. Only those count that are reached through what this accepts.
    ForAMark(&'a dyn Fn(&Target) -> bool),
}

/// What stops a DELETE of `target`. Admission refuses it exactly when there is something.
pub fn of(view: &View<'_>, target: &Target) -> Vec<Obstacle> {
    match passes(view, target) || target.kind == Kind::StatefulSet {
        true => Vec::new(),
        false => Search::new(view, target, Extent::All).run(Root::AsItIs),
    }
}

/// The same for a Namespace, as if it were not approved. Admission sees that for itself.
pub fn unless_waived(view: &View<'_>, target: &Target, extent: Extent<'_>) -> Vec<Obstacle> {
    Search::new(view, target, extent).run(Root::Unwaived)
}

/// The causes for `blocked-by` on a release or a Kustomization: its own deletion policy settles none of them.
pub fn blocking(view: &View<'_>, target: &Target, extent: Extent<'_>) -> Vec<Obstacle> {
    let mut found = Search::new(view, target, extent).run(Root::Unwaived);
    found.retain(|obstacle| obstacle.via.is_some() || obstacle.cause.successor().is_some());
    found
}

/// Its DELETE needs no verdict: it is gone or going, deletes nothing, or has been approved as a whole.
fn passes(view: &View<'_>, target: &Target) -> bool {
    let world = view.world;
    let Some(node) = world.node(target) else { return !matches!(target.kind, Kind::Other(_)) };
    node.is_deleting
        || owners::spares_all(world, target)
        || (is_waived(view, target) && confirmed_beneath(view, target).is_empty())
}

/// Its `uninstall` has admission let it pass. A release's does not lift `blocked-by`, and nobody is refused a StatefulSet.
fn is_waived(view: &View<'_>, target: &Target) -> bool {
    !matches!(target.kind, Kind::Release | Kind::StatefulSet)
        && view.world.node(target).is_some_and(|node| node.choice() == Choice::Uninstall)
}

/// What stops even a Namespace or a CRD that says `uninstall`.
pub fn confirmed_beneath(view: &View<'_>, target: &Target) -> Vec<Target> {
    let mut confirmed = edges::confirmed_beneath(view.world, target);
    confirmed.retain(|object| object.kind == Kind::Release || view.settings.protects());
    confirmed
}

/// The live HelmRelease whose data this one's uninstall would destroy, unless that has been given up.
pub fn successor(view: &View<'_>, release: &Release) -> Option<Cause> {
    let world = view.world;
    let Some(summary) = world.summary(release).filter(|_| view.settings.protects()) else {
        let (namespace, name) = release.successor()?.split_once('/')?;
        return Some(Cause::Successor(Key::new(namespace, name)));
    };
    // Any tenant can name another's Helm release, so it takes the revision's labels. But two live releases take turns at
    // writing those, so a younger neighbour that has installed it counts too.
    let has_taken_over = |other: &&Release| {
        summary.taken_by.as_deref() == Some(&other.key())
            || (other.namespace == release.namespace
                && other.has_history()
                && other.identity() == release.identity()
                && other.status.created_at > release.status.created_at)
    };
    let rivals = world.releases.claimants(&release.identity());
    let mut rivals =
        rivals.filter(|it| it.uid != release.uid && !it.deleting && it.choice() != Choice::Uninstall);
    let shares = |object: Target| {
        let mut sharers = approval::still_wanted_by(world, &object, &release.target()).into_iter();
        let sharer = sharers.find(|sharer| sharer.kind == Kind::Release && sharer.key != release.key())?;
        (custody::is_data(world, &object) && approval::of(world, &object).is_none())
            .then_some(Cause::Shares(object, sharer.key))
    };
    let taken_over = rivals.find(has_taken_over).map(|rival| Cause::Successor(rival.key()));
    taken_over.or_else(|| edges::data_of(world, release).into_iter().find_map(shares))
}

/// Why nobody can tell that deleting it should uninstall it.
fn doubt(view: &View<'_>, release: &Release) -> Option<Cause> {
    if let Some(data) = (release.choice() == Choice::Unset).then(|| loss::holds(view, release)).flatten() {
        return Some(Cause::Data(data));
    }
    match view.settings.intent(release) {
        Intent::InDoubt(Doubt::HoldsData) => {
            let mut unmarked = release.clone();
            unmarked.annotations.remove(keys::HOLDS);
            doubt(view, &unmarked)
        }
        Intent::InDoubt(doubt) => Some(Cause::Doubt(doubt)),
        Intent::Uninstall | Intent::Keep => None,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Root {
    AsItIs,
    /// Its own approval does not count, nor, for a release, its own dependents.
    Unwaived,
}

/// Goes breadth first, so that each object counts as beneath the nearest thing that deletes it.
struct Search<'a> {
    view: &'a View<'a>,
    root: &'a Target,
    extent: Extent<'a>,
    seen: HashSet<Target>,
    found: Vec<Obstacle>,
    speakers: HashSet<Target>,
    names: HashSet<Target>,
    /// It has stopped short somewhere, so `seen` is not all that goes.
    is_cut: bool,
}

impl<'a> Search<'a> {
    fn new(view: &'a View<'a>, root: &'a Target, extent: Extent<'a>) -> Self {
        let (speakers, names, seen) = (HashSet::new(), HashSet::new(), HashSet::from([root.clone()]));
        Self { view, root, extent, seen, found: Vec::new(), speakers, names, is_cut: false }
    }

    fn run(mut self, mode: Root) -> Vec<Obstacle> {
        let (view, root) = (self.view, self.root);
        let is_root_waived = mode == Root::AsItIs && is_waived(view, root);
        if !is_root_waived {
            self.add(root, None, self.causes(root, None, mode == Root::AsItIs));
        }
        let mut queue = VecDeque::from([(root.clone(), None, is_root_waived)]);
        while let Some((from, via, is_from_waived)) = queue.pop_front() {
            let mut beneath: Targets<'_> = match is_from_waived {
                true => Box::new(confirmed_beneath(view, &from).into_iter()),
                false if view.settings.protects() || from.kind == Kind::Namespace => {
                    Box::new(edges::beneath(view.world, &from))
                }
                false => continue,
            };
            while let Some(next) = self.wants_more(via.as_ref()).then(|| beneath.next()).flatten() {
                if passes(view, &next) || !self.seen.insert(next.clone()) {
                    continue;
                }
                let (via, is_next_waived) =
                    (via.clone().unwrap_or_else(|| next.clone()), is_waived(view, &next));
                if !is_next_waived {
                    // A parent waits for its children's dependents itself.
                    self.add(&next, Some(&via), self.causes(&next, Some(&from), from.kind != Kind::Release));
                }
                queue.push_back((next, Some(via), is_next_waived));
            }
            // This reads every claim there, so it comes last. A Namespace's own mark does not need it.
            let is_needed = via.is_some() || matches!(self.extent, Extent::All);
            if from.kind == Kind::Namespace && !is_from_waived && is_needed && self.wants_more(via.as_ref()) {
                self.add(&from, via.as_ref(), Vec::from_iter(self.for_bare_claims(&from)));
            }
        }
        self.finish()
    }

    fn finish(mut self) -> Vec<Obstacle> {
        let mut found = std::mem::take(&mut self.found);
        // A Namespace's deletion must wait for its dependents. For the others, those that go too only delay a step.
        let is_a_step = |via: &Target| self.root.kind != Kind::Namespace || via.kind != Kind::Release;
        found.retain(|obstacle| match &obstacle.cause {
            Cause::Dependent(key) if obstacle.via.as_ref().is_some_and(is_a_step) => {
                !self.is_cut
                    && !self.seen.contains(&Target::release(key.clone()))
                    && self.view.world.releases.get(key).is_some_and(|dependent| !dependent.deleting)
            }
            _ => !self.is_settled_at_its_release(obstacle),
        });
        found
    }

    fn wants_more(&mut self, via: Option<&Target>) -> bool {
        let has_enough = self.names.len() > MOST_NAMED || via.is_some_and(|via| self.names.contains(via));
        self.is_cut |= has_enough;
        !has_enough
    }

    fn add(&mut self, object: &Target, via: Option<&Target>, causes: Vec<Cause>) {
        for cause in causes {
            let obstacle = Obstacle { object: object.clone(), cause, via: via.cloned() };
            self.speakers.extend(obstacle.speaks_for());
            // This is asked again at the end, since the object's release may come later.
            if self.is_settled_at_its_release(&obstacle) {
                continue;
            }
            if let (Extent::ForAMark(counts), Some(via)) = (self.extent, via)
                && counts(via)
                && !matches!(obstacle.cause, Cause::Dependent(_))
            {
                self.names.extend(obstacle.name().cloned());
            }
            self.found.push(obstacle);
        }
    }

    /// `from` is what leads to the object.
    fn causes(&self, object: &Target, from: Option<&Target>, with_dependents: bool) -> Vec<Cause> {
        match (self.view.world.release(object), from) {
            (Some(release), Some(from)) if from.kind == Kind::Namespace => {
                self.as_a_resident(release, &from.key.name)
            }
            (Some(release), _) => self.of_release(release, with_dependents),
            (None, _) if object.kind == Kind::Namespace => self.of_namespace(object),
            (None, _) => Vec::from_iter(self.of_data(object)),
        }
    }

    /// A release's approval frees its data.
    fn is_settled_at_its_release(&self, obstacle: &Obstacle) -> bool {
        let (Cause::Guarded(Some(owner)), Some(_)) = (&obstacle.cause, &obstacle.via) else { return false };
        owner.kind == Kind::Release
            && (owner == self.root
                || self.speakers.contains(owner)
                || self.view.world.release(owner).is_some_and(Release::gives_up_its_data))
    }

    fn of_release(&self, release: &Release, with_dependents: bool) -> Vec<Cause> {
        let view = self.view;
        let is_known = view.world.summary(release).is_some() && view.settings.protects();
        let mark = release.annotation(keys::BLOCKED_BY).filter(|_| !is_known);
        // Approving it would destroy its successor's data, so that is not even suggested.
        let mut causes = match successor(view, release) {
            Some(cause) => vec![cause],
            None => mark
                .map(|text| Cause::Marked(keys::BLOCKED_BY, text.to_owned()))
                .into_iter()
                .chain(doubt(view, release))
                .collect(),
        };
        if with_dependents && self.is_ordered(release) {
            causes
                .extend(order::dependents(release, view).map(|dependent| Cause::Dependent(dependent.key())));
        }
        causes
    }

    /// The namespace controller is refused nothing, so the Namespace must be: for data and confirmations, and not for a pause.
    fn as_a_resident(&self, release: &Release, namespace: &str) -> Vec<Cause> {
        let view = self.view;
        let says_confirm = release.choice() == Choice::Confirm && !release.choice_is_stamped();
        let mut causes = match view.settings.protects() {
            true => self.of_release(release, false),
            false => Vec::from_iter(says_confirm.then_some(Cause::Doubt(Doubt::Unconfirmed))),
        };
        let is_a_pause =
            |doubt: &Doubt| matches!(doubt, Doubt::NoOwner | Doubt::ForeignOwner | Doubt::NoPolicy);
        causes.retain(|cause| !matches!(cause, Cause::Doubt(doubt) if is_a_pause(doubt)));
        if self.is_ordered(release) {
            causes.extend(
                order::harmed(release, namespace, view).map(|dependent| Cause::Dependent(dependent.key())),
            );
        }
        causes
    }

    fn of_data(&self, object: &Target) -> Option<Cause> {
        let world = self.view.world;
        let node =
            world.node(object).filter(|_| self.view.settings.protects() && world.is_guarded(object))?;
        match (node.choice(), node.owner()) {
            (Choice::Confirm, _) => Some(Cause::Confirm),
            (_, Some(owner)) => {
                let sharer = approval::still_wanted_by(world, object, &owner)
                    .into_iter()
                    .find(|sharer| *sharer != owner);
                Some(Cause::Guarded(sharer.or(Some(owner))))
            }
            // What it is marked for the sake of says why, where that can be seen.
            (_, None) => (!edges::beneath(world, object).any(|next| world.is_guarded(&next)))
                .then_some(Cause::Guarded(None)),
        }
    }

    fn of_namespace(&self, namespace: &Target) -> Vec<Cause> {
        let (world, name) = (self.view.world, &namespace.key.name);
        let Some(marked) = world.namespace(name).filter(|_| self.view.settings.protects()) else {
            return Vec::new();
        };
        let keepers = orphans::unmarked(world, name, blockers::kept_data(marked))
            .into_iter()
            .map(|blocker| blocker.release);
        // Approving a release gives up what it would leave too.
        let others = keepers.filter(|key| *self.root != Target::release(key.clone())).map(Cause::Kept);
        others.chain((marked.node().choice() == Choice::Confirm).then_some(Cause::Confirm)).collect()
    }

    /// A claim that is guarded speaks for itself. The Namespace's mark speaks for the others.
    fn for_bare_claims(&self, namespace: &Target) -> Option<Cause> {
        let world = self.view.world;
        let has_one =
            || custody::claims_at_stake(world, &namespace.key.name).any(|claim| !world.is_guarded(&claim));
        self.of_data(namespace).filter(|cause| *cause != Cause::Confirm && has_one())
    }

    fn is_ordered(&self, release: &Release) -> bool {
        release.waits_for_dependents()
            && (self.view.settings.has(Feature::Ordering) || release.needed_by().is_some())
    }
}
