//! What a deletion takes, what it leaves, and what stands in its way. Marks, the planner, records and every command
//! are views of this. Nothing here does I/O.
//!
//! [`contents`] are what Helm's revisions hold. With the other objects they make a [`World`]. [`graph`] says what one
//! deletion leads to, [`obstacles`] what would stop it, and [`verdict`] follows it down to each live object.
//! [`custody`] says which data objects are guarded and for whom, and [`approvals`] what frees them.
//! All findings are data, and [`words`] words them.

pub(crate) mod approvals;
pub(crate) mod claims;
pub mod contents;
pub(crate) mod coverage;
pub(crate) mod custody;
pub(crate) mod data;
pub(crate) mod graph;
pub(crate) mod index;
pub(crate) mod kept;
pub(crate) mod left_behind;
pub(crate) mod loss;
pub(crate) mod may_destroy;
pub(crate) mod obstacles;
pub(crate) mod order;
pub(crate) mod prospect;
pub(crate) mod summary;
pub(crate) mod verdict;
pub(crate) mod words;
mod world;

pub(crate) use self::world::{View, World};
