//! On default values, no accident destroys data.
