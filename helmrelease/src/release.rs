use litemap::LiteMap;
use serde::Deserialize;

use crate::keys;

/// Labels or annotations, as a sorted list. The sidecar holds many, and a tree takes half a kilobyte for one entry.
pub type StringMap = LiteMap<String, String>;

/// The part of a HelmRelease that the admission rules read. It is the same in every API version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
    pub generation: i64,
    pub deleting: bool,
    pub annotations: StringMap,
    pub finalizers: Vec<String>,
    pub suspend: bool,
    pub observed_generation: Option<i64>,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
    pub last_transition_time: Option<String>,
}

impl HelmRelease {
    /// An annotation without its outer spaces. A blank one counts as absent.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        let value = self.annotations.get(key)?.trim();
        (!value.is_empty()).then_some(value)
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        self.annotations.insert(key.to_owned(), value.to_owned());
    }

    /// Who owns the suspension, by our own key or one of `owner_annotations`.
    pub fn owner(&self, owner_annotations: &[String]) -> Option<&str> {
        self.annotation(keys::SUSPENDED_BY)
            .or_else(|| owner_annotations.iter().find_map(|key| self.annotation(key)))
    }

    pub fn has_flux_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::FLUX_FINALIZER)
    }

    pub fn is_fenced(&self) -> bool {
        self.finalizers.iter().any(|name| name == keys::FENCE)
    }

    pub fn is_uninstall_pending(&self) -> bool {
        self.annotations.contains_key(keys::UNINSTALL_PENDING)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn flux_handled_generation(&self) -> bool {
        self.observed_generation == Some(self.generation)
    }

    /// Flux has dealt with this generation. It writes the condition before it drops its
    /// finalizer and `observedGeneration` after, so either one counts.
    pub fn flux_is_done(&self) -> bool {
        self.flux_handled_generation()
            || self.conditions.iter().any(|condition| {
                condition.kind == "Released"
                    && condition.reason == "UninstallSucceeded"
                    && condition.observed_generation == Some(self.generation)
            })
    }

    /// `namespace/name`, safe to print. Admission sees names before the API server validates them.
    pub fn id(&self) -> String {
        crate::text::printable(&format!("{}/{}", self.namespace, self.name))
    }
}
