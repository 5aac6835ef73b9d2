//! Both stores against one contract. Run as `scripts/with-etcd cargo test -p ironlease-cluster`.
#![allow(clippy::unwrap_used, reason = "clippy does not count a test's helper functions as tests")]

mod against_model;
mod conformance;
mod embedded;
mod etcd_faults;
mod etcd_security;
mod support;
