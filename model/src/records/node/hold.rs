//! What keeps a node out of service.

use ironlease_types::{Cause, Evidence, Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use crate::records::{Node, Ticket, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldKind {
    Operator,
    DeployFault,
    PowerFault,
    CleanFault,
}

/// One reason for maintenance. A node has at most the operator's and one automatic hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    pub reason: Option<String>,
    pub since: Timestamp,
    /// A confirmed fault has one.
    pub ticket: Option<Id<Ticket>>,
    /// A suspected fault has these two.
    pub doubt: Option<Suspicion>,
    pub expires: Option<Timestamp>,
    /// The generation of the quarantine cap that an automatic hold counts against.
    pub generation: u64,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Hold {
    pub(crate) fn operator(reason: Option<String>, since: Timestamp) -> Self {
        Self::new(HoldKind::Operator, reason, since, 0)
    }

    pub(crate) fn new(kind: HoldKind, reason: Option<String>, since: Timestamp, generation: u64) -> Self {
        Self {
            kind,
            reason,
            since,
            ticket: None,
            doubt: None,
            expires: None,
            generation,
            unknown: Unknown::new(),
        }
    }

    pub(crate) fn is_power_fault(&self) -> bool {
        self.kind == HoldKind::PowerFault
    }
}

/// The state of a node that the quarantine cap spared: not in maintenance, and not chosen either.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cooling {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When it is judged again.
    pub until: Timestamp,
    /// The hold that it would have had.
    pub kind: HoldKind,
    pub cause: Cause,
    pub doubt: Option<Suspicion>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Node {
    pub fn automatic_hold(&self) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.kind != HoldKind::Operator)
    }

    /// The operator's own words come first.
    pub fn maintenance_reason(&self) -> Option<&str> {
        let operators = self.holds.iter().find(|hold| hold.kind == HoldKind::Operator);
        operators.into_iter().chain(self.automatic_hold()).find_map(|hold| hold.reason.as_deref())
    }

    pub(crate) fn doubt(&self) -> Option<&Suspicion> {
        let held = self.automatic_hold().and_then(|hold| hold.doubt.as_ref());
        held.or_else(|| self.cooling.as_ref()?.doubt.as_ref())
    }

    /// When a suspicion or a cooling-off runs out.
    pub(crate) fn review_time(&self) -> Option<Timestamp> {
        let expiry = self.automatic_hold().and_then(|hold| hold.expires);
        expiry.into_iter().chain(self.cooling.as_ref().map(|cooling| cooling.until)).min()
    }
}

/// A node's failure that waits for its trial.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suspicion {
    pub trial: Id<Trial>,
    pub(crate) number: u64,
    pub(crate) evidence: Evidence,
}

/// A node's last failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub hint: Hint,
    /// What went wrong. The hint's code differs where the quarantine cap spared the node.
    pub cause: Cause,
    /// Set if the judgement waits for this trial.
    pub trial: Option<Id<Trial>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}
