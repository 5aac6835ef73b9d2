//! What a program should do about a failure.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;
use uuid::Uuid;

use crate::{Cause, Certainty, Evidence, Fault, Logs, Timestamp, Unknown};

/// Suggested when the failing party did not say how long to wait.
const DEFAULT_RETRY_AFTER_SECS: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Retry {
    ChangeRequest,
    AnotherHost,
    Later,
}

/// Whose fault a failure was, and what to do about it. It is stored, published and served in this one form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hint {
    pub fault: Fault,
    pub certainty: Certainty,
    pub code: Cause,
    pub retry: Retry,
    pub message: String,
    pub node: Option<Uuid>,
    pub instance: Option<Uuid>,
    pub exclude_nodes: Vec<Uuid>,
    pub field: Option<String>,
    pub retry_after_secs: Option<u32>,
    #[schemars(with = "crate::fleet::Time")]
    pub at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logs: Option<Box<Logs>>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Hint {
    pub const TOPIC: &str = "hint";

    pub fn new(evidence: &Evidence, node: Option<Uuid>, at: Timestamp) -> Self {
        let verdict = evidence.cause.verdict();
        let fault = verdict.fault;
        Self {
            fault,
            certainty: verdict.certainty,
            code: evidence.cause,
            retry: match fault {
                Fault::Client => Retry::ChangeRequest,
                Fault::Host => Retry::AnotherHost,
                Fault::Service => Retry::Later,
            },
            message: format!("{} {}", evidence.detail, verdict.remedy),
            node,
            instance: None,
            exclude_nodes: node.into_iter().filter(|_| fault == Fault::Host).collect(),
            field: evidence.field.clone().filter(|_| fault == Fault::Client),
            retry_after_secs: (fault == Fault::Service)
                .then(|| evidence.retry_after_secs.unwrap_or(DEFAULT_RETRY_AFTER_SECS)),
            at,
            logs: evidence.logs.as_ref().and_then(|logs| logs.cut_to(Logs::HINT_BYTES).without_console()),
            unknown: Unknown::new(),
        }
    }

    /// For clients that see only Ironic's `last_error`.
    pub fn one_line(&self) -> String {
        format!("[{}/{}/{}] {}", self.fault, self.code, self.retry, self.message)
    }
}
