//! The vocabulary that the policy and the sidecar share: names, a partial
//! HelmRelease, and predicates on it. Nothing here does I/O or reads a clock.

pub mod commands;
pub mod keys;
mod release;
pub mod text;
mod until;

pub use release::{Condition, DeletionPolicy, HelmRelease, Unclear};
pub use until::parse_until;
