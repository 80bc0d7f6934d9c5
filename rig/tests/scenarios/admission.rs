//! Admission refuses exactly what the verdict obstructs.
