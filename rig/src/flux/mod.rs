//! Flux: the real controllers, and stand-ins for helm-controller and kustomize-controller.
//! A label on each object says which of them serves it.

mod actions;
mod applier;
mod git_server;
mod real;
mod real_git;
mod remediation;
mod retries;
mod stand_in;
mod status;
mod upgrades;

pub use actions::values_digest;
pub use applier::{Applier, KUSTOMIZE_CONTROLLER};
pub use git_server::GitServer;
pub use real::RealFlux;
pub use real_git::RealGit;
pub use stand_in::{Pause, Point, StandIn};

pub const LABEL: &str = "rig/flux";
pub const REAL: &str = "real";
pub const STAND_IN: &str = "stand-in";
/// The stand-in, giving up as Flux once did: on a failed uninstall as helm-controller before 1.1.0,
/// and on a refused prune as kustomize-controller up to 1.8.
pub const LEGACY: &str = "legacy";
/// No Flux at all, as when it is stopped.
pub const STOPPED: &str = "stopped";
