//! What the policy, the sidecar and the command line must agree on: which Helm release a HelmRelease
//! names ([`identity`]), what deleting it should do ([`intent`]), what stands in
//! the way ([`refusal`]), and the writes that they share
//! ([`write`]). Nothing here does I/O or reads a clock.

pub mod commands;
pub mod identity;
pub mod intent;
pub mod keys;
pub mod refusal;
mod release;
pub mod text;
mod until;
pub mod write;

pub use release::{Condition, HelmRelease, StringMap};
pub use until::parse_until;
