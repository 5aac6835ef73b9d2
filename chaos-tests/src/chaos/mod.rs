//! Clients and faults at once, a record of all that happened, and a verdict on it. One workload and one
//! checker serve both worlds: real processes, and the simulation.

mod check;
mod faults;
mod figures;
pub mod history;
mod method;
mod nemesis;
pub mod processes;
pub mod records;
mod run;
mod setup_and_cleanup;
pub mod simulated;
mod timeline;
mod workload;
mod world;

use std::time::Duration;

pub use self::check::{Rule, Violation, check};
pub use self::faults::Fault;
pub use self::figures::Figures;
pub use self::method::DeployMethod;
pub use self::timeline::timeline;
pub use self::workload::Operation;
use crate::rig::Switch;

/// The shortest that etcd grants. Faults are timed by it.
const LEASE_TTL: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub conductors: usize,
    pub machines: usize,
    pub clients: usize,
    /// Whether the conductors share one `public_url`, that of a balancer.
    pub has_balancer: bool,
    /// How long clients and faults go on. They go on longer if that is needed for the two counts below.
    pub duration: Duration,
    pub least_answers: usize,
    pub least_kills_and_pauses: usize,
    pub faults: Vec<Fault>,
    /// The mean time between two kills or pauses of one conductor.
    pub calm: Duration,
    /// The mean time between two other faults of one conductor, or of etcd. Those of a machine, and those
    /// that stop every conductor, are rarer.
    pub lull: Duration,
    /// The first conductor's process is never ended, so that whatever it leaks adds up.
    pub spares_first: bool,
    pub switched_off: Option<Switch>,
}

fn conductor_name(index: usize) -> String {
    format!("conductor-{}", index + 1)
}
