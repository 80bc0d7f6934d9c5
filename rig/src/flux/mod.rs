//! Flux: the real helm-controller, and a stand-in that can be stopped between its steps.
//! A label on each release says which of them serves it.

mod actions;
mod real;
mod stand_in;

pub use actions::values_digest;
pub use real::RealFlux;
pub use stand_in::{Pause, Point, StandIn};

pub const LABEL: &str = "rig/flux";
pub const REAL: &str = "real";
pub const STAND_IN: &str = "stand-in";
/// The stand-in, swallowing a failed uninstall as helm-controller did before 1.1.0.
pub const LEGACY: &str = "legacy";
/// No Flux at all, as when it is stopped.
pub const STOPPED: &str = "stopped";
