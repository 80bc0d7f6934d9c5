//! The command line of helmrelease-guard. Its command `run` is the sidecar.

pub mod cli;
