//! The sidecar and the command line of helmrelease-guard.
//!
//! [`stakes`] says what a deletion takes and what stands in its way, and [`plan`] what the sidecar does next. Neither does I/O.

pub mod cli;
pub mod clock;
mod cluster;
mod commands;
mod controller;
mod drain;
pub mod duration;
mod enforcement;
mod engine;
pub mod helm;
mod kustomization;
pub mod manifest;
mod marks;
mod object;
mod pause;
pub mod plan;
pub mod progress;
mod quantity;
mod record;
pub mod release;
mod selector;
pub mod settings;
pub mod stakes;
mod sweep;
pub mod timing;
mod tree;
mod undo;
