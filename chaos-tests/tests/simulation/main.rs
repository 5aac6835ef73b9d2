//! Whole clusters on a paused clock, with the default timeouts.

mod crashes;
mod determinism;
