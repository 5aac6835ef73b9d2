//! What is kept about faults: repair tickets, how requests have fared, and the cap on holds.

use ironlease_types::fleet::{EvidenceView, SharedView, TicketView, Time};
use ironlease_types::{Cause, Evidence, Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};

use super::{Node, Record, Tag};
use crate::records::{Incarnation, Kind};
pub use ironlease_types::fleet::{TicketEntry, TicketEvent};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub id: Id<Ticket>,
    /// `None` for an incident's.
    pub node: Option<Id<Node>>,
    pub node_name: Option<String>,
    pub vendor: Option<String>,
    pub serial_number: Option<String>,
    pub conductor_group: String,
    pub hint: Hint,
    pub evidence: Evidence,
    /// The node keeps coming back broken, so automation may not resolve this.
    pub needs_person: bool,
    /// When the node's recent tickets before this one were opened.
    pub earlier_tickets: Vec<Timestamp>,
    pub opened_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    pub history: Vec<TicketEntry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub incident: Option<Box<Incident>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Ticket {
    fn unique_values(&self) -> Vec<(&'static str, String)> {
        let incident = self.open_incident().filter(|incident| incident.shared != Common::Cap);
        incident.map(|it| ("incident", it.shared.key(&self.conductor_group, it.cause))).into_iter().collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let mut tags = Vec::from_iter(self.node.map(Tag::TicketOf));
        tags.extend(self.is_open().then_some(Tag::OpenTicket));
        tags.extend(self.open_incident().map(|_| Tag::Pending(Kind::Ticket)));
        tags.extend(self.blind_conductor().map(|_| Tag::Blind));
        tags
    }

    fn format(&self) -> u32 {
        if self.incident.as_ref().is_some_and(|incident| incident.shared != Common::Cap) { 3 } else { 1 }
    }
}

/// Failures that share a time and a cause. They count against no host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    pub shared: Common,
    /// What its nodes failed with.
    pub cause: Cause,
    /// The first of them. A probe looks at its neighbours, or at its agent's image.
    pub(crate) witness: Id<Node>,
    /// Unset if only a check of one of its nodes can show that it is over.
    pub(crate) probe_at: Option<Timestamp>,
    /// Then each node that is still in it is checked at once.
    pub(crate) has_recovered: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// What the nodes of an incident have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Common {
    /// They failed when their conductor group had reached its cap on holds.
    Cap,
    ConductorGroup,
    /// A failure domain, such as a rack.
    Domain {
        key: String,
        name: String,
    },
    /// It cannot reach the BMCs that its peers do.
    Conductor {
        name: String,
        incarnation: Id<Incarnation>,
    },
    /// An agent's image, by its URL with any secret masked.
    BootFile(String),
}

impl Common {
    /// The same for failures that belong to one incident.
    pub(crate) fn key(&self, group: &str, cause: Cause) -> String {
        let cause = match self {
            Self::Domain { .. } | Self::ConductorGroup if !cause.is_out_of_reach() => cause.into(),
            _ => "",
        };
        Id::<()>::derived(&[group, &serde_json::json!(self).to_string(), cause].map(str::as_bytes))
            .to_string()
    }

    fn view(&self, group: &str) -> SharedView {
        let (kind, name) = match self {
            Self::Cap | Self::ConductorGroup => ("conductor_group", group),
            Self::Domain { key, name } => (key.as_str(), name.as_str()),
            Self::Conductor { name, .. } => ("conductor", name.as_str()),
            Self::BootFile(url) => ("boot_file", url.as_str()),
        };
        SharedView { kind: kind.into(), name: name.into() }
    }
}

impl Ticket {
    pub fn is_open(&self) -> bool {
        self.resolved_at.is_none()
    }

    pub(crate) fn open_incident(&self) -> Option<&Incident> {
        self.incident.as_deref().filter(|_| self.is_open())
    }

    pub(crate) fn blind_conductor(&self) -> Option<Id<Incarnation>> {
        if let Common::Conductor { incarnation, .. } = self.open_incident()?.shared {
            Some(incarnation)
        } else {
            None
        }
    }

    pub fn state(&self) -> &'static str {
        if self.is_open() { "open" } else { "resolved" }
    }

    /// The form in which it is both served and published.
    pub fn published(&self) -> TicketView {
        let Evidence { cause, detail, logs, .. } = self.evidence.clone();
        TicketView {
            uuid: self.id.uuid(),
            state: self.state().into(),
            node: self.node.map(Id::uuid),
            node_name: self.node_name.clone(),
            vendor: self.vendor.clone(),
            serial_number: self.serial_number.clone(),
            conductor_group: self.conductor_group.clone(),
            shared: self.incident.as_ref().map(|incident| incident.shared.view(&self.conductor_group)),
            hint: self.hint.clone(),
            evidence: EvidenceView {
                code: cause.to_string(),
                detail,
                logs: logs.and_then(|it| it.without_console()),
            },
            needs_person: self.needs_person,
            earlier_tickets: self.earlier_tickets.iter().copied().map(Time).collect(),
            opened_at: Time(self.opened_at),
            resolved_at: self.resolved_at.map(Time),
            history: self.history.clone(),
        }
    }
}

/// How one request, or one image of an agent, has fared across machines.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trial {
    pub(crate) id: Id<Trial>,
    /// It was seen to start on some machine.
    pub worked: bool,
    /// A machine took the image and powered on, but could not tell whether it booted.
    pub(crate) attached: bool,
    /// The latest of either kind of success.
    pub(crate) last_worked: Option<Success>,
    pub(crate) last_attached: Option<Success>,
    /// For the trial of a boot check, or of an agent on a tenant's network: that of the image alone.
    pub(crate) of_image: Option<Id<Trial>>,
    /// Set for the trial of an agent on a tenant's network: the agent's count of failures at the first witness.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) agent_failures: Option<u64>,
    /// The `instance_uuid` of the latest failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_instance: Option<uuid::Uuid>,
    /// How many suspicions it has raised.
    pub(crate) failures: u64,
    /// The suspicions up to this number were not their hosts' fault.
    pub(crate) cleared_through: u64,
    /// The failures up to this one were alike, were of more than one machine, and ended with a success.
    #[serde(default, skip_serializing_if = "ironlease_types::is_default")]
    pub(crate) shared_through: u64,
    /// Different nodes that it has failed on since it last succeeded.
    pub(crate) witnesses: Vec<Id<Node>>,
    /// The different ways in which it did.
    pub(crate) causes: Vec<Cause>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Success {
    pub at: Timestamp,
    /// How many suspicions its trial had raised by then.
    pub after_failures: u64,
}

impl Record for Trial {}

/// One for each conductor group. Every new automatic hold rewrites it, so two conductors cannot both
/// take the last place. The count itself is the replica's, and so cannot drift.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Quarantine {
    pub(crate) conductor_group: String,
    /// Only holds of this generation count.
    pub(crate) generation: u64,
    pub(crate) ticket: Option<Id<Ticket>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Quarantine {}

impl Quarantine {
    pub fn id_for(group: &str) -> Id<Self> {
        Id::derived(&[group.as_bytes()])
    }
}
