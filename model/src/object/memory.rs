//! The little about an object that only the guard can know. It lies on that object, so this is a stored format.

use std::collections::BTreeSet;

use helmrelease::identity::Key;
use helmrelease::keys;
use serde::{Deserialize, Serialize};

use super::Target;
use super::node::Node;

const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Memory {
    format_version: u32,
    /// Whose memory this is. Operators and backups copy annotations.
    object: String,
    uid: String,
    /// The HelmRelease or the Kustomization that last had it.
    #[serde(with = "as_entry", skip_serializing_if = "Option::is_none")]
    pub owner: Option<Target>,
    /// The other HelmReleases that have it too. Only the sidecar reads every manifest, so a command learns of them here.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sharers: BTreeSet<Key>,
    /// The uids of the holders above it. The entries that a holder has when the two first meet are spent.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub holders: BTreeSet<String>,
    /// What the spent entries above it name: the object itself, or a holder.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub spent: BTreeSet<String>,
    /// The approval that it has, so that a deletion can end after the approver has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
}

/// Who has given an object up, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    /// As `Kind/namespace/name`: the object that has the annotation.
    pub by: String,
    pub uid: String,
    pub kind: ApprovalKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ApprovalKind {
    /// `deletion-policy: uninstall`
    Uninstall,
    /// A `reinstall` that names the change that Flux is about to make.
    Reinstall,
    /// An entry of `may-destroy`, which names this object or holder.
    MayDestroy(String),
}

impl Approval {
    pub fn new(by: &Target, node: Node<'_>, kind: ApprovalKind) -> Self {
        Self { by: by.entry(), uid: node.uid.to_owned(), kind }
    }

    /// It is about this very object, and does not just cover it.
    pub fn names(&self, object: &Target) -> bool {
        match &self.kind {
            ApprovalKind::MayDestroy(named) => *named == object.entry(),
            ApprovalKind::Uninstall | ApprovalKind::Reinstall => self.by == object.entry(),
        }
    }

    /// It is this owner's own `uninstall` or `reinstall`.
    pub fn is_the_word_of(&self, owner: &Target) -> bool {
        !matches!(self.kind, ApprovalKind::MayDestroy(_)) && self.by == owner.entry()
    }
}

impl Memory {
    pub fn new(object: &Target, node: Node<'_>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            object: object.entry(),
            uid: node.uid.to_owned(),
            ..Self::default()
        }
    }

    /// What is remembered of an object. A copy from a backup has a new uid, and keeps only its owner.
    pub fn of(object: &Target, node: Node<'_>) -> Self {
        let stored = node.annotation(keys::MEMORY).and_then(|json| serde_json::from_str::<Self>(json).ok());
        match stored.filter(|memory| memory.object == object.entry()) {
            Some(memory) if memory.uid == node.uid => memory,
            Some(memory) => Self { owner: memory.owner, ..Self::default() },
            None => Self::from_marks(object, node),
        }
    }

    /// 0.3.0 kept its memory in its marks. Those do not name their object, so only Velero's label tells a copy from a
    /// backup from an operator's copy. They name no approver either, so `freed` counts only for a deletion under way.
    fn from_marks(object: &Target, node: Node<'_>) -> Self {
        let restored = || {
            let mark = node.annotation(keys::PROTECTED).filter(|_| node.is_restored)?;
            Target::from_entry(mark.split_once(' ')?.1)
        };
        let approval = node.is_freed().then(|| Approval::new(object, node, ApprovalKind::Uninstall));
        Self { owner: node.owner().or_else(restored), approval, ..Self::default() }
    }

    /// The sidecar has written this memory on this very object.
    pub fn is_stored(&self) -> bool {
        !self.uid.is_empty()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

mod as_entry {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Target;

    pub fn serialize<S: Serializer>(target: &Option<Target>, to: S) -> Result<S::Ok, S::Error> {
        target.as_ref().map(Target::entry).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Target>, D::Error> {
        Ok(Option::<String>::deserialize(from)?.as_deref().and_then(Target::from_entry))
    }
}

#[test]
fn format_1_opens_whole() {
    let stored = include_str!("../../../test_data/memory-v1.json");
    let opened: Memory = serde_json::from_str(stored).unwrap();
    assert_eq!(serde_json::json!(opened), serde_json::from_str::<serde_json::Value>(stored).unwrap());
}
