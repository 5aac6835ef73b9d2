//! All that a run records. Times count from its start, on a clock that no fault moves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ironlease_cluster::store::{Change, Changes, Revision};
use ironlease_model::{Event, Key, Kind};
use ironlease_sim::CommandKind;
use serde::Serialize;
use uuid::Uuid;

use super::DeployMethod;
use super::faults::Fault;
use super::records::Record;
use super::workload::Operation;
use crate::rig::Stamp;

#[derive(Clone, Debug, Default, Serialize)]
pub struct History {
    /// By the node's name.
    pub methods: BTreeMap<String, DeployMethod>,
    /// Every revision of the store.
    pub commits: Vec<Commit>,
    pub calls: Vec<Call>,
    /// From the BMCs' logs, each machine's in the order of their arrival.
    pub commands: Vec<Command>,
    pub faults: Vec<Episode>,
    /// How conductors ended, panicked or stood still, though nobody had told them to.
    pub exits: Vec<(Duration, String)>,
    pub ending: Ending,
    /// Why the run could not be finished.
    pub cut_short: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Commit {
    pub revision: Revision,
    /// When the harness heard of it. It happened no later.
    pub at: Duration,
    /// Without the events. `None` deletes.
    pub changes: Vec<(String, Option<Arc<Record>>)>,
}

impl Commit {
    pub(super) fn of(Changes { revision, changes }: Changes, at: Duration) -> Result<Self> {
        let mut commit = Self { revision, at, changes: Vec::new() };
        for change in changes {
            match change {
                Change::Put(entry) if !entry.key.starts_with(Event::PREFIX) => {
                    let record = Record::of(&entry)?;
                    commit.changes.push((entry.key, Some(Arc::new(record))));
                }
                Change::Delete { key } if !key.starts_with(Event::PREFIX) => commit.changes.push((key, None)),
                _ => {}
            }
        }
        Ok(commit)
    }

    pub(super) fn puts(&self) -> impl Iterator<Item = (&String, &Record)> {
        self.changes.iter().filter_map(|(key, record)| Some((key, &**record.as_ref()?)))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Call {
    pub operation: Operation,
    /// The name of the node, instance or stack.
    pub subject: String,
    pub conductor: usize,
    pub began: Duration,
    pub ended: Duration,
    pub answer: Answer,
    /// What it wrote to the node's cell, or read from it.
    pub cell: u64,
    /// The record that the answer says was made.
    pub made: Option<Uuid>,
    /// The answer showed `deploy failed` and no `last_error`.
    pub lacks_hint: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Answer {
    Done,
    /// It says that nothing was changed.
    Refused,
    /// No answer, or one that leaves open whether anything was changed.
    Unknown,
    /// Status 500, with its body.
    Broken(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Command {
    pub node: String,
    pub what: CommandKind,
    pub stamp: Stamp,
}

#[derive(Clone, Debug, Serialize)]
pub struct Episode {
    pub fault: Fault,
    /// A conductor's or a node's name, or `cluster`.
    pub target: String,
    pub began: Duration,
    pub ended: Duration,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Ending {
    /// The fleet is enrolled, and no client has begun.
    pub baseline: Revision,
    /// The faults have ceased, and all operations have ended or had their time.
    pub calm: Revision,
    /// All that the clients made has been deleted, or has had its time.
    pub cleared: Revision,
    /// What the image store holds after that.
    pub objects: Vec<String>,
    /// Objects and templates that a record needed at `calm`, and that were gone.
    pub missing: Vec<String>,
    /// The machines that still have an image in a drive at the end.
    pub with_media: Vec<String>,
    /// How machines differ from their records, once all that was under way has ended and they have been polled.
    pub differences: Vec<String>,
}

impl Ending {
    /// Somebody else's, in the same image store.
    pub const BYSTANDER: &str = "another-cluster/disk.img";
}

/// One conductor's reservation of one node.
#[derive(Clone, Debug)]
pub(super) struct Tenure {
    pub holder: String,
    pub token: Revision,
    pub operation: Option<Uuid>,
    pub began: Duration,
    pub ended: Option<Duration>,
    /// And not by a release or a break.
    pub ended_with_lease: bool,
}

impl History {
    /// By the node's name, oldest first.
    pub(super) fn tenures(&self) -> BTreeMap<String, Vec<Tenure>> {
        let (mut nodes, mut tenures) = (BTreeMap::new(), BTreeMap::<String, Vec<Tenure>>::new());
        for commit in &self.commits {
            let changes =
                commit.changes.iter().filter_map(|(key, new)| Some((Key::parse(key)?, new.as_deref())));
            for (key, new) in changes.clone() {
                if let Some(Record::Node(node)) = new {
                    nodes.insert(key.uuid, node);
                }
            }
            // A revision without a witness is the store's own.
            let ends_a_lease =
                commit.puts().next().is_none() && changes.clone().any(|(key, _)| key.kind == Kind::Member);
            for (key, new) in changes.filter(|(key, _)| key.kind == Kind::Reservation) {
                let Some(node) = nodes.get(&key.uuid) else { continue };
                let tenures = tenures.entry(node.name.clone()).or_default();
                if let Some(last) = tenures.last_mut().filter(|last| last.ended.is_none()) {
                    (last.ended, last.ended_with_lease) = (Some(commit.at), ends_a_lease);
                }
                if let Some(Record::Reservation(holder)) = new {
                    tenures.push(Tenure {
                        holder: holder.name.clone(),
                        token: commit.revision,
                        operation: node.work.as_ref().map(|work| work.id),
                        began: commit.at,
                        ended: None,
                        ended_with_lease: false,
                    });
                }
            }
        }
        tenures
    }
}
