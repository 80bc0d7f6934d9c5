//! The sidecar and the command line of helmrelease-guard.
//!
//! [`plan`] decides and does no I/O. The controller, the drain, `sweep` and `why` all ask it.

mod aftermath;
pub mod cli;
pub mod clock;
mod cluster;
mod contents;
mod controller;
mod drain;
pub mod duration;
mod engine;
pub mod helm;
mod index;
pub mod manifest;
mod marks;
pub mod plan;
mod preview;
pub mod progress;
pub mod record;
pub mod release;
mod selector;
mod sweep;
pub mod timing;
