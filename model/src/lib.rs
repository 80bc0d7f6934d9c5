//! What a deletion reaches, whether that is approved, and what the guard does about it. Nothing here does I/O.

pub mod clock;
pub mod commands;
pub mod contents;
pub mod duration;
pub mod enforcement;
pub mod helm;
pub mod kustomization;
pub mod manifest;
pub mod marks;
pub mod object;
pub mod pause;
pub mod plan;
pub mod progress;
pub mod quantity;
pub mod record;
pub mod release;
pub mod selector;
pub mod settings;
pub mod stakes;
pub mod timing;
pub mod tree;
pub mod undo;
pub mod verdict;
pub mod world;
