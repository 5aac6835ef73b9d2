//! A node's way from enrolment into the pool.

use std::collections::BTreeSet;

pub use ironlease_types::fleet::IntakeStage;
use ironlease_types::{Id, Unknown};
use serde::{Deserialize, Serialize};

use crate::records::{Node, Ticket};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intake {
    /// The one that is under way, is next, or has failed.
    pub stage: IntakeStage,
    pub(crate) last: IntakeStage,
    /// Unset, the agent chooses. Zero leaves the burn-in out.
    pub(crate) burn_in_secs: Option<u32>,
    /// Its stage has failed, and is not begun again unasked.
    pub(crate) is_halted: bool,
    /// What of the order the BMC's inventory has left for the agent to count.
    pub(crate) doubts: BTreeSet<String>,
    /// The addresses of the ports that were made only so that the machine could boot. They are no part of its order.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) found_ports: BTreeSet<String>,
    pub(crate) check: Option<IntakeCheck>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// The stages up to `through` run under the ticket's hold, and lift it if they pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct IntakeCheck {
    pub ticket: Id<Ticket>,
    pub note: Option<String>,
    pub through: IntakeStage,
}

impl Intake {
    pub(crate) fn new(stage: IntakeStage, last: IntakeStage) -> Box<Self> {
        let (burn_in_secs, is_halted, doubts, found_ports, check, unknown) = Default::default();
        Box::new(Self { stage, last, burn_in_secs, is_halted, doubts, found_ports, check, unknown })
    }

    /// As against one that only repeats an inspection, for a ticket.
    pub(crate) fn leads_to_pool(&self) -> bool {
        self.last == IntakeStage::Clean
    }
}

impl Node {
    /// Whether its intake has a stage under way, or is about to begin one.
    pub fn is_being_taken_in(&self) -> bool {
        self.intake.as_ref().is_some_and(|intake| {
            let is_checked = intake.check.is_some() && !self.has_operator_hold();
            !intake.is_halted && (self.work.is_some() || is_checked || self.is_in_service())
        })
    }

    /// Whether it is out of the pool, with nothing on its machine that anybody has a right to.
    pub(crate) fn may_be_taken_in(&self) -> bool {
        self.state.may_begin_intake() && !self.is_claimed()
    }
}
