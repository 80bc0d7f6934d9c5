//! The running sidecar, and the sweep that removes it.

pub mod drain;
pub mod engine;
pub mod leader;
pub mod sweep;
