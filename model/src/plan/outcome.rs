//! How a deletion ended.

use helmrelease::{commands, keys};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::facts::{Answer, Facts, Ownership};
use crate::helm::Revision;
use crate::release::{Key, Release};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Uninstalled,
    Orphaned,
    Abandoned,
    Leaked,
    Unverified,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    pub reason: String,
    pub remedy: Remedy,
    /// Objects of the inventory that were not seen to be gone.
    pub objects: Vec<String>,
}

/// Which command a record offers. It is an uninstall only where the Helm release is known to be this one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Uninstall,
    Inspect,
    FindObjects,
}

impl Outcome {
    pub const ALL: [Self; 5] =
        [Self::Uninstalled, Self::Orphaned, Self::Abandoned, Self::Leaked, Self::Unverified];

    pub fn name(self) -> &'static str {
        match self {
            Self::Uninstalled => "uninstalled",
            Self::Orphaned => "orphaned",
            Self::Abandoned => "abandoned",
            Self::Leaked => "leaked",
            Self::Unverified => "unverified",
        }
    }
}

impl Ending {
    fn new(outcome: Outcome, remedy: Remedy, reason: &str) -> Self {
        Self { outcome, remedy, reason: reason.to_owned(), objects: Vec::new() }
    }

    fn uninstalled(reason: &str) -> Self {
        Self::new(Outcome::Uninstalled, Remedy::FindObjects, reason)
    }

    pub fn abandoned(reason: &str) -> Self {
        Self::new(Outcome::Abandoned, Remedy::Uninstall, reason)
    }

    pub(super) fn handed_over(successor: &Key) -> Self {
        let reason =
            format!("HelmRelease {successor} resolves to the same Helm release, which was left to it");
        Self::new(Outcome::Orphaned, Remedy::Inspect, &reason)
    }

    /// A doubtful record says that nobody saw the end. It offers no uninstall, as the release may have been made an orphan.
    pub fn unwitnessed(self) -> Self {
        const UNSEEN: &str = "It went while the sidecar could not watch";
        match self.outcome {
            Outcome::Leaked | Outcome::Unverified if self.remedy == Remedy::Uninstall => {
                Self { remedy: Remedy::Inspect, ..self }
                    .after(&format!("{UNSEEN}, so it may have been kept on purpose"))
            }
            Outcome::Leaked | Outcome::Unverified => self.after(UNSEEN),
            _ => self,
        }
    }

    pub(super) fn kept(self, cause: impl std::fmt::Display) -> Self {
        self.after(&format!("The guard kept it: {cause}"))
    }

    /// Adds what cut the deletion short.
    pub(super) fn after(self, cause: &str) -> Self {
        Self { reason: format!("{}. {cause}", self.reason), ..self }
    }
}

const PROVEN: &str = "Flux reported that the Helm uninstall succeeded";

/// The outcome of a deletion that is over, or that nobody will wait for any longer.
pub fn ending(release: &Release, facts: &Facts) -> Answer<Ending> {
    let ending = by_the_evidence(release, facts)?;
    Ok(match commands::mark(release, keys::TIMED_OUT).filter(|_| ending.outcome != Outcome::Uninstalled) {
        Some(credential) => {
            ending.after(&format!("The credential hold let go of {credential} at its timeout"))
        }
        None => ending,
    })
}

fn by_the_evidence(release: &Release, facts: &Facts) -> Answer<Ending> {
    let unverified = |remedy: Remedy, reason: &str| Ending::new(Outcome::Unverified, remedy, reason);
    if release.is_orphan() {
        // Nothing waits for this look-up: an orphan goes the same way with or without a successor.
        if let Some(Ok(Some(successor))) = &facts.successor {
            return Ok(Ending::handed_over(successor));
        }
        let remedy = if release.has_history() { Remedy::Uninstall } else { Remedy::Inspect };
        return Ok(Ending::new(Outcome::Orphaned, remedy, "it was marked orphan and suspended"));
    }
    if let Some(section) = release.unreadable {
        return Ok(unverified(Remedy::Inspect, &format!("its {section} cannot be read")));
    }
    if release.is_remote() {
        return Ok(if has_proof(release) {
            Ending::uninstalled(PROVEN)
        } else if !release.has_run() && !release.has_history() {
            Ending::uninstalled("it was never installed")
        } else {
            unverified(
                Remedy::Uninstall,
                "Flux reported no uninstall, and its records are in another cluster",
            )
        });
    }
    if !has_proof(release) && release.is_confined_to_its_target() && facts.terminating()?.target {
        return Ok(Ending::uninstalled("every object of its inventory went with its namespace"));
    }
    match facts.live_revision()? {
        Ok(Some(revision)) => with_live_revision(release, revision, facts),
        _ if has_proof(release) => Ok(Ending::uninstalled(PROVEN)),
        Ok(None) if was_never_installed(release) => Ok(Ending::uninstalled("it was never installed")),
        Ok(None) => {
            let objects = facts.objects()?;
            if let Some(witness) = &objects.gone_witness {
                return Ok(Ending::uninstalled(&format!("its Helm record is gone, and so is {witness}")));
            }
            let objects = [objects.terminating.as_slice(), &objects.others].concat();
            Ok(if objects.is_empty() && !release.inventory().is_empty() {
                Ending::uninstalled("every object of its inventory is gone")
            } else {
                let reason = "its Helm record is gone, and nothing proves that its objects are";
                Ending { objects, ..unverified(Remedy::FindObjects, reason) }
            })
        }
        Err(cause) => Ok(unverified(Remedy::Inspect, &format!("its Helm records cannot be listed: {cause}"))),
    }
}

fn with_live_revision(release: &Release, revision: &Revision, facts: &Facts) -> Answer<Ending> {
    let leaked = |remedy: Remedy, detail: &str| {
        let reason = format!("revision {} is still {}{detail}", revision.number, revision.status);
        Ending::new(Outcome::Leaked, remedy, &reason)
    };
    Ok(match facts.ownership(release, revision)? {
        Err(cause) => leaked(Remedy::Inspect, &format!(", and it cannot be read: {cause}")),
        Ok(Ownership::Ours) if release.suspend => {
            leaked(Remedy::Uninstall, ": Flux skips the uninstall of a suspended release")
        }
        Ok(Ownership::Ours) => leaked(Remedy::Uninstall, ""),
        _ if has_proof(release) => Ending::uninstalled(PROVEN),
        Ok(Ownership::Inherited) => {
            leaked(Remedy::Inspect, ". An earlier HelmRelease of this name made it, so it was left alone")
        }
        _ if !release.has_run() && !release.has_history() => {
            Ending::uninstalled("it never ran, and the Helm release of its name is someone else's")
        }
        Ok(Ownership::Shared(rival)) => {
            let reason =
                format!("HelmRelease {rival} resolves to the same Helm release, so it was left alone");
            Ending::new(Outcome::Unverified, Remedy::Inspect, &reason)
        }
        Ok(Ownership::Foreign) => {
            leaked(Remedy::Inspect, ". It does not carry this HelmRelease's labels, so it was left alone")
        }
    })
}

pub(super) fn out_of_time(release: &Release, facts: &Facts, cause: &str) -> Answer<Ending> {
    let mut ending = ending(release, facts)?;
    if ending.outcome == Outcome::Leaked && release.has_flux_finalizer() && !release.suspend {
        ending = Ending::new(Outcome::Unverified, Remedy::Inspect, "Flux may yet uninstall it");
    }
    Ok(ending.after(&format!("The sweep ran out of time: {cause}")))
}

/// Flux gives the same reason to "not found" and "already uninstalled", which prove nothing. And it
/// uninstalls live releases whose target changed, so the message must belong to this deletion.
pub(super) fn has_proof(release: &Release) -> bool {
    release.condition("Released").is_some_and(|released| {
        let written_at =
            released.last_transition_time.as_ref().and_then(|time| time.parse::<Timestamp>().ok());
        let since_deletion =
            written_at.zip(release.deleted_at).is_some_and(|(written, deleted)| written >= deleted);
        released.message.starts_with("Helm uninstall succeeded")
            && (released.observed_generation == Some(release.generation) || since_deletion)
    })
}

/// Flux clears the history when it skips an uninstall, and leaves the condition and the inventory.
fn was_never_installed(release: &Release) -> bool {
    !release.has_history()
        && release.inventory().is_empty()
        && release.condition("Released").is_none_or(|released| released.reason == "InstallFailed")
}
