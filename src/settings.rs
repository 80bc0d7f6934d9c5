//! The policy's settings. A wrong one is refused with its path and what it accepts.

pub use helmrelease::intent::RequireDeletionPolicy;
use helmrelease::intent::{Choice, Intent};
use helmrelease::text::printable;
use helmrelease::{HelmRelease, keys};
use wildmatch::WildMatch;

use crate::json::Json;
use crate::request::User;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub require_owner: bool,
    pub owner_annotations: Vec<String>,
    pub auto_claim: Vec<AutoClaim>,
    pub require_deletion_policy: RequireDeletionPolicy,
    /// A sidecar that can see data decides on every suspended deletion, fenced or not.
    pub await_sidecar: bool,
    /// Given back to a probe, which can then tell this server from one that an upgrade has yet to replace.
    pub revision: String,
}

/// Writers that cannot name an owner, and so become the owner themselves.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AutoClaim {
    pub users: Vec<String>,
    pub groups: Vec<String>,
    pub deletion_policy: Option<&'static str>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            require_owner: true,
            owner_annotations: keys::DEFAULT_OWNER_ANNOTATIONS.map(String::from).into(),
            auto_claim: Vec::new(),
            require_deletion_policy: RequireDeletionPolicy::Unowned,
            await_sidecar: false,
            revision: String::new(),
        }
    }
}

impl Settings {
    pub fn parse(text: &str) -> Result<Self, String> {
        let json = Json::scan(text).ok_or("settings are not JSON")?;
        Self::read(Some(&json).filter(|json| !json.is_null()))
    }

    /// A null setting keeps its default.
    pub(crate) fn read(json: Option<&Json<'_>>) -> Result<Self, String> {
        let mut settings = Self::default();
        let Some(json) = json else { return Ok(settings) };
        only_keys(
            json,
            "settings",
            &[
                "requireOwner",
                "ownerAnnotations",
                "autoClaim",
                "requireDeletionPolicy",
                "awaitSidecar",
                "revision",
            ],
        )?;
        if let Some(value) = json.get("requireOwner") {
            settings.require_owner = value.parse().ok_or("settings.requireOwner must be true or false")?;
        }
        if let Some(value) = json.get("ownerAnnotations") {
            settings.owner_annotations = owner_annotations(value)?;
        }
        if let Some(value) = json.get("autoClaim") {
            let entries =
                value.is_array().then_some(&value.children).ok_or("settings.autoClaim must be a list")?;
            for (index, (_, entry)) in entries.iter().enumerate() {
                settings.auto_claim.push(AutoClaim::read(entry, &format!("settings.autoClaim[{index}]"))?);
            }
        }
        if let Some(value) = json.get("requireDeletionPolicy") {
            settings.require_deletion_policy = value
                .parse::<String>()
                .and_then(|word| RequireDeletionPolicy::parse(&word))
                .ok_or("settings.requireDeletionPolicy must be never, unowned or always")?;
        }
        if let Some(value) = json.get("awaitSidecar") {
            settings.await_sidecar = value.parse().ok_or("settings.awaitSidecar must be true or false")?;
        }
        if let Some(value) = json.get("revision") {
            settings.revision = value.parse().ok_or("settings.revision must be a string")?;
        }
        Ok(settings)
    }

    pub(crate) fn intent(&self, release: &HelmRelease) -> Intent {
        release.intent(&self.owner_annotations, self.require_deletion_policy)
    }

    /// The first entry that matches. The audit scanner sends no user, and must never match.
    pub fn claim_for(&self, user: &User) -> Option<&AutoClaim> {
        if user.name.trim().is_empty() {
            return None;
        }
        let matches =
            |globs: &[String], name: &str| globs.iter().any(|glob| WildMatch::new(glob).matches(name));
        self.auto_claim.iter().find(|claim| {
            matches(&claim.users, &user.name) || user.groups.iter().any(|group| matches(&claim.groups, group))
        })
    }
}

impl AutoClaim {
    fn read(json: &Json<'_>, path: &str) -> Result<Self, String> {
        only_keys(json, path, &["users", "groups", "deletionPolicy"])?;
        let globs = |key: &str| match json.get(key) {
            Some(value) => strings(value, &format!("{path}.{key}")),
            None => Ok(Vec::new()),
        };
        let (users, groups) = (globs("users")?, globs("groups")?);
        if users.is_empty() && groups.is_empty() {
            return Err(format!("{path} must list users or groups"));
        }
        let word = |value: &Json<'_>| {
            let word = value.parse::<String>().and_then(|text| Choice::parse(&text).word());
            word.ok_or_else(|| format!("{path}.deletionPolicy must be uninstall or orphan, or confirm"))
        };
        let deletion_policy = json.get("deletionPolicy").map(word).transpose()?;
        Ok(Self { users, groups, deletion_policy })
    }
}

fn owner_annotations(value: &Json<'_>) -> Result<Vec<String>, String> {
    let annotations = strings(value, "settings.ownerAnnotations")?;
    for (index, key) in annotations.iter().enumerate() {
        // The policy writes some of its own keys itself, so they could not show who asked.
        let reserved = key.starts_with("helmrelease-guard.io/") && key != keys::SUSPENDED_BY;
        if reserved || !is_annotation_key(key) {
            return Err(format!(
                "settings.ownerAnnotations[{index}] must be another tool's annotation key, such as example.com/suspended-by"
            ));
        }
    }
    Ok(annotations)
}

fn is_annotation_key(key: &str) -> bool {
    let is_name = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.ends_with(|last: char| last.is_ascii_alphanumeric())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    key.splitn(2, '/').all(is_name)
}

fn only_keys(json: &Json<'_>, path: &str, known: &[&str]) -> Result<(), String> {
    let accepted = || known.join(", ");
    if !json.is_object() {
        return Err(format!("{path} must be an object with {}", accepted()));
    }
    match json.children.iter().find(|(key, _)| !known.contains(&key.as_str())) {
        Some((key, _)) => Err(format!("{path}.{} is unknown: the keys are {}", printable(key), accepted())),
        None => Ok(()),
    }
}

fn strings(value: &Json<'_>, path: &str) -> Result<Vec<String>, String> {
    let words = value.parse::<Vec<String>>().filter(|words| words.iter().all(|word| !word.trim().is_empty()));
    words.ok_or_else(|| format!("{path} must be a list of strings that are not blank"))
}
