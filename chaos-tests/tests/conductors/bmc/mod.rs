//! Whole conductors, and what they do out of band.

mod check;
mod ipmi;
mod routes;
mod sushy;
mod takeovers;
mod updates;
