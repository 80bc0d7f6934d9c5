//! What a deletion takes, what it leaves, and what stands in its way. Marks, the planner, records and every command
//! are views of this. Nothing here does I/O.
//!
//! [`contents`] are what Helm's revisions hold. With the other objects they make a [`World`]. [`graph`] says what one
//! deletion leads to, [`obstacles`] what would stop it, and [`verdict`] follows it down to each live object.
//! [`custody`] says which data objects are guarded and for whom, and [`approvals`] what frees them.
//! All findings are data, and [`words`] words them.

pub mod approvals;
pub mod claims;
pub mod contents;
pub mod coverage;
pub mod custody;
pub mod data;
pub mod graph;
pub mod index;
pub mod kept;
pub mod left_behind;
pub mod loss;
pub mod may_destroy;
pub mod obstacles;
pub mod order;
pub mod prospect;
pub mod summary;
pub mod verdict;
pub mod words;
mod world;

pub use self::world::{View, World};
