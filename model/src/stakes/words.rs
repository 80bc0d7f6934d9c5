//! The words for every finding. Nothing reads them back.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use helmrelease::commands;
use helmrelease::intent::Doubt;
use helmrelease::keys;
use helmrelease::text::clipped;
use serde::{Serialize, Serializer};

use super::contents::{Item, Spared, Unknown};
use super::may_destroy::{MOST_ENTRIES, Unbound};
use super::obstacles::{Cause, Obstacle};
use super::verdict::report::{Detail, Gap, Reason, Refusal, Why};
use crate::kustomization::Sparing;
use crate::object::{Kind, Target};
use crate::release::Key;

pub const UNKNOWN_DATA: &str = "data of unknown kind";
pub const OWNED_CLAIMS: &str = "claims that its objects own";
pub const A_PASSWORD: &str = "a Secret that a claim which stays may need";
pub const MOST_NAMED: usize = 4;

/// A few names, and no count: a mark must stay small, and change seldom.
pub fn some_of(names: impl Iterator<Item = String>) -> Option<String> {
    let mut names: Vec<String> = names.collect();
    names.sort();
    names.dedup();
    let more = if names.len() > MOST_NAMED { " and more" } else { "" };
    names.truncate(MOST_NAMED);
    (!names.is_empty()).then(|| names.join(", ") + more)
}

/// How many of each kind, in a few words.
pub fn counted<'a>(items: impl Iterator<Item = &'a Item>) -> Option<String> {
    let mut counts: BTreeMap<(bool, &str), usize> = BTreeMap::new();
    for item in items {
        *counts.entry((item.is_series, &item.object.kind)).or_default() += 1;
    }
    let words = counts.iter().take(MOST_NAMED).map(|(&(is_series, kind), &count)| match (is_series, count) {
        (true, _) => "StatefulSet claims".to_owned(),
        (false, 1) => format!("1 {kind}"),
        (false, _) => format!("{count} {kind}{}", if kind.ends_with(['s', 'h', 'x']) { "es" } else { "s" }),
    });
    let words: Vec<String> =
        words.chain((counts.len() > MOST_NAMED).then(|| "and more".to_owned())).collect();
    (!words.is_empty()).then(|| clipped(&words.join(", "), 200))
}

pub fn password_of(claim: &Key) -> String {
    format!("a Secret that the workload of the claim {claim} reads")
}

pub fn with_its_data(holder: &Target) -> String {
    format!("{holder}, with any data of its own")
}

/// A release goes by its bare name.
fn name(target: &Target) -> String {
    if target.kind == Kind::Release { target.key.to_string() } else { target.to_string() }
}

/// The text of `blocked-by` on a release or a Kustomization.
pub fn blockers<'a>(obstacles: impl Iterator<Item = &'a Obstacle>) -> Option<String> {
    some_of(obstacles.filter_map(|obstacle| match (&obstacle.via, &obstacle.cause) {
        // No approval on it would help.
        (Some(via), Cause::Successor(_)) if *via == obstacle.object => {
            Some(format!("{} (taken over, so make it an orphan)", name(via)))
        }
        (Some(via), _) => Some(name(if via.kind.is_a_holder() { via } else { &obstacle.object })),
        (None, Cause::Successor(key)) => Some(key.to_string()),
        (None, Cause::Kept(key)) => Some(format!("{key} (its kept data)")),
        (None, _) => None,
    }))
}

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
        let blocking =
            self.obstacles.iter().filter(|it| !matches!((&it.via, &it.cause), (None, Cause::Successor(_))));
        let clauses = plain
            .chain(blockers(blocking).map(|it| format!("it is blocked by {it}")))
            .chain(needed_by.map(|it| format!("it is needed by {it}")));
        Some(clauses.collect::<Vec<String>>().join("; ")).filter(|text| !text.is_empty())
    }
}

/// Reads on from "it", or from the object's name.
impl Display for Cause {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(data) => write!(out, "{} ({})", Doubt::HoldsData, clipped(data, 400)),
            Self::Guarded(None) => out.write_str("holds data"),
            Self::Guarded(Some(owner)) => write!(out, "holds data, and is protected for {owner}"),
            Self::Confirm => Doubt::Unconfirmed.fmt(out),
            Self::Doubt(doubt) => doubt.fmt(out),
            Self::Successor(key) => write!(
                out,
                "is blocked by {key}, which has taken its Helm release over. Flux uninstalls by name"
            ),
            Self::Dependent(key) => write!(out, "is needed by {key}"),
            Self::Kept(key) => write!(out, "has data that HelmRelease {key} keeps"),
            Self::Reinstall(change) => {
                write!(out, "needs the approval {}", commands::reinstall_approval(change))
            }
            Self::Marked(keys::NEEDED_BY, text) => write!(out, "is needed by {}", clipped(text, 400)),
            Self::Marked(keys::PROTECTED, _) => out.write_str("holds data"),
            Self::Marked(_, text) => write!(out, "is blocked by {}", clipped(text, 400)),
        }
    }
}

/// Reads on from the entry.
impl Display for Unbound {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable => out.write_str("cannot be read, so nothing on its line is approved. Write Kind/namespace/name or Kind/name, and start a comment with #"),
            Self::NotAtStake => out.write_str(
                "names nothing beneath this that is protected now, and will cover nothing later. To approve such an object, take the entry out and add it again",
            ),
            Self::Ambiguous => out.write_str("names objects of several API groups. Write Kind.group/namespace/name"),
            Self::TooMany => write!(out, "has more than {MOST_ENTRIES} entries, so none of them counts"),
        }
    }
}

/// The line for Git that approves the loss of an object.
pub fn approval_of(target: &Target) -> String {
    format!("{}: {}", keys::MAY_DESTROY, target.entry())
}

impl Display for Obstacle {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.object, self.cause)
    }
}

impl Display for Item {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}", self.object, if self.is_series { "N" } else { "" })
    }
}

impl Display for Spared {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ResourcePolicy => "helm.sh/resource-policy keeps it",
            Self::CrdFolder => "Helm never deletes what is in crds/",
            Self::Retained => "its StatefulSet retains it",
            Self::Hook => "it is a hook with no delete policy",
            Self::Propagation => "deletionPropagation is orphan",
            Self::Stranded => "a failed upgrade stranded it: only an earlier revision has it",
        })
    }
}

impl Display for Unknown {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(number) => {
                write!(out, "Flux remembers revision {number}, and Helm does not have it")
            }
            Self::Unreadable { secret, cause } => write!(out, "Secret {secret}: {cause}"),
            Self::NoInventory => out.write_str("it is in another cluster, and Flux keeps no inventory of it"),
            Self::Unrendered => {
                out.write_str("what its chart had installed, since the renderer printed none of it")
            }
            Self::Unanswered(error) => write!(out, "Helm's revisions: {error}"),
        }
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
            Self::Exempt(mark) => write!(out, "it has {mark}"),
            Self::Passed(Some(key)) => write!(out, "Kustomization {key} has taken it over"),
            Self::Passed(None) => out.write_str("it has lost the Kustomization's labels"),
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
