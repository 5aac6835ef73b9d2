//! The store, and what conductors agree on through it.

pub mod store;
