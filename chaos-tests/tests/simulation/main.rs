//! Whole clusters on a paused clock, with the default timeouts.

mod crashes;
mod determinism;
mod instances;
mod judgement;
mod power;
mod repairs;
mod stacks;
mod storm;
mod streams;
mod supervision;
mod support;
mod webhooks;
