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
#[serde(from = "StoredHold", into = "StoredHold")]
pub struct Hold {
    pub reason: Option<String>,
    pub since: Timestamp,
    pub basis: HoldBasis,
    unknown: Unknown,
}

/// Why a node is held. `generation` is that of the quarantine cap which an automatic hold counts against.
#[derive(Clone, Debug)]
pub enum HoldBasis {
    Operator,
    Confirmed { kind: HoldKind, generation: u64, ticket: Id<Ticket> },
    Suspected { kind: HoldKind, generation: u64, suspicion: Suspicion, expires: Timestamp },
}

#[derive(Serialize, Deserialize)]
struct StoredHold {
    kind: HoldKind,
    reason: Option<String>,
    since: Timestamp,
    ticket: Option<Id<Ticket>>,
    doubt: Option<Suspicion>,
    expires: Option<Timestamp>,
    generation: u64,
    #[serde(flatten)]
    unknown: Unknown,
}

impl From<StoredHold> for Hold {
    fn from(
        StoredHold { kind, reason, since, ticket, doubt, expires, generation, unknown }: StoredHold,
    ) -> Self {
        let basis = match (ticket, doubt.zip(expires)) {
            (Some(ticket), _) => HoldBasis::Confirmed { kind, generation, ticket },
            (None, Some((suspicion, expires))) => {
                HoldBasis::Suspected { kind, generation, suspicion, expires }
            }
            (None, None) => HoldBasis::Operator,
        };
        Self { reason, since, basis, unknown }
    }
}

impl From<Hold> for StoredHold {
    fn from(hold: Hold) -> Self {
        let (kind, ticket, expires) = (hold.kind(), hold.ticket(), hold.expires());
        let (doubt, generation) = (hold.suspicion().cloned(), hold.generation().unwrap_or(0));
        let Hold { reason, since, unknown, .. } = hold;
        Self { kind, reason, since, ticket, doubt, expires, generation, unknown }
    }
}

impl Hold {
    pub(crate) fn new(basis: HoldBasis, reason: Option<String>, since: Timestamp) -> Self {
        Self { reason, since, basis, unknown: Unknown::new() }
    }

    pub fn kind(&self) -> HoldKind {
        match self.basis {
            HoldBasis::Operator => HoldKind::Operator,
            HoldBasis::Confirmed { kind, .. } | HoldBasis::Suspected { kind, .. } => kind,
        }
    }

    pub(crate) fn generation(&self) -> Option<u64> {
        match self.basis {
            HoldBasis::Operator => None,
            HoldBasis::Confirmed { generation, .. } | HoldBasis::Suspected { generation, .. } => {
                Some(generation)
            }
        }
    }

    pub fn ticket(&self) -> Option<Id<Ticket>> {
        if let HoldBasis::Confirmed { ticket, .. } = self.basis { Some(ticket) } else { None }
    }

    pub fn expires(&self) -> Option<Timestamp> {
        if let HoldBasis::Suspected { expires, .. } = self.basis { Some(expires) } else { None }
    }

    pub(crate) fn suspicion(&self) -> Option<&Suspicion> {
        if let HoldBasis::Suspected { suspicion, .. } = &self.basis { Some(suspicion) } else { None }
    }

    pub(crate) fn is_power_fault(&self) -> bool {
        self.kind() == HoldKind::PowerFault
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
    #[serde(rename = "doubt")]
    pub suspicion: Option<Suspicion>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Node {
    pub fn automatic_hold(&self) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.kind() != HoldKind::Operator)
    }

    /// The operator's own words come first.
    pub fn maintenance_reason(&self) -> Option<&str> {
        let operators = self.holds.iter().find(|hold| hold.kind() == HoldKind::Operator);
        operators.into_iter().chain(self.automatic_hold()).find_map(|hold| hold.reason.as_deref())
    }

    pub(crate) fn suspicion(&self) -> Option<&Suspicion> {
        let held = self.automatic_hold().and_then(Hold::suspicion);
        held.or_else(|| self.cooling.as_ref()?.suspicion.as_ref())
    }

    pub(crate) fn set_operator_hold(&mut self, reason: Option<String>, now: Timestamp) {
        match self.holds.iter_mut().find(|hold| hold.kind() == HoldKind::Operator) {
            Some(hold) => hold.reason = reason,
            None => self.holds.push(Hold::new(HoldBasis::Operator, reason, now)),
        }
    }

    /// When a suspicion or a cooling-off runs out.
    pub(crate) fn review_time(&self) -> Option<Timestamp> {
        let expiry = self.automatic_hold().and_then(Hold::expires);
        expiry.into_iter().chain(self.cooling.as_ref().map(|cooling| cooling.until)).min()
    }
}

/// A failure that could be the host's or the request's, and that the request's trial will settle.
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
