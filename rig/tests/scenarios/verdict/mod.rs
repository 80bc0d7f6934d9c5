//! Every part gives the same, true answer about what a deletion takes.

mod advice;
mod contents;
mod kustomizations;
mod namespaces;
mod settings;
