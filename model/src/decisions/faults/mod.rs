//! Whose fault a failure is, and what follows from that: hints, holds, remedies, incidents, tickets and repairs.

mod check;
mod complaint;
mod incident;
mod judgement;
mod quarantine;
mod recheck;
mod remedy;
mod repair;
mod review;
mod second_opinion;
mod ticket;
mod trial;

pub(crate) use self::check::BOOT_OF_AGENT;
pub(crate) use self::complaint::alarm_evidence;
pub use self::complaint::report;
pub use self::incident::{IncidentProbe, Neighbours};
pub use self::judgement::Probed;
pub(crate) use self::judgement::{Case, judge};
pub(crate) use self::recheck::{fail_recheck, finish_recheck};
pub use self::repair::resolve;
pub(crate) use self::repair::{fail_repair, finish_repair, lift_holds, lift_power_fault};
pub(crate) use self::trial::{FEW_WITNESSES, blame_request, record_success, record_unwatched_boot};
