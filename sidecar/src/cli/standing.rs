//! How one release stands, as `status` and `why` show it.

use helmrelease::intent::Choice;
use helmrelease::keys;
use helmrelease::text::clipped;
use jiff::Timestamp;
use serde::{Serialize, Serializer};

use guard_model::clock::between;
use guard_model::duration::age;
use guard_model::enforcement::cover::{Cover, Lapse};
use guard_model::release::Release;
use guard_model::settings::Settings;

pub const HEADER: [&str; 8] = ["NAMESPACE", "NAME", "STATE", "OWNER", "USER", "AGE", "UNTIL", "REASON"];

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub namespace: String,
    pub name: String,
    suspended: bool,
    fenced: bool,
    deleting: bool,
    ownerless: bool,
    overdue: bool,
    unreadable: bool,
    protected: bool,
    /// Why a refusal of its deletion cannot be counted on.
    #[serde(skip_serializing_if = "Option::is_none", rename = "unenforced")]
    pub lapse: Option<Lapse>,
    left_behind: bool,
    holds: Option<String>,
    blocked_by: Option<String>,
    needed_by: Option<String>,
    #[serde(serialize_with = "policy_word")]
    deletion_policy: Choice,
    owner: Option<String>,
    user: Option<String>,
    reason: Option<String>,
    suspended_at: Option<Timestamp>,
    until: Option<Timestamp>,
    deleted_at: Option<Timestamp>,
}

fn policy_word<S: Serializer>(choice: &Choice, serializer: S) -> Result<S::Ok, S::Error> {
    (*choice != Choice::Unset).then(|| choice.word().unwrap_or("unreadable")).serialize(serializer)
}

impl Standing {
    pub fn of(release: &Release, settings: &Settings, cover: &Cover, now: Timestamp) -> Self {
        let owner_annotations = &settings.owner_annotations;
        let lapse = settings.deletion_refusal(release).and_then(|_| cover.of_release(release));
        let text = |key: &str| release.annotation(key).map(String::from);
        Self {
            namespace: release.namespace.clone(),
            name: release.name.clone(),
            suspended: release.suspend,
            fenced: release.is_fenced(),
            deleting: release.deleting,
            ownerless: release.is_ownerless(owner_annotations),
            overdue: release.is_overdue(now),
            unreadable: release.unreadable.is_some(),
            protected: release.is_protected() && lapse.is_none(),
            lapse,
            left_behind: release.node().is_left_behind(),
            holds: text(keys::HOLDS),
            blocked_by: release.blocked_by().map(String::from),
            needed_by: release.needed_by().map(String::from),
            deletion_policy: release.choice(),
            owner: release.owner(owner_annotations).map(String::from),
            user: text(keys::SUSPENDED_VIA),
            reason: text(keys::SUSPEND_REASON),
            suspended_at: release.annotation(keys::SUSPENDED_AT).and_then(|time| time.parse().ok()),
            until: release.suspended_until(),
            deleted_at: release.deleted_at,
        }
    }

    pub fn with(self, lapse: Option<Lapse>) -> Self {
        Self { lapse, ..self }
    }

    pub fn row(&self, now: Timestamp) -> [String; 8] {
        let states = [
            (self.deleting, "deleting"),
            (self.suspended, "suspended"),
            (self.deletion_policy == Choice::Orphan, "orphan"),
            (self.deletion_policy == Choice::Confirm, "confirm"),
            (self.deletion_policy == Choice::Uninstall, "uninstall"),
            (self.protected, "protected"),
            (self.lapse.is_some(), self.lapse.as_ref().map_or("", Lapse::word)),
            (self.blocked_by.is_some(), "blocked"),
            (self.needed_by.is_some(), "needed"),
            (self.fenced, "fenced"),
            (self.left_behind, "LEFT-BEHIND"),
            (self.ownerless, "OWNERLESS"),
            (self.overdue, "OVERDUE"),
            (self.unreadable, "UNREADABLE"),
        ];
        let states: Vec<&str> =
            states.into_iter().filter_map(|(holds, word)| holds.then_some(word)).collect();
        let cell = |text: &Option<String>| clipped(text.as_deref().unwrap_or_default(), 80);
        let holds = self.holds.as_ref().map(|data| format!("holds {data}"));
        let needed_by = self.needed_by.as_ref().map(|dependents| format!("needed by {dependents}"));
        [
            self.namespace.clone(),
            self.name.clone(),
            states.join(","),
            cell(&self.owner),
            cell(&self.user),
            self.deleted_at.or(self.suspended_at).map(|since| age(between(since, now))).unwrap_or_default(),
            self.until.map(|until| format!("{until:.0}")).unwrap_or_default(),
            cell(&self.reason.clone().or(holds).or(needed_by)),
        ]
    }
}
