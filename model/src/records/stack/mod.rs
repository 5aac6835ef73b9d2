//! A stack: a template's resources, kept as the template says.

mod resource;
mod snapshot;

pub use self::resource::*;
pub use self::snapshot::*;

use ironlease_hot::{Context, Source};
use ironlease_types::{Hint, Id, Timestamp, Unknown};
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Kind, Record, StackTag, Tag};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stack {
    pub id: Id<Stack>,
    pub project: String,
    pub name: String,
    pub description: String,
    pub options: StackOptions,
    /// What it is, or is becoming.
    pub template: Id<Template>,
    /// The last template that was fully built, while that is another.
    pub(crate) fallback: Option<Id<Template>>,
    /// Whether `template` has been fully built.
    pub(crate) is_built: bool,
    pub status: Status,
    /// Counts its runs.
    pub(crate) runs: u64,
    pub(crate) run: Option<Run>,
    pub created_at: Timestamp,
    pub updated_at: Option<Timestamp>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Record for Stack {
    fn unique_values(&self) -> Vec<(&'static str, String)> {
        vec![("name", format!("{}/{}", self.project, self.name))]
    }

    fn tags(&self) -> Vec<Tag> {
        self.run.map(|_| Tag::Pending(Kind::Stack)).into_iter().collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum StackAction {
    #[default]
    Init,
    Create,
    Update,
    Delete,
    Rollback,
    Snapshot,
    Restore,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Stage {
    InProgress,
    #[default]
    Complete,
    Failed,
}

/// The status of a stack, a resource or a snapshot. It prints as Heat's do: `CREATE_COMPLETE`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub action: StackAction,
    pub stage: Stage,
    pub reason: String,
    /// Of the failure.
    pub hint: Option<Box<Hint>>,
}

impl std::fmt::Display for Status {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}_{}", self.action, self.stage)
    }
}

impl Status {
    pub(crate) fn new(action: StackAction, stage: Stage, reason: impl Into<String>) -> Self {
        Self { action, stage, reason: reason.into(), hint: None }
    }

    pub(crate) fn failed(action: StackAction, hint: Box<Hint>) -> Self {
        Self { action, stage: Stage::Failed, reason: hint.one_line(), hint: Some(hint) }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) purpose: Purpose,
    pub(crate) phase: RunPhase,
    pub(crate) deadline: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Purpose {
    /// Builds the stack's template, with what a snapshot saved if there is one.
    Converge {
        restores: Option<Id<Snapshot>>,
    },
    /// Rolls back to before anything was built.
    Empty,
    Snapshot(Id<Snapshot>),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunPhase {
    /// Giving the template's resources their goals, of which this many are done.
    Assign(usize),
    /// Bringing every other resource into the run.
    Enlist,
    Build,
    /// Something failed. Nothing more starts, and what has started is awaited.
    Halt,
    /// Deleting the leftovers of this rank.
    Clean(u32),
    /// Deleting the snapshots of a stack that is being deleted.
    Purge,
}

impl Stack {
    pub const TOPIC: &str = "stack";

    pub fn is_running(&self) -> bool {
        self.run.is_some()
    }

    pub(crate) fn is_purging(&self) -> bool {
        self.run.is_some_and(|run| run.phase == RunPhase::Purge)
    }

    pub(crate) fn takes_or_restores_snapshot(&self) -> bool {
        let purpose = self.run.map(|run| run.purpose);
        matches!(purpose, Some(Purpose::Snapshot(_) | Purpose::Converge { restores: Some(_) }))
    }

    /// Whether its run may yet delete or rebuild a server that is running.
    pub(crate) fn may_remove_servers(&self) -> bool {
        let only_adds = self.status.action == StackAction::Create && !self.options.rolls_back;
        self.is_running() && !only_adds && self.status.action != StackAction::Snapshot
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = Id<Template>> {
        [self.template].into_iter().chain(self.fallback)
    }

    pub(crate) fn tag(&self, tag: StackTag) -> Tag {
        Tag::Stack(self.id, tag)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StackOptions {
    pub rolls_back: bool,
    /// For building. Deleting has no limit.
    pub timeout_mins: Option<u32>,
    pub tags: Vec<String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// A stored template with its parameters. It holds hidden parameters, so it has no `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Template {
    pub source: Source,
    /// As it was at the request, so that a later change of the configuration breaks no stack.
    pub context: Context,
}
