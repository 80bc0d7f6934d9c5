//! What stands in the way of a deletion, at any depth. A mark is this, written down ahead of time.

use std::collections::HashSet;

use helmrelease::intent::{Choice, Doubt, Intent};
use helmrelease::keys;

use super::{View, custody, graph, kept, loss, order};
use crate::object::{Kind, Target};
use crate::release::{Key, Release};
use crate::settings::Feature;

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
    Dependent(Key),
    /// The Namespace has data that this HelmRelease's deletion keeps, or has kept.
    Kept(Key),
    /// An edit that causes this reinstall is not approved.
    Reinstall(String),
    /// A mark whose cause cannot be seen from here: its name, and its text.
    Marked(&'static str, String),
}

impl Obstacle {
    /// The releases whose data needs no obstacle of its own. Approving a successor's is never the way.
    fn speaks_for(&self) -> Vec<Target> {
        match &self.cause {
            Cause::Data(_) | Cause::Doubt(_) => vec![self.object.clone()],
            Cause::Successor(key) => vec![self.object.clone(), Target::release(key.clone())],
            _ => Vec::new(),
        }
    }
}

/// What stops a DELETE of `target`. Admission refuses it exactly when there is something.
pub fn of(view: &View<'_>, target: &Target) -> Vec<Obstacle> {
    if passes(view, target) || target.kind == Kind::StatefulSet {
        Vec::new()
    } else {
        unless_waived(view, target)
    }
}

/// The same, as if it were neither an orphan nor approved as a whole. Admission sees that for itself.
pub fn unless_waived(view: &View<'_>, target: &Target) -> Vec<Obstacle> {
    search(view, target, true)
}

/// Of those, the causes for `blocked-by` on a release or a Kustomization: its own deletion policy settles none of them.
pub fn blocking(view: &View<'_>, target: &Target) -> Vec<Obstacle> {
    let mut found = search(view, target, false);
    found.retain(|obstacle| obstacle.via.is_some() || matches!(obstacle.cause, Cause::Successor(_)));
    found
}

fn search(view: &View<'_>, target: &Target, with_own_dependents: bool) -> Vec<Obstacle> {
    let seen = HashSet::from([target.clone()]);
    let mut search = Search { view, root: target, seen, found: Vec::new(), speakers: HashSet::new() };
    search.visit(target, None, None, with_own_dependents);
    let mut found = std::mem::take(&mut search.found);
    // A Namespace's deletion must wait for its dependents. For the others, those that go too only delay a step.
    let is_a_step = |via: &Target| target.kind != Kind::Namespace || via.kind != Kind::Release;
    found.retain(|obstacle| match &obstacle.cause {
        Cause::Dependent(key) if obstacle.via.as_ref().is_some_and(is_a_step) => {
            !search.seen.contains(&Target::release(key.clone()))
                && view.world.index.get(key).is_some_and(|it| !it.deleting)
        }
        _ => !search.is_settled_at_its_release(obstacle),
    });
    found
}

/// Its DELETE needs no verdict: it is gone or going, uninstalls nothing, or has been approved as a whole.
fn passes(view: &View<'_>, target: &Target) -> bool {
    let world = view.world;
    match target.kind {
        Kind::Release => world.index.get(&target.key).is_none_or(|it| it.deleting || it.is_orphan()),
        Kind::Kustomization | Kind::Namespace => {
            world.spares_all(target) || world.marked(target).is_none_or(|it| it.passes())
        }
        Kind::Credential(_) => true,
        // The garbage collector is refused its claims, and not it.
        Kind::StatefulSet => world.marked(target).is_none_or(|it| it.deleted_at.is_some()),
        _ => world.marked(target).is_some_and(|it| it.passes()),
    }
}

/// The live HelmRelease whose data this one's uninstall would destroy, unless that has been given up.
pub fn successor(view: &View<'_>, release: &Release) -> Option<Key> {
    let Some(summary) = view.world.summary(release).filter(|_| view.settings.protects()) else {
        let (namespace, name) =
            release.annotation(keys::BLOCKED_BY).and(release.annotation(keys::SUCCESSOR))?.split_once('/')?;
        return Some(Key::new(namespace, name));
    };
    // Any tenant can name another's Helm release, so it takes the revision's labels. But two live releases take turns at
    // writing those, so a younger neighbour that has installed it counts too.
    let has_taken_over = |other: &Release| {
        summary.taken_by.as_deref() == Some(&other.key())
            || (other.namespace == release.namespace
                && other.has_history()
                && other.identity() == release.identity()
                && other.status.created_at > release.status.created_at)
    };
    let others = view.world.index.claimants(&release.identity()).iter();
    let others =
        others.filter(|it| it.uid != release.uid && !it.deleting && it.choice() != Choice::Uninstall);
    others.filter(|other| has_taken_over(other)).map(|other| other.key()).min()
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

struct Search<'a> {
    view: &'a View<'a>,
    root: &'a Target,
    seen: HashSet<Target>,
    found: Vec<Obstacle>,
    speakers: HashSet<Target>,
}

impl Search<'_> {
    /// `from` is what leads to it, and `via` the first step on the way there.
    fn visit(&mut self, target: &Target, from: Option<&Target>, via: Option<&Target>, with_dependents: bool) {
        let view = self.view;
        let causes = match (view.world.release(target), from) {
            (Some(release), Some(from)) if from.kind == Kind::Namespace => {
                self.as_a_resident(release, &from.key.name)
            }
            (Some(release), _) => self.of_release(release, with_dependents),
            (None, _) if target.kind == Kind::Namespace => self.of_namespace(target),
            (None, _) => Vec::from_iter(self.of_data(target)),
        };
        for cause in causes {
            let obstacle = Obstacle { object: target.clone(), cause, via: via.cloned() };
            self.speakers.extend(obstacle.speaks_for());
            // Asked again at the end, since its release may come later. Asking now halves a large Namespace's list.
            if !self.is_settled_at_its_release(&obstacle) {
                self.found.push(obstacle);
            }
        }
        if !view.settings.protects() && target.kind != Kind::Namespace {
            return;
        }
        let mut beneath = graph::beneath(view.world, target);
        // All at once, so that each counts as the nearest thing's. A Namespace asks less of a release than a DELETE does.
        beneath.retain(|next| !passes(view, next) && self.seen.insert(next.clone()));
        for next in &beneath {
            // A parent waits for its children's dependents itself.
            self.visit(next, Some(target), via.or(Some(next)), target.kind != Kind::Release);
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
        let mut causes = Vec::from_iter(self.taken_or_marked(release));
        // Approving it would destroy its successor's data, so that is not even suggested.
        if !matches!(causes.first(), Some(Cause::Successor(_))) {
            causes.extend(doubt(view, release));
        }
        if with_dependents && self.is_ordered(release) {
            causes.extend(order::dependents(release, view).map(|it| Cause::Dependent(it.key())));
        }
        causes
    }

    /// The namespace controller is refused nothing, so the Namespace must be: for data and confirmations, and not for a pause.
    fn as_a_resident(&self, release: &Release, namespace: &str) -> Vec<Cause> {
        let view = self.view;
        let mut causes = match view.settings.protects() {
            true => self.of_release(release, false),
            false => Vec::from_iter(
                (release.choice() == Choice::Confirm && !release.choice_is_stamped())
                    .then_some(Cause::Doubt(Doubt::Unconfirmed)),
            ),
        };
        let is_a_pause =
            |doubt: &Doubt| matches!(doubt, Doubt::NoOwner | Doubt::ForeignOwner | Doubt::NoPolicy);
        causes.retain(|cause| !matches!(cause, Cause::Doubt(doubt) if is_a_pause(doubt)));
        if self.is_ordered(release) {
            causes.extend(order::harmed(release, namespace, view).map(|it| Cause::Dependent(it.key())));
        }
        causes
    }

    fn of_data(&self, target: &Target) -> Option<Cause> {
        let world = self.view.world;
        let node =
            world.node(target).filter(|_| self.view.settings.protects() && world.is_guarded(target))?;
        // What it is marked for the sake of says why, where that can be seen.
        let is_for_others =
            node.owner().is_none() && graph::beneath(world, target).iter().any(|it| world.is_guarded(it));
        match node.choice() {
            Choice::Confirm => Some(Cause::Confirm),
            _ => (!is_for_others).then(|| Cause::Guarded(node.owner())),
        }
    }

    fn of_namespace(&self, target: &Target) -> Vec<Cause> {
        let (world, name) = (self.view.world, &target.key.name);
        // A claim that is guarded speaks for itself.
        let has_a_bare_claim = || custody::claims_at_stake(world, name).any(|it| !world.is_guarded(&it));
        let own = self.of_data(target).filter(|cause| *cause == Cause::Confirm || has_a_bare_claim());
        let earlier = world.namespaces.get(name).map(|it| kept::listed(it, |_| true)).unwrap_or_default();
        let kept =
            if self.view.settings.protects() { kept::unmarked(world, name, earlier) } else { Vec::new() };
        // Approving a release gives up what it would leave too.
        let is_anothers = |key: &Key| *self.root != Target::release(key.clone());
        kept.into_iter()
            .map(|blocker| blocker.release)
            .filter(is_anothers)
            .map(Cause::Kept)
            .chain(own)
            .collect()
    }

    fn taken_or_marked(&self, release: &Release) -> Option<Cause> {
        let is_known = self.view.world.summary(release).is_some() && self.view.settings.protects();
        let mark = release.annotation(keys::BLOCKED_BY).filter(|_| !is_known);
        successor(self.view, release)
            .map(Cause::Successor)
            .or(mark.map(|text| Cause::Marked(keys::BLOCKED_BY, text.to_owned())))
    }

    fn is_ordered(&self, release: &Release) -> bool {
        release.waits_for_dependents()
            && (self.view.settings.has(Feature::Ordering) || release.needed_by().is_some())
    }
}
