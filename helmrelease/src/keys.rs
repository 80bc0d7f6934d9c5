//! Every annotation, label and finalizer that the guard reads or writes.

pub const GROUP: &str = "helm.toolkit.fluxcd.io";
pub const KIND: &str = "HelmRelease";

/// Declares annotations and lists them, so that a new one cannot escape the tests that take the list.
macro_rules! annotations {
    ($($(#[$doc:meta])* $name:ident = $key:literal;)*) => {
        $($(#[$doc])* pub const $name: &str = $key;)*
        /// Every annotation that an admission rule may read, less the owner keys of other tools.
        pub const ANNOTATIONS: &[&str] = &[$($name),*];
    };
}

annotations! {
    SUSPENDED_BY = "helmrelease-guard.io/suspended-by";
    SUSPEND_REASON = "helmrelease-guard.io/suspend-reason";
    SUSPEND_UNTIL = "helmrelease-guard.io/suspend-until";
    SUSPENDED_AT = "helmrelease-guard.io/suspended-at";
    SUSPENDED_VIA = "helmrelease-guard.io/suspended-via";
    DELETION_POLICY = "helmrelease-guard.io/deletion-policy";
    /// The user whose claim stamped the deletion policy.
    DELETION_POLICY_VIA = "helmrelease-guard.io/deletion-policy-via";
    /// The user who set `uninstall`.
    APPROVED_VIA = "helmrelease-guard.io/approved-via";
    UNINSTALL_PENDING = "helmrelease-guard.io/uninstall-pending";
    /// Approves one change of identity, by naming the old one and the new.
    REINSTALL = "helmrelease-guard.io/reinstall";
    /// The sidecar's mark: the data that an uninstall would destroy.
    HOLDS = "helmrelease-guard.io/holds";
    /// The sidecar's mark, on a parent release or a Namespace: some of what forbids deleting it.
    BLOCKED_BY = "helmrelease-guard.io/blocked-by";
    /// Beside `blocked-by`, on a release whose Helm release another HelmRelease has taken over: that one.
    SUCCESSOR = "internal.helmrelease-guard.io/successor";
    /// The sidecar's mark: some of the releases that must be uninstalled first.
    NEEDED_BY = "helmrelease-guard.io/needed-by";
    IGNORE_DEPENDENTS = "helmrelease-guard.io/ignore-dependents";
}

/// What says who suspended a release, why and when.
const SUSPENSION: [&str; 5] = [SUSPENDED_BY, SUSPEND_REASON, SUSPEND_UNTIL, SUSPENDED_AT, SUSPENDED_VIA];

/// Flux Operator's and Weave GitOps' own owner keys.
pub const DEFAULT_OWNER_ANNOTATIONS: [&str; 2] =
    ["fluxcd.controlplane.io/suspendedBy", "metadata.weave.works/suspended-by"];

/// On a dry run that asks whether a webhook is at work: the name of its ClusterAdmissionPolicy.
pub const PROBE: &str = "helmrelease-guard.io/probe";

pub const FENCE: &str = "helmrelease-guard.io/uninstall-fence";
pub const FENCE_LABEL: &str = "helmrelease-guard.io/fence";
/// The sidecar's finalizer on a credential that a release needs to uninstall.
pub const IN_USE: &str = "helmrelease-guard.io/in-use";
/// The sidecar's label on a Namespace that a release needs to uninstall.
pub const HELD_LABEL: &str = "helmrelease-guard.io/held";
pub const CLUSTER_RELEASE_LABEL: &str = "helmrelease-guard.io/cluster-release";
pub const OUTCOME_LABEL: &str = "helmrelease-guard.io/outcome";
/// On the record of an uninstall, which a selector for [`OUTCOME_LABEL`] must not list.
pub const UNINSTALL_LABEL: &str = "helmrelease-guard.io/uninstall";
pub const PROGRESS: &str = "internal.helmrelease-guard.io/progress";
/// Beside an `uninstall` that `delete` wrote: the one deletion that it is for.
pub const APPROVED_FOR: &str = "internal.helmrelease-guard.io/approved-for";
/// On a release: the first credential that the hold let go at its timeout.
pub const TIMED_OUT: &str = "internal.helmrelease-guard.io/credential-timed-out";
/// On a Namespace, with a suffix for each shard: what `blocked-by` is made from.
pub const BLOCKERS: &str = "internal.helmrelease-guard.io/blockers";

/// The sidecar's mark on a data object: its own uid, and then its owner. Admission refuses its DELETE.
pub const PROTECTED: &str = "helmrelease-guard.io/protected";
/// In the same form, on an object whose loss is approved.
pub const FREED: &str = "internal.helmrelease-guard.io/freed";
/// What only the guard can know of an object, as JSON.
pub const MEMORY: &str = "internal.helmrelease-guard.io/memory";
/// On a Namespace or a CRD: some of what goes with it and says `confirm`. Admission refuses its DELETE whatever it says.
pub const CONFIRMS: &str = "internal.helmrelease-guard.io/confirms";
/// How the sidecar has made an upgrade spare this object.
pub const KEPT: &str = "internal.helmrelease-guard.io/kept";
/// With its uid, on an object that was spared, and that nothing uses any more.
pub const LEFT_BEHIND: &str = "internal.helmrelease-guard.io/left-behind";
/// On a HelmRelease, a Kustomization or a Namespace: what may go beneath it.
pub const MAY_DESTROY: &str = "helmrelease-guard.io/may-destroy";
/// The sidecar's, beside that: the object that each entry approves.
pub const MAY_DESTROY_UIDS: &str = "helmrelease-guard.io/may-destroy-uids";

/// A claim's finalizer; its annotation that opts out with `off`; and the label, with its uid, of a volume that is kept.
pub const UNDO: &str = "helmrelease-guard.io/undo";
/// Beside that label: the claim that the volume had.
pub const UNDO_NOTE: &str = "internal.helmrelease-guard.io/undo";
/// On a volume that was kept: the uid of the claim that it was restored to.
pub const RESTORED_TO: &str = "internal.helmrelease-guard.io/restored-to";

/// kustomize-controller takes over, and strips, the fields of any manager named `kubectl*`.
pub const FIELD_MANAGER: &str = "helmrelease-guard";

pub const FLUX_FINALIZER: &str = "finalizers.fluxcd.io";
pub const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
pub const RESET_AT: &str = "reconcile.fluxcd.io/resetAt";
pub const ORIGIN_NAME_LABEL: &str = "helm.toolkit.fluxcd.io/name";
pub const ORIGIN_NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";

/// The annotations that last exactly as long as a suspension.
pub fn suspension_keys(owner_annotations: &[String]) -> impl Iterator<Item = &str> {
    owner_annotations.iter().map(String::as_str).chain(SUSPENSION)
}
