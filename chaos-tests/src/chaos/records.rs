//! The little that the checker knows of each record. It asks the product's logic nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Bound;
use std::sync::Arc;

use anyhow::{Context, Result};
use ironlease_cluster::store::{Entry, Revision};
use ironlease_model as model;
use ironlease_model::{Claim, HoldKind, Key, Kind, Upload, UploadState};
use ironlease_types::hardware::Power;
use ironlease_types::{Cause, Certainty, Fault, Id, State as NodeState};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::history::Commit;
use crate::rig::Witness;

#[derive(Clone, Debug, Serialize)]
pub enum Record {
    Member(Holder),
    Reservation(Holder),
    Node(Node),
    Instance {
        name: String,
        node: Option<Uuid>,
        /// Or its group.
        stack: Option<Uuid>,
        is_busy: bool,
    },
    Group {
        name: String,
        /// How many members it must have, unless it is busy.
        members: Option<usize>,
    },
    Rollout {
        name: String,
        batch: usize,
        stack: Option<Uuid>,
        is_busy: bool,
    },
    /// With its rollout.
    RunningTurn(Uuid),
    Vif {
        network: Uuid,
        addresses: Vec<IpAddr>,
        stack: Option<Uuid>,
    },
    OpenTicket {
        node: Option<Uuid>,
        /// The name of the host that it confirms as broken.
        confirms: Option<String>,
    },
    Stack {
        name: String,
        is_busy: bool,
    },
    /// A resource or a snapshot.
    PartOf(Uuid),
    Tombstone,
    Witness(Witness),
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Holder {
    pub name: String,
    pub incarnation: Uuid,
    pub lease: Option<i64>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Node {
    pub name: String,
    pub state: &'static str,
    /// `extra.cell`, which clients use as a register. It starts as 0.
    pub cell: u64,
    /// The file name of the image in its `instance_info`.
    pub image: String,
    pub work: Option<Work>,
    /// An undeploy has been accepted, and follows as soon as the work can stop.
    pub is_to_undeploy: bool,
    pub instance: Option<Uuid>,
    pub is_held_by_operator: bool,
    /// The ticket of each automatic hold, if it has one.
    pub automatic_holds: Vec<Option<Uuid>>,
    /// Those of its holds, and of its complaints.
    pub tickets: Vec<Uuid>,
    pub is_cooling: bool,
    pub power: Option<Power>,
    /// Its hold waits for the remedies, which come before a ticket.
    pub awaits_remedies: bool,
    pub hint: Option<Hint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Work {
    pub id: Uuid,
    pub goal: &'static str,
    pub step: &'static str,
    pub steps_left: usize,
    pub has_failed: bool,
    /// Nobody asked for it, so any request may end it.
    pub gives_way: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Hint {
    pub fault: Fault,
    pub is_confirmed: bool,
    pub cause: Cause,
}

impl Node {
    pub fn in_maintenance(&self) -> bool {
        self.is_held_by_operator || !self.automatic_holds.is_empty()
    }

    pub fn has_failed_deploy(&self) -> bool {
        self.state == <&str>::from(NodeState::DeployFailed)
    }

    fn of(node: model::Node) -> Self {
        let automatic = node.holds.iter().filter(|hold| hold.kind() != HoldKind::Operator);
        let info = node.settings.instance_info.expose();
        let image = ["boot_iso", "image_source"].iter().find_map(|field| info.get(*field)?.as_str());
        Self {
            name: node.label(),
            state: node.state.into(),
            cell: node.settings.extra.to_map().get("cell").and_then(|cell| cell.as_u64()).unwrap_or(0),
            image: image.and_then(|url| url.rsplit('/').next()).unwrap_or_default().to_owned(),
            work: node.work.as_ref().map(|work| Work {
                id: work.id.uuid(),
                goal: work.goal.name(),
                gives_way: work.gives_way(),
                step: work.steps.front().map_or("", <&str>::from),
                steps_left: work.steps.len(),
                has_failed: work.failure.is_some(),
            }),
            is_to_undeploy: node.work.as_ref().is_some_and(|work| work.stop == model::Stop::Undeploy),
            instance: node.claim.map(Claim::uuid),
            is_held_by_operator: node.holds.iter().any(|hold| hold.kind() == HoldKind::Operator),
            automatic_holds: automatic.map(|hold| hold.ticket().map(Id::uuid)).collect(),
            tickets: node.open_tickets().map(Id::uuid).collect(),
            is_cooling: node.cooling.is_some(),
            power: node.power,
            awaits_remedies: serde_json::json!(node.holds)[0]["doubt"]["inquiry"] == "remedies",
            hint: node.failure.as_ref().map(|failure| Hint {
                fault: failure.hint.fault,
                is_confirmed: failure.hint.certainty == Certainty::Confirmed,
                cause: failure.cause,
            }),
        }
    }
}

fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    #[derive(Deserialize)]
    struct Envelope<T> {
        record: T,
    }
    let envelope = serde_json::from_slice::<Envelope<T>>(&entry.value);
    Ok(envelope.with_context(|| format!("cannot read the record at {}", entry.key))?.record)
}

impl Record {
    pub(super) fn of(entry: &Entry) -> Result<Self> {
        if entry.key.starts_with(Witness::PREFIX) {
            return Ok(Self::Witness(serde_json::from_slice(&entry.value)?));
        }
        let lease = entry.lease.map(|lease| lease.0);
        Ok(match Key::parse(&entry.key).map(|key| key.kind) {
            Some(Kind::Member) => {
                let it: model::Member = decode(entry)?;
                Self::Member(Holder { name: it.name, incarnation: it.incarnation.uuid(), lease })
            }
            Some(Kind::Reservation) => {
                let it: model::Reservation = decode(entry)?;
                Self::Reservation(Holder { name: it.holder, incarnation: it.incarnation.uuid(), lease })
            }
            Some(Kind::Node) => Self::Node(Node::of(decode(entry)?)),
            Some(Kind::Instance) => {
                let it: model::Instance = decode(entry)?;
                let (node, stack) =
                    (it.node.map(Id::uuid), it.stack.map(Id::uuid).or(it.group.map(Id::uuid)));
                Self::Instance { is_busy: it.is_busy(), name: it.name, node, stack }
            }
            Some(Kind::Group) => {
                let it: model::Group = decode(entry)?;
                let members = if it.state == model::InstanceState::Active { it.count } else { 0 };
                Self::Group { members: (!it.is_busy()).then_some(members), name: it.name }
            }
            Some(Kind::Rollout) => {
                let it: model::Rollout = decode(entry)?;
                Self::Rollout {
                    stack: it.stack().map(Id::uuid),
                    name: it.name,
                    batch: it.batch,
                    is_busy: it.is_at_work,
                }
            }
            Some(Kind::Turn) => match decode::<model::Turn>(entry)? {
                it if it.state == model::TurnState::Running => Self::RunningTurn(it.rollout.uuid()),
                _ => Self::Other,
            },
            Some(Kind::Vif) => {
                let it: model::Vif = decode(entry)?;
                let addresses = it.addresses.iter().map(|fixed| fixed.address).collect();
                Self::Vif { network: it.network.uuid(), addresses, stack: it.stack.map(Id::uuid) }
            }
            Some(Kind::Ticket) => match decode::<model::Ticket>(entry)? {
                it if it.is_open() => Self::OpenTicket {
                    node: it.node.map(Id::uuid),
                    confirms: it.node_name.filter(|_| it.hint.certainty == Certainty::Confirmed),
                },
                _ => Self::Other,
            },
            Some(Kind::Stack) => {
                let it: model::Stack = decode(entry)?;
                Self::Stack { is_busy: it.is_running(), name: it.name }
            }
            Some(Kind::Resource) => Self::PartOf(decode::<model::Resource>(entry)?.stack.uuid()),
            Some(Kind::Snapshot) => Self::PartOf(decode::<model::Snapshot>(entry)?.stack.uuid()),
            Some(Kind::Upload) if matches!(decode::<Upload>(entry)?.state, UploadState::Tombstone { .. }) => {
                Self::Tombstone
            }
            _ => Self::Other,
        })
    }

    /// The stack that will delete it.
    pub(super) fn stack(&self) -> Option<Uuid> {
        match self {
            Self::Instance { stack, .. } | Self::Vif { stack, .. } | Self::Rollout { stack, .. } => *stack,
            Self::PartOf(stack) => Some(*stack),
            _ => None,
        }
    }
}

pub fn key(kind: Kind, uuid: Uuid) -> String {
    Key { kind, uuid }.to_string()
}

/// The store as of one revision.
#[derive(Clone, Default)]
pub(super) struct State {
    pub revision: Revision,
    /// Each with the revision that wrote it.
    pub records: BTreeMap<String, (Revision, Arc<Record>)>,
}

impl State {
    pub fn apply(&mut self, commit: &Commit) {
        self.revision = commit.revision;
        for (key, record) in &commit.changes {
            match record {
                Some(record) => self.records.insert(key.clone(), (commit.revision, record.clone())),
                None => self.records.remove(key),
            };
        }
    }

    pub fn get(&self, key: &str) -> Option<&Record> {
        self.records.get(key).map(|(_, record)| &**record)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (Uuid, &Record)> {
        let from = self.records.range::<str, _>((Bound::Included(&*kind.prefix()), Bound::Unbounded));
        from.map_while(move |(key, (_, record))| {
            Some((Key::parse(key).filter(|key| key.kind == kind)?.uuid, &**record))
        })
    }

    pub fn nodes(&self) -> impl Iterator<Item = (Uuid, &Node)> {
        self.all(Kind::Node).filter_map(|(uuid, record)| match record {
            Record::Node(node) => Some((uuid, node)),
            _ => None,
        })
    }

    pub fn open_tickets(&self) -> impl Iterator<Item = Uuid> {
        self.all(Kind::Ticket).filter(|(_, it)| matches!(it, Record::OpenTicket { .. })).map(|(uuid, _)| uuid)
    }

    /// What is still being worked on.
    pub fn unfinished(&self) -> impl Iterator<Item = String> {
        self.records.iter().filter_map(|(key, (_, record))| match &**record {
            Record::Node(Node { name, work: Some(work), .. }) => {
                Some(format!("{name} is at step {} of its {}", work.step, work.goal))
            }
            Record::Instance { name, is_busy: true, .. } => Some(format!("instance {name} is busy")),
            Record::Stack { name, is_busy: true } => Some(format!("stack {name} is in progress")),
            Record::Group { name, members: None } => Some(format!("group {name} is busy")),
            Record::Rollout { name, is_busy: true, .. } => Some(format!("rollout {name} is at work")),
            Record::Reservation(holder) => Some(format!("{} holds {key}", holder.name)),
            _ => None,
        })
    }

    /// The nodes that are not free for a tenant.
    pub fn out_of_service(&self) -> impl Iterator<Item = &Node> {
        let available = <&str>::from(NodeState::Available);
        self.nodes()
            .map(|(_, node)| node)
            .filter(move |node| node.state != available || node.in_maintenance() || node.is_cooling)
    }

    /// The keys that `baseline` lacks, and that nothing is meant to keep after a delete.
    pub fn added_since<'a>(&'a self, baseline: &'a Self) -> impl Iterator<Item = &'a String> {
        const KEPT: [Kind; 7] = [
            Kind::Member,
            Kind::Membership,
            Kind::Quarantine,
            Kind::StoreMark,
            Kind::Sweep,
            Kind::Ticket,
            Kind::Trial,
        ];
        // What an inspection has found goes only with its node.
        const FOUND: [&str; 3] = ["inventories/", "live/port/", "unique/port/address/"];
        let is_kept = |key: &str, record: &Record| {
            matches!(record, Record::Tombstone | Record::Witness(_))
                || Key::parse(key).is_some_and(|key| KEPT.contains(&key.kind))
                || FOUND.iter().any(|start| key.starts_with(start))
        };
        let added = self.records.iter().filter(|(key, _)| !baseline.records.contains_key(*key));
        added.filter(move |(key, (_, record))| !is_kept(key, record)).map(|(key, _)| key)
    }
}
