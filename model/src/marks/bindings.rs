//! `may-destroy-uids`: which object each entry of a holder approves, for people and `check` to read.

use std::fmt;

use helmrelease::keys;
use helmrelease::text::clipped;

use crate::object::entries::{self, Bindings, MOST_ENTRIES};
use crate::object::{Kind, Node, Target};
use crate::release::Key;
use crate::stakes::{approval, edges, words};
use crate::world::World;

/// An entry that approves nothing.
#[derive(Clone, Debug, PartialEq)]
pub enum Ignored {
    Unreadable(String),
    /// With the entry that was probably meant.
    Misspelt(String, String),
    NothingToApprove(String),
    Ambiguous(String),
    TooMany,
}

/// The mark, and the entries that it has not had before and that approve nothing.
pub fn of(world: &World, holder: &Target, node: Node<'_>) -> (Option<String>, Vec<Ignored>) {
    let text = node.annotation(keys::MAY_DESTROY);
    if entries::has_too_many(text) {
        // The empty map notes that this has been said.
        let is_news = node.annotation(keys::MAY_DESTROY_UIDS) != Some("{}");
        return (Some("{}".to_owned()), Vec::from_iter(is_news.then_some(Ignored::TooMany)));
    }
    let (mut before, mut now, mut ignored) = (entries::bindings(node), Bindings::new(), Vec::new());
    for entry in entries::entries(text) {
        let uid = match (bind(world, holder, entry), before.remove(entry)) {
            (Ok(uid), _) => Some(uid),
            // The uid of an object that has gone stays, which shows that the entry has been used.
            (Err(_), Some(uid)) => uid.filter(|uid| !is_there(world, entry, uid)),
            (Err(cause), None) => {
                ignored.push(cause);
                None
            }
        };
        now.insert(entry.to_owned(), uid);
    }
    ((!now.is_empty()).then(|| serde_json::json!(now).to_string()), ignored)
}

fn is_there(world: &World, entry: &str, uid: &str) -> bool {
    approval::objects_named_by(world, entry)
        .iter()
        .any(|object| world.node(object).is_some_and(|node| node.uid == uid))
}

/// Another's object is treated as one that is not there.
fn bind(world: &World, holder: &Target, entry: &str) -> Result<String, Ignored> {
    let (_, key) = entries::parse(entry).ok_or_else(|| Ignored::Unreadable(entry.to_owned()))?;
    let is_beneath = |object: &Target| edges::holders(world, object).contains(holder);
    match &approval::objects_named_by(world, entry)[..] {
        [object] => {
            let mut above = approval::entries_above(world, object).into_iter();
            let counts = above.any(|it| it.on == *holder && it.names == *object && !it.is_spent);
            let node = world.node(object).filter(|_| counts);
            node.map(|node| node.uid.to_owned()).ok_or_else(|| Ignored::NothingToApprove(entry.to_owned()))
        }
        [] => {
            // The usual slips are a wrong kind, and a namespace that was left out.
            let keys = [key.clone(), Key::new(&holder.key.namespace, &key.name)];
            let kinds = Kind::all().chain(world.data_kinds.values().flatten().cloned());
            let namesakes = kinds.flat_map(|kind| keys.clone().map(|key| kind.named(key)));
            let mut namesakes =
                namesakes.filter(|it| (it.kind.may_be_data() || it.kind.is_a_holder()) && it != holder);
            Err(match namesakes.find(|object| world.node(object).is_some() && is_beneath(object)) {
                Some(meant) => Ignored::Misspelt(entry.to_owned(), meant.entry()),
                None => Ignored::NothingToApprove(entry.to_owned()),
            })
        }
        several if several.iter().any(is_beneath) => Err(Ignored::Ambiguous(entry.to_owned())),
        _ => Err(Ignored::NothingToApprove(entry.to_owned())),
    }
}

impl fmt::Display for Ignored {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (entry, cause) = match self {
            Self::TooMany => return write!(out, "may-destroy has more than {MOST_ENTRIES} entries, so none of them counts"),
            Self::Unreadable(line) => (
                line,
                "cannot be read, so nothing on its line is approved. Write Kind/namespace/name or Kind/name, and start a comment with #"
                    .to_owned(),
            ),
            Self::Misspelt(entry, meant) => (entry, format!("names nothing. Did you mean {meant}?")),
            Self::NothingToApprove(entry) => (
                entry,
                format!(
                    "names nothing beneath this that was protected before the entry came, so it is spent, and will cover nothing later. {}",
                    words::TO_RENEW
                ),
            ),
            Self::Ambiguous(entry) => (entry, "names objects of several API groups. Write Kind.group/namespace/name".to_owned()),
        };
        write!(out, "The may-destroy entry {} {cause}", clipped(entry, 400))
    }
}
