//! The writes that more than one part makes. The policy applies them to a request, the sidecar and
//! the command line send them, and messages print them as kubectl commands.

use crate::keys;
use crate::release::HelmRelease;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Write {
    /// `None` removes the annotation.
    pub annotations: Vec<(String, Option<String>)>,
    pub suspend: Option<bool>,
    pub drops_finalizers: &'static [&'static str],
}

impl Write {
    /// Marks, suspends and owns at once, which passes with the policy server down. `request` is a
    /// value that Flux has not yet been asked to reconcile with.
    pub fn orphan(release: &HelmRelease, owner_annotations: &[String], user: &str, request: &str) -> Self {
        let mut write = Self::mark_orphan(release);
        if release.deleting {
            // If it is already suspended the generation stays, and Flux would sleep out its backoff.
            write = write.set(keys::REQUESTED_AT, request);
        }
        if release.owner(owner_annotations).is_none() {
            write = write.set(keys::SUSPENDED_BY, user);
        }
        write
    }

    /// Lets a deleting release go at once, with no uninstall. As it is one write, nothing can lift the
    /// suspension halfway.
    pub fn keep(release: &HelmRelease) -> Self {
        Self { drops_finalizers: &[keys::FENCE, keys::FLUX_FINALIZER], ..Self::mark_orphan(release) }
    }

    /// Removes what a suspension leaves, so that an old owner or approval authorises nothing later.
    /// An `orphan` or `confirm` that someone set stays.
    pub fn end_suspension(release: &HelmRelease, owner_annotations: &[String]) -> Self {
        let choice_stays = release.choice().guards_data() && !release.choice_is_stamped();
        keys::suspension_keys(owner_annotations)
            .chain([keys::DELETION_POLICY_VIA, keys::APPROVED_VIA])
            .chain((!choice_stays).then_some(keys::DELETION_POLICY))
            .fold(Self::default(), Self::remove)
    }

    /// Confirms that deleting it should uninstall it.
    pub fn approve() -> Self {
        Self::default().set(keys::DELETION_POLICY, "uninstall")
    }

    fn mark_orphan(release: &HelmRelease) -> Self {
        let write = Self::default().suspended(true).set(keys::DELETION_POLICY, "orphan");
        // It is no longer a claim's, and must outlast a resume.
        if release.choice_is_stamped() { write.remove(keys::DELETION_POLICY_VIA) } else { write }
    }

    pub fn suspended(self, suspend: bool) -> Self {
        Self { suspend: Some(suspend), ..self }
    }

    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.annotations.push((key.to_owned(), Some(value.to_owned())));
        self
    }

    pub fn remove(mut self, key: &str) -> Self {
        self.annotations.push((key.to_owned(), None));
        self
    }

    pub fn apply(&self, release: &mut HelmRelease) {
        for (key, value) in &self.annotations {
            match value {
                Some(value) => release.annotate(key, value),
                None => drop(release.annotations.remove(key)),
            }
        }
        release.suspend = self.suspend.unwrap_or(release.suspend);
        release.finalizers.retain(|name| !self.drops_finalizers.contains(&name.as_str()));
    }
}
