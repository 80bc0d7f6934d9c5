//! A real etcd, API server and controller manager on loopback, and what it takes to run the guard
//! there. Flux and policy-server are stand-ins, unless the variables in CONTRIBUTING.md name the
//! real programs.

pub mod api;
pub mod cluster;
pub mod control_plane;
pub mod flux;
pub mod git;
pub mod guard;
pub mod policy_server;
pub mod process;
pub mod proxy;
pub mod records;
pub mod release;
pub mod render;
mod scenario;
mod sentinel;
pub mod sidecar;
pub mod tools;
pub mod volumes;
pub mod wait;

pub use scenario::{Rig, block_on, isolated, scenario};

/// In every release's values, and so in every Helm revision. No output may ever hold it.
pub const PRIVATE: &str = "hunter2";
