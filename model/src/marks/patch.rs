//! What an object should have, and the patch that gives it that. Every kind shares this.

use std::collections::BTreeMap;

use helmrelease::keys;
use serde_json::{Value, json};

use crate::object::Marked;

/// What is not here stays as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// `None` removes a key.
    pub annotations: BTreeMap<String, Option<String>>,
    pub held: Option<bool>,
    pub in_use: Option<bool>,
    /// A claim loses its reference to a StatefulSet that has been deleted.
    pub detaches: bool,
}

impl Marks {
    pub fn set(mut self, key: &str, value: Option<String>) -> Self {
        self.annotations.insert(key.to_owned(), value);
        self
    }

    /// A merge patch of its metadata, or `None` when it has these marks already.
    pub fn changes(&self, current: &Marked) -> Option<Value> {
        let mut metadata = json!({});
        for (key, value) in &self.annotations {
            if current.annotations.get(key) != value.as_ref() {
                metadata["annotations"][key] = json!(value);
            }
        }
        if let Some(held) = self.held.filter(|held| *held != current.is_held) {
            metadata["labels"] = json!({keys::HELD_LABEL: held.then_some("true")});
        }
        // A deleting object takes no new finalizer.
        let can_change =
            |in_use: &bool| *in_use != current.is_in_use() && !(*in_use && current.deleted_at.is_some());
        if let Some(in_use) = self.in_use.filter(can_change) {
            let others = current.finalizers.iter().map(String::as_str).filter(|name| *name != keys::IN_USE);
            metadata["finalizers"] = others.chain(in_use.then_some(keys::IN_USE)).collect();
        }
        (metadata != json!({}) || self.detaches).then_some(metadata)
    }
}
