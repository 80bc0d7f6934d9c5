//! Undo delays the deletion of a volume. It only ever finishes a deletion that Kubernetes would already have made, and
//! doubt keeps the volume. No I/O: each decision gives a patch that requires the version that was read.

pub mod claim;
pub mod disk;
pub mod fit;
pub mod kept;
pub mod restore;
#[cfg(test)]
mod tests;
