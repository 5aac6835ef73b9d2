//! What keeps a node out of service.

use ironlease_types::{Cause, Evidence, Hint, Id, State, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use crate::records::{Goal, Incarnation, Instance, Location, Node, Ticket, Trial};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, EnumIter)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldKind {
    Operator,
    DeployFault,
    PowerFault,
    CleanFault,
    /// Its machine is not as ordered, failed a burn-in, or has a complaint.
    HardwareFault,
}

/// One reason for maintenance. A node has at most the operator's and one automatic hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StoredHold", into = "StoredHold")]
pub struct Hold {
    pub reason: Option<String>,
    pub since: Timestamp,
    pub basis: HoldBasis,
    /// The ISO that the machine did not take or start, with which a check repeats that.
    pub(crate) iso: Option<Box<Location>>,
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    iso: Option<Box<Location>>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl From<StoredHold> for Hold {
    fn from(
        StoredHold { kind, reason, since, ticket, doubt, expires, generation, iso, unknown }: StoredHold,
    ) -> Self {
        let basis = match (ticket, doubt.zip(expires)) {
            (Some(ticket), _) => HoldBasis::Confirmed { kind, generation, ticket },
            (None, Some((suspicion, expires))) => {
                HoldBasis::Suspected { kind, generation, suspicion, expires }
            }
            (None, None) => HoldBasis::Operator,
        };
        Self { reason, since, basis, iso, unknown }
    }
}

impl From<Hold> for StoredHold {
    fn from(hold: Hold) -> Self {
        let (kind, ticket, expires) = (hold.kind(), hold.ticket(), hold.expires());
        let (doubt, generation) = (hold.suspicion().cloned(), hold.generation().unwrap_or(0));
        let Hold { reason, since, iso, unknown, .. } = hold;
        Self { kind, reason, since, ticket, doubt, expires, generation, iso, unknown }
    }
}

impl Hold {
    pub(crate) fn new(basis: HoldBasis, reason: Option<String>, since: Timestamp) -> Self {
        Self { reason, since, basis, iso: None, unknown: Unknown::new() }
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

/// An open ticket that leaves a tenant alone. It becomes a hold when its node is available.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Complaint {
    pub ticket: Id<Ticket>,
    /// The quarantine cap left no room for its hold. It is tried again after the next tenant.
    pub is_spared: bool,
}

/// The state of a node in an incident, or of one that the quarantine cap spared: not in maintenance, and not chosen either.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<Id<Ticket>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Node {
    pub fn automatic_hold(&self) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.kind() != HoldKind::Operator)
    }

    pub(crate) fn has_operator_hold(&self) -> bool {
        self.holds.iter().any(|hold| hold.kind() == HoldKind::Operator)
    }

    /// Whether it is neither held nor cooling off.
    pub(crate) fn is_in_service(&self) -> bool {
        self.holds.is_empty() && self.cooling.is_none()
    }

    pub(crate) fn has_hardware_fault(&self) -> bool {
        self.automatic_hold().is_some_and(|hold| hold.kind() == HoldKind::HardwareFault)
    }

    pub fn open_tickets(&self) -> impl Iterator<Item = Id<Ticket>> {
        self.automatic_hold()
            .and_then(Hold::ticket)
            .into_iter()
            .chain(self.complaints.iter().map(|it| it.ticket))
    }

    /// The place of the complaint for which it is to be held now.
    pub(crate) fn due_complaint(&self) -> Option<usize> {
        let is_free = self.state == State::Available
            && !self.is_claimed()
            && self.automatic_hold().is_none()
            && self.cooling.is_none();
        self.complaints.iter().position(|it| is_free && !it.is_spared)
    }

    pub fn incident(&self) -> Option<Id<Ticket>> {
        self.cooling.as_ref()?.incident
    }

    /// Whether its operation is a check that nobody asked for.
    pub(crate) fn is_rechecked(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.goal == Goal::Recheck)
    }

    /// Whether it has no operation, or one that ends for any request.
    pub(crate) fn takes_requests(&self) -> bool {
        self.work.as_ref().is_none_or(|work| work.gives_way())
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

/// A failure for which no person is asked yet: it could be the request's, or a remedy may mend it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suspicion {
    /// Nil if no request elsewhere can settle it.
    pub trial: Id<Trial>,
    pub(crate) number: u64,
    pub(crate) evidence: Evidence,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) inquiry: Inquiry,
    /// Its BMC saw a system start, and only the boot check failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_booted: bool,
    /// The instance that failed here, and may be trying elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) instance: Option<Id<Instance>>,
}

/// What a suspicion waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Inquiry {
    /// The harmless remedies, and the check that follows them.
    Remedies,
    /// The same request on another machine.
    #[default]
    Control,
    /// The same, which can then only suspect the host: the agent has started on it since, or may not be tried.
    Unprovable,
    /// The agent, which did not start here after the remedies, on another machine.
    AgentControl,
    /// The same, from a free machine that has been started for it. No earlier success counts.
    ControlBoot,
    /// One more boot of the agent here, now that it has started there.
    Retest,
}

/// The conductor that could not reach a node's BMC or agent, while a second one tries.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unreached {
    pub conductor: String,
    pub incarnation: Id<Incarnation>,
    pub evidence: Evidence,
    /// It could not reach the node's neighbours either.
    pub is_blind: bool,
}

/// A node's last failure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub hint: Hint,
    /// What went wrong. The hint's code differs in an incident, and where the quarantine cap spared the node.
    pub cause: Cause,
    /// Set if the judgement waits for this trial.
    pub trial: Option<Id<Trial>>,
    /// The end of the serial console's output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console: Option<String>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}
