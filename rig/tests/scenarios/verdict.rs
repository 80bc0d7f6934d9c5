//! Marks, refusals and commands give the same answer.
