//! The rights that the sidecar cannot work without. A watch outlives its right, so it asks for them ahead of time.

use k8s_openapi::api::authorization::v1::ResourceRule;

use crate::object::{Credential, Kind};
use crate::settings::{Feature, Settings};

const READ: &[&str] = &["get", "list", "watch"];
const MARK: &[&str] = &["get", "list", "watch", "patch"];

fn needed(settings: &Settings) -> Vec<(Kind, &'static [&'static str])> {
    let mut all = vec![(Kind::Release, MARK)];
    all.extend([Kind::Credential(Credential::Secret), Kind::Claim, Kind::StatefulSet].map(|it| (it, READ)));
    all.extend(settings.marks_namespaces().then_some((Kind::Namespace, MARK)));
    all.extend(settings.refuses().then_some((Kind::Kustomization, MARK)));
    if settings.protects() {
        all.extend([Kind::Claim, Kind::Volume, Kind::Crd].map(|it| (it, MARK)));
    }
    if settings.has(Feature::Undo) {
        all.extend([Kind::Claim, Kind::Volume].map(|it| (it, MARK)));
    }
    if settings.has(Feature::Credentials) {
        all.extend(Credential::ALL.map(|it| (Kind::Credential(it), MARK)));
    }
    all
}

/// Each as a verb and a resource.
pub fn missing(settings: &Settings, granted: &[ResourceRule]) -> Vec<String> {
    let has = |list: &[String], word: &str| list.iter().any(|it| it == word || it == "*");
    let is_granted = |kind: &Kind, verb: &str| {
        granted.iter().any(|rule| {
            has(&rule.verbs, verb)
                && has(rule.api_groups.as_deref().unwrap_or_default(), kind.group())
                && has(rule.resources.as_deref().unwrap_or_default(), kind.plural())
                && rule.resource_names.as_ref().is_none_or(Vec::is_empty)
        })
    };
    let mut missing = Vec::new();
    for (kind, verbs) in needed(settings) {
        let lacking = verbs.iter().filter(|verb| !is_granted(&kind, verb));
        missing.extend(lacking.map(|verb| format!("{verb} {}", kind.plural())));
    }
    missing.sort();
    missing.dedup();
    missing
}
