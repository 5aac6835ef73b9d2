//! Security and upkeep, on real conductor processes. Run as
//! `scripts/with-etcd scripts/with-etcdctl scripts/with-clients cargo test -p ironlease-chaos-tests --test operations`.
#![allow(clippy::unwrap_used, reason = "clippy does not count a test's helper functions as tests")]

mod backups;
mod browsers;
mod cutovers;
mod encryption;
mod etcd_upkeep;
mod fixtures;
mod limits;
mod logins;
mod memory;
mod projects;
mod reloads;
mod roles;
mod rollbacks;
mod secrecy;
mod secured;
mod serial;
mod settings;
#[allow(dead_code, unused_imports, reason = "the conductors suite uses the rest")]
#[path = "../conductors/support.rs"]
mod support;
mod tls;
mod unreadable;
mod upgrade;
mod upkeep;
