//! The words for a verdict. Nothing reads them back.

use std::fmt::{self, Display, Formatter};

use helmrelease::text::clipped;
use serde::{Serialize, Serializer};

use super::report::{Detail, Gap, Reason, Refusal, Why};
use crate::contents::words::some_of;
use crate::kustomization::{Sparing, Unpruned};
use crate::stakes::obstacles::Cause;
use crate::stakes::words::blockers;

impl Refusal {
    /// Reads on from "The guard would refuse:".
    pub fn text(&self) -> Option<String> {
        let own = || self.obstacles.iter().filter(|it| it.via.is_none()).map(|it| &it.cause);
        let needed_by = some_of(own().filter_map(|cause| {
            if let Cause::Dependent(key) = cause { Some(key.to_string()) } else { None }
        }));
        let plain = own()
            .filter(|cause| !matches!(cause, Cause::Dependent(_) | Cause::Kept(_)))
            .map(|cause| format!("it {cause}"));
        let blocking = self.obstacles.iter().filter(|it| it.via.is_some() || it.cause.successor().is_none());
        let clauses = plain
            .chain(blockers(blocking).map(|it| format!("it is blocked by {it}")))
            .chain(needed_by.map(|it| format!("it is needed by {it}")));
        Some(clauses.collect::<Vec<String>>().join("; ")).filter(|text| !text.is_empty())
    }
}

impl Display for Why {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Requested => out.write_str("it is deleted"),
            Self::InTheChart => out.write_str("Helm deletes it"),
            Self::InARemoteInventory => {
                out.write_str("it is in Flux's inventory of another cluster, which shows no keep policy")
            }
            Self::ParentGoes(key) => write!(out, "its parent {key} is uninstalled"),
            Self::Pruned(key) => write!(out, "Kustomization {key} prunes it"),
            Self::WithItsSet => out.write_str("its StatefulSet has whenDeleted: Delete"),
            Self::WithItsOwner => out.write_str("its owner is deleted"),
            Self::With(crd) if crd.is_crd() => write!(out, "it goes with CRD {}", crd.name),
            Self::With(namespace) => write!(out, "it goes with {namespace}"),
            Self::Edited { change, is_suspended } => {
                let when = if *is_suspended { "once it is resumed, " } else { "" };
                write!(out, "{when}Flux reinstalls it for the change {change}")
            }
            Self::Damaged => out.write_str("it stays, and some of its data goes with a Namespace or a CRD"),
            Self::Upgraded(None) => out.write_str("its chart's output changes"),
            Self::Upgraded(Some(other)) => write!(out, "HelmRelease {other} takes its Helm release over"),
            Self::Dropped => out.write_str("the chart's new output lacks it"),
            Self::DroppedBy(key) => write!(out, "the new output of its parent {key} lacks it"),
            Self::Forced(field) => write!(out, "its {field} cannot change, so force makes it again"),
            Self::HookRunsAgain => out.write_str("it is a hook, so the upgrade makes it again"),
            Self::ScaledDown => out.write_str("its StatefulSet is scaled down, and has whenScaled: Delete"),
            Self::Spared(spared) => spared.fmt(out),
            Self::Orphan => out.write_str("the release is an orphan"),
            Self::LeftTo(key) => write!(out, "it is left to HelmRelease {key}"),
            Self::NeverInstalled => out.write_str("Flux has installed nothing for this HelmRelease"),
            Self::NotPruned(key, Sparing::Suspended) => write!(out, "Kustomization {key} is suspended"),
            Self::NotPruned(key, Sparing::Orphan) => {
                write!(out, "Kustomization {key} has deletionPolicy: Orphan")
            }
            Self::NotPruned(key, Sparing::NoPrune) => write!(out, "Kustomization {key} has prune: false"),
            Self::Unpruned(Unpruned::Exempt(mark)) => write!(out, "it has {mark}"),
            Self::Unpruned(Unpruned::Passed(Some(key))) => {
                write!(out, "Kustomization {key} has taken it over")
            }
            Self::Unpruned(Unpruned::Passed(None)) => out.write_str("it has lost the Kustomization's labels"),
            Self::Retained(claim) => {
                write!(out, "it is the volume of the claim {claim}, and its reclaim policy is Retain")
            }
        }
    }
}

impl Display for Detail {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim { size, volume, policy } => {
                let (size, policy) =
                    (size.as_deref().unwrap_or("of unknown size"), policy.as_deref().unwrap_or("unknown"));
                match volume {
                    Some(name) => write!(out, "{size} on volume {name}, whose reclaim policy is {policy}"),
                    None => write!(out, "{size}, bound to no volume"),
                }
            }
            Self::UnreadClaim => out.write_str("its size and its volume are unknown"),
            Self::Takes(None) => out.write_str("it takes an unknown number of objects with it"),
            Self::Takes(Some(counts)) if counts.is_empty() => out.write_str("it takes 0 objects with it"),
            Self::Takes(Some(counts)) => {
                let kinds: Vec<String> =
                    counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
                write!(
                    out,
                    "it takes {} objects with it ({})",
                    counts.iter().map(|(_, count)| count).sum::<usize>(),
                    kinds.join(", ")
                )
            }
            Self::Unlocks(claim) => write!(
                out,
                "the claim {claim} stays, its workload reads this, and a generated password does not come back"
            ),
            Self::DiskStays => out.write_str("its reclaim policy is Retain, so its disk stays"),
            Self::Suspended => {
                out.write_str("it is suspended, so without the guard nothing would be deleted")
            }
        }
    }
}

impl Display for Reason {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        self.why.fmt(out)?;
        self.detail.iter().try_for_each(|detail| write!(out, "; {detail}"))
    }
}

impl Display for Gap {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Contents(unknown) => unknown.fmt(out),
            Self::Section(section) => write!(out, "its {section} cannot be read"),
            Self::Unread(object, error) => write!(out, "{object}: {error}"),
            Self::Claims { namespace, cause } => {
                write!(out, "the claims in namespace {namespace} that go with its objects: {cause}")
            }
            Self::Kinds { namespace, kinds } => write!(
                out,
                "what else Namespace {namespace} holds, of these: {}",
                clipped(&kinds.join(", "), 200)
            ),
            Self::Unnamed(object) => {
                // A SOPS value is long, and nobody's to read.
                let name = object.to_string();
                let shown = name.find("ENC[").map_or(name.clone(), |at| format!("{}ENC[...]", &name[..at]));
                write!(out, "{shown}: it is named by a variable or an encrypted value")
            }
            Self::Unlabelled(object) => {
                write!(out, "{object} is gone from the output, and has no label that says whose it was")
            }
            Self::Unseen(object) => write!(out, "what {object} takes with it that is not in Git"),
            Self::RemoteClaims(set) => write!(out, "the claims of {set}, which is in another cluster"),
            Self::RemotePrune(object, key) => {
                write!(out, "{object}: Kustomization {key} prunes it in another cluster")
            }
        }
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Gap {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Refusal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // A script that finds a `refusal` may count on it.
        let mut keys = vec![("refusal", self.text().filter(|_| self.lapse.is_none()))];
        keys.extend(self.lapse.clone().map(|cause| ("unenforced", Some(cause))));
        serializer.collect_map(keys)
    }
}
