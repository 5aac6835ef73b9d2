//! The actors that join the model's decisions, the cluster's commits and the drivers' effects.
//!
//! All of them run on one thread, inside an actix system, and stop with their conductor's session.
//! `docs/architecture.md` has a diagram.

mod auditor;
mod conductor;
mod disks;
mod duties;
mod faults;
mod incident;
mod instance;
mod metrics;
mod node;
mod own_store;
mod permits;
mod polls;
mod probes;
mod reconcile;
mod records;
mod stack;
mod supervisor;
mod vif;
mod webhooks;

pub use auditor::Audit;
pub use conductor::{Conductor, Timeouts};
pub use own_store::OwnStore;
pub use webhooks::{Receiver, Webhook};
