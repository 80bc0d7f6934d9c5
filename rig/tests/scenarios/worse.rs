//! The guard never makes an outcome worse than plain Flux's.
