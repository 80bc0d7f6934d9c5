//! What applies objects and deletes them again: a HelmRelease or a Kustomization.

use crate::contents::Applied;
use crate::kustomization::Kustomization;
use crate::object::memory::Memory;
use crate::object::{Kind, Marked, Target};
use crate::release::{Key, Release};
use crate::world::{World, blockers};

pub type Targets<'a> = Box<dyn Iterator<Item = Target> + 'a>;

pub trait Owner {
    /// The objects that its deletion may delete. [`Self::deletes`] decides.
    fn candidates<'a>(&'a self, world: &'a World) -> Targets<'a>;

    /// Whether its deletion deletes the object, unless it [spares all](Self::spares_all).
    fn deletes(&self, world: &World, object: &Target) -> bool;

    /// Its deletion deletes nothing.
    fn spares_all(&self) -> bool;

    /// It has applied the object, the object's labels agree, and Flux will not clean that attempt up.
    fn has_applied(&self, world: &World, object: &Target) -> bool;

    /// It still wants the object, whoever has applied that last. `neighbour` is another owner of the object.
    fn wants(&self, world: &World, object: &Target, neighbour: &Target) -> bool;

    /// Whether it has dropped all of these for good. `None` while it has yet to say.
    fn has_dropped(&self, world: &World, objects: &[Target]) -> Option<bool>;

    /// Flux has acted on its present spec.
    fn has_acted(&self) -> bool;
}

pub fn get<'a>(world: &'a World, target: &Target) -> Option<&'a dyn Owner> {
    match target.kind {
        Kind::Release => world.release(target).map(|release| release as &dyn Owner),
        Kind::Kustomization => {
            world.kustomization(&target.key).map(|kustomization| kustomization as &dyn Owner)
        }
        _ => None,
    }
}

/// It is an owner whose deletion deletes nothing.
pub fn spares_all(world: &World, target: &Target) -> bool {
    get(world, target).is_some_and(Owner::spares_all)
}

/// The owners that an object's own labels name.
pub fn labelled(world: &World, object: &Target) -> Vec<Target> {
    match world.release(object) {
        Some(release) => release.above().collect(),
        None => world.marked(object).into_iter().flat_map(Marked::above).collect(),
    }
}

/// The owner that has applied an object, or the StatefulSet of a claim. A release comes before a Kustomization.
pub fn applier(world: &World, object: &Target) -> Option<Target> {
    let has_applied =
        |lister: &&Target| get(world, lister).is_some_and(|owner| owner.has_applied(world, object));
    let by_its_set = || applier(world, &stateful_set_of(world, object)?);
    world.listers(object).find(has_applied).cloned().or_else(by_its_set)
}

pub fn stateful_set_of(world: &World, object: &Target) -> Option<Target> {
    (object.kind == Kind::Claim)
        .then(|| world.claims.stateful_set_of(&object.key))
        .flatten()
        .map(|(set, _)| set)
}

/// Whose a data object is: its applier's, or else the last owner's that it had. A claim is nobody's until it is bound.
pub fn of(world: &World, object: &Target) -> Option<Target> {
    let node = world.node(object).filter(|_| object.kind.may_be_data())?;
    let is_bound =
        object.kind != Kind::Claim || world.claims.get(&object.key).is_some_and(|claim| claim.is_bound);
    let last = || {
        let last = orphaned_by(world, object).or(Memory::of(object, node).owner)?;
        // After a rename and its revert, the object has the labels of the owner that has gone.
        let is_gone = world.node(&last).is_none() && !world.unread.contains(&last);
        let has_succeeded = |heir: &Target| {
            let summary = world.release(heir).and_then(|release| world.summary(release));
            summary.is_none_or(|summary| summary.deployed.as_ref().is_some_and(|it| it.is_final))
        };
        is_gone
            .then(|| wanting(world, object, &last).into_iter().find(has_succeeded))
            .flatten()
            .or(Some(last))
    };
    applier(world, object).filter(|_| is_bound).or_else(last)
}

/// The release that has gone with no uninstall, or is about to, and leaves this object. That is known only until the
/// object has its mark.
pub fn orphaned_by(world: &World, object: &Target) -> Option<Target> {
    let namespace = &object.key.namespace;
    let listed = world.namespace(namespace).map(blockers::kept_data).unwrap_or_default();
    let mut notes = listed.iter().chain(world.left.get(namespace).into_iter().flatten());
    notes.find(|note| note.keeps(object)).map(|note| Target::release(note.release.clone()))
}

/// The live owners, other than `owner`, that want an object or its StatefulSet. Two HelmReleases of one Helm release
/// have one manifest, so they do not count for each other.
pub fn wanting(world: &World, object: &Target, owner: &Target) -> Vec<Target> {
    let (set, helm_release) = (stateful_set_of(world, object), world.release(owner).map(Release::identity));
    let is_another = |lister: &Target| {
        lister != owner
            && world.node(lister).is_some_and(|node| !node.is_deleting)
            && world.release(lister).is_none_or(|release| Some(release.identity()) != helm_release)
    };
    let listings = std::iter::once(object)
        .chain(&set)
        .flat_map(|listed| world.listers(listed).map(move |by| (by, listed)));
    let wanting = listings.filter(|(by, listed)| {
        is_another(by) && get(world, by).is_some_and(|it| it.wants(world, listed, owner))
    });
    wanting.map(|(by, _)| by.clone()).collect()
}

/// How a release's manifest has an object that names the release in turn, once Flux will not undo that revision.
pub fn applied_by<'a>(world: &'a World, release: &Release, object: &Target) -> Option<&'a Applied> {
    let summary = world.summary(release)?;
    let deployed = summary.deployed.as_ref().filter(|it| !release.may_undo_for_tests(it.revision));
    // An install that has failed takes nothing from an earlier owner: giving that install up must not free it.
    let is_anothers = || {
        world
            .node(object)
            .and_then(|node| Memory::of(object, node).owner)
            .is_some_and(|owner| owner != release.target())
    };
    let failed =
        summary.failed.as_deref().filter(|it| !release.may_undo_failure(it.revision) && !is_anothers());
    let applied =
        deployed.into_iter().chain(failed).flat_map(|it| &it.objects).find(|it| object.is(&it.object))?;
    let is_its_own = match (world.release(object), world.marked(object)) {
        (Some(child), _) => child.parent() == Some(release.key()),
        (_, Some(Marked { origin: Some(origin), .. })) => **origin == release.key(),
        // Flux labels neither a hook nor what the Helm CLI made, so those count only where the release is known to be.
        (_, marked) => marked.is_some_and(|marked| {
            let helm_release = Key::new(release.target_namespace(), &summary.storage.name);
            is_within_reach(world, release, object)
                && ((marked.is_hook && applied.is_hook)
                    || marked.helm_release.as_deref() == Some(&helm_release))
        }),
    };
    is_its_own.then_some(applied)
}

/// A tenant can forge a manifest, and must neither touch nor learn of what is elsewhere.
fn is_within_reach(world: &World, release: &Release, object: &Target) -> bool {
    let namespace = &object.key.namespace;
    world.marked(object).is_some_and(|marked| {
        *namespace == release.namespace
            || world.summary(release).is_some_and(|summary| summary.places.contains_key(namespace))
            || marked.origin.as_deref() == Some(&release.key())
    })
}

impl Owner for Release {
    fn candidates<'a>(&'a self, world: &'a World) -> Targets<'a> {
        let children = world.releases.children(self.key()).map(Release::target);
        Box::new(children.chain(world.summary(self).into_iter().flat_map(|summary| {
            let owned = world.claims.owned_by(&summary.owners).into_iter();
            (summary.kustomizations.iter().cloned().map(Target::kustomization))
                .chain(summary.namespaces.iter().map(|name| Target::namespace(name)))
                .chain(summary.destroyed_objects().filter(|object| !object.is_namespace()).map(Target::of))
                .chain(owned.map(|claim| Kind::Claim.named(claim.clone())))
        })))
    }

    /// A tenant can forge a manifest, so a child counts only if its own labels agree.
    fn deletes(&self, world: &World, object: &Target) -> bool {
        let (summary, is_its_own) =
            (world.summary(self), || labelled(world, object).contains(&self.target()));
        match (&object.kind, summary) {
            (Kind::Release, _) => {
                summary.is_none_or(|it| it.is_partial || it.children.contains(&object.key))
                    && object.key != self.key()
                    && is_its_own()
            }
            (_, None) => false,
            (Kind::Kustomization, Some(summary)) => {
                summary.kustomizations.contains(&object.key) && is_its_own()
            }
            (Kind::Namespace, Some(summary)) => summary.namespaces.contains(&object.key.name),
            (kind, Some(summary)) => {
                let is_collected =
                    || *kind == Kind::Claim && world.claims.is_owned_by(&object.key, &summary.owners);
                (summary.destroyed_objects().any(|listed| object.is(listed)) || is_collected())
                    && is_within_reach(world, self, object)
            }
        }
    }

    fn spares_all(&self) -> bool {
        self.is_orphan()
    }

    fn has_applied(&self, world: &World, object: &Target) -> bool {
        applied_by(world, self, object).is_some()
    }

    fn wants(&self, world: &World, object: &Target, neighbour: &Target) -> bool {
        world.summary(self).is_some_and(|summary| summary.lists().any(|listed| object.is(listed)))
            && (neighbour.key.namespace == self.namespace || is_within_reach(world, self, object))
    }

    fn has_dropped(&self, world: &World, objects: &[Target]) -> Option<bool> {
        let summary = world.summary(self).filter(|summary| !summary.is_partial)?;
        // The upgrade that dropped a child fails for as long as another child that it dropped waits for this one.
        let is_stranded =
            |object: &Target| object.kind == Kind::Release && summary.dropped.contains(&object.key);
        if objects.iter().any(is_stranded) && !self.spec.remediates {
            return (self.upgrade_was_refused() && !self.is_at_work()).then_some(true);
        }
        if summary.applied().any(|applied| objects.iter().any(|object| object.is(&applied.object))) {
            return Some(false);
        }
        let deployed = summary.deployed.as_ref()?;
        (deployed.is_final && !self.may_undo_for_tests(deployed.revision)).then_some(true)
    }

    fn has_acted(&self) -> bool {
        Release::has_acted(self)
    }
}

impl Owner for Kustomization {
    fn candidates<'a>(&'a self, _: &'a World) -> Targets<'a> {
        Box::new(self.targets.iter().cloned())
    }

    /// An object of a kind that is not watched is taken to be pruned.
    fn deletes(&self, world: &World, object: &Target) -> bool {
        self.spec.kube_config.is_none()
            && self.targets.contains(object)
            && match (world.release(object), world.marked(object)) {
                (Some(release), _) => self.spares(release.applier().as_ref(), release.exemption()).is_none(),
                (_, Some(marked)) => self.spares(marked.applier.as_deref(), marked.exemption).is_none(),
                _ => matches!(object.kind, Kind::Other(_)),
            }
    }

    fn spares_all(&self) -> bool {
        self.spares_everything(true).is_some()
    }

    fn has_applied(&self, world: &World, object: &Target) -> bool {
        self.spec.kube_config.is_none()
            && self.targets.contains(object)
            && labelled(world, object).contains(&self.target())
    }

    fn wants(&self, world: &World, object: &Target, _: &Target) -> bool {
        self.has_applied(world, object)
    }

    fn has_dropped(&self, _: &World, objects: &[Target]) -> Option<bool> {
        self.has_current_inventory().then(|| !objects.iter().any(|object| self.targets.contains(object)))
    }

    fn has_acted(&self) -> bool {
        Kustomization::has_acted(self)
    }
}
