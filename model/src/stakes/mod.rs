//! What a deletion reaches, whether that is approved, and what stands in its way.
//!
//! Two functions decide. [`edges::edge`] knows what one deletion deletes, and [`approval::of`] whether a loss is meant.
//! The other modules ask those two, and each imports only from those before it in this order: [`owners`], [`edges`],
//! [`approval`], [`custody`], [`orphans`], [`loss`], [`order`], [`obstacles`], [`left_behind`], [`coverage`], [`words`].

pub mod approval;
pub mod coverage;
pub mod custody;
pub mod edges;
pub mod left_behind;
pub mod loss;
pub mod obstacles;
pub mod order;
pub mod orphans;
pub mod owners;
pub mod words;
