//! Ironic's clean, deploy and service steps.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::Display;

use crate::names::quoted;
use crate::{Cause, Evidence, Guarded, is_default};

/// For one request, template or runbook.
pub const MAX_DRIVER_STEPS: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Clean,
    Deploy,
    Service,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverStep {
    pub interface: String,
    pub step: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: Guarded,
    /// A deploy runs the highest first, and leaves out a step whose priority is 0.
    pub priority: u32,
}

impl DriverStep {
    /// As Ironic shows it, without its secrets.
    pub fn shown(&self) -> Value {
        json!({"interface": self.interface, "step": self.step, "args": self.args.shown(), "priority": self.priority})
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.interface, &self.step) == (&other.interface, &other.step)
    }

    pub fn invalid(&self, problem: &str) -> Evidence {
        Evidence::new(
            Cause::StepInvalid,
            format!("The step {}.{} {problem}.", self.interface, quoted(&self.step)),
        )
    }
}
