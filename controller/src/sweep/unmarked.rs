//! What a removal of marks has done, and what it has left.

use std::collections::BTreeSet;

#[derive(Default)]
pub struct Unmarked {
    /// Each object whose marks were removed.
    pub removed: Vec<String>,
    /// Each object that still has the sidecar's `helm.sh/resource-policy: keep`.
    pub kept: BTreeSet<String>,
    /// Each object whose deletion was being refused, and that Flux has been told to leave alone.
    pub spared: BTreeSet<String>,
    /// Each volume that undo still keeps.
    pub kept_volumes: Vec<String>,
    /// Why some may be left.
    pub problems: Vec<String>,
}
