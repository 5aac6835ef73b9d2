//! What a machine is found to consist of, and what follows from that for its node.

pub mod rules;
