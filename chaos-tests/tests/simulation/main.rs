//! Whole clusters on a paused clock.

#![allow(clippy::unwrap_used, reason = "clippy does not count a test's helper functions as tests")]

mod attempts;
mod boot_chain;
mod bounds;
mod chaos;
mod checker;
mod cleaning;
mod clocks;
mod complaints;
mod controls;
mod costs;
mod crashes;
mod departures;
mod determinism;
mod driver_options;
mod fast_track;
mod filters;
mod formats;
mod groups;
mod incidents;
mod instances;
mod intake;
mod judgement;
mod parsers;
mod power;
mod prechecks;
mod remedies;
mod repairs;
mod rescues;
mod rollouts;
mod score;
mod stacks;
mod storm;
mod streams;
mod supervision;
mod support;
mod vendors;
mod webhooks;
mod wiring;
