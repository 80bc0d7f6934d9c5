//! What people, tools and failures do.

use guard_model::release::Release;
use helmrelease::intent::Choice;
use helmrelease::keys;

use crate::api::{GIT, update_status};
use crate::flux::Flux;
use crate::world::{Author, World, condition, remember};
use crate::{Protocol, Setup};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disturbance {
    Suspend,
    /// `suspend: true` from Git, with no owner.
    Claim,
    Resume,
    Edit,
    EditIdentity,
    OrphanOn,
    /// Sets `uninstall`, over `orphan` or `confirm`.
    Approve,
    SuccessorAppears,
    /// The Helm CLI, or a HelmRelease that has gone since, upgrades the suspended release.
    TakenOver,
    /// It is a new HelmRelease, which fails to render, over the Helm release that a namesake left.
    Recreated,
    StripAnnotations,
    StripFluxFinalizer,
    StripFence,
    /// With a manifest that has no finalizers, annotations or suspension.
    Replace,
    WebhookOutage,
    FailedWrite,
    FluxCrash,
    FluxForgets,
    /// Flux is so slow that one of the sidecar's timeouts passes.
    FluxStalls,
    CredentialsLost,
    HelmRecordLost,
    SidecarCrash,
    Drain,
    DeadTenant,
}

impl Disturbance {
    pub const ALL: [Self; 24] = [
        Self::Suspend,
        Self::Claim,
        Self::Resume,
        Self::Edit,
        Self::EditIdentity,
        Self::OrphanOn,
        Self::Approve,
        Self::SuccessorAppears,
        Self::TakenOver,
        Self::Recreated,
        Self::StripAnnotations,
        Self::StripFluxFinalizer,
        Self::StripFence,
        Self::Replace,
        Self::WebhookOutage,
        Self::FailedWrite,
        Self::FluxCrash,
        Self::FluxForgets,
        Self::FluxStalls,
        Self::CredentialsLost,
        Self::HelmRecordLost,
        Self::SidecarCrash,
        Self::Drain,
        Self::DeadTenant,
    ];
}

fn suspend(release: &mut Release) {
    release.suspend = true;
    release.annotate(keys::SUSPENDED_BY, "ann");
}

impl Protocol {
    /// `None` when it is refused or changes nothing.
    pub(crate) fn disturb(&self, world: &World, disturbance: Disturbance) -> Option<World> {
        let mut next = self.effect(world, disturbance).filter(|next| next != world)?;
        next.notes.excused |= self.is_beyond_the_promise(world, &next, disturbance);
        next.notes.must_be_kept &= disturbance != Disturbance::Approve;
        self.note_what_was_said(world, &mut next, disturbance);
        next.disturbances_left -= 1;
        Some(next)
    }

    fn effect(&self, world: &World, disturbance: Disturbance) -> Option<World> {
        let strip =
            |name: &str| self.update(world, |release| release.finalizers.retain(|other| other != name));
        if disturbance == Disturbance::SidecarCrash {
            return Some(world.with(|next| (next.sidecar.departed, next.sidecar.draining) = (None, false)));
        }
        let release = world.object.as_ref()?;
        match disturbance {
            Disturbance::Suspend => self.update(world, suspend),
            Disturbance::Resume => self.update(world, |release| release.suspend = false),
            Disturbance::Edit => self.update(world, |release| release.generation += 1),
            Disturbance::EditIdentity if self.setup == Setup::BothProtected => self.rename(world),
            Disturbance::OrphanOn => self.update(world, |release| {
                suspend(release);
                release.annotate(keys::DELETION_POLICY, "orphan");
            }),
            Disturbance::Claim if !release.suspend && !release.deleting => {
                self.update_as(GIT, world, |release| release.suspend = true)
            }
            Disturbance::SuccessorAppears => Some(world.with(|next| next.has_successor = true)),
            Disturbance::TakenOver if release.suspend && !release.is_remote() => {
                Some(world.with(|next| next.author = Author::Stranger))
            }
            Disturbance::Recreated if *world == World::new(self.setup, self.disturbances) => {
                let mut next = update_status(world, |release| {
                    remember(release, false);
                    release.status.inventory.entries = None;
                    release.conditions = vec![condition("UpgradeFailed", "", 1)];
                })?;
                (next.author, next.flux) = (Author::Namesake, Flux::new(next.object.clone()));
                Some(next)
            }
            Disturbance::Approve
                if release.choice().guards_data()
                    || release.is_protected()
                    || self.risks_unmarked_data(world, release) =>
            {
                self.update(world, |release| release.annotate(keys::DELETION_POLICY, "uninstall"))
            }
            Disturbance::StripAnnotations => self.update(world, |release| release.annotations.clear()),
            Disturbance::StripFluxFinalizer => strip(keys::FLUX_FINALIZER),
            Disturbance::StripFence => strip(keys::FENCE),
            Disturbance::Replace => self.update(world, |release| {
                (release.annotations, release.finalizers, release.suspend) = Default::default();
            }),
            Disturbance::WebhookOutage => {
                Some(world.with(|next| next.webhook_is_down = self.setup != Setup::SidecarOnly))
            }
            Disturbance::FailedWrite if world.flux.is_writing() => self.flux_steps(world, true),
            Disturbance::FluxCrash => {
                Some(world.with(|next| next.flux = Flux::restarted(world.object.clone())))
            }
            Disturbance::FluxForgets if !release.deleting => {
                update_status(world, |release| remember(release, false))
            }
            Disturbance::FluxStalls => self.time_passes(world),
            Disturbance::CredentialsLost => Some(world.with(|next| next.lacks_credentials = true)),
            Disturbance::HelmRecordLost => Some(world.with(|next| next.has_helm_record = false)),
            Disturbance::Drain => {
                Some(world.with(|next| next.sidecar.draining = self.setup != Setup::PolicyOnly))
            }
            Disturbance::DeadTenant => Some(world.with(|next| next.tenant_is_dead = release.is_remote())),
            _ => None,
        }
    }

    /// Follows what people meant, apart from the annotations that the guard keeps of it.
    fn note_what_was_said(&self, world: &World, next: &mut World, disturbance: Disturbance) {
        let (Some(old), Some(new)) = (&world.object, &next.object) else { return };
        let notes = &mut next.notes;
        match disturbance {
            Disturbance::Claim => {
                notes.unconfirmed = old.choice() == Choice::Unset && old.owner(&[]).is_none()
            }
            Disturbance::OrphanOn => (notes.unconfirmed, notes.promised) = (false, !old.deleting),
            Disturbance::Approve => (notes.unconfirmed, notes.promised) = (false, false),
            // With no policy there is no claim, and naming an owner settles it.
            Disturbance::Suspend => notes.unconfirmed &= self.setup != Setup::SidecarOnly,
            Disturbance::StripAnnotations | Disturbance::Replace => notes.promised &= new.suspend,
            _ => {}
        }
        notes.unconfirmed &= new.suspend;
        // The sidecar puts a stripped mark back, and is not modelled doing so.
        let was_stripped = new.annotation(keys::HOLDS).is_none();
        notes.protected &= disturbance != Disturbance::Approve && !was_stripped;
    }

    /// The release may then stay installed. It must still be on record if the sidecar sees it go.
    fn is_beyond_the_promise(&self, world: &World, next: &World, disturbance: Disturbance) -> bool {
        let Some(old) = &world.object else { return false };
        match disturbance {
            Disturbance::FluxStalls
            | Disturbance::CredentialsLost
            | Disturbance::HelmRecordLost
            | Disturbance::DeadTenant => true,
            // With its owner gone, the intent is in doubt.
            Disturbance::StripAnnotations => {
                next.object.as_ref().is_some_and(|new| new.suspend && new.owner(&[]).is_none())
            }
            // Nothing can re-arm a release whose records are in another cluster.
            Disturbance::FluxForgets => old.is_remote(),
            Disturbance::StripFluxFinalizer | Disturbance::StripFence | Disturbance::Replace => {
                let lost =
                    |has: fn(&Release) -> bool| has(old) && !next.object.as_ref().is_some_and(|new| has(new));
                let is_guarded =
                    (old.suspend && !old.is_orphan()) || (old.is_uninstall_pending() && !old.flux_is_done());
                // A live resume that strips the finalizer in the same write leaves no suspension to blame.
                let resumes = disturbance == Disturbance::Replace && !old.deleting;
                let needs_fence = self.needs_fence(old) || !old.has_flux_finalizer();
                (lost(|release| release.has_flux_finalizer()) && (!is_guarded || resumes))
                    || (lost(|release| release.is_fenced()) && needs_fence)
            }
            _ => false,
        }
    }
}
