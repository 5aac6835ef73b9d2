//! The actors that join the model's decisions, the cluster's commits and the drivers' effects.
//!
//! All of them run on one thread, inside an actix system, and stop with their conductor's session.

mod auditor;
mod conductor;
mod disks;
mod effects;
mod metrics;
mod own_store;
mod polls;
mod supervisor;
mod traces;
mod waits;
mod webhooks;
mod worker;

pub use auditor::Auditor;
pub use conductor::{Conductor, Timeouts};
pub use own_store::OwnStore;
pub use webhooks::Webhook;
