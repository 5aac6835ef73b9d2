//! Whose fault a failure is, and what follows from that: hints, holds, tickets and repairs.

mod hint;
mod hold;
mod judgement;
mod logs;
mod quarantine;
mod repair;
mod ticket;
mod trial;

pub use self::hint::{Hint, Retry};
pub(crate) use self::hold::lift_holds;
pub use self::hold::{Cooling, Hold, HoldKind};
pub use self::judgement::Failure;
pub(crate) use self::judgement::{judge, needs_review, review};
pub use self::logs::Logs;
pub use self::quarantine::Quarantine;
pub use self::repair::{Resolution, resolve};
pub(crate) use self::repair::{fail_repair, finish_repair, lift_power_fault};
pub use self::ticket::{Entry, Happening, Ticket};
pub use self::trial::{Doubt, Trial};
pub(crate) use self::trial::{blame_request, record_success, record_unwatched_boot};
