//! What the tests and benchmarks that run whole conductors have in common.

pub mod simulation;
