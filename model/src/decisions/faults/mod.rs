//! Whose fault a failure is, and what follows from that: hints, holds, tickets and repairs.

mod judgement;
mod quarantine;
mod repair;
mod ticket;
mod trial;

pub(crate) use self::judgement::judge;
pub(crate) use self::repair::lift_holds;
pub use self::repair::resolve;
pub(crate) use self::repair::{fail_repair, finish_repair, lift_power_fault};
pub(crate) use self::trial::{blame_request, record_success, record_unwatched_boot};
