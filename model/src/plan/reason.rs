use std::fmt;

use jiff::Timestamp;

/// Why the planner chose a step, in words for logs, Events and `why`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reason {
    NothingToDo,
    Unreadable(&'static str),
    LookupFailed(String),
    /// It is suspended, with an owner or without.
    OwnedSuspension,
    Labelled,
    Stuck,
    FenceNotNeeded,
    Draining,
    StaleSuspensionRecord,
    MayStillBeUninstalling,
    UninstallInterrupted,
    Repaired,
    RepairsExhausted,
    AwaitsAChoice,
    NamespaceTerminating,
    SuspendedWhileDeleting,
    FluxWorking,
    FluxLeft,
    Forgotten,
    RearmsExhausted,
    ObjectsTerminating(String),
    Ended,
    OtherFinalizers,
    EvidenceChanged,
    NoTeardownEvidence,
    KubeconfigGone,
    TenantGrace(Timestamp),
    ProbingTenant,
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::NothingToDo => "it needs nothing",
            Self::Unreadable(section) => return write!(out, "its {section} cannot be read"),
            Self::LookupFailed(cause) => return write!(out, "a look-up failed: {cause}"),
            Self::OwnedSuspension => "it is suspended",
            Self::Labelled => "it is labelled to be fenced",
            Self::Stuck => "it is installed, and Flux has lost track of it",
            Self::FenceNotNeeded => "it no longer needs the fence",
            Self::Draining => "the sidecar is giving up its fences",
            Self::StaleSuspensionRecord => "it is not suspended, and still has a suspension's annotations",
            Self::MayStillBeUninstalling => {
                "its Helm revision says uninstalling, and the uninstall may still be running"
            }
            Self::UninstallInterrupted => {
                "its Helm revision was left as uninstalling, which Helm cannot upgrade from"
            }
            Self::Repaired => "its Helm revision is repaired, and Flux can try again",
            Self::AwaitsAChoice => {
                "Flux's uninstall was refused again, and the next repair waits for a revert or an approval"
            }
            Self::RepairsExhausted => "its Helm revision went back to uninstalling after every repair",
            Self::NamespaceTerminating => {
                "its target namespace is terminating or gone, so its delete hooks cannot be created"
            }
            Self::SuspendedWhileDeleting => {
                "it is being deleted, and Flux skips the uninstall while it is suspended"
            }
            Self::FluxWorking => "Flux has not finished with it",
            Self::FluxLeft => "Flux has dropped its finalizer, so the fence's timeout starts",
            Self::Forgotten => "it is still installed, and Flux has let go of it",
            Self::RearmsExhausted => {
                "it is still installed after every re-arm, and the fence waits for its timeout"
            }
            Self::ObjectsTerminating(first) => return write!(out, "{first} is still terminating"),
            Self::Ended => "its deletion has ended",
            Self::OtherFinalizers => "only other controllers' finalizers hold it",
            Self::EvidenceChanged => "the signs that its cluster is being torn down have changed",
            Self::NoTeardownEvidence => {
                "nothing shows that its cluster is being torn down, so it waits for Flux"
            }
            Self::KubeconfigGone => "its kubeconfig is gone, and Flux gives up once it looks",
            Self::TenantGrace(end) => {
                return write!(
                    out,
                    "its cluster is being torn down, and Flux has until {end} to uninstall it"
                );
            }
            Self::ProbingTenant => "its cluster is being torn down, and Flux has been asked for one more try",
        })
    }
}
