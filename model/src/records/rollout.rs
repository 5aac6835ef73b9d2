//! A rollout: one change to many machines, a few at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

pub use ironlease_types::fleet::{RolloutState, TurnState};
use ironlease_types::{DriverStep, Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Group, Kind, Node, Payload, Record, SavedDisk, Stack, StackTag, Subject, Summary, Tag, Work};

/// Its progress is in its turns, so this record, which can be large, is written only as it starts and stops.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rollout {
    pub id: Id<Rollout>,
    pub name: String,
    pub state: RolloutState,
    pub change: Arc<RolloutChange>,
    /// The members, the nodes or the stack's resources, in their order.
    pub targets: Arc<[Uuid]>,
    pub batch: usize,
    pub max_failures: usize,
    /// A rollout that is paused or cancelled still sees its running turns through.
    pub is_at_work: bool,
    /// Where it last began with a canary.
    pub(crate) start: RolloutStart,
    /// A restore after this time may have lost some of what it did.
    pub(crate) trusted_at: Timestamp,
    pub(crate) unverified: Unverified,
    /// Why it is stopping, or has stopped, by itself.
    pub hint: Option<Hint>,
    /// The project of its group or its stack.
    pub(crate) owner: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutChange {
    Image {
        group: Id<Group>,
        payload: Box<Payload>,
    },
    /// The steps are copied, so that an edit of the runbook does not reach half of the machines.
    Runbook {
        name: String,
        steps: Vec<DriverStep>,
        /// A node needs one of these traits when its turn comes.
        approving_traits: BTreeSet<String>,
        without_ramdisk: bool,
        includes_tenants: bool,
    },
    /// Paces one run of a stack over the members of one of its groups, and goes with that run.
    Stack {
        stack: Id<Stack>,
        run: u64,
        pause_secs: u32,
        keeps_all_in_service: bool,
    },
}

/// Whether a member was rebuilt with no sign that its system started. The first such member pauses the rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unverified {
    NotSeen,
    Reported,
    Accepted,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RolloutStart {
    /// How often it has been resumed after a failure.
    pub round: usize,
    /// How many turns had been begun by then, and how many had failed.
    pub begun: usize,
    pub failed: usize,
}

impl Rollout {
    pub fn group(&self) -> Option<Id<Group>> {
        if let RolloutChange::Image { group, .. } = *self.change { Some(group) } else { None }
    }

    pub fn stack(&self) -> Option<Id<Stack>> {
        if let RolloutChange::Stack { stack, .. } = *self.change { Some(stack) } else { None }
    }

    pub(crate) fn payload(&self) -> Option<&Payload> {
        if let RolloutChange::Image { payload, .. } = &*self.change { Some(payload) } else { None }
    }

    fn disk(&self) -> Option<&SavedDisk> {
        self.payload()?.disk.as_ref()
    }

    fn is_open(&self) -> bool {
        self.is_at_work || self.may_go_on()
    }

    pub(crate) fn may_go_on(&self) -> bool {
        !matches!(self.state, RolloutState::Complete | RolloutState::Cancelled)
    }
}

impl Record for Rollout {
    fn name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        self.group()
            .filter(|_| self.is_open())
            .map(|group| ("group", group.to_string()))
            .into_iter()
            .collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let runs = self.disk().filter(|_| self.may_go_on()).map(|disk| Tag::Runs(disk.image));
        let of_stack = self.stack().map(|stack| Tag::Stack(stack, StackTag::Rollout));
        let pending = (self.is_at_work || of_stack.is_some()).then_some(Tag::Pending(Kind::Rollout));
        [runs, of_stack, pending].into_iter().flatten().collect()
    }

    fn concerns(&self) -> Vec<Subject> {
        self.disk()
            .map(|disk| Subject::Upload(disk.upload))
            .into_iter()
            .chain(self.stack().map(Subject::Stack))
            .collect()
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Rollout {
            uuid: self.id.uuid(),
            name: &self.name,
            state: self.state,
            hint: self.hint.as_ref(),
        })
    }

    fn format(&self) -> u32 {
        6
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}

/// What a rollout has done with one of its targets. A target that it has yet to reach has none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Turn {
    pub rollout: Id<Rollout>,
    /// Among the rollout's targets.
    pub(crate) place: usize,
    pub(crate) target: Uuid,
    pub node: Option<Id<Node>>,
    pub state: TurnState,
    pub(crate) round: usize,
    pub(crate) is_canary: bool,
    /// The node's operation that it waits for. The commit in which that succeeds unsets it.
    pub(crate) operation: Option<Id<Work>>,
    /// The node was available, and is yet to be provided again.
    pub(crate) owes_provide: bool,
    /// When a server of a stack's member last began to change, or when that member was done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) changed_at: Option<Timestamp>,
    /// Why it was skipped, or what is left to do.
    pub reason: Option<String>,
    pub hint: Option<Hint>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Turn {
    /// The unique value of a running turn, so that two rollouts cannot work on one machine.
    pub(crate) const TARGET: &str = "target";

    pub fn id_for(rollout: Id<Rollout>, place: usize) -> Id<Self> {
        Id::derived(&[rollout.uuid().as_bytes(), &(place as u64).to_be_bytes()])
    }
}

impl Record for Turn {
    fn unique_values(&self) -> Vec<(&'static str, String)> {
        (self.state == TurnState::Running)
            .then(|| (Self::TARGET, self.target.to_string()))
            .into_iter()
            .collect()
    }

    fn tags(&self) -> Vec<Tag> {
        vec![Tag::TurnOf(self.rollout), Tag::TurnIn(self.rollout, self.state)]
    }

    fn concerns(&self) -> Vec<Subject> {
        vec![Subject::Rollout(self.rollout)]
    }

    fn format(&self) -> u32 {
        6
    }
}
