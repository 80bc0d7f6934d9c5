//! Hostile input and failing dependencies.
