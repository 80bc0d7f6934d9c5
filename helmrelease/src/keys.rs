//! Every annotation, label and finalizer that the guard reads or writes.

pub const GROUP: &str = "helm.toolkit.fluxcd.io";
pub const KIND: &str = "HelmRelease";

pub const SUSPENDED_BY: &str = "helmrelease-guard.io/suspended-by";
pub const SUSPEND_REASON: &str = "helmrelease-guard.io/suspend-reason";
pub const SUSPEND_UNTIL: &str = "helmrelease-guard.io/suspend-until";
pub const SUSPENDED_AT: &str = "helmrelease-guard.io/suspended-at";
pub const SUSPENDED_VIA: &str = "helmrelease-guard.io/suspended-via";
pub const DELETION_POLICY: &str = "helmrelease-guard.io/deletion-policy";
pub const UNINSTALL_PENDING: &str = "helmrelease-guard.io/uninstall-pending";

/// The suspension record, less the owner keys of other tools, which are a setting.
pub const RECORD: [&str; 6] =
    [SUSPENDED_BY, SUSPEND_REASON, SUSPEND_UNTIL, SUSPENDED_AT, SUSPENDED_VIA, DELETION_POLICY];

/// Flux Operator's and Weave GitOps' own owner keys.
pub const DEFAULT_OWNER_ANNOTATIONS: [&str; 2] =
    ["fluxcd.controlplane.io/suspendedBy", "metadata.weave.works/suspended-by"];

pub const FENCE: &str = "helmrelease-guard.io/uninstall-fence";
pub const FENCE_LABEL: &str = "helmrelease-guard.io/fence";
pub const CLUSTER_RELEASE_LABEL: &str = "helmrelease-guard.io/cluster-release";
pub const OUTCOME_LABEL: &str = "helmrelease-guard.io/outcome";
pub const PROGRESS: &str = "internal.helmrelease-guard.io/progress";

pub const FLUX_FINALIZER: &str = "finalizers.fluxcd.io";
pub const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
pub const RESET_AT: &str = "reconcile.fluxcd.io/resetAt";
pub const ORIGIN_NAME_LABEL: &str = "helm.toolkit.fluxcd.io/name";
pub const ORIGIN_NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";

/// Every key of the suspension record.
pub fn record_keys(owner_annotations: &[String]) -> impl Iterator<Item = &str> {
    let others = owner_annotations.iter().map(String::as_str);
    others.chain(RECORD)
}
