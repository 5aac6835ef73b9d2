//! The cluster's own records: its members and their reservations, its identity, and its upkeep.

use std::collections::BTreeMap;

use ironlease_types::fleet::DepartureReason;
use ironlease_types::{Id, Timestamp, Unknown, is_default};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Outbox, Record, Revision, Subject, Summary, Tag};

/// One stay of a conductor in the cluster. It joins again under a new one.
pub enum Incarnation {}

/// A live conductor. The record hangs on its lease.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub incarnation: Id<Incarnation>,
    pub conductor_group: String,
    /// Where BMCs can reach its API.
    pub public_url: String,
    pub lease: i64,
    pub lease_ttl_secs: u64,
    pub version: String,
    /// The newest stored format that it reads.
    #[serde(default = "super::format::first")]
    pub format: u32,
    pub joined_at: Timestamp,
    /// The webhooks that it is configured to deliver.
    pub webhooks: Vec<Id<Outbox>>,
    /// It may no longer commit or act, and its lease is about to be revoked.
    pub evicted: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Record for Member {
    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Member {
            name: &self.name,
            conductor_group: &self.conductor_group,
            evicted: self.evicted,
        })
    }
}

impl Member {
    pub fn id_for(name: &str) -> Id<Self> {
        Id::derived(&[name.as_bytes()])
    }
}

/// One stay of a conductor. It hangs on no lease, and so is left to tell of the departure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub incarnation: Id<Incarnation>,
    pub name: String,
    pub conductor_group: String,
    pub joined_at: Timestamp,
    pub departure: Option<Departure>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Departure {
    /// For a lost lease, when a member noticed.
    pub at: Timestamp,
    pub reason: DepartureReason,
    /// It came back, or an admin has said that it will not.
    pub is_settled: bool,
}

impl Record for Membership {
    fn tags(&self) -> Vec<Tag> {
        Vec::from_iter(self.departure.is_none().then_some(Tag::Present))
    }
}

impl Membership {
    /// It is made anew when it ends, so that departures are listed, and dropped, in their own order.
    pub fn id_for(incarnation: Id<Incarnation>, has_ended: bool) -> Id<Self> {
        Id::derived(&[incarnation.uuid().as_bytes(), &[has_ended.into()]])
    }
}

/// The right to run one subject's operation. It hangs on its holder's lease and is never rewritten,
/// so its revision is the fencing token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub subject: Subject,
    pub holder: String,
    pub incarnation: Id<Incarnation>,
    pub since: Timestamp,
}

impl Record for Reservation {
    fn concerns(&self) -> Vec<Subject> {
        vec![self.subject]
    }

    fn format(&self) -> u32 {
        match self.subject {
            Subject::Vif(_) | Subject::Group(_) | Subject::Rollout(_) => 6,
            Subject::Ticket(_) => 3,
            _ => 1,
        }
    }
}

/// Which cluster a store is of, and what has befallen it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: Id<Identity>,
    /// Changes when the store is restored or found rolled back, after which old revisions mean nothing.
    pub epoch: u32,
    /// When that last happened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_at: Option<Timestamp>,
    /// The store was found rolled back, and some nodes have yet to be marked as observed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store_recovering: bool,
    /// The store was found empty, so a node that is enrolled may be one that had a tenant. Until the cutover.
    #[serde(default, skip_serializing_if = "is_default")]
    pub store_wiped: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Identity {}

impl Identity {
    pub const ID: Id<Self> = Id::new(Uuid::nil());

    pub fn new(cluster: Id<Self>, epoch: u32) -> Self {
        Self { cluster, epoch, ..Self::default() }
    }
}

/// How far the store has been tidied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sweep {
    pub at: Timestamp,
    pub revision: Revision,
    /// For each topic, the revision up to which events may have been dropped.
    pub horizons: BTreeMap<String, Revision>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for Sweep {}

impl Sweep {
    pub const ID: Id<Self> = Id::new(Uuid::nil());

    /// The revision up to which events of the types that `patterns` match may be missing.
    pub fn horizon(&self, patterns: &[String]) -> Revision {
        let concerns = |topic: &str, pattern: &String| match pattern.split_once('.') {
            Some((wanted, _)) => wanted == topic,
            None => topic.starts_with(pattern.trim_end_matches('*')),
        };
        let concerned = self.horizons.iter().filter(|(topic, _)| patterns.iter().any(|p| concerns(topic, p)));
        concerned.map(|(_, revision)| *revision).max().unwrap_or(0)
    }
}
